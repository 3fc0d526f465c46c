import type { FrameCopy } from '../../links/frame-copy.js';
import { Frames } from '../../links/frames.js';
import type { Link } from '../../links/link.js';
import { FrameMark, type RingWriter } from '../../links/rings.js';
import type { SharedMemoryLinks } from '../../links/shared-memory.js';
import { Fifo } from '../../model/collections.js';
import { Counter, type Counters } from '../../model/counters.js';
import { Extents } from '../../model/extents.js';
import type { Gid } from '../../model/gid.js';
import { Arena } from '../../os/memory.js';
import type { DmaClient } from '../../transport/port.js';
import { encodeFrame, frameLength, MAX_FRAME_BYTES, MAX_PAYLOAD_BYTES } from '../../wire/codec.js';
import { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import { type Dma, isInOwnSpace } from '../memory/dma.js';
import type { Run } from '../run.js';

/** The most packets that a queue pair sends before the next has its turn. */
export const TURN_PACKETS = 64;

/** A batch takes no further turn past these, so that its payload is still in the cache when it is sent. */
const ENOUGH_PACKETS = 192;
const ENOUGH_BYTES = 128 << 10;
export const MAX_BATCH_PACKETS = ENOUGH_PACKETS + TURN_PACKETS;

export interface Receiver {
  /** `from` is the run whose rules the packet has passed, if it has passed any of this NIC's. */
  deliver(packet: Packet, from: Run | undefined): void;
  onUnreadable(source: Gid): void;
}

class Letter implements DmaClient {
  readonly packet = new Packet();
  sender: DmaClient | undefined = undefined;
  run: Run | undefined = undefined;
  isLocal = false;
  ring: RingWriter | undefined = undefined;
  /** Where its frame is in the ring, or its place among the link's frames, or -1. */
  frame = -1;
  isLost = false;

  onMemoryFault(psn: Psn): void {
    this.isLost = true;
    this.sender?.onMemoryFault(psn);
  }
}

/**
 * The packets of one batch. Those for other NICs become frames. Those for this NIC stay as they are and reach the same
 * state machines, with no encoding and no ICRC: one set of rules, and a payload that is copied straight to its place.
 */
export class Outbox {
  private readonly letters: Letter[] = [new Letter()];
  private count = 0;
  private bytes = 0;
  private readonly frames = new Frames(MAX_BATCH_PACKETS * MAX_FRAME_BYTES, MAX_BATCH_PACKETS);
  /** No system call copies between two other processes, so such payload stops here on its way. */
  private readonly stopover = new Arena(ENOUGH_BYTES + TURN_PACKETS * MAX_PAYLOAD_BYTES);
  private stopoverUsed = 0;
  private readonly openRings = new Fifo<RingWriter>();
  private readonly gathered = new Extents();
  /** The last destination outside this NIC, which the next packet mostly shares. */
  private lastRemote: Gid | undefined = undefined;

  constructor(
    private readonly link: Link,
    private readonly memoryLinks: SharedMemoryLinks | undefined,
    private readonly dma: Dma,
    private readonly counters: Counters,
  ) {}

  get hasRoomForTurn(): boolean {
    return this.count < ENOUGH_PACKETS && this.bytes < ENOUGH_BYTES;
  }

  /** The packet that `post` will take. */
  get draft(): Packet {
    return this.letters[this.count].packet;
  }

  staysInNic(destination: Gid): boolean {
    return destination.isMulticast || destination.equals(this.link.address);
  }

  leavesNic(destination: Gid): boolean {
    const { address } = this.link;
    return destination.isMulticast ? destination.isIpv4 === address.isIpv4 : !destination.equals(address);
  }

  /** Nothing if the run reaches the address by datagrams. */
  ringTo(destination: Gid, run: Run | undefined): RingWriter | undefined {
    return run?.needsDatagrams || this.staysInNic(destination) ? undefined : this.memoryLinks?.ringTo(destination);
  }

  /** Returns the length of the packet's frame. */
  post(sender: DmaClient | undefined, run: Run | undefined): number {
    const letter = this.letters[this.count++];
    if (this.count === this.letters.length) this.letters.push(new Letter());
    const { packet } = letter;
    const { destination } = packet;
    const { address } = this.link;
    const length = frameLength(packet);
    packet.source = address;
    letter.sender = sender;
    letter.isLost = false;
    letter.run = run;
    letter.isLocal = destination !== this.lastRemote && this.staysInNic(destination);
    if (!letter.isLocal) this.lastRemote = destination;
    letter.frame = -1;
    letter.ring = undefined;
    this.bytes += packet.payloadLength;
    if (run?.tap === undefined && (!letter.isLocal || this.leavesNic(destination))) {
      letter.ring = letter.isLocal || run?.needsDatagrams ? undefined : this.memoryLinks?.ringTo(destination);
      if (letter.ring === undefined) this.postDatagram(letter, length);
      else this.postToRing(letter, length, letter.ring);
    } else if (!isInOwnSpace(packet.payload)) {
      this.gather(letter, this.stopover, this.stopoverUsed);
      this.stopoverUsed += packet.payloadLength;
    }
    return length;
  }

  /** Sends the frames, and hands the local packets over. Their payload is valid until the next `post`. */
  dispatch(receiver: Receiver): void {
    const { letters, count, frames, openRings } = this;
    if (this.dma.finish()) this.withdrawLost();
    while (openRings.size > 0) openRings.shift()?.commit();
    if (frames.count > 0) {
      this.sendDatagrams(frames);
      frames.clear();
    }
    for (let index = 0; index < count; index++) {
      const { isLocal, isLost, packet, run } = letters[index];
      if (isLost) continue;
      if (run?.tap !== undefined) run.tap.send(packet);
      else if (isLocal) receiver.deliver(packet, run);
    }
    this.count = 0;
    this.bytes = 0;
    this.stopoverUsed = 0;
  }

  /** Sends at once, between batches. */
  sendCopy(frame: FrameCopy, run: Run): void {
    const ring = this.ringTo(frame.destination, run);
    if (ring === undefined) {
      this.sendDatagrams(frame.toFrames());
      return;
    }
    const { bytes } = frame;
    const at = this.appendTo(ring, bytes.length);
    if (at < 0) return;
    ring.bytes.set(bytes, at);
    if (frame.flippedBit >= 0) ring.mark(at, FrameMark.Damaged);
    ring.commit();
  }

  private postDatagram(letter: Letter, length: number): void {
    const { packet } = letter;
    const { frames } = this;
    letter.frame = frames.count;
    const { offset } = frames.append(length, packet.source, packet.destination);
    this.gather(letter, frames.arena, encodeFrame(frames.arena.view, offset, packet));
  }

  private postToRing(letter: Letter, length: number, ring: RingWriter): void {
    const isFirst = ring.isEmptyBatch;
    letter.frame = this.appendTo(ring, length);
    if (letter.frame < 0) return;
    if (isFirst) this.openRings.push(ring);
    this.gather(letter, ring, encodeFrame(ring.view, letter.frame, letter.packet));
  }

  /** A full ring loses the frame, as a full socket does. */
  private appendTo(ring: RingWriter, length: number): number {
    const at = ring.append(length);
    this.counters[at < 0 ? Counter.SendError : Counter.SharedSent]++;
    return at;
  }

  private sendDatagrams(frames: Frames): void {
    this.counters[Counter.WireSent] += frames.count;
    this.link.send(frames, this.counters);
  }

  private withdrawLost(): void {
    for (const { isLost, frame, ring } of this.letters.slice(0, this.count)) {
      if (!isLost || frame < 0) continue;
      if (ring) ring.mark(frame, FrameMark.Withdrawn);
      else this.frames.items[frame].length = 0;
    }
  }

  private gather(letter: Letter, arena: Arena, offset: number): void {
    const { packet } = letter;
    if (packet.payloadLength === 0) return;
    this.gathered.setWithin(arena, offset, packet.payloadLength);
    this.dma.copy(packet.payload, this.gathered, letter, packet.psn);
    if (letter.isLocal || letter.run?.tap !== undefined) packet.payload.setWithin(arena, offset, packet.payloadLength);
  }
}
