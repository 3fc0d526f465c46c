/** The firmware has a command for each move of a queue pair. The NIC's table of transports says what each move takes. */
import { awaitPeer } from '../../../host/uverbs/resolution.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import {
  type Mtu,
  mtuOfCode,
  type Path,
  PORT_NUMBER,
  type QpChanges,
  type QpState,
} from '../../../model/attributes.js';
import { Access } from '../../../model/codes.js';
import { VerbsError } from '../../../model/errors.js';
import { Gid } from '../../../model/gid.js';
import { LIMITS } from '../../../model/limits.js';
import { DcInitiator } from '../../../nic/queues/dc.js';
import { type AttributeName, transitionsFrom } from '../../../nic/queues/transitions.js';
import * as abi from './abi.js';
import { checkNumber, type FirmwareCommand, modifying, type ObjectRequest, type Request } from './command.js';
import { FirmwareRefusal, FirmwareStatus, type Mailbox } from './mailbox.js';

type Modify = ObjectRequest<keyof typeof abi.MODIFY_QP>;

const RIGHTS = [
  { field: 'rre', access: Access.RemoteRead, option: 1 << 1 },
  { field: 'rae', access: Access.RemoteAtomic, option: 1 << 2 },
  { field: 'rwe', access: Access.RemoteWrite, option: 1 << 3 },
] as const;

type Right = (typeof RIGHTS)[number]['field'];

/** The bits of `opt_param_mask` that ask for each attribute. */
const OPTIONS: Partial<Record<AttributeName, number>> = {
  access: 0b1110,
  pkeyIndex: 1 << 4,
  qkey: 1 << 5,
  minRnrTimer: 1 << 6,
  path: 1 << 7,
  maxReadAtomic: 1 << 8,
  maxDestReadAtomic: 1 << 9,
  retryCount: 1 << 12,
  rnrRetry: 1 << 13,
  timeout: 1 << 14,
  port: 1 << 16,
};

/** The state of migration, which has no effect without an alternate path, and the one set of counters. */
const IDLE_OPTIONS = (1 << 10) | (1 << 25);
const DRAIN_ON_ERROR = 1 << 11;
const RESET_STREAM = 1n;

/** With `options`, the rights that it does not name stay as in `before`. */
export const readRights = (input: Mailbox<Right>, options = -1, before = 0): number =>
  RIGHTS.reduce(
    (all, { field, access, option }) => all | (options & option ? input.get(field) * access : before & access),
    0,
  );

export const describeRights = (rights: number): Record<string, boolean> =>
  Object.fromEntries(RIGHTS.map(({ field, access }) => [field, (rights & access) !== 0]));

/** The fields of a path that a queue pair and a DC target name alike. */
type MarkingField = 'hop_limit' | 'tclass' | 'dscp' | 'flow_label' | 'eth_prio';

export const readMarking = (input: Mailbox<MarkingField>): Omit<Path, 'gid' | 'sourceGidIndex'> => ({
  hopLimit: input.get('hop_limit'),
  trafficClass: input.get('dscp') << 2 || input.get('tclass'),
  flowLabel: input.get('flow_label'),
  serviceLevel: input.get('eth_prio'),
});

export const describeMarking = (path: Path | undefined): Record<MarkingField, number | undefined> => ({
  hop_limit: path?.hopLimit,
  tclass: path?.trafficClass,
  dscp: (path?.trafficClass ?? 0) >> 2,
  flow_label: path?.flowLabel,
  eth_prio: path?.serviceLevel,
});

export const readMtu = ({ input }: Request<'mtu'>): Mtu => mtuOfCode(input.within('mtu', 1, 5)) as Mtu;

export function readSourceIndex<Name extends string>({ context, input }: Request<Name>, name: NoInfer<Name>): number {
  if (context.nic.port.gidTable(context.run.addressIndexes)[input.get(name)]) return input.get(name);
  throw input.refusal(name, 'the GID table has no address there');
}

function readPath(request: Modify): Path {
  const { context, input } = request;
  const path = {
    gid: new Gid(input.bytes('rgid_rip')),
    sourceGidIndex: readSourceIndex(request, 'src_addr_index'),
    ...readMarking(input),
  };
  try {
    context.run.resolve(context.nic.port, path);
  } catch (error) {
    throw error instanceof VerbsError ? input.refusal('rgid_rip', error.message) : error;
  }
  return path;
}

