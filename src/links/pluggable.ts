import type { Mtu } from '../model/attributes.js';
import { Counter, type Counters } from '../model/counters.js';
import type { Gid } from '../model/gid.js';
import { largestMtuOn } from '../wire/ip.js';
import type { Frames } from './frames.js';
import type { Link } from './link.js';
import { Netdev } from './netdev.js';

const UNPLUGGED_BUFFER_BYTES = 1 << 16;

/** A link that drops all frames until a real one is plugged in. Traffic within the NIC needs none. */
export class PluggableLink implements Link {
  readonly netdev: Netdev;
  private inner: Link | undefined = undefined;
  private showsMarkings = false;
  private readonly groups = new Map<string, Gid>();

  constructor(readonly address: Gid) {
    this.netdev = new Netdev(address);
  }

  get mtu(): Mtu {
    return largestMtuOn(this.netdev.state.mtu);
  }

  get isPlugged(): boolean {
    return this.inner !== undefined;
  }

  get probes(): Link['probes'] {
    return this.inner?.probes;
  }

  get bufferBytes(): number {
    return this.inner?.bufferBytes ?? UNPLUGGED_BUFFER_BYTES;
  }

  get refusal(): string | undefined {
    return this.inner ? this.inner.refusal : 'the NIC does not have its UDP port';
  }

  showMarkings(): void {
    this.showsMarkings = true;
    this.inner?.showMarkings?.();
  }

  plug(link: Link): void {
    if (this.showsMarkings) link.showMarkings?.();
    this.inner = link;
    for (const group of this.groups.values()) link.join(group);
  }

  send(frames: Frames, counters: Counters): void {
    if (this.inner === undefined) counters[Counter.SendError] += frames.count;
    else this.inner.send(frames, counters);
  }

  receive(counters: Counters): Frames | undefined {
    return this.inner?.receive(counters);
  }

  join(group: Gid): void {
    this.inner?.join(group);
    this.groups.set(group.toString(), group);
  }

  leave(group: Gid): void {
    this.inner?.leave(group);
    this.groups.delete(group.toString());
  }

  close(): void {
    this.inner?.close();
    this.netdev.close();
  }
}
