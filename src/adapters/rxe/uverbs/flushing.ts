import type { RingFlushing } from '../../../host/uverbs/family.js';
import { type ListedRing, RingKind } from '../../../host/uverbs/ring-directory.js';
import { CompletionRing } from '../device.js';
import { ReceiveAt, Ring, RingReader, ringBytes, SendAt } from '../layout.js';

function mapRing({ file, address, count, entryBytes }: ListedRing): Ring {
  const shape = { log2EntryBytes: Math.log2(entryBytes), mask: count - 1 };
  return new Ring(file.map(address, ringBytes(shape)), shape);
}

export const RXE_FLUSHING: RingFlushing = {
  openCq: (listed) => new CompletionRing(mapRing(listed), true),

  openWorkQueue(listed) {
    const reader = new RingReader(mapRing(listed));
    const idAt = listed.kind === RingKind.Sends ? SendAt.Id : ReceiveAt.Id;
    return (id) => {
      const at = reader.read();
      if (at < 0) return false;
      id.read(reader.ring.view, at + idAt, true);
      reader.release();
      reader.publish();
      return true;
    };
  },
};
