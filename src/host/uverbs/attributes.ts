/** Queue-pair attributes and paths, between the ABI's form and ours. */
import { mtuCode, mtuOfCode, type Path, PORT_NUMBER, QP_STATES, type QpChanges } from '../../model/attributes.js';
import { checkRange, invalid } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import type { ADDRESS, DESTINATION, MODIFY_QP } from './abi.js';
import { unsupported } from './command.js';

type Fields = ValuesOf<typeof MODIFY_QP>;
type NumberField = Exclude<keyof Fields, 'dest' | 'alt_dest' | 'reserved'>;

interface Codec {
  decode(value: number): unknown;
  encode(value: never): number;
}

const PLAIN: Codec = { decode: (value) => value, encode: Number };
const STATE: Codec = { decode: (code) => QP_STATES[code] ?? code, encode: (state) => QP_STATES.indexOf(state) };
const MTU: Codec = { decode: (code) => mtuOfCode(code) ?? code, encode: mtuCode };
const FLAG: Codec = { decode: Boolean, encode: Number };
/** The kernel cuts a PSN down to its 24 bits, and programs rely on that. */
const PSN: Codec = { decode: (value) => value & 0xffffff, encode: Number };

const PATH_BIT = 1 << 7;

/** Each attribute's bit of `enum ibv_qp_attr_mask`, and its field. */
const ATTRIBUTES: readonly (readonly [bit: number, keyof QpChanges, NumberField, Codec])[] = [
  [1 << 0, 'state', 'qp_state', STATE],
  [1 << 1, 'currentState', 'cur_qp_state', STATE],
  [1 << 2, 'notifyDrained', 'en_sqd_async_notify', FLAG],
  [1 << 3, 'access', 'qp_access_flags', PLAIN],
  [1 << 4, 'pkeyIndex', 'pkey_index', PLAIN],
  [1 << 5, 'port', 'port_num', PLAIN],
  [1 << 6, 'qkey', 'qkey', PLAIN],
  [1 << 8, 'mtu', 'path_mtu', MTU],
  [1 << 9, 'timeout', 'timeout', PLAIN],
  [1 << 10, 'retryCount', 'retry_cnt', PLAIN],
  [1 << 11, 'rnrRetry', 'rnr_retry', PLAIN],
  [1 << 12, 'receivePsn', 'rq_psn', PSN],
  [1 << 13, 'maxReadAtomic', 'max_rd_atomic', PLAIN],
  [1 << 15, 'minRnrTimer', 'min_rnr_timer', PLAIN],
  [1 << 16, 'sendPsn', 'sq_psn', PSN],
  [1 << 17, 'maxDestReadAtomic', 'max_dest_rd_atomic', PLAIN],
  [1 << 20, 'remoteQpn', 'dest_qp_num', PLAIN],
];

const KNOWN_BITS = ATTRIBUTES.reduce((bits, [bit]) => bits | bit, PATH_BIT);

export function decodeChanges(fields: Fields): QpChanges {
  const mask = fields.attr_mask;
  if (mask & ~KNOWN_BITS) throw unsupported('alternate paths, rate limits or resizing of queue pairs');
  const given = ATTRIBUTES.filter(([bit]) => mask & bit);
  const changes: QpChanges = Object.fromEntries(
    given.map(([, name, field, codec]) => [name, codec.decode(fields[field])]),
  );
  if (mask & PATH_BIT) changes.path = decodePath(fields.dest);
  return changes;
}

/** All but the path, whose form differs from one structure to the next. */
export function encodeChanges(changes: QpChanges): { mask: number } & Partial<Record<NumberField, number>> {
  const given = ATTRIBUTES.filter(([, name]) => name in changes);
  return {
    mask: given.reduce((mask, [bit]) => mask | bit, changes.path ? PATH_BIT : 0),
    ...Object.fromEntries(given.map(([, name, field, codec]) => [field, codec.encode(changes[name] as never)])),
  };
}

export function decodePath(fields: Omit<ValuesOf<typeof DESTINATION>, 'reserved'>): Path {
  checkRange('port_num', fields.port_num, PORT_NUMBER, PORT_NUMBER);
  if (!fields.is_global) throw invalid('RoCE addresses by GID: set is_global and the GRH');
  return {
    gid: new Gid(fields.dgid),
    sourceGidIndex: fields.sgid_index,
    hopLimit: fields.hop_limit,
    trafficClass: fields.traffic_class,
    flowLabel: fields.flow_label,
    serviceLevel: fields.sl,
  };
}

export function encodeDestination(path: Path | undefined): GivensOf<typeof DESTINATION> {
  if (!path) return {};
  return {
    dgid: path.gid.bytes,
    sgid_index: path.sourceGidIndex,
    hop_limit: path.hopLimit,
    traffic_class: path.trafficClass,
    flow_label: path.flowLabel,
    sl: path.serviceLevel,
    is_global: 1,
    port_num: PORT_NUMBER,
  };
}

export function encodeAddress(path: Path | undefined): GivensOf<typeof ADDRESS> {
  const fields = encodeDestination(path);
  return { ...fields, grh: fields };
}
