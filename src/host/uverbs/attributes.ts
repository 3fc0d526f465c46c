/** Queue-pair attributes and paths, between the ABI's form and ours. */

import { decodeAttributes } from '../../model/attribute-mask.js';
import { checkAttributeRanges, type Path, PORT_NUMBER, type QpChanges } from '../../model/attributes.js';
import { checkRange, invalid } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import { DEFAULT_HOP_LIMIT } from '../../model/marking.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import type { ADDRESS, DESTINATION, MODIFY_QP } from './abi.js';
import type { Family } from './family.js';

type Fields = ValuesOf<typeof MODIFY_QP>;

/** A card's driver cuts these down to their fields, and refuses none. */
const FIELD_MASKS = { retryCount: 7, rnrRetry: 7, minRnrTimer: 31, timeout: 31 } as const;

/** Drivers round the depths for reads and atomics up to a power of two. */
export function decodeChanges(fields: Fields, { isSoftware }: Family, path?: Path): QpChanges {
  const changes = decodeAttributes(fields.attr_mask, fields, () => path ?? decodePath(fields.dest));
  // As in Linux, a later path names the port too, which only RC may then change.
  if (changes.path && changes.state !== 'rtr') changes.port ??= PORT_NUMBER;
  if (changes.remoteQpn) changes.remoteQpn &= 0xffffff;
  // A shift, since `**` gives a float, and V8 then discards all code that reads a queue pair's attributes.
  for (const name of ['maxReadAtomic', 'maxDestReadAtomic'] as const)
    if (changes[name] && changes[name] < LIMITS.maxReadAtomic) changes[name] = 1 << Math.ceil(Math.log2(changes[name]));
  if (isSoftware) return changes;
  for (const name of Object.keys(FIELD_MASKS) as (keyof typeof FIELD_MASKS)[])
    if (changes[name]) changes[name] &= FIELD_MASKS[name];
  checkAttributeRanges(changes);
  return changes;
}

export function decodePath(fields: Omit<ValuesOf<typeof DESTINATION>, 'reserved'>): Path {
  checkRange('port_num', fields.port_num, PORT_NUMBER, PORT_NUMBER);
  if (!fields.is_global) throw invalid('the device addresses by GID: set is_global and the GRH');
  const gid = new Gid(fields.dgid);
  return {
    gid,
    sourceGidIndex: fields.sgid_index,
    // Linux replaces the program's by that of the route.
    hopLimit: gid.isMulticast ? fields.hop_limit : DEFAULT_HOP_LIMIT,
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
  return { grh: fields, ...fields };
}
