import { Frames } from '../links/frames.js';
import type { Link } from '../links/link.js';
import { Counter, type Counters } from '../model/counters.js';
import { Extents } from '../model/extents.js';
import type { Gid } from '../model/gid.js';
import { Arena } from '../os/memory.js';
import type { Party } from '../transport/port.js';
import { encodeFrame, frameLength, MAX_FRAME_BYTES, MAX_PAYLOAD_BYTES } from '../wire/codec.js';
import { Packet } from '../wire/packet.js';
import type { Psn } from '../wire/psn.js';
import { type Dma, isInOwnSpace } from './dma.js';
import type { Run } from './run.js';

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

class Letter implements Party {
  readonly packet = new Packet();
  sender: Party | undefined = undefined;
  run: Run | undefined = undefined;
  isLocal = false;
  /** Its place among the link's frames, or -1. */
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
  private readonly gathered = new Extents();

  constructor(
    private readonly link: Link,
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

  post(sender: Party | undefined, run: Run | undefined): void {
    const letter = this.letters[this.count++];
    if (this.count === this.letters.length) this.letters.push(new Letter());
    const { packet } = letter;
    const { destination } = packet;
    const { address } = this.link;
    packet.source = address;
    letter.sender = sender;
    letter.isLost = false;
    letter.run = run;
    letter.isLocal = this.staysInNic(destination);
    letter.frame = -1;
    this.bytes += packet.payloadLength;
    if (run?.tap === undefined && this.leavesNic(destination)) {
      letter.frame = this.frames.count;
      const { arena } = this.frames;
      const { offset } = this.frames.append(frameLength(packet), address, destination);
      this.gather(letter, arena, encodeFrame(arena.view, offset, packet));
    } else if (!isInOwnSpace(packet.payload)) {
      this.gather(letter, this.stopover, this.stopoverUsed);
      this.stopoverUsed += packet.payloadLength;
    }
  }

  /** Sends the frames, and hands the local packets over. Their payload is valid until the next `post`. */
  dispatch(receiver: Receiver): void {
    const { letters, count, frames } = this;
    this.dma.finish();
    if (frames.count > 0) {
      for (let index = 0; index < count; index++) {
        const { isLost, frame } = letters[index];
        if (isLost && frame >= 0) frames.items[frame].length = 0;
      }
      this.sendNow(frames);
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

  sendNow(frames: Frames): void {
    this.counters[Counter.WireSent] += frames.count;
    this.link.send(frames, this.counters);
  }

  private gather(letter: Letter, arena: Arena, offset: number): void {
    const { packet } = letter;
    this.gathered.setOwn(arena.address + offset, packet.payloadLength);
    this.dma.copy(packet.payload, this.gathered, letter, packet.psn);
    packet.payload.setOwn(arena.address + offset, packet.payloadLength);
  }
}
