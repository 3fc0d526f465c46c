import { Status } from '../../model/codes.js';
import type { RingDump } from '../../model/ring-dump.js';
import type { ReceiveWork } from '../../model/work.js';
import type { ReceiveSource } from '../../nic/seam.js';
import { dumpReceives } from './dump.js';
import {
  COUNT_MASK,
  FIRST_BUFFER,
  LAST_BUFFER,
  LKEY_MASK,
  PageWord,
  type Queue,
  RECEIVE_BUFFERS,
  ReceiveAt,
} from './layout.js';

/** Its positions count descriptors, of which a receive may have several. */
export class ReceiveRing implements ReceiveSource {
  private retired: number;

  /** The launcher begins where the device has stopped. */
  constructor(
    readonly queue: Queue,
    private taken = 0,
  ) {
    this.retired = taken;
  }

  get unread(): number {
    return this.queue.postedAfter(this.taken);
  }

  take(into: ReceiveWork): boolean {
    const { queue } = this;
    const { view } = queue;
    const most = Math.min(this.unread, RECEIVE_BUFFERS);
    if (most === 0) return false;
    into.id.set(0, view.getUint16(queue.offsetOf(this.taken) + ReceiveAt.Id, true));
    into.list.clear();
    let isWellFormed = true;
    let key = 0;
    do {
      const at = queue.offsetOf(this.taken + into.list.count);
      key = view.getInt32(at + ReceiveAt.Key, true);
      isWellFormed &&= ((key & FIRST_BUFFER) !== 0) === (into.list.count === 0);
      into.list
        .add(view.getUint16(at + ReceiveAt.Length, true), key & LKEY_MASK)
        .address.read(view, at + ReceiveAt.Address, true);
    } while (!(key & LAST_BUFFER) && into.list.count < most);
    into.status = isWellFormed && key & LAST_BUFFER ? Status.Success : Status.LocalQpOperation;
    this.taken = (this.taken + into.list.count) & COUNT_MASK;
    return true;
  }

  /** Neither UD nor SRD holds more than one receive. */
  retire(): void {
    this.retired = this.taken;
  }

  publish(): void {
    this.queue.words[PageWord.Progress] = this.retired;
  }

  /** The driver counts from 0 again, and leaves the doorbell as it was. */
  clear(): void {
    const { words } = this.queue;
    words[PageWord.Doorbell] = words[PageWord.Progress] = this.taken = this.retired = 0;
  }

  dump(): RingDump {
    return dumpReceives(this.queue, this.taken);
  }
}
