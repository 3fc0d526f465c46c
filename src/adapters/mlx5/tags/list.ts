import type { TagsDump } from '../../../model/ring-dump.js';
import { hex } from '../../../model/text.js';
import type { KeyedAddress } from '../../../model/work.js';
import { COUNTER_MASK } from '../layout.js';

export interface TaggedBuffer {
  readonly tag: bigint;
  readonly mask: bigint;
  readonly place: KeyedAddress;
  readonly length: number;
}

export interface ListedBuffer extends TaggedBuffer {
  readonly index: number;
}

/**
 * The buffers that wait for a tag, oldest first. One that was appended before the program had seen every unexpected
 * message may be meant for one of those, so it matches nothing until the program has caught up.
 */
export class TagList {
  /** Unexpected messages that the device has delivered, and that the program says it has seen. */
  delivered = 0;
  seen = 0;
  nextIndex = 0;
  private readonly buffers: ListedBuffer[] = [];
  /** So many of the oldest can match. */
  private active = 0;

  constructor(readonly size: number) {}

  /** Returns why it cannot, if it cannot. */
  append(buffer: TaggedBuffer, nextIndex: number): string | undefined {
    const index = this.nextIndex;
    if (nextIndex >= this.size)
      return `the next index is ${hex(nextIndex)}, and the list of tags has ${this.size} places`;
    if (this.buffers.some((listed) => listed.index === index)) return `place ${index} of the list still has a tag`;
    this.buffers.push({ ...buffer, index });
    this.nextIndex = nextIndex;
    return undefined;
  }

  /** False if it is not there, as after a match. */
  remove(index: number): boolean {
    const position = this.buffers.findIndex((listed) => listed.index === index);
    if (position < 0) return false;
    this.buffers.splice(position, 1);
    if (position < this.active) this.active--;
    return true;
  }

  /** Every operation ends with this. */
  synchronize(seen = this.seen): void {
    this.seen = seen;
    if (seen === this.delivered) this.active = this.buffers.length;
  }

  countUnexpected(change: number): void {
    this.delivered = (this.delivered + change) & COUNTER_MASK;
  }

  dump(): TagsDump {
    const waiting = this.buffers.map(({ tag, mask, length }, position) => ({
      tag: hex(tag),
      mask: hex(mask),
      length,
      active: position < this.active,
    }));
    return { waiting, unexpected: this.delivered, seen: this.seen };
  }

  /** Takes out the oldest buffer that a message with this tag is for. */
  match(tag: bigint): ListedBuffer | undefined {
    const found = this.buffers.find(
      (listed, position) => position < this.active && ((tag ^ listed.tag) & listed.mask) === 0n,
    );
    if (found) this.remove(found.index);
    return found;
  }
}
