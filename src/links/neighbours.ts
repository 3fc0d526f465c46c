import { LONGEST_TIMER_MS } from '../model/environment.js';
import type { Gid } from '../model/gid.js';
import { NetworkNamespace } from '../os/network-namespace.js';
import { decodeNeighbour, findNeighbour, findRoute, type NextHop, solicit } from '../os/routing.js';
import { Group, MessageType, type RouteMessage, type Subscription } from '../os/rtnetlink.js';

/** `local` is an address of this machine. With `pending`, the kernel has asked for the neighbour and has no answer yet. */
export type Reach = 'local' | 'reachable' | 'pending' | 'unroutable' | 'beyondLoopback';

interface Lookup {
  reach: Reach;
  readonly hop?: NextHop;
}

type Callback = (isReachable: boolean) => void;

const MAX_REMEMBERED = 4096;

/** Whether packets from an address can get to another. An answer is remembered until the kernel tells of a change. */
export class Neighbours {
  private readonly lookups = new Map<string, Lookup>();
  private readonly waiters = new Map<Callback, { destination: Gid; timer: NodeJS.Timeout }>();
  private isSubscribed = false;
  private readonly network = NetworkNamespace.current;

  constructor(
    private readonly source: Gid,
    private readonly subscription: Subscription,
  ) {}

  reach(destination: Gid): Reach {
    if (destination.isLoopback && this.source.isLoopback) return 'local';
    const known = this.lookups.get(destination.toString());
    if (known) return known.reach;
    const lookup = this.network.enter(() => this.lookUp(destination));
    if (this.lookups.size === MAX_REMEMBERED) this.lookups.clear();
    this.lookups.set(destination.toString(), lookup);
    return lookup.reach;
  }

  /** For a destination that is `pending`: calls back once it is not, or the time is up. Returns how to cancel that. */
  wait(destination: Gid, milliseconds: number, callback: Callback): () => void {
    const timer = setTimeout(
      () => {
        this.subscription.drain();
        if (this.forget(callback)) callback(false);
      },
      Math.min(milliseconds, LONGEST_TIMER_MS),
    );
    this.waiters.set(callback, { destination, timer });
    return () => this.forget(callback);
  }

  receive(message: RouteMessage | undefined): void {
    if (message?.type === MessageType.NewNeighbour || message?.type === MessageType.DeleteNeighbour)
      this.onNeighbour(message);
    else this.lookups.clear();
    for (const [callback, { destination }] of this.waiters) {
      const reach = this.reach(destination);
      if (reach !== 'pending' && this.forget(callback)) callback(reach === 'reachable' || reach === 'local');
    }
  }

  close(): void {
    for (const callback of this.waiters.keys()) this.forget(callback);
  }

  private forget(callback: Callback): boolean {
    clearTimeout(this.waiters.get(callback)?.timer);
    return this.waiters.delete(callback);
  }

  private onNeighbour({ type, body }: RouteMessage): void {
    const { index, ip, state } = decodeNeighbour(body);
    for (const [name, lookup] of this.lookups) {
      if (lookup.hop?.index !== index || Buffer.compare(lookup.hop.ip, ip) !== 0) continue;
      if (type === MessageType.DeleteNeighbour || state === 'failed') this.lookups.delete(name);
      else lookup.reach = state === 'known' ? 'reachable' : 'pending';
    }
  }

  private lookUp(destination: Gid): Lookup {
    const { source } = this;
    this.subscribe();
    const hop = findRoute(destination.ip, source.isLoopback ? undefined : source.ip);
    if (hop === 'local') return { reach: hop };
    if (!hop) return { reach: 'unroutable' };
    if (source.isLoopback) return { reach: 'beyondLoopback' };
    if (findNeighbour(hop)?.state === 'known') return { reach: 'reachable', hop };
    solicit(destination.ip, source.ip);
    // If the kernel does not ask, the link has no neighbours or a firewall has stopped the packet. That proves nothing.
    return { reach: findNeighbour(hop)?.state === 'asked' ? 'pending' : 'reachable', hop };
  }

  /** Only now, so that the network's changes do not wake a NIC that stays on loopback. */
  private subscribe(): void {
    if (this.isSubscribed) return;
    this.isSubscribed = true;
    if (this.source.isIpv4) this.subscription.join(Group.Neighbours, Group.Ipv4Routes, Group.Ipv4Rules);
    else this.subscription.join(Group.Neighbours, Group.Ipv6Routes, Group.Ipv6Rules);
  }
}