const READERS: { [Name in AttributeName]?: (request: Modify) => QpChanges[Name] } = {
  port: ({ input }) => input.within('vhca_port_num', PORT_NUMBER, PORT_NUMBER),
  pkeyIndex: ({ input }) => input.within('pkey_index', 0, 0),
  access: ({ input }) => readRights(input),
  qkey: ({ input }) => input.get('q_key'),
  path: readPath,
  mtu(request) {
    request.input.within('log_msg_max', 0, Math.log2(LIMITS.maxMessageSize));
    return readMtu(request);
  },
  remoteQpn: ({ input }) => input.get('remote_qpn'),
  receivePsn: ({ input }) => input.get('next_rcv_psn'),
  sendPsn: ({ input }) => input.get('next_send_psn'),
  timeout: ({ input }) => input.get('ack_timeout'),
  retryCount: ({ input }) => input.get('retry_count'),
  rnrRetry: ({ input }) => input.get('rnr_retry'),
  minRnrTimer: ({ input }) => input.get('min_rnr_nak'),
  maxReadAtomic: ({ input }) => 2 ** input.get('log_sra_max'),
  maxDestReadAtomic: ({ input }) => 2 ** input.get('log_rra_max'),
};

export function findQp({ context, input, handle }: ObjectRequest<'qpn'>): UserQp {
  const userQp = context.qps.get(handle);
  const { number, type, name } = userQp.qp;
  checkNumber(input, 'qpn', number);
  if (type !== 'raw' && type !== 'dc_target') return userQp;
  throw new FirmwareRefusal(FirmwareStatus.BadResource, `${name} is of type ${type}, which has other commands`);
}

function resetStream({ input }: Modify, { qp }: UserQp): void {
  if (input.big('opt_param_mask_95_32') !== RESET_STREAM || !(qp instanceof DcInitiator))
    throw input.unsupported('opt_param_mask_95_32', 'such options but resetting a stream of a DC initiator');
  input.within('qpc_ext', 1, 1);
  const extension = input.as(abi.QP_EXTENSION);
  if (qp.resetStream(extension.get('dci_stream_channel_id'))) return;
  throw extension.refusal('dci_stream_channel_id', 'that stream has not failed', FirmwareStatus.BadResourceState);
}

function move(request: Modify, from: QpState, state: QpState): void {
  const { context, call, input } = request;
  const userQp = findQp(request);
  const { attributes, transport, name } = userQp.qp;
  if (attributes.state !== from)
    throw new FirmwareRefusal(FirmwareStatus.BadQpState, `${name} is in ${attributes.state}, not in ${from}`);
  const { required = [], optional = [] } = transitionsFrom(from, transport.attributes)[state] ?? {};
  const options = input.get('opt_param_mask');
  const drainOption = state === 'init' ? DRAIN_ON_ERROR : 0;
  if (Object.values(OPTIONS).reduce((left, bits) => left & ~bits, options & ~IDLE_OPTIONS & ~drainOption) !== 0)
    throw input.unsupported('opt_param_mask', 'alternate paths, bonds, or way to change the queues of a queue pair');
  // Options that the transport has no use for are passed over, as the rights of a DC initiator are.
  const chosen = optional.filter((attribute) => options & (OPTIONS[attribute] ?? 0));
  const changes: QpChanges = Object.fromEntries([...required, ...chosen].map((key) => [key, READERS[key]?.(request)]));
  if (chosen.includes('access')) changes.access = readRights(input, options, attributes.access);
  if (from === 'rts' && input.big('opt_param_mask_95_32') !== 0n) resetStream(request, userQp);
  awaitPeer(context, call, userQp.qp, changes);
  context.moveQp(userQp, { ...changes, state }, call);
  if (options & drainOption) userQp.qp.drainsOnSignatureError = input.get('drain_sigerr') === 1;
}

const moving = (name: string, opcode: number, from: QpState, to: QpState): FirmwareCommand =>
  modifying(name, opcode, 'queue pair', abi.MODIFY_QP, (request) => move(request, from, to));

const leaving = (name: string, opcode: number, state: QpState): FirmwareCommand =>
  modifying(name, opcode, 'queue pair', abi.NAMED_QP, (request) =>
    request.context.moveQp(findQp(request), { state }, request.call),
  );

export const TRANSITION_COMMANDS: readonly FirmwareCommand[] = [
  moving('RST2INIT_QP', 0x502, 'reset', 'init'),
  moving('INIT2INIT_QP', 0x50e, 'init', 'init'),
  moving('INIT2RTR_QP', 0x503, 'init', 'rtr'),
  moving('RTR2RTS_QP', 0x504, 'rtr', 'rts'),
  moving('RTS2RTS_QP', 0x505, 'rts', 'rts'),
  moving('SQERR2RTS_QP', 0x506, 'sqe', 'rts'),
  moving('SQD_RTS_QP', 0x50c, 'sqd', 'rts'),
  leaving('2ERR_QP', 0x507, 'error'),
  leaving('2RST_QP', 0x50a, 'reset'),
];
