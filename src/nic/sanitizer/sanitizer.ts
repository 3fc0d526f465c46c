import { Access } from '../../model/codes.js';
import type { Finding, FindingKind } from '../../model/finding.js';
import type { AddressSpace, DirectMemory } from '../../model/mapping.js';
import { RangeIndex } from '../../model/range-index.js';
import type { Stack } from '../../model/stack.js';
import { REMOTE_CHANGE } from '../memory/regions.js';
import { type Piece, WatchedLayout } from './pieces.js';
import type { Landing } from './request.js';
import type { Snapshot } from './snapshot.js';
import { Summer } from './sums.js';

const MOST_PLACES = 1000;

/** A call with its role in a finding. One whose stack is not known is left out. */
export type Call = readonly [role: string, stack: Stack | undefined];

export interface Misuse {
  readonly kind: FindingKind;
  /** They make up its place. */
  readonly calls: readonly Call[];
  /** The call in which it has come to light. Which one that is may depend on timing. */
  readonly noticed?: Stack;
  describe(): string;
}

export interface FindingListener {
  /** Once for each place. */
  onFinding(finding: Finding): void;
  warn(text: string): void;
}

/** What one process's requests hold until it has polled them. */
export class BuffersInUse {
  readonly outgoing = new RangeIndex<Snapshot>();
  /** Reads and atomics. */
  readonly landing = new RangeIndex<Landing>();
}

function deliverAll({ space, segments }: DirectMemory): void {
  for (const { address, length } of segments) space.checks?.onDelivered(address, length);
}

/** A run's findings, and what the checks of its queues share. */
export class Sanitizer {
  /** While this is set, each layout adds to it the memory that a key leads to. */
  pieces: Piece[] | undefined = undefined;
  readonly summer = new Summer();
  private readonly places = new Map<string, { count: number }>();
  private readonly buffers = new WeakMap<object, BuffersInUse>();
  private readonly warnings = new Set<string>();
  /** Regions that wait for `exposeMemory`. */
  private unexposed: Set<DirectMemory> | undefined = new Set();

  constructor(private readonly listener: FindingListener) {}

  /** Of each finding, in the order in which the listener has got them. */
  get counts(): number[] {
    return [...this.places.values()].map(({ count }) => count);
  }

  watch(memory: DirectMemory & { readonly access: number }, registeredAt: Stack | undefined): WatchedLayout {
    if (memory.access & REMOTE_CHANGE && !(memory.access & Access.OnDemand) && memory.space.checks?.wantsDeliveries) {
      if (this.unexposed) this.unexposed.add(memory);
      else deliverAll(memory);
    }
    return new WatchedLayout(memory, this, registeredAt);
  }

  /**
   * Another process may now write to the run's memory. A program can learn of that without any call of ours, so all
   * that it lets peers write counts as delivered.
   */
  exposeMemory(): void {
    this.unexposed?.forEach(deliverAll);
    this.unexposed = undefined;
  }

  buffersOf({ checks }: AddressSpace): BuffersInUse {
    const buffers = this.buffers.get(checks ?? this) ?? new BuffersInUse();
    this.buffers.set(checks ?? this, buffers);
    return buffers;
  }

  report({ kind, calls, noticed, describe }: Misuse): void {
    const key = `${kind} ${calls.map(([, stack]) => stack?.id)}`;
    const place = this.places.get(key);
    if (place) {
      place.count++;
    } else if (this.places.size === MOST_PLACES) {
      this.warnOnce(`findings at more than ${MOST_PLACES} places are not reported`);
    } else {
      this.places.set(key, { count: 1 });
      const all: Call[] = [...calls, ['noticed', noticed]];
      const known = all.flatMap(([role, stack]) => (stack ? { role, stack: stack.frames } : []));
      const [first = { role: 'unknown', stack: [] }, ...related] = known;
      this.listener.onFinding({ kind, message: describe(), count: 1, ...first, related });
    }
  }

  warnOnce(text: string): void {
    if (!this.warnings.has(text)) this.listener.warn(text);
    this.warnings.add(text);
  }
}
