import { Counter } from '../../model/counters.js';
import { Arena } from '../../os/memory.js';
import { FRAME_SIZES, isFrameLength, MAX_ETHERNET_FRAME_BYTES } from '../../wire/ethernet.js';
import type { Transmitter } from '../datapath/engine.js';
import type { Run } from '../run.js';
import { EthernetFrame } from './frame.js';
import type { EthernetSwitch, Uplink } from './switch.js';

const TURN_FRAMES = 256;
const TURN_BYTES = 128 << 10;

/** A source of frames from outside the NIC, for the run whose `uplink` it is. It takes turns with the queue pairs. */
export abstract class FrameSource implements Uplink, Transmitter {
  isReady = false;
  /** It has no more frames, and never will. */
  hasEnded = false;
  /** It has room for a frame that proves too long. */
  protected readonly arena = new Arena(TURN_BYTES + 2 * MAX_ETHERNET_FRAME_BYTES);
  private readonly frame = new EthernetFrame();

  constructor(
    protected readonly ethernet: EthernetSwitch,
    protected readonly run: Run,
    /** Hears of frames that are lost. */
    protected readonly warn: (text: string) => void,
  ) {}

  /** Puts the next frame in the arena, unless it is too long, and returns its length. -1 if there is none now. */
  protected abstract read(offset: number): number;

  /** False if the frame must be read again in a later turn. */
  protected abstract offer(frame: EthernetFrame): boolean;

  readonly wake = (): void => this.ethernet.engine.wake(this);

  /** The arena is free again once the batch has settled, so the next turn waits for that. */
  transmit(): number {
    for (let count = 0, offset = 0; count < TURN_FRAMES && offset < TURN_BYTES; count++) {
      const length = this.hasEnded ? -1 : this.read(offset);
      if (length < 0) return 0;
      if (!isFrameLength(length)) {
        this.ethernet.counters[Counter.Malformed]++;
        this.run.explain(`a frame is dropped: it has ${length} bytes, and an Ethernet frame has ${FRAME_SIZES}`);
        continue;
      }
      this.frame.load(this.arena, offset, length);
      if (!this.offer(this.frame)) return 0;
      offset += length;
    }
    this.ethernet.engine.publisher.afterwards(this.wake);
    return 0;
  }

  close(): void {
    this.hasEnded = true;
  }
}
