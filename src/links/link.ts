import type { Mtu } from '../model/attributes.js';
import type { Counters } from '../model/counters.js';
import type { Gid } from '../model/gid.js';
import type { Frames } from './frames.js';
import type { Netdev } from './netdev.js';
import type { Probes } from './probes.js';

/** Moves frames between NICs, without waiting and without promising that they arrive. */
export interface Link {
  readonly address: Gid;
  readonly mtu: Mtu;
  /** The interface that it is on. Absent in a simulation. */
  readonly netdev?: Netdev;
  /** How much a peer is expected to queue for us, as `SendWindow` counts it. */
  readonly bufferBytes: number;
  /** Absent where no NIC can be late, as in a simulation. */
  readonly probes?: Probes;
  /** Why it last counted a `SendError`. */
  readonly refusal?: string;
  /** From now on, frames that arrive have the markings of their IP headers. Until then it may save that work. */
  showMarkings?(): void;
  /** Seals and sends. The caller may reuse the batch at once. */
  send(frames: Frames, counters: Counters): void;
  /** Frames that have arrived and are verified, or nothing. They are valid until the next call. */
  receive(counters: Counters): Frames | undefined;
  join(group: Gid): void;
  leave(group: Gid): void;
  close(): void;
}
