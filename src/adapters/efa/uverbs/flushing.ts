import type { RingFlushing } from '../../../host/uverbs/family.js';
import { type ListedRing, RingKind } from '../../../host/uverbs/ring-directory.js';
import { ReceiveWork, type Word64 } from '../../../model/work.js';
import { CompletionRing } from '../completion-ring.js';
import { COUNT_MASK, PageWord, Queue, queueBytes, SendAt } from '../layout.js';
import { ReceiveRing } from '../receive-ring.js';
import { openRequestsOf } from '../send-ring.js';

function mapQueue({ file, address, count: entries, entryBytes, kind }: ListedRing): Queue {
  const shape = { entries, entryBytes };
  return new Queue(file.map(address, queueBytes(shape, kind === RingKind.Sends)), shape);
}

/** First those that the device had read, whose entries may be overwritten by now. */
function passSends(queue: Queue): (id: Word64) => boolean {
  const open = Array.from(openRequestsOf(queue)).filter((word) => word !== 0);
  let next = queue.words[PageWord.Progress];
  return (id) => {
    if (open.length === 0 && queue.postedAfter(next) === 0) return false;
    id.set(0, (open.shift() ?? queue.view.getUint16(queue.offsetOf(next++) + SendAt.Id, true)) & COUNT_MASK);
    return true;
  };
}

function passReceives(queue: Queue): (id: Word64) => boolean {
  const ring = new ReceiveRing(queue, queue.words[PageWord.Progress]);
  const receive = new ReceiveWork();
  return (id) => {
    if (!ring.take(receive)) return false;
    id.copy(receive.id);
    return true;
  };
}

/** The doorbell may be far behind, so what came before the failure counts as read. */
class FlushedCq extends CompletionRing {
  private readonly first = this.written;

  hasRoom(): boolean {
    return Math.min(this.unread, (this.written - this.first) >>> 0) < this.queue.entries;
  }
}

export const EFA_FLUSHING: RingFlushing = {
  openCq(listed) {
    const queue = mapQueue(listed);
    return new FlushedCq(queue, queue.words[PageWord.Progress]);
  },

  openWorkQueue: (listed) => (listed.kind === RingKind.Sends ? passSends : passReceives)(mapQueue(listed)),
};
