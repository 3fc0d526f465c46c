/** EFA's rings, as in libefa's `efa_io_defs.h`. All is little-endian. */
import { Arena, PAGE_BYTES } from '../../os/memory.js';
import { loadAcquire } from '../../os/ordering.js';
import { alignUp } from '../../os/struct.js';

/** `struct efa_io_tx_wqe`, and its form of 128 bytes. */
export const enum SendAt {
  Id = 0,
  Control = 2,
  Qpn = 4,
  /** Of the inline data, or else the number of buffers. */
  Length = 6,
  Immediate = 8,
  AddressHandle = 12,
  Qkey = 16,
  /** A send's buffers or inline data. A read or a write has the remote buffer here, and its own behind that. */
  Data = 32,
  End = 64,
  WideEnd = 128,
}

export const enum Control {
  Operation = 0x0f,
  Immediate = 0x10,
  Inline = 0x20,
  /** The second must be set, and the first must not. */
  Extension = 0x40,
  Meta = 0x80,
}

export const enum Operation {
  Send,
  Read,
  Write,
}

/** `struct efa_io_tx_buf_desc` and `struct efa_io_remote_mem_addr`. */
export const enum BufferAt {
  Length = 0,
  Key = 4,
  Address = 8,
  End = 16,
}

export const [INLINE_BYTES, WIDE_INLINE_BYTES] = [32, 80];
export const [SEND_BUFFERS, RDMA_BUFFERS, RECEIVE_BUFFERS] = [2, 1, 3];
export const LKEY_MASK = 0xffffff;

/** `struct efa_io_rx_desc`. A receive is one of these for each of its buffers. */
export const enum ReceiveAt {
  Address = 0,
  Id = 8,
  Length = 10,
  Key = 12,
  End = 16,
}

/** In the word of the key. */
export const [FIRST_BUFFER, LAST_BUFFER] = [1 << 30, 1 << 31];

/** `struct efa_io_rx_cdesc_ex`. That of a send has only the first three fields. */
export const enum CqeAt {
  Id = 0,
  Status = 2,
  Flags = 3,
  Qpn = 4,
  Length = 6,
  AddressHandle = 8,
  SourceQpn = 10,
  Immediate = 12,
  End = 16,
  /** A write has the high half of its length in this place. */
  Source = 16,
  WideEnd = 32,
}

export const enum CqeFlag {
  Phase = 0x01,
  SendQueue = 0x02,
  ReceiveQueue = 0x04,
  Immediate = 0x08,
  OperationShift = 4,
  Unsolicited = 0x80,
}

export const NO_ADDRESS_HANDLE = 0xffff;

/** `enum efa_io_comp_status` */
export const enum EfaStatus {
  Ok = 0,
  Flushed = 1,
  InternalError = 2,
  UnsupportedOperation = 3,
  InvalidAddressHandle = 4,
  InvalidLkey = 5,
  BadLength = 6,
  RemoteBadAddress = 7,
  RemoteAbort = 8,
  RemoteBadQpn = 9,
  RemoteNotReady = 10,
  RemoteBadLength = 11,
  RemoteBadStatus = 12,
  Unresponsive = 13,
  RemoteUnknownPeer = 14,
  Unreachable = 15,
  RemoteFeatureMismatch = 18,
}

/** A doorbell counts entries in its low bits. That of a completion queue also has these. */
export const COUNT_MASK = 0xffff;
export const [SEQUENCE_SHIFT, SEQUENCE_MASK, ARM] = [29, 3, 1 << 31];

/** Where the device puts a queue in the memory that the program maps is its own choice. Ours begins with a page of these words. */
export const enum PageWord {
  Doorbell = 0,
  /** How far the device has got, for whoever outlives it. It has a cache line of its own. */
  Progress = 16,
}

export interface QueueShape {
  readonly entries: number;
  readonly entryBytes: number;
}

export const RING_AT = PAGE_BYTES;

export const ringBytes = ({ entries, entryBytes }: QueueShape): number => alignUp(entries * entryBytes, PAGE_BYTES);

/** Behind its ring, a send queue has a word for each request that the device has read and not completed. */
export const queueBytes = (shape: QueueShape, isSendQueue: boolean): number =>
  RING_AT + ringBytes(shape) + (isSendQueue ? 4 * shape.entries : 0);

/** The memory of one queue. */
export class Queue extends Arena implements QueueShape {
  readonly entries: number;
  readonly entryBytes: number;
  readonly words: Int32Array;

  constructor(buffer: ArrayBuffer, { entries, entryBytes }: QueueShape) {
    super(buffer);
    this.entries = entries;
    this.entryBytes = entryBytes;
    this.words = new Int32Array(buffer);
  }

  offsetOf(index: number): number {
    return RING_AT + (index & (this.entries - 1)) * this.entryBytes;
  }

  /** How many entries the driver has posted past `consumer`. A count that no driver could have rung counts as none. */
  postedAfter(consumer: number): number {
    const posted = (loadAcquire(this.words, PageWord.Doorbell) - consumer) & COUNT_MASK;
    return posted <= this.entries ? posted : 0;
  }
}
