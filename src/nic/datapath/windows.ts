import type { Link } from '../../links/link.js';
import { RING_WINDOW_BYTES } from '../../links/rings.js';
import type { Gid } from '../../model/gid.js';
import { SendWindow } from '../../transport/send-window.js';
import type { Timers } from './timers.js';

/** One send window for each peer that a queue pair is connected to. */
export class PeerWindows {
  private readonly peers = new Map<string, { window: SendWindow; members: number }>();

  constructor(
    private readonly link: Link,
    private readonly timers: Timers,
  ) {}

  join(address: Gid, isByRing: boolean): { window: SendWindow; leave(): void } {
    const name = `${address} ${isByRing}`;
    const peer = this.peers.get(name) ?? { window: this.createWindow(address, isByRing), members: 0 };
    this.peers.set(name, peer);
    peer.members++;
    const leave = (): void => {
      if (--peer.members === 0) this.peers.delete(name);
    };
    return { window: peer.window, leave };
  }

  private createWindow(address: Gid, isByRing: boolean): SendWindow {
    // Within the NIC there is no socket to overrun.
    const capacity = address.equals(this.link.address) ? 2 ** 30 : isByRing ? RING_WINDOW_BYTES : this.link.bufferBytes;
    return new SendWindow(capacity, (onExpiry) => this.timers.create(onExpiry));
  }
}
