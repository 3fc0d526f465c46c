/** How MANA's queues are listed in a context's directory, and flushed from there. */
import { readSync } from 'node:fs';
import type { RingFlushing } from '../../../host/uverbs/family.js';
import {
  type ListedRing,
  type RingDirectory,
  RingKind,
  type RingListing,
} from '../../../host/uverbs/ring-directory.js';
import { MirroredRing } from '../../../os/mirrored-ring.js';
import { CompletionWriter, type ManaCq, type ManaQp } from '../device.js';
import { Control, CqeAt, ownerOf, type Queue, SendAt, Tail, UNIT_BYTES } from '../layout.js';

/** In place of a position: the queue has had its error entry. A second one would corrupt libmana's lists. */
const FAILED = -1;

function placeOf(queue: Queue, entryBytes: number): RingListing {
  const { space, ringAddress, size } = queue as MirroredRing;
  return { space, address: ringAddress, count: size / entryBytes, entryBytes };
}

export function listCq(directory: RingDirectory, cq: ManaCq): void {
  const listing = { ...placeOf(cq.queue, CqeAt.End), kind: RingKind.Completions };
  cq.onProgress = directory.set(cq, listing, () => cq.written);
}

/** A queue's `record` is where its doorbell is latched in the context's file. */
export function listQp(directory: RingDirectory, device: ManaQp): void {
  const qpn = device.qp.number;
  for (const [key, reader, kind, cq] of [
    [device.sends, device.sends, RingKind.Sends, device.request.sendCq],
    [device, device.receives, RingKind.Receives, device.request.receiveCq],
  ] as const) {
    const record = reader.doorbells.byteOffset + 4 * reader.word;
    const progress = (): number => (cq.hasFailed(qpn, kind === RingKind.Sends) ? FAILED : reader.retired);
    reader.onProgress = directory.set(key, { ...placeOf(reader.queue, UNIT_BYTES), record, kind, qpn, cq }, progress);
  }
}

const mirrorOf = ({ space, address, count, entryBytes }: ListedRing): MirroredRing =>
  new MirroredRing(space, address, count * entryBytes);

export const MANA_FLUSHING: RingFlushing = {
  openCq(listed) {
    const queue = mirrorOf(listed);
    const writer = new CompletionWriter(queue);
    const isWritten = (index: number): boolean =>
      queue.load(writer.offsetOf(index), CqeAt.End) &&
      queue.view.getUint32(writer.offsetOf(index) + CqeAt.Tail, true) >>> Tail.OwnerShift ===
        ownerOf(index, listed.count);
    let written = listed.progress;
    while (isWritten(written)) written = (written + 1) | 0;
    writer.written = writer.published = written;
    return writer;
  },

  /** Only the oldest request gets an entry, since the driver then flushes the rest and refuses more. */
  openWorkQueue(listed) {
    const { file, record, progress } = listed;
    const queue = mirrorOf(listed);
    const doorbell = new Int32Array(1);
    let hasFailed = progress === FAILED;
    return (id) => {
      if (hasFailed) return false;
      readSync(file.fd, doorbell, 0, doorbell.byteLength, record);
      hasFailed = (doorbell[0] & -UNIT_BYTES) !== progress && queue.load(progress, UNIT_BYTES);
      // The entry of a failed send names its PSN, and that of a receive nothing.
      id.set(0, queue.view.getInt32((progress & queue.mask & -UNIT_BYTES) + SendAt.Control, true) >>> Control.PsnShift);
      return hasFailed;
    };
  },
};
