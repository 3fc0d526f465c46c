import type { Mtu } from '../model/attributes.js';
import { Counter, type Counters } from '../model/counters.js';
import type { Gid } from '../model/gid.js';
import type { Frames } from './frames.js';
import type { Link } from './link.js';

/** The link of a NIC that has no socket. Traffic within the NIC needs none. */
export class UnpluggedLink implements Link {
  readonly bufferBytes = 1 << 16;

  constructor(
    readonly address: Gid,
    readonly mtu: Mtu,
  ) {}

  send(frames: Frames, counters: Counters): void {
    counters[Counter.SendError] += frames.count;
  }

  receive(): undefined {
    return undefined;
  }

  join(): void {}

  leave(): void {}

  close(): void {}
}
