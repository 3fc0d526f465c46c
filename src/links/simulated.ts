import type { Mtu } from '../model/attributes.js';
import { Fifo } from '../model/collections.js';
import type { Counters } from '../model/counters.js';
import { type Clock, type Random, seededRandom } from '../model/environment.js';
import type { Gid } from '../model/gid.js';
import { MAX_FRAME_BYTES } from '../wire/codec.js';
import { Frames } from './frames.js';
import type { Link } from './link.js';

/** Each is the chance, from 0 to 1, that it happens to a frame. */
export interface Weather {
  readonly loss?: number;
  readonly duplication?: number;
  readonly reordering?: number;
}

export interface Datagram {
  readonly source: Gid;
  readonly destination: Gid;
  readonly bytes: Uint8Array;
}

const LATENCY_MS = 0.01;
const LONGEST_DETOUR_MS = 0.1;
const RECEIVE_BATCH = 32;

/** Links that pass real frames to each other on virtual time. It is also their NICs' clock. */
export class SimulatedNetwork implements Clock {
  now = 0;
  readonly random: Random;
  weather: Weather = {};
  /** Sees each datagram as it is sent, and loses it by returning false. */
  admit: (datagram: Datagram) => boolean = () => true;

  private readonly links = new Set<SimulatedLink>();
  /** In order of arrival. */
  private readonly travelling: { arrival: number; datagram: Datagram }[] = [];

  constructor(seed: number) {
    this.random = seededRandom(seed);
  }

  refresh(): void {}

  attach(address: Gid, mtu: Mtu = 4096): Link {
    const link: SimulatedLink = new SimulatedLink(this, address, mtu, () => this.links.delete(link));
    this.links.add(link);
    return link;
  }

  get nextArrival(): number {
    return this.travelling[0]?.arrival ?? Number.POSITIVE_INFINITY;
  }

  advanceTo(time: number): void {
    this.now = Math.max(this.now, time);
    const firstLater = this.travelling.findIndex(({ arrival }) => arrival > this.now);
    for (const { datagram } of this.travelling.splice(0, firstLater < 0 ? this.travelling.length : firstLater)) {
      for (const link of this.links) link.offer(datagram);
    }
  }

  carry(datagram: Datagram): void {
    if (!this.admit(datagram) || this.happens(this.weather.loss)) return;
    this.dispatch(datagram);
    if (this.happens(this.weather.duplication)) this.dispatch(datagram);
  }

  private dispatch(datagram: Datagram): void {
    const detour = this.happens(this.weather.reordering) ? this.fraction() * LONGEST_DETOUR_MS : 0;
    const arrival = this.now + LATENCY_MS + detour;
    const before = this.travelling.findLastIndex((other) => other.arrival <= arrival);
    this.travelling.splice(before + 1, 0, { arrival, datagram });
  }

  private happens(chance = 0): boolean {
    return chance > 0 && this.fraction() < chance;
  }

  private fraction(): number {
    return this.random() / 2 ** 32;
  }
}

class SimulatedLink implements Link {
  readonly bufferBytes = 1 << 19;
  private readonly groups = new Set<string>();
  private readonly arrived = new Fifo<Datagram>();
  private readonly inbound = new Frames(RECEIVE_BATCH * MAX_FRAME_BYTES, RECEIVE_BATCH);

  constructor(
    private readonly network: SimulatedNetwork,
    readonly address: Gid,
    readonly mtu: Mtu,
    readonly close: () => void,
  ) {}

  offer(datagram: Datagram): void {
    const { source, destination } = datagram;
    const isForGroup = this.groups.has(destination.toString()) && !source.equals(this.address);
    if (isForGroup || destination.equals(this.address)) this.arrived.push(datagram);
  }

  send(frames: Frames): void {
    frames.seal();
    for (const { source, destination, offset, length } of frames.items.slice(0, frames.count)) {
      if (length > 0)
        this.network.carry({ source, destination, bytes: frames.arena.bytes.slice(offset, offset + length) });
    }
  }

  receive(counters: Counters): Frames | undefined {
    const { inbound, arrived } = this;
    if (arrived.size === 0) return undefined;
    inbound.clear();
    while (arrived.size > 0 && inbound.count < RECEIVE_BATCH) {
      const { source, destination, bytes } = arrived.shift() as Datagram;
      inbound.arena.bytes.set(bytes, inbound.append(bytes.length, source, destination).offset);
    }
    inbound.verify(counters);
    return inbound;
  }

  join(group: Gid): void {
    this.groups.add(group.toString());
  }

  leave(group: Gid): void {
    this.groups.delete(group.toString());
  }
}
