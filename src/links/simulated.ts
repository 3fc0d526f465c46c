import type { Mtu } from '../model/attributes.js';
import { Fifo } from '../model/collections.js';
import type { Counters } from '../model/counters.js';
import type { Clock } from '../model/environment.js';
import { VerbsError } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import { MAX_FRAME_BYTES } from '../wire/codec.js';
import type { IpFields } from '../wire/ip.js';
import { Frames } from './frames.js';
import type { Link } from './link.js';

export interface Datagram extends IpFields {
  readonly bytes: Uint8Array;
  readonly arrival: number;
}

const LATENCY_MS = 0.01;
const RECEIVE_BATCH = 32;

/** Links that pass real frames to each other on virtual time, in order and without loss. It is their NICs' clock. */
export class SimulatedNetwork implements Clock {
  now = 0;
  /** The side of a partition that each address is on. Those that it does not name are on one side together. */
  sides: ReadonlyMap<string, number> = new Map();
  readonly inbound = new Frames(RECEIVE_BATCH * MAX_FRAME_BYTES, RECEIVE_BATCH);
  private readonly links = new Map<string, SimulatedLink>();
  private readonly travelling = new Fifo<Datagram>();

  /** `watch` sees each datagram as it is sent. */
  constructor(private readonly watch: (datagram: Datagram) => void) {}

  refresh(): void {}

  has(address: Gid): boolean {
    return this.links.has(address.toString());
  }

  attach(address: Gid, mtu: Mtu, onArrival: () => void): Link {
    const name = address.toString();
    if (this.has(address)) throw new VerbsError('EADDRINUSE', `another simulated NIC has the address ${name}`);
    const link = new SimulatedLink(this, address, mtu, onArrival, () => this.links.delete(name));
    this.links.set(name, link);
    return link;
  }

  get nextArrival(): number {
    return this.travelling.oldest?.arrival ?? Number.POSITIVE_INFINITY;
  }

  advanceTo(time: number): void {
    this.now = Math.max(this.now, time);
    while (this.nextArrival <= this.now) this.deliver(this.travelling.shift() as Datagram);
  }

  carry({ source, destination, flowInfo, hopLimit }: IpFields, bytes: Uint8Array): void {
    const datagram = { source, destination, flowInfo, hopLimit, bytes, arrival: this.now + LATENCY_MS };
    this.watch(datagram);
    this.travelling.push(datagram);
  }

  private deliver(datagram: Datagram): void {
    const { source, destination } = datagram;
    const receivers = destination.isMulticast
      ? [...this.links.values()].filter((link) => link.isIn(destination) && !source.equals(link.address))
      : [this.links.get(destination.toString())];
    const side = this.sides.get(source.toString());
    for (const link of receivers) if (link && this.sides.get(link.address.toString()) === side) link.take(datagram);
  }
}

class SimulatedLink implements Link {
  readonly bufferBytes = 1 << 19;
  private readonly groups = new Set<string>();
  private readonly arrived = new Fifo<Datagram>();

  constructor(
    private readonly network: SimulatedNetwork,
    readonly address: Gid,
    readonly mtu: Mtu,
    private readonly onArrival: () => void,
    readonly close: () => void,
  ) {}

  isIn(group: Gid): boolean {
    return this.groups.has(group.toString());
  }

  take(datagram: Datagram): void {
    this.arrived.push(datagram);
    this.onArrival();
  }

  send(frames: Frames): void {
    frames.seal();
    for (const frame of frames.items.slice(0, frames.count)) {
      const { offset, length } = frame;
      if (length > 0) this.network.carry(frame, frames.arena.bytes.slice(offset, offset + length));
    }
  }

  /** The NICs run one at a time, so one batch serves them all. */
  receive(counters: Counters): Frames | undefined {
    const { arrived } = this;
    const { inbound } = this.network;
    if (arrived.size === 0) return undefined;
    inbound.clear();
    while (arrived.size > 0 && inbound.count < RECEIVE_BATCH) {
      const datagram = arrived.shift() as Datagram;
      const { source, destination, bytes } = datagram;
      inbound.arena.bytes.set(bytes, inbound.append(bytes.length, source, destination, datagram).offset);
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
