/** Queue-pair attributes under the names and the mask bits of libibverbs, which every ABI of ours has kept. */
import { mtuCode, mtuOfCode, type Path, QP_STATES, type QpChanges } from './attributes.js';
import { invalid, VerbsError } from './errors.js';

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
const ALTERNATE_PATH_BIT = 1 << 14;
const MIGRATION_BIT = 1 << 18;
const CAPACITY_BIT = 1 << 19;

/** Each attribute's bit of `enum ibv_qp_attr_mask`, and its field. */
const ATTRIBUTES = [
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
] as const satisfies readonly (readonly [bit: number, keyof QpChanges, field: string, Codec])[];

export type AttributeFields = Record<(typeof ATTRIBUTES)[number][2], number> & { path_mig_state?: number };

export const ALL_ATTRIBUTES = ATTRIBUTES.reduce((bits, [bit]) => bits | bit, PATH_BIT);

/** The path's form differs from one structure to the next, so the caller reads it. */
export function decodeAttributes(mask: number, fields: AttributeFields, readPath: () => Path | undefined): QpChanges {
  if (mask & ~(ALL_ATTRIBUTES | ALTERNATE_PATH_BIT | MIGRATION_BIT | CAPACITY_BIT))
    throw new VerbsError('EOPNOTSUPP', 'the mask asks for a rate limit, or for an unknown attribute');
  if (mask & ALTERNATE_PATH_BIT) throw invalid('RoCE has no alternate paths');
  if (mask & CAPACITY_BIT) throw invalid('a queue pair cannot be resized');
  const given = ATTRIBUTES.filter(([bit]) => mask & bit);
  const changes: QpChanges = Object.fromEntries(
    given.map(([, name, field, codec]) => [name, codec.decode(fields[field])]),
  );
  if (mask & MIGRATION_BIT) changes.migrationState = fields.path_mig_state;
  if (mask & PATH_BIT) changes.path = readPath();
  return changes;
}

/** All but the path. */
export function encodeChanges(changes: QpChanges): { mask: number } & Partial<AttributeFields> {
  const given = ATTRIBUTES.filter(([, name]) => name in changes);
  return {
    mask: given.reduce((mask, [bit]) => mask | bit, changes.path ? PATH_BIT : 0),
    ...Object.fromEntries(given.map(([, name, field, codec]) => [field, codec.encode(changes[name] as never)])),
  };
}
