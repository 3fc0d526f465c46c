import { encodeChanges } from '../../model/attribute-mask.js';
import { QP_STATES, type QpType } from '../../model/attributes.js';
import { EVENT_TYPES } from '../../model/codes.js';
import { checkChoice, checkRange, invalid, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { type DeviceChoice, firstWorking } from '../../nic/cm/devices.js';
import { CmEventType, cmRefusal, NO_PARAMETERS, PortSpace } from '../../nic/cm/types.js';
import type { ObjectCounts, Usage } from '../../nic/observation/usage.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import { mayBindLowPorts } from '../../os/privileges.js';
import type { GivensOf, Struct, ValuesOf } from '../../os/struct.js';
import { RejectReason } from '../../wire/cm.js';
import { type Call, type DeviceFile, Retry, type Steps } from '../call.js';
import { deviceByRoute, type RunDevice } from '../devices.js';
import { ReplyAction } from '../shim-protocol.js';
import { QP_ATTRIBUTES } from '../uverbs/abi.js';
import { encodeAddress } from '../uverbs/attributes.js';
import { unsupported } from '../uverbs/command.js';
import { QP_TYPE_CODES } from '../uverbs/qp-commands.js';
import * as abi from './abi.js';
import { Channel, MAX_BACKLOG, type Membership, type UserCmId } from './channel.js';
import { decodeParameters, decodeSocketAddress, encodeEventParameters, isGiven } from './encoding.js';
import { LONGEST_OPTION, setOption } from './options.js';
import { encodeAddresses, encodeGids, encodePaths, encodeRoute } from './queries.js';

const enum Code {
  CreateId = 0,
  DestroyId = 1,
  Bind = 2,
  ResolveAddress = 3,
  ResolveRoute = 4,
  QueryRoute = 5,
  Connect = 6,
  Listen = 7,
  Accept = 8,
  Reject = 9,
  Disconnect = 10,
  QpAttributes = 11,
  GetEvent = 12,
  GetOption = 13,
  SetOption = 14,
  Notify = 15,
  Join = 16,
  Leave = 17,
  Migrate = 18,
  Query = 19,
  BindAny = 20,
  ResolveAny = 21,
  JoinAny = 22,
  ResolveService = 23,
  WriteEvent = 24,
}

const enum Query {
  Addresses,
  Paths,
  Gids,
}

const SEND_ONLY_MEMBER = 1;

/** Far more processor time than a thread needs from the end of `poll` to its command. */
const TURN_MICROSECONDS = 2000;

class Command {
  constructor(
    readonly call: Call,
    private readonly input: Buffer,
    private readonly responseBytes: number,
  ) {}

  /** An older library ends the command after `leastBytes`. The other fields are then zero. */
  read<S extends Struct>(layout: S, leastBytes = layout.size): ValuesOf<S> {
    if (this.input.length < leastBytes) throw invalid('the command is too short');
    return layout.read(Buffer.concat([this.input], layout.size)) as ValuesOf<S>;
  }

  /** Call this before the command has any effect. */
  needRoom(bytes: number): void {
    if (this.responseBytes < bytes) throw new VerbsError('ENOSPC', 'there is no room for the response');
  }

  respond<S extends Struct>(address: number, layout: S, values: GivensOf<S>): void {
    this.write(address, layout.encode(values));
  }

  /** An older library has room for less. */
  write(address: number, response: Buffer): void {
    this.call.client.memory.write(address, response.subarray(0, this.responseBytes));
  }

  /** Gives the program a new handle. If it cannot be told, `undo` takes that back. */
  respondWithHandle(address: number, { handle }: UserCmId | Membership, undo: () => void): void {
    try {
      this.respond(address, abi.ID, { id: handle });
    } catch (error) {
      undo();
      throw error;
    }
  }
}

function typeFor(space: PortSpace, code: number): QpType {
  const byPortSpace = {
    [PortSpace.Tcp]: 'rc',
    [PortSpace.Udp]: 'ud',
    [PortSpace.Ipoib]: 'ud',
    [PortSpace.Ib]: QP_TYPE_CODES[code] ?? 'rc',
  } as const;
  if (!(space in byPortSpace)) throw invalid(`the port space ${space} is unknown`);
  return byPortSpace[space];
}

/** A kernel leaves a thread microseconds to lose an event that it has polled. Our calls take longer, and queue up. */
function beforeRemoving(channel: Channel, subject: UserCmId | Membership): void {
  if (channel.offersEventsOf(subject)) throw new Retry(ReplyAction.Yield, TURN_MICROSECONDS);
}

function join(
  channel: Channel,
  command: Command,
  group: Gid,
  fields: { response: number; uid: bigint; id: number },
): void {
  command.needRoom(abi.ID.size);
  const membership = channel.join(channel.get(fields.id, 'join_multicast'), group, fields.uid);
  command.respondWithHandle(fields.response, membership, () => channel.leave(membership));
}

const COMMANDS: Record<number, (file: CmFile, command: Command) => void> = {
  [Code.CreateId]({ channel, choice }, command) {
    const { uid, response, ps, qp_type } = command.read(abi.CREATE_ID);
    const { pid } = command.call.client;
    if (choice.devices.length === 0) throw new VerbsError('ENODEV', 'the connection manager serves only RoCE devices');
    const { manager, run } = firstWorking(choice.devices);
    command.needRoom(abi.ID.size);
    const userId = channel.add(manager.createId(run, ps, typeFor(ps, qp_type), choice), uid);
    userId.id.isPrivileged = () => mayBindLowPorts(pid);
    command.respondWithHandle(response, userId, () => channel.destroy(userId));
  },

  [Code.DestroyId]({ channel }, command) {
    const { response, id } = command.read(abi.RESPONSE_AND_ID);
    command.needRoom(abi.EVENTS_REPORTED.size);
    const userId = channel.getEvenIfRemoved(id);
    beforeRemoving(channel, userId);
    userId.id.attempt('destroy_id');
    channel.destroy(userId);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: userId.eventsReported });
  },

  [Code.Bind]({ channel }, command) {
    const { id, addr } = command.read(abi.BIND);
    channel.get(id).id.bind(decodeSocketAddress(addr));
  },

  [Code.BindAny]({ channel }, command) {
    const { id, addr, addr_size, reserved } = command.read(abi.BIND_ANY);
    checkRange('the reserved field', reserved, 0, 0);
    channel.get(id).id.bind(decodeSocketAddress(addr, addr_size));
  },

  [Code.ResolveAny]({ channel }, command) {
    const { id, src_addr, src_size, dst_addr, dst_size, reserved, timeout_ms } = command.read(abi.RESOLVE_ANY);
    checkRange('the reserved field', reserved, 0, 0);
    const source = src_size > 0 ? decodeSocketAddress(src_addr, src_size) : undefined;
    channel.get(id).id.resolveAddress(source, decodeSocketAddress(dst_addr, dst_size), timeout_ms);
  },

  [Code.ResolveAddress]({ channel }, command) {
    const { id, src_addr, dst_addr, timeout_ms } = command.read(abi.RESOLVE_ADDRESS);
    const source = isGiven(src_addr) ? decodeSocketAddress(src_addr) : undefined;
    channel.get(id).id.resolveAddress(source, decodeSocketAddress(dst_addr), timeout_ms);
  },

  [Code.ResolveRoute]({ channel }, command) {
    const { id, timeout_ms } = command.read(abi.RESOLVE_ROUTE);
    const userId = channel.get(id);
    if (timeout_ms === 0) throw invalid('resolving a route needs a time-out above 0');
    userId.id.resolveRoute();
  },

  [Code.ResolveService]({ channel }, command) {
    if (!channel.get(command.read(abi.ID).id).id.hasDevice) throw invalid('the id has no device yet');
    throw unsupported('subnet administrator to ask for a service');
  },

  [Code.Query]({ channel }, command) {
    const { response, id: handle, option } = command.read(abi.QUERY);
    const { id } = channel.get(handle);
    const { port } = id.manager;
    if (option > Query.Gids) throw cmRefusal('ENOSYS', `there is no query ${option}`);
    command.needRoom(option === Query.Paths ? abi.PATHS.size : abi.ADDRESSES.offsets.ibdev_index);
    if (option === Query.Paths) command.write(response, encodePaths(id, port));
    else command.respond(response, abi.ADDRESSES, (option === Query.Gids ? encodeGids : encodeAddresses)(id, port));
  },

  [Code.QueryRoute]({ channel }, command) {
    const { response, id: handle } = command.read(abi.RESPONSE_AND_ID);
    command.needRoom(abi.ROUTE.offsets.ibdev_index);
    const { id } = channel.get(handle);
    command.respond(response, abi.ROUTE, encodeRoute(id, id.manager.port));
  },

  [Code.Connect]({ channel }, command) {
    const { id, conn_param, ece } = command.read(abi.CONNECT, abi.CONNECT.offsets.ece);
    if (!conn_param.valid) throw invalid('connecting needs parameters');
    channel.get(id).id.connect(decodeParameters(conn_param, ece));
  },

  [Code.Listen]({ channel }, command) {
    const { id, backlog } = command.read(abi.LISTEN);
    const userId = channel.get(id);
    userId.id.listen();
    userId.backlog = backlog > 0 ? Math.min(backlog, MAX_BACKLOG) : MAX_BACKLOG;
  },

  [Code.Accept]({ channel }, command) {
    const { id, uid, conn_param, ece } = command.read(abi.ACCEPT, abi.ACCEPT.offsets.ece);
    const userId = channel.get(id);
    userId.id.accept(conn_param.valid ? decodeParameters(conn_param, ece) : undefined);
    if (conn_param.valid) userId.uid = uid;
  },

  [Code.Reject]({ channel }, command) {
    const { id, reason, private_data, private_data_len } = command.read(abi.REJECT);
    channel.get(id, 'reject').id.reject(private_data.subarray(0, private_data_len), reason || RejectReason.Consumer);
  },

  [Code.Disconnect]({ channel }, command) {
    channel.get(command.read(abi.ID).id, 'disconnect').id.disconnect();
  },

  [Code.QpAttributes]({ channel }, command) {
    const { response, id, qp_state } = command.read(abi.QP_ATTRIBUTES_FOR);
    command.needRoom(QP_ATTRIBUTES.size);
    const changes = channel
      .get(id, 'init_qp_attr')
      .id.qpChanges(checkChoice('the state', QP_STATES[qp_state], QP_STATES));
    const { mask, ...fields } = encodeChanges(changes);
    command.respond(response, QP_ATTRIBUTES, { qp_attr_mask: mask, ah_attr: encodeAddress(changes.path), ...fields });
  },

  [Code.GetEvent]({ channel }, command) {
    const { response } = command.read(abi.GET_EVENT);
    command.needRoom(abi.EVENT.offsets.reserved);
    const pending = channel.nextEvent;
    if (!pending) throw new Retry(ReplyAction.Wait);
    const { owner, subject, event } = pending;
    owner.id.attempt('get_cm_event');
    const { vendor, options } = (event.parameters ?? NO_PARAMETERS).ece;
    // A response that cannot be written must leave the event in its place.
    if (event.child) command.respond(response, abi.EVENT, {});
    command.respond(response, abi.EVENT, {
      uid: subject.uid,
      id: (event.child ? channel.add(event.child, 0n) : subject).handle,
      event: event.type,
      status: event.status,
      param: encodeEventParameters(owner.id, event),
      ece: { vendor_id: vendor, attr_mod: options },
    });
    channel.report(pending);
  },

  [Code.WriteEvent]({ channel }, command) {
    const { id, event, status, param } = command.read(abi.WRITE_EVENT);
    checkRange('the event', event, CmEventType.User, CmEventType.Internal);
    channel.write(channel.get(id), { type: event, status, argument: Uint8Array.from(param) });
  },

  [Code.GetOption]() {
    throw cmRefusal('ENOSYS', 'options cannot be read');
  },

  [Code.SetOption]({ channel }, command) {
    const { id, level, optname, optval, optlen } = command.read(abi.SET_OPTION);
    checkRange("the option's length", optlen, 0, LONGEST_OPTION);
    setOption(channel.get(id, 'set_option').id, level, optname, command.call.client.memory.read(optval, optlen));
  },

  [Code.Notify]({ channel }, command) {
    const { id: handle, event } = command.read(abi.NOTIFY);
    const { id } = channel.get(handle, 'notify');
    if (checkChoice('the event', EVENT_TYPES[event], ['comm_est', 'path_mig']) === 'comm_est') id.establish();
    else id.migrate();
  },

  [Code.Join]({ channel }, command) {
    const fields = command.read(abi.JOIN);
    join(channel, command, decodeSocketAddress(fields.addr).ip, fields);
  },

  [Code.JoinAny]({ channel }, command) {
    const fields = command.read(abi.JOIN_ANY);
    checkRange('the kind of membership', fields.join_flags, 0, SEND_ONLY_MEMBER);
    join(channel, command, decodeSocketAddress(fields.addr, fields.addr_size).ip, fields);
  },

  [Code.Leave]({ channel }, command) {
    const { response, id } = command.read(abi.RESPONSE_AND_ID);
    command.needRoom(abi.EVENTS_REPORTED.size);
    const membership = channel.getMembership(id);
    beforeRemoving(channel, membership);
    membership.owner.id.attempt('leave_multicast');
    channel.leave(membership);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: membership.eventsReported });
  },

  [Code.Migrate]({ channel }, command) {
    const { response, id, fd } = command.read(abi.MIGRATE);
    const former = command.call.fileOf(fd, CmFile, 'EINVAL').channel;
    const userId = former.get(id);
    beforeRemoving(former, userId);
    userId.id.attempt('migrate_id');
    channel.adopt(userId);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: userId.eventsReported });
  },
};

