import { FrameFlag } from './frame-flags.js';

export const FRAME_PACKETS = 256;

/** The packets of one poll. The receiver fills in the same frame again, and takes its bytes back, at the next. */
export class Frame {
  count = 0;
  /** Which of the receiver's queues they came from. */
  queue = 0;
  /** Where each packet starts in the receiver's `buffer`. */
  readonly offsets = new Int32Array(FRAME_PACKETS);
  readonly lengths = new Int32Array(FRAME_PACKETS);
  /** Bits of `PacketFlag`. In the mode `ibv` they are 0. */
  readonly flags = new Uint16Array(FRAME_PACKETS);
  /** The card has found the header checksum of every IPv4 packet here good, so none need be checked again. */
  ipv4ChecksumsOk = false;
}

/** Not 0 for the flags of an IPv4 packet whose header is not OK. */
export const badIpv4Bit = (flags: number): number => (flags & FrameFlag.L3Ok ? 0 : flags & FrameFlag.Ipv4);

/** The receive buffers of one queue: `count` of `bytes` each, side by side. Entry n always names buffer n. */
export interface Buffers {
  readonly address: number;
  readonly key: number;
  readonly count: number;
  readonly bytes: number;
}

export interface PacketQueue {
  /** The `Status` of the completion that has stopped it, or 0. */
  readonly failure: number;
  /** Fills in all of the frame but `queue` and `offsets`. */
  read(frame: Frame): void;
  /** Gives the device the next `count` buffers. */
  post(count: number): void;
}
