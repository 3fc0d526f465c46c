import { QP_STATES, type QpType } from '../../model/attributes.js';
import { EVENT_TYPES } from '../../model/codes.js';
import { checkChoice, checkRange, invalid, VerbsError } from '../../model/errors.js';
import type { CmId } from '../../nic/cm/id.js';
import { PortSpace } from '../../nic/cm/types.js';
import type { Nic } from '../../nic/nic.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import type { GivensOf, Struct, ValuesOf } from '../../os/struct.js';
import { RejectReason } from '../../wire/cm.js';
import { type Call, type DeviceFile, ProbeRefusal, Retry } from '../call.js';
import { ReplyAction } from '../shim-protocol.js';
import { QP_ATTRIBUTES } from '../uverbs/abi.js';
import { encodeAddress, encodeChanges } from '../uverbs/attributes.js';
import { readStruct, unsupported } from '../uverbs/command.js';
import { QP_TYPE_CODES } from '../uverbs/qp-commands.js';
import * as abi from './abi.js';
import { Channel, MAX_BACKLOG } from './channel.js';
import { decodeParameters, decodeSocketAddress, encodeEventParameters, encodeRoute, isGiven } from './encoding.js';

/** The others serve AF_IB addresses. librdmacm tries one of those at its start, and then does without. */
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
  SetOption = 14,
  Notify = 15,
  Join = 16,
  Leave = 17,
  Migrate = 18,
}

const enum Option {
  TypeOfService,
  ReuseAddress,
  OnlyOwnFamily,
  AckTimeout,
}

const PAUSE_MICROSECONDS = 500;

class Command {
  constructor(
    readonly call: Call,
    private readonly input: Buffer,
    private readonly responseBytes: number,
  ) {}

  read<S extends Struct>(layout: S): ValuesOf<S> {
    return readStruct(layout, this.input);
  }

  /** An older library has room for less. */
  respond<S extends Struct>(address: number, layout: S, values: GivensOf<S>): void {
    if (this.responseBytes === 0) throw new VerbsError('ENOSPC', 'there is no room for the response');
    this.call.client.memory.write(address, layout.encode(values).subarray(0, this.responseBytes));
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

function setOption({ options }: CmId, option: number, value: Buffer): void {
  const size = option === Option.ReuseAddress || option === Option.OnlyOwnFamily ? 4 : 1;
  if (value.length !== size) throw invalid(`option ${option} takes ${size} bytes`);
  const number = value.readUIntLE(0, size);
  if (option === Option.TypeOfService) options.trafficClass = number;
  else if (option === Option.ReuseAddress) options.reuseAddress = number !== 0;
  else if (option === Option.OnlyOwnFamily) options.onlyOwnFamily = number !== 0;
  else options.ackTimeout = checkRange('the time-out', number, 0, 31);
}

const COMMANDS: Record<number, (file: CmFile, command: Command) => void> = {
  [Code.CreateId]({ channel, nic }, command) {
    const { uid, response, ps, qp_type } = command.read(abi.CREATE_ID);
    const id = nic.cm.createId(command.call.client.run, ps, typeFor(ps, qp_type));
    command.respond(response, abi.ID, { id: channel.add(id, uid).handle });
  },

  [Code.DestroyId]({ channel }, command) {
    const { response, id } = command.read(abi.RESPONSE_AND_ID);
    const userId = channel.get(id);
    if (channel.awaitsReader(userId)) throw new Retry(ReplyAction.Pause, PAUSE_MICROSECONDS);
    channel.destroy(userId);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: userId.eventsReported });
  },

  [Code.Bind]({ channel }, command) {
    const { id, addr } = command.read(abi.BIND);
    channel.get(id).id.bind(decodeSocketAddress(addr));
  },

  [Code.ResolveAddress]({ channel }, command) {
    const { id, src_addr, dst_addr } = command.read(abi.RESOLVE_ADDRESS);
    const source = isGiven(src_addr) ? decodeSocketAddress(src_addr) : undefined;
    channel.get(id).id.resolveAddress(source, decodeSocketAddress(dst_addr));
  },

  [Code.ResolveRoute]({ channel }, command) {
    channel.get(command.read(abi.ID).id).id.resolveRoute();
  },

  [Code.QueryRoute]({ channel, nic }, command) {
    const { response, id } = command.read(abi.RESPONSE_AND_ID);
    command.respond(response, abi.ROUTE, encodeRoute(channel.get(id).id, nic.port));
  },

