import { constants } from 'node:os';
import type { Mtu } from '../model/attributes.js';
import { Counter, type Counters } from '../model/counters.js';
import { VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { DEFAULT_HOP_LIMIT } from '../model/marking.js';
import { errorCodeOf, SystemError } from '../os/addon.js';
import type { NetworkInterface } from '../os/interfaces.js';
import { DatagramField, UdpSocket } from '../os/udp.js';
import { Watcher } from '../os/watch.js';
import { largestMtuOn, ROCE_PORT } from '../wire/ip.js';
import { type FrameDescriptor, Frames } from './frames.js';
import type { Link } from './link.js';
import { Netdev } from './netdev.js';
import { Probes } from './probes.js';

/** The kernel's limits on one segmented send. */
const MAX_SEGMENTS = 64;
const MAX_SEND_BYTES = 65_000;

const RECEIVE_SLOTS = 8;
const SLOT_BYTES = 65_536;
const MAX_SEGMENTS_RECEIVED = 128;
const MAX_KNOWN_SOURCES = 4096;

/** More in flight than this only pushes packets out of the processor's caches. */
const MAX_BUFFER_BYTES = 2 << 20;

interface Listener {
  readonly socket: UdpSocket;
  readonly watcher: Watcher;
  readonly address: Gid;
}

function bindRocePort(address: Gid, device: NetworkInterface): UdpSocket {
  try {
    return UdpSocket.bind(address.ip, ROCE_PORT, device.index);
  } catch (error) {
    const code = errorCodeOf(error);
    const port = `UDP port ${ROCE_PORT} of ${address}`;
    if (code === 'EADDRINUSE') throw new VerbsError(code, `${port} is taken; end its user or choose another address`);
    if (code === 'EADDRNOTAVAIL') throw new VerbsError(code, `cannot bind ${port}; is ${device.name} up?`);
    throw error;
  }
}

/** RoCEv2 on a real socket. */
export class UdpLink implements Link {
  readonly netdev: Netdev;
  readonly bufferBytes = Math.min(UdpSocket.grantedBufferBytes(), MAX_BUFFER_BYTES);
  readonly probes: Probes;
  /** Called from the event loop while frames or probes wait. */
  onReadable: () => void = () => {};
  refusal = '';

  private showsMarkings = false;
  private readonly stopWatching: () => void;
  private readonly unicast: Listener;
  /** The unicast socket, and one for each multicast group. */
  private listeners: Listener[];
  private nextListener = 0;
  private wasEmpty = true;
  private segmenting: boolean;
  private sends = new Int32Array(0);
  private readonly receives = new Int32Array(RECEIVE_SLOTS * DatagramField.Count);
  private readonly inbound = new Frames(RECEIVE_SLOTS * SLOT_BYTES, RECEIVE_SLOTS * MAX_SEGMENTS_RECEIVED);
  /** By the last word of the address. */
  private readonly knownSources = new Map<number, Gid>();

  /** It closes a `Netdev` of its own, but not one that is `shared`. */
  constructor(
    readonly address: Gid,
    private readonly shared?: Netdev,
  ) {
    this.netdev = shared ?? new Netdev(address);
    try {
      this.unicast = this.listen(bindRocePort(address, this.netdev.state), address);
    } catch (error) {
      if (!shared) this.netdev.close();
      throw error;
    }
    this.stopWatching = this.netdev.watch(({ index }) => index === this.netdev.state.index || this.moveGroups());
    this.unicast.socket.setMulticastHopLimit(DEFAULT_HOP_LIMIT);
    this.listeners = [this.unicast];
    this.segmenting = this.unicast.socket.canSegment;
    this.probes = new Probes(
      address,
      () => this.onReadable(),
      () => this.unicast.socket.overruns,
    );
  }

  get mtu(): Mtu {
    return largestMtuOn(this.netdev.state.mtu);
  }

  /** Whether the link keeps the process alive. At first it does not. */
  hold(held: boolean): void {
    this.unicast.watcher.hold(held);
  }

  send(frames: Frames, counters: Counters): void {
    // Callers bring batches of different capacities: a copied frame comes alone.
    const words = frames.capacity * DatagramField.Count;
    if (this.sends.length < words) this.sends = new Int32Array(words);
    const count = this.planSends(frames);
    frames.seal();
    if (this.unicast.socket.send(frames.arena.bytes, this.sends, count) > 0) this.noteRefusals(count, counters);
  }

  receive(counters: Counters): Frames | undefined {
    const { listeners, inbound } = this;
    for (let tries = listeners.length; tries > 0; tries--) {
      this.nextListener = (this.nextListener + 1) % listeners.length;
      const listener = listeners[this.nextListener];
      // After a pause one datagram is likely, and asking for more only delays it.
      const count = listener.socket.receive(inbound.arena.bytes, this.receives, this.wasEmpty ? 1 : RECEIVE_SLOTS);
      this.wasEmpty = count === 0;
      if (count === 0) continue;
      inbound.clear();
      for (let index = 0; index < count; index++) this.split(index * DatagramField.Count, listener.address);
      inbound.verify(counters);
      return inbound;
    }
    return undefined;
  }

  showMarkings(): void {
    if (!this.showsMarkings) for (const { socket } of this.listeners) socket.showMarkings();
    this.showsMarkings = true;
  }

  join(group: Gid): void {
    const { network, state } = this.netdev;
    const socket = network.enter(() => UdpSocket.join(group.ip, ROCE_PORT, state.index));
    this.listeners.push(this.listen(socket, group));
  }

  leave(group: Gid): void {
    this.closeListeners((listener) => listener.address.equals(group));
  }

  close(): void {
    this.stopWatching();
    if (!this.shared) this.netdev.close();
    this.probes.close();
    this.closeListeners(() => true);
  }

  /** The address has gone to another interface. If that has gone too, its own event is still to come. */
  private moveGroups(): void {
    this.unicast.socket.trySetMulticastInterface(this.address.ip, this.netdev.state.index);
    for (const { socket, address } of this.listeners.slice(1)) socket.tryRejoin(address.ip, this.netdev.state.index);
  }

  private listen(socket: UdpSocket, address: Gid): Listener {
    const watcher = new Watcher(socket.fd, () => this.onReadable());
    watcher.hold(false);
    if (this.showsMarkings) socket.showMarkings();
    return { socket, watcher, address };
  }

  private closeListeners(chosen: (listener: Listener) => boolean): void {
    for (const { watcher, socket } of this.listeners.filter(chosen)) {
      watcher.stop();
      socket.close();
    }
    this.listeners = this.listeners.filter((listener) => !chosen(listener));
  }

  /** Gathers neighbouring frames into segmented sends, and gives each the Identification that the kernel will. */
  private planSends(frames: Frames): number {
    const { sends } = this;
    let row = -DatagramField.Count;
    let previous: FrameDescriptor | undefined;
    for (let index = 0; index < frames.count; index++) {
      const frame = frames.items[index];
      if (frame.length === 0) continue;
      if (previous !== undefined && this.canExtend(row, previous, frame)) {
        frame.ipId = previous.ipId + 1;
        sends[row + DatagramField.SegmentSize] = previous.length;
        sends[row + DatagramField.Length] += frame.length;
      } else {
        row += DatagramField.Count;
        sends[row + DatagramField.Offset] = frame.offset;
        sends[row + DatagramField.Length] = frame.length;
        sends[row + DatagramField.SegmentSize] = 0;
        sends[row + DatagramField.Port] = ROCE_PORT;
        sends[row + DatagramField.FlowInfo] = frame.flowInfo;
        sends[row + DatagramField.HopLimit] = frame.hopLimit === DEFAULT_HOP_LIMIT ? 0 : frame.hopLimit;
        for (let word = 0; word < 4; word++) sends[row + DatagramField.Address + word] = frame.destination.words[word];
      }
      previous = frame;
    }
    return row / DatagramField.Count + 1;
  }

  private canExtend(row: number, previous: FrameDescriptor, frame: FrameDescriptor): boolean {
    const length = this.sends[row + DatagramField.Length];
    const segments = previous.ipId + 1;
    const allOneSize = length === segments * previous.length;
    return (
      this.segmenting &&
      allOneSize &&
      frame.length <= previous.length &&
      segments < MAX_SEGMENTS &&
      length + frame.length <= MAX_SEND_BYTES &&
      frame.offset === previous.offset + previous.length &&
      frame.flowInfo === previous.flowInfo &&
      frame.hopLimit === previous.hopLimit &&
      frame.destination.equals(previous.destination)
    );
  }

  private noteRefusals(count: number, counters: Counters): void {
    for (let row = 0; row < count * DatagramField.Count; row += DatagramField.Count) {
      const result = this.sends[row + DatagramField.Length];
      if (result >= 0) continue;
      const to = new Gid(new Uint8Array(this.sends.buffer, 4 * (row + DatagramField.Address), 16));
      this.refusal = new SystemError(`sending to ${to}`, result).message;
      counters[Counter.SendError]++;
      // This is how an interface without checksum offload refuses segmentation.
      if (result === -constants.errno.EIO) this.segmenting = false;
    }
  }

  private split(row: number, destination: Gid): void {
    const { receives, inbound } = this;
    const source = this.sourceAt(row + DatagramField.Address);
    // The kernel hands our own multicast back to us, and the NIC has delivered that already.
    if (destination.isMulticast && source.equals(this.address)) return;
    const end = receives[row + DatagramField.Offset] + receives[row + DatagramField.Length];
    const size = receives[row + DatagramField.SegmentSize] || SLOT_BYTES;
    let offset = receives[row + DatagramField.Offset];
    let segment = 0;
    do {
      const frame = inbound.add(offset, Math.min(size, end - offset), source, destination);
      frame.sourcePort = receives[row + DatagramField.Port];
      frame.flowInfo = receives[row + DatagramField.FlowInfo];
      frame.hopLimit = receives[row + DatagramField.HopLimit] || DEFAULT_HOP_LIMIT;
      frame.ipId = segment++;
      offset += size;
    } while (offset < end && segment < MAX_SEGMENTS_RECEIVED);
  }

  private sourceAt(at: number): Gid {
    const { receives, knownSources } = this;
    const known = knownSources.get(receives[at + 3]);
    if (known?.standsAt(receives, at)) return known;
    if (knownSources.size === MAX_KNOWN_SOURCES) knownSources.clear();
    const source = new Gid(new Uint8Array(receives.buffer, 4 * at, 16));
    knownSources.set(receives[at + 3], source);
    return source;
  }
}
