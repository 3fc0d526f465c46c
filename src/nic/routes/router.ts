import { FrameCopy } from '../../links/frame-copy.js';
import { Frames } from '../../links/frames.js';
import type { Link } from '../../links/link.js';
import { HARMED, type RingReader } from '../../links/rings.js';
import type { SharedMemoryLinks } from '../../links/shared-memory.js';
import { Counter } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import { decodeFrame, MAX_FRAME_BYTES } from '../../wire/codec.js';
import { Packet } from '../../wire/packet.js';
import { Segmenter } from '../../wire/segmenter.js';
import { MAX_BATCH_PACKETS } from '../datapath/outbox.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { Run } from '../run.js';
import { DatagramRoute } from './datagram.js';
import { DisconnectedRoute } from './disconnected.js';
import { LoopbackRoute } from './loopback.js';
import { MulticastRoute } from './multicast.js';
import type { Route } from './route.js';
import { SharedMemoryRoute } from './shared-memory.js';

/** Strangers can make a NIC answer any number of addresses. */
const MAX_REMEMBERED = 4096;

/** Chooses the route to a destination. Queue pairs with the same peer get the same route, and so share its window. */
export class Router {
  readonly loopback: Route;
  private readonly frames = new Frames(MAX_BATCH_PACKETS * MAX_FRAME_BYTES, MAX_BATCH_PACKETS);
  /** By address, and then by a run's `link`. */
  private readonly remote = new Map<string, Record<Run['link'], Route>>();

  constructor(
    private readonly nic: Nic,
    private readonly link: Link,
    private readonly memoryLinks: SharedMemoryLinks | undefined,
  ) {
    this.loopback = new LoopbackRoute(nic);
    if (memoryLinks) memoryLinks.onRefused = (peer, ring) => this.resend(peer, ring);
  }

  routeTo(destination: Gid, run: Run | undefined, sender?: QueuePair): Route {
    const { address } = this.link;
    const isLocal = destination.isMulticast ? destination.isIpv4 !== address.isIpv4 : destination.equals(address);
    const { isConnected, isEnabled, hasAddress } = this.nic.port;
    const usual = isLocal ? this.loopback : this.routesTo(destination)[run?.link ?? 'auto'];
    // What stays within the NIC needs no carrier.
    const route = isConnected || (isLocal && isEnabled && hasAddress) ? usual : new DisconnectedRoute(this.nic, usual);
    return run?.interceptor?.wrap(route, sender) ?? route;
  }

  /** The link has changed. Queue pairs that are connected keep their routes. */
  forget(): void {
    this.remote.clear();
  }

  /** A peer has had no room for a ring, so what was written to that goes as datagrams. */
  private resend(peer: Gid, ring: RingReader): void {
    const burst = Object.assign(new Packet(), { source: this.link.address, destination: peer });
    const segmenter = new Segmenter();
    ring.finish();
    while (ring.openBatch() > 0) {
      for (let at = ring.next(); at >= 0; at = ring.next()) {
        if (ring.marks & HARMED) continue;
        ring.readMarking(burst);
        const payloadAt = decodeFrame(ring.view, at, ring.length, burst, ring.burstMtu);
        burst.payload.setWithin(ring, payloadAt, burst.payloadLength);
        this.nic.counters[Counter.SharedSent] -= burst.count;
        for (let packet = segmenter.first(burst); packet; packet = segmenter.next())
          this.routesTo(peer).udp.sendFrame(FrameCopy.of(packet), new Run());
      }
    }
  }

  private routesTo(destination: Gid): Record<Run['link'], Route> {
    const { nic, memoryLinks, remote } = this;
    const known = remote.get(destination.toString());
    if (known) return known;
    if (remote.size === MAX_REMEMBERED) this.forget();
    const datagrams = new DatagramRoute(nic, this.link, destination, this.frames);
    const udp = destination.isMulticast ? new MulticastRoute(datagrams, this.loopback) : datagrams;
    const mayShare = memoryLinks !== undefined && !destination.isMulticast;
    const routes = { udp, auto: mayShare ? new SharedMemoryRoute(nic, memoryLinks, destination, datagrams) : udp };
    remote.set(destination.toString(), routes);
    return routes;
  }
}