  [Code.Connect]({ channel }, command) {
    const { id, conn_param } = command.read(abi.CONNECT);
    channel.get(id).id.connect(decodeParameters(conn_param));
  },

  [Code.Listen]({ channel }, command) {
    const { id, backlog } = command.read(abi.LISTEN);
    const userId = channel.get(id);
    userId.id.listen();
    userId.backlog = backlog > 0 ? Math.min(backlog, MAX_BACKLOG) : MAX_BACKLOG;
  },

  [Code.Accept]({ channel }, command) {
    const { id, uid, conn_param } = command.read(abi.ACCEPT);
    const userId = channel.get(id);
    userId.id.accept(conn_param.valid ? decodeParameters(conn_param) : undefined);
    if (conn_param.valid) userId.uid = uid;
  },

  [Code.Reject]({ channel }, command) {
    const { id, reason, private_data, private_data_len } = command.read(abi.REJECT);
    channel.get(id).id.reject(private_data.subarray(0, private_data_len), reason || RejectReason.Consumer);
  },

  [Code.Disconnect]({ channel }, command) {
    channel.get(command.read(abi.ID).id).id.disconnect();
  },

  [Code.QpAttributes]({ channel }, command) {
    const { response, id, qp_state } = command.read(abi.QP_ATTRIBUTES_FOR);
    const changes = channel.get(id).id.qpChanges(checkChoice('the state', QP_STATES[qp_state], QP_STATES));
    const { mask, ...fields } = encodeChanges(changes);
    command.respond(response, QP_ATTRIBUTES, { ...fields, qp_attr_mask: mask, ah_attr: encodeAddress(changes.path) });
  },

  [Code.GetEvent]({ channel }, command) {
    const { response } = command.read(abi.GET_EVENT);
    const pending = channel.nextEvent;
    if (!pending) throw new Retry(ReplyAction.Wait);
    const { owner, subject, event } = pending;
    channel.report(pending);
    const { handle } = event.child ? channel.add(event.child, 0n) : subject;
    const param = encodeEventParameters(event.child ?? owner.id, event);
    command.respond(response, abi.EVENT, {
      uid: subject.uid,
      id: handle,
      event: event.type,
      status: event.status,
      param,
    });
  },

  [Code.SetOption]({ channel }, command) {
    const { id, level, optname, optval, optlen } = command.read(abi.SET_OPTION);
    if (level !== 0 || optname > Option.AckTimeout) throw unsupported('such option');
    setOption(channel.get(id).id, optname, command.call.client.memory.read(optval, Math.min(optlen, 8)));
  },

  [Code.Notify]({ channel }, command) {
    const { id, event } = command.read(abi.NOTIFY);
    checkChoice('the event', EVENT_TYPES[event], ['comm_est']);
    channel.get(id).id.establish();
  },

  [Code.Join]({ channel }, command) {
    const { response, uid, addr, id } = command.read(abi.JOIN);
    command.respond(response, abi.ID, { id: channel.join(channel.get(id), decodeSocketAddress(addr).ip, uid).handle });
  },

  [Code.Leave]({ channel }, command) {
    const { response, id } = command.read(abi.RESPONSE_AND_ID);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: channel.leave(id).eventsReported });
  },

  [Code.Migrate]({ channel }, command) {
    const { response, id, fd } = command.read(abi.MIGRATE);
    const userId = command.call.fileOf(fd, CmFile).channel.get(id);
    channel.adopt(userId);
    command.respond(response, abi.EVENTS_REPORTED, { events_reported: userId.eventsReported });
  },
};

/** /dev/infiniband/rdma_cm */
export class CmFile implements DeviceFile {
  readonly channel: Channel;

  constructor(
    readonly pipe: OutgoingPipe,
    readonly nic: Nic,
  ) {
    this.channel = new Channel(pipe);
  }

  write(call: Call, data: Buffer): void {
    const header = readStruct(abi.HEADER, data);
    const input = data.subarray(abi.HEADER.size);
    if (header.in > input.length) throw invalid('the command is shorter than its header says');
    if (!(header.cmd in COMMANDS)) throw new ProbeRefusal('EOPNOTSUPP', `the device has no command ${header.cmd}`);
    COMMANDS[header.cmd](this, new Command(call, input.subarray(0, header.in), header.out));
  }

  close(): void {
    this.channel.close();
  }
}
