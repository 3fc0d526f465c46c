import type { Stack } from '../../model/stack.js';
import { type Accessor, describePiece, findLostMemory, type Piece } from './pieces.js';
import type { Call, Misuse, Sanitizer } from './sanitizer.js';
import { Snapshot } from './snapshot.js';

const NONE: readonly never[] = [];

/** Where a read or an atomic puts its data. */
export interface Landing extends Piece {
  readonly read: PostedRequest;
}

/** A request's hold on its buffers, from its post until the program has polled a completion that covers it. */
export class PostedRequest implements Accessor {
  pieces: readonly Piece[] = NONE;
  isReleased = false;
  /** How many fences were posted on its queue, up to and with itself. */
  fences = 0;
  /** Of a read or an atomic: how many of those may be in flight once it is. */
  depth = 0;
  remoteKey = 0;
  hasWrongKey = false;
  /** The requests that its completion covers too. */
  covers: readonly PostedRequest[] = NONE;
  private snapshots: readonly Snapshot[] = NONE;
  private landings: readonly Landing[] = NONE;
  private isReported = false;

  constructor(
    private readonly sanitizer: Sanitizer,
    readonly queue: { readonly name: string },
    readonly operation: string,
    /** Whether the NIC writes its buffers. */
    readonly isFilled: boolean,
    /** Absent if the program has written the entry by hand. */
    readonly stack: Stack | undefined,
  ) {}

  get name(): string {
    return `${/^[aeiou]/.test(this.operation) ? 'an' : 'a'} ${this.operation} on ${this.queue.name}`;
  }

  describe(): string {
    return `${this.name} ${this.isFilled ? 'writes' : 'reads'}`;
  }

  call(): Call {
    return ['posted', this.stack];
  }

  /** For one whose buffers go out. */
  takeSnapshots(): void {
    this.snapshots = this.pieces.map((piece) => new Snapshot(piece, this.sanitizer.summer));
    for (const snapshot of this.snapshots) snapshot.layout.buffers.outgoing.add(snapshot);
  }

  /** For a read or an atomic. */
  expectData(): void {
    this.landings = this.pieces.map(({ layout, address, length }) => ({ layout, address, length, read: this }));
    for (const landing of this.landings) landing.layout.buffers.landing.add(landing);
  }

  /** One mistake has one finding: memory that was freed has changed too. */
  check(pieces = this.pieces): void {
    if (this.isReported) return;
    const misuse = findLostMemory(pieces, this);
    this.isReported = misuse !== undefined;
    if (misuse) this.sanitizer.report(misuse);
  }

  /** Looks at the buffers for the last time. */
  finish(noticed: Stack | undefined, isPolled: boolean): void {
    if (this.isReleased) return;
    const lost = this.isReported ? undefined : findLostMemory(this.pieces, this);
    // Pages that go after the post do no harm on a card, unless the program then expects data in them.
    const isHarmless = lost?.kind === 'stale-region' && !(this.isFilled && isPolled);
    const misuse = this.isReported || isHarmless ? undefined : (lost ?? this.findChange());
    if (misuse) this.sanitizer.report({ ...misuse, noticed });
    this.release();
  }

  release(): void {
    for (const snapshot of this.snapshots) snapshot.layout.buffers.outgoing.delete(snapshot);
    for (const landing of this.landings) landing.layout.buffers.landing.delete(landing);
    this.isReleased = true;
    this.snapshots = NONE;
    this.landings = NONE;
    this.pieces = NONE;
  }

  private findChange(): Misuse | undefined {
    for (const snapshot of this.snapshots) {
      const block = snapshot.findChange(this.sanitizer.summer);
      if (block === undefined) continue;
      const describe = (): string =>
        `the buffer of ${this.name} has changed, within the ${describePiece(block)}, ` +
        'before the program polled a completion that covers it. ' +
        'A card may read a buffer at any time until then, so the peer may get the old bytes, the new ones or a mix';
      return { kind: 'buffer-changed', calls: [this.call()], describe };
    }
    return undefined;
  }
}
