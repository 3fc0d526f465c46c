/** A queue pair's attributes, between our form and `ibv_qp_attr` with its mask. */
import { ALL_ATTRIBUTES, decodeAttributes, encodeChanges } from '../../model/attribute-mask.js';
import { MTUS, mtuCode, type Path, PORT_NUMBER, type QpChanges } from '../../model/attributes.js';
import { checkRange, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { type ADDRESS, QP_ATTRIBUTES } from './abi.js';

/** `enum ibv_qp_type` */
export const QP_TYPE_CODES = { rc: 2, uc: 3, ud: 4 };

export const QUERY_MASK = ALL_ATTRIBUTES & ~encodeChanges({ currentState: 'reset' }).mask;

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

function decodePath({ grh, sl, is_global }: ValuesOf<typeof ADDRESS>): Path | undefined {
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

export function encodeQpAttributes(
  changes: QpChanges,
  gids: readonly (Gid | undefined)[],
): [attributes: Buffer, mask: number] {
  const { mask, ...fields } = encodeChanges(changes);
  return [QP_ATTRIBUTES.encode({ ...fields, ah_attr: changes.path && encodePath(changes.path, gids) }), mask];
}

export function decodeQpAttributes(attributes: Buffer, mask: number): QpChanges {
  const fields = QP_ATTRIBUTES.read(attributes);
  // A queue pair that has no path yet has no MTU either.
  fields.path_mtu ||= mtuCode(MTUS[0]);
  return decodeAttributes(mask & ALL_ATTRIBUTES, fields, () => decodePath(fields.ah_attr));
}
