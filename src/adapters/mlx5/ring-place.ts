import type { Space } from '../../os/copy.js';
import { MirroredRing } from '../../os/mirrored-ring.js';
import { RecordAt } from './layout.js';

/** Where a driver keeps a ring of `count` entries, a power of two, and its doorbell record. */
export interface RingPlace {
  readonly space: Space;
  readonly address: number;
  readonly count: number;
  readonly entryBytes: number;
  readonly record: number;
}

export const mirrorOf = (place: RingPlace, mirror: number | ArrayBufferLike): MirroredRing =>
  new MirroredRing(place.space, place.address, place.count * place.entryBytes, mirror);

export const recordOf = ({ space, record }: RingPlace): MirroredRing => new MirroredRing(space, record, RecordAt.End);

/** A fresh copy of a doorbell record, unless the driver's memory has gone. */
export const readRecord = (record: MirroredRing): DataView | undefined =>
  record.load(0, RecordAt.End) ? record.view : undefined;
