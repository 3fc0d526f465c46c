/** What the two capture formats have in common. */

/** The bytes are not a capture, or are damaged. */
export class CaptureError extends Error {
  override readonly name = 'CaptureError';
}

export interface CaptureInterface {
  /** Counted from 0 through the whole file. */
  readonly index: number;
  readonly name: string | undefined;
  /** A `LinkType`, or one that we cannot read. */
  readonly linkType: number;
}

export type Direction = 'in' | 'out';

/** A reader fills in the same record for every packet. */
export class CapturedPacket {
  /** Counted from 1, as Wireshark does. */
  number = 0;
  /** Since 1970. Two fields, because one number cannot hold nanoseconds. */
  seconds = 0;
  nanoseconds = 0;
  interface!: CaptureInterface;
  /** The packet is `length` bytes from `offset`, in both of these. It starts with its link's header. */
  bytes!: Buffer;
  view!: DataView;
  offset = 0;
  length = 0;
  /** More than `length` if the packet was cut. */
  originalLength = 0;
  direction: Direction | undefined = undefined;
  /** Several are joined as lines. It is the file's text, so escape it before showing it. */
  comment: string | undefined = undefined;

  /** Leaves out a frame check sequence of `trailer` bytes. */
  setLengths(captured: number, original: number, trailer: number): void {
    this.originalLength = Math.max(0, Math.max(captured, original) - trailer);
    this.length = Math.min(captured, this.originalLength);
  }
}

/** No record is buffered that is larger. Capture tools stop at 256 KiB a packet. */
export const MAX_RECORD_BYTES = 16 * 2 ** 20;

/** A file is a row of records, and the first `headBytes` of each tell its size. */
export interface Format {
  readonly headBytes: number;
  /** The size of the record at `at`; negative if it is of no interest and may be skipped unread. */
  measure(view: DataView, at: number): number;
  /** Takes in a whole record. True if it was a packet, which is then in `packet`. */
  read(packet: CapturedPacket, at: number, size: number): boolean;
}
