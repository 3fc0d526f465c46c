/** The fields of commands that are more than a number, between the ABI's form and ours. */
import { encodeChanges } from '../../model/attribute-mask.js';
import { type Path, PORT_NUMBER, type QpChanges } from '../../model/attributes.js';
import { Gid } from '../../model/gid.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { type ADDRESS, type QP_ATTRIBUTES, TEXT_BYTES } from './abi.js';

export const decodePath = ({ grh, sl }: ValuesOf<typeof ADDRESS>): Path => ({
  gid: new Gid(grh.dgid),
  sourceGidIndex: grh.sgid_index,
  hopLimit: grh.hop_limit,
  trafficClass: grh.traffic_class,
  flowLabel: grh.flow_label,
  serviceLevel: sl,
});

export const encodePath = (path: Path): GivensOf<typeof ADDRESS> => ({
  grh: {
    dgid: path.gid.bytes,
    sgid_index: path.sourceGidIndex,
    hop_limit: path.hopLimit,
    traffic_class: path.trafficClass,
    flow_label: path.flowLabel,
  },
  sl: path.serviceLevel,
  port_num: PORT_NUMBER,
});

export const encodeAttributes = (changes: QpChanges): GivensOf<typeof QP_ATTRIBUTES> & { mask: number } => ({
  ...encodeChanges(changes),
  ah_attr: changes.path && encodePath(changes.path),
});

/** Leaves room for the zero that ends it. */
export const encodeText = (text: string): Buffer => Buffer.from(text).subarray(0, TEXT_BYTES - 1);

export const decodeText = (field: Buffer): string => field.toString('utf8', 0, field.indexOf(0));
