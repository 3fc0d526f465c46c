/**
 * MANA's GDMA queues, as rdma-core's provider uses them. All is little-endian. A position counts the bytes that were
 * ever posted to a queue, and wraps at 32 bits.
 */
import type { TransportName } from '../../model/attributes.js';
import { Status } from '../../model/codes.js';

/** An entry is a whole number of these. Its header and out-of-band data lie in the first, so only elements can wrap. */
export const UNIT_BYTES = 32;
export const SMALLEST_QUEUE_BYTES = 4096;

/** The header of an entry is two words. These are the fields of the second; the first counts padding elements. */
export const enum Header {
  At = 4,
  PaddingMask = 0x1f,
  /** Of a send, with the padding; of a receive, without. */
  CountMask = 0xff,
  OobShift = 8,
  OobMask = 7,
  MtuShift = 16,
  MtuMask = 0x3fff,
  /** Set where the entry uses up one of the peer's receives, or takes a read's data. */
  CheckSequence = 0x4000_0000,
}

/** The size of the out-of-band data, in words. */
export const enum Oob {
  Small = 2,
  Large = 6,
  /** As large, and the place of the first element holds immediate data. */
  ExtraLarge = 7,
}

export const enum SendAt {
  Control = 8,
  /** The send sequence number, which counts requests from 1. */
  Ssn = 12,
  Immediate = 16,
  AddressHigh = 16,
  AddressLow = 20,
  Key = 24,
  Length = 28,
  Elements = 32,
}

export const enum Control {
  TypeMask = 0x1f,
  Fence = 0x20,
  Signaled = 0x40,
  Solicited = 0x80,
  PsnShift = 8,
}

export const enum SendType {
  Send = 2,
  SendWithImmediate = 3,
  Write = 5,
  WriteWithImmediate = 6,
  Read = 7,
}

export const enum ReceiveAt {
  /** Of the read whose data this entry takes. */
  Psn = 8,
  Elements = 16,
}

export const enum ElementAt {
  Address = 0,
  Key = 8,
  Length = 12,
  End = 16,
}

/** An empty list is one element with this address and no length. */
export const EMPTY_LIST_ADDRESS = 1;

/**
 * The block behind an RC requester's send queue. Offsets count units, in 27 bits. How the hardware uses it, credits and
 * the responder's send queue is not public. Drivers keep it up to date, and the device does not read it, nor the
 * doorbell by which libmana asks for a completion at a PSN.
 */
export const enum RollbackAt {
  Tag = 0,
  Size = 4,
  /** Where the oldest request begins that the driver has not retired. */
  Left = 8,
  /** Where the newest request begins. */
  Right = 12,
  End = 16,
}

/** "RLBK" */
export const ROLLBACK_TAG = 0x4b424c52;

/** The last doorbell of each queue, as 32-bit words: the queue's id, then the position that it has reached. */
export const enum DoorbellWord {
  Sends = 1,
  Reads = 3,
  Receives = 7,
  End = 8,
}

export const enum CqeAt {
  /** The type is the low byte, and an error's code lies above it. */
  Type = 0,
  Length = 4,
  Ssn = 4,
  Psn = 8,
  Immediate = 12,
  /** The position of the receive. */
  Position = 16,
  Tail = 60,
  End = 64,
}

export const enum CqeType {
  None = 0,
  /** UC: every request up to the next signalled one has gone out. */
  Sent = 1,
  Send = 3,
  SendWithImmediate = 4,
  WriteWithImmediate = 6,
  /** RC: every request up to the PSN is done. The device writes one for each signalled request. */
  Acknowledged = 7,
  /** The request that begins at the PSN, or the next receive, has failed. The driver flushes all behind it. */
  Error = 34,
}

export const enum Tail {
  IdMask = 0xff_ffff,
  IsSend = 0x100_0000,
  OwnerShift = 29,
}

/** The owner bits of the completion entry with this index. They count laps, from 1. */
export const ownerOf = (index: number, entries: number): number => ((index >>> (31 - Math.clz32(entries))) + 1) & 7;

/** The low two bits of a queue's id say which of its queue pair's it is. */
export const QPN_ALIGNMENT = 4;

/**
 * RC has the requester's and the responder's send queue, then their receive queues. UC has a send queue, a receive
 * queue, and one for managing memory.
 */
export const queueIdsOf = (qpn: number, type: TransportName): number[] =>
  type === 'rc' ? [qpn, qpn + 1, qpn + 1, qpn] : [qpn, qpn, qpn + 2];

/** Each status with its error code for a request, and for a receive. */
export const ERROR_CODES: readonly (readonly [Status, number, number])[] = [
  [Status.LocalQpOperation, 0x211, 0x109],
  [Status.LocalLength, 0x102, 0x102],
  [Status.LocalProtection, 0x206, 0x1c3],
  [Status.Flushed, 0x1c7, 0x1c7],
  [Status.BadResponse, 0x10f, 0x10f],
  [Status.LocalAccess, 0x183, 0x183],
  [Status.RemoteInvalidRequest, 0x161, 0x003],
  [Status.RemoteAccess, 0x162, 0x162],
  [Status.RemoteOperation, 0x163, 0x163],
  [Status.RnrRetryExceeded, 0x164, 0x164],
  [Status.RetryExceeded, 0x1c6, 0x1c6],
];

const inUnits = (bytes: number): number => (bytes + UNIT_BYTES - 1) & -UNIT_BYTES;

export const sendBytes = (elements: number, hasExtraOob: boolean): number =>
  inUnits(SendAt.Elements + ElementAt.End * (Math.max(1, elements) + (hasExtraOob ? 1 : 0)));

export const receiveBytes = (elements: number): number =>
  inUnits(ReceiveAt.Elements + ElementAt.End * Math.max(1, elements));

/** The size of a queue with room for so many bytes. */
export const queueBytes = (least: number): number =>
  least <= SMALLEST_QUEUE_BYTES ? SMALLEST_QUEUE_BYTES : 2 ** (32 - Math.clz32(least - 1));

/** The bytes of a queue, whose size is a power of two. A device in another process has a `MirroredRing` instead. */
export class Queue {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  readonly mask: number;

  constructor(
    readonly size: number,
    trailerBytes = 0,
  ) {
    this.bytes = new Uint8Array(size + trailerBytes);
    this.view = new DataView(this.bytes.buffer);
    this.mask = size - 1;
  }

  /** Driver and device share these bytes, so there is nothing to copy either way. */
  load(_position: number, _length: number): boolean {
    return true;
  }

  publish(_position: number, _length: number, _entryBytes: number, _notOwned: number): void {}
}