/** /dev/infiniband/rdma_cm */
export class CmFile implements DeviceFile {
  readonly channel: Channel;
  readonly choice: DeviceChoice;
  private readonly usage: Usage;

  constructor(
    readonly pipe: OutgoingPipe,
    devices: readonly RunDevice[],
    /** Of the process that opened it. */
    readonly pid: number,
  ) {
    const withManagers = devices
      .filter(({ family }) => !family.ownFabric)
      .map((device) => ({ ...device, manager: device.host.nic.cm }));
    this.channel = new Channel(pipe);
    this.choice = { devices: withManagers, byRoute: (destination) => deviceByRoute(withManagers, destination) };
    this.usage = devices[0].run.group.usage;
    this.usage.onOpened(this, devices[0].run.group.caller);
  }

  /** A request for a connection is the program's only once it has accepted that. */
  countObjects(): Partial<ObjectCounts> {
    return { connectionId: [...this.channel.all].filter(({ uid }) => uid !== 0n).length };
  }

  write(call: Call, data: Buffer): void {
    if (data.length < abi.HEADER.size) throw invalid('the command is shorter than a header');
    const header = abi.HEADER.read(data);
    const input = data.subarray(abi.HEADER.size);
    if (header.in > input.length) throw invalid('the command is shorter than its header says');
    if (!(header.cmd in COMMANDS)) throw invalid(`the device has no command ${header.cmd}`);
    COMMANDS[header.cmd](this, new Command(call, input.subarray(0, header.in), header.out));
  }

  close(): Steps {
    this.usage.onClosing(this);
    return this.channel.close();
  }
}
