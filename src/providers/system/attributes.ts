/** A queue pair's attributes, between our form and `ibv_qp_attr` with its mask. */
import {
  type Mtu,
  mtuCode,
  mtuOfCode,
  type Path,
  PORT_NUMBER,
  QP_STATES,
  type QpChanges,
  type QpState,
} from '../../model/attributes.js';
import { checkRange, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { type ADDRESS, QP_ATTRIBUTES } from './abi.js';

/** `enum ibv_qp_type` */
export const QP_TYPE_CODES = { rc: 2, uc: 3, ud: 4 };

type Fields = ValuesOf<typeof QP_ATTRIBUTES>;

/** Each attribute's field, and its bit in `enum ibv_qp_attr_mask`. */
const PLACES: Record<keyof QpChanges, readonly [field: keyof Fields, bit: number]> = {
  state: ['qp_state', 0],
  currentState: ['cur_qp_state', 1],
  notifyDrained: ['en_sqd_async_notify', 2],
  access: ['qp_access_flags', 3],
  pkeyIndex: ['pkey_index', 4],
  port: ['port_num', 5],
  qkey: ['qkey', 6],
  path: ['ah_attr', 7],
  mtu: ['path_mtu', 8],
  timeout: ['timeout', 9],
  retryCount: ['retry_cnt', 10],
  rnrRetry: ['rnr_retry', 11],
  receivePsn: ['rq_psn', 12],
  maxReadAtomic: ['max_rd_atomic', 13],
  minRnrTimer: ['min_rnr_timer', 15],
  sendPsn: ['sq_psn', 16],
  maxDestReadAtomic: ['max_dest_rd_atomic', 17],
  remoteQpn: ['dest_qp_num', 20],
};

const NAMES = Object.keys(PLACES) as (keyof QpChanges)[];

const maskOf = (names: readonly (keyof QpChanges)[]): number =>
  names.reduce((mask, name) => mask | (1 << PLACES[name][1]), 0);

export const QUERY_MASK = maskOf(NAMES.filter((name) => name !== 'currentState'));

export function encodePath(path: Path, gids: readonly (Gid | undefined)[]): GivensOf<typeof ADDRESS> {
  const index = checkRange('sourceGidIndex', path.sourceGidIndex, 0, Math.min(gids.length - 1, 255));
  if (!gids[index]) throw new VerbsError('ENODATA', `slot ${index} of the GID table holds no RoCEv2 address`);
  return {
    grh: {
      dgid: path.gid.bytes,
      flow_label: path.flowLabel,
      sgid_index: index,
      hop_limit: path.hopLimit,
      traffic_class: path.trafficClass,
    },
    sl: path.serviceLevel,
    is_global: 1,
    port_num: PORT_NUMBER,
  };
}

function decodePath({ grh, sl, is_global }: Fields['ah_attr']): Path | undefined {
  const gid = new Gid(grh.dgid);
  if (!is_global || gid.isUnspecified) return undefined;
  return {
    gid,
    sourceGidIndex: grh.sgid_index,
    hopLimit: grh.hop_limit,
    trafficClass: grh.traffic_class,
    flowLabel: grh.flow_label,
    serviceLevel: sl,
  };
}

export function encodeChanges(
  changes: QpChanges,
  gids: readonly (Gid | undefined)[],
): [attributes: Buffer, mask: number] {
  const encode = (name: keyof QpChanges): unknown => {
    if (name === 'state' || name === 'currentState') return QP_STATES.indexOf(changes[name] as QpState);
    if (name === 'path') return encodePath(changes.path as Path, gids);
    return name === 'mtu' ? mtuCode(changes.mtu as Mtu) : Number(changes[name]);
  };
  const names = NAMES.filter((name) => changes[name] !== undefined);
  return [
    QP_ATTRIBUTES.encode(Object.fromEntries(names.map((name) => [PLACES[name][0], encode(name)]))),
    maskOf(names),
  ];
}

export function decodeChanges(attributes: Buffer, mask: number): QpChanges {
  const fields = QP_ATTRIBUTES.read(attributes);
  const decode = (name: keyof QpChanges): unknown => {
    if (name === 'path') return decodePath(fields.ah_attr);
    const value = fields[PLACES[name][0]] as number;
    if (name === 'state' || name === 'currentState') return QP_STATES[value] ?? 'error';
    if (name === 'mtu') return mtuOfCode(value) ?? mtuOfCode(1);
    if (name === 'sendPsn' || name === 'receivePsn') return value & 0xffffff;
    return name === 'notifyDrained' ? value !== 0 : value;
  };
  return Object.fromEntries(NAMES.filter((name) => mask & maskOf([name])).map((name) => [name, decode(name)]));
}
