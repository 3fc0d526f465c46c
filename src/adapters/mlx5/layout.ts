/** What a ConnectX and its driver share, as in `mlx5dv.h`. Every field is big-endian. */

/** A send entry is made of segments, and takes whole blocks of its ring. It may wrap around the ring's end. */
export const SEGMENT_BYTES = 16;
export const BLOCK_BYTES = 64;
/** In blocks. A completion's counter has 16 bits, and the driver finds the request by it. */
export const LARGEST_SEND_RING = 65_536;
export const LARGEST_SEND_ENTRY = 1024;
export const LARGEST_RECEIVE_ENTRY = 512;

export const blocksOf = (segments: number): number => (segments + 3) >> 2;

/** Work queues count modulo 2^16, and completion queues modulo 2^24, whatever their sizes. */
export const COUNTER_MASK = 0xffff;
export const CQ_INDEX_MASK = 0xffffff;
/** Of queue pairs and user indices, which share a word with another field. */
export const NUMBER_MASK = 0xffffff;

/** A doorbell record: two words of the driver's memory that say how far it has got. */
export const enum RecordAt {
  Receives = 0,
  /** In blocks. */
  Sends = 4,
  Consumed = 0,
  /** A sequence number in bits 28 and 29, `SOLICITED_ONLY`, and the consumer's index. */
  Arm = 4,
  End = 8,
}

export const SOLICITED_ONLY = 1 << 24;

/** The user access region, a page of registers. Each takes eight bytes, of which the last four are never zero. */
export const enum UarAt {
  /** The arm word, and the number of the completion queue. */
  Arm = 0x20,
  /** From here on, every `SEND_REGISTER_BYTES`: the start of the last entry posted. */
  Send = 0x800,
  End = 0x1000,
}

export const SEND_REGISTER_BYTES = 256;

export const enum SendOpcode {
  Nop = 0x00,
  SendWithInvalidate = 0x01,
  Write = 0x08,
  WriteWithImmediate = 0x09,
  Send = 0x0a,
  SendWithImmediate = 0x0b,
  Read = 0x10,
  CompareAndSwap = 0x11,
  FetchAndAdd = 0x12,
  SetPsv = 0x20,
  /** User-mode memory registration: it changes a key. */
  Umr = 0x25,
  TagList = 0x28,
  /** Memory-to-memory offload. */
  Mmo = 0x2f,
}

/** The first segment of every send entry. */
export const enum ControlAt {
  Modifier = 0,
  Counter = 1,
  Opcode = 3,
  /** In the upper three bytes of this word. */
  Qpn = 4,
  Segments = 7,
  /** On DC. */
  Stream = 9,
  Flags = 11,
  /** Immediate data, or the key to invalidate or change. */
  Immediate = 12,
  End = 16,
}

export const enum ControlFlag {
  Solicited = 0x02,
  Signaled = 0x08,
  Fence = 0x80,
}

/** The address vector, which follows the control segment on UD and DC. */
export const enum AddressAt {
  /** The Q_Key, or the 64 bits of a DC access key. */
  Key = 0,
  Qpn = 8,
  SourcePort = 14,
  Mac = 20,
  TrafficClass = 26,
  HopLimit = 27,
  /** The index of the source GID from bit 20, above the flow label. */
  Route = 28,
  Gid = 32,
  End = 48,
}

export const SOURCE_INDEX_SHIFT = 20;

/** In the word of the QPN. Without it the vector ends after one segment, and has a LID but no GID. */
export const EXTENDED_ADDRESS = 1 << 31;

export const enum XrcAt {
  SrqNumber = 0,
  End = 16,
}

export const enum EthernetAt {
  Checksums = 4,
  HeaderLength = 12,
  /** The inline headers run on from here into further segments. */
  Header = 14,
  End = 16,
}

export const enum EthernetChecksum {
  L3 = 0x40,
  L4 = 0x80,
}

export const enum RemoteAt {
  Address = 0,
  Key = 8,
  End = 16,
}

export const enum AtomicAt {
  SwapOrAdd = 0,
  Compare = 8,
  End = 16,
}

/** A pointer to data. With `INLINE_DATA` in its length, the bytes themselves follow that word instead. */
export const enum DataAt {
  Length = 0,
  Inline = 4,
  Key = 4,
  Address = 8,
  End = 16,
}

export const INLINE_DATA = 1 << 31;

/** An MMO entry with this modifier copies. After the control segment come its metadata, and two data segments. */
export const MMO_COPY = 1;
export const LARGEST_COPY = 2 << 20;

export const enum CopyAt {
  From = 16,
  To = 32,
  End = 48,
}

export const enum PsvAt {
  Number = 0,
  End = 16,
}

/** This key ends a scatter list that is shorter than its entry. */
export const END_OF_LIST = 0x100;

/** The first segment of a shared receive queue's entry. The entries form a linked list. */
export const enum LinkAt {
  Next = 2,
  End = 16,
}

/** A UMR entry: the control segment, this one, the key's new context, and then its layout. */
export const enum UmrAt {
  Flags = 0,
  LayoutSegments = 4,
  /** Those of the signatures' format, which follows the layout. */
  FormatSegments = 6,
  /** The lower half of the mask of `UmrChange`s. */
  Changes = 12,
  End = 48,
}

export const enum UmrFlag {
  CheckFree = 0x20,
  Inline = 0x80,
}

export const enum UmrChange {
  Start = 1 << 6,
  SignatureErrors = 1 << 9,
  HasSignatures = 1 << 12,
  Tag = 1 << 13,
  Qpn = 1 << 14,
  Free = 1 << 29,
}

/** Each `KeyAccess` has its own bit among the changes, this much higher. */
export const ACCESS_CHANGE_SHIFT = 15;

export const enum KeyContextAt {
  State = 0,
  Access = 2,
  /** The low byte of the key. */
  Tag = 7,
  /** Flags in the top byte, and the number of the protection domain. */
  Domain = 12,
  Start = 16,
  Length = 24,
  LayoutSegments = 52,
  End = 64,
}

export const KEY_IS_FREE = 0x40;
/** At `KeyContextAt.Domain`. */
export const KEY_HAS_SIGNATURES = 0x40;

export const enum KeyAccess {
  LocalWrite = 0x08,
  RemoteRead = 0x10,
  RemoteWrite = 0x20,
  RemoteAtomic = 0x40,
}

/** A layout is a list of data segments, or else this header and its `StrideAt` segments. */
export const enum RepeatAt {
  Marker = 4,
  Count = 8,
  Strides = 14,
  End = 16,
}

export const REPEAT_MARKER = 0x400;

/** A data segment whose first word is split in two. */
export const enum StrideAt {
  Stride = 0,
  Length = 2,
  End = 16,
}

/** A completion. In a ring of 128-byte entries, this is the second half of each. */
export const enum CqeAt {
  Hash = 12,
  /** `HAS_GRH`, the `RoceType` from bit 24, and the sender's QPN. */
  Source = 24,
  /** Sixteen bits of `FrameFlag`. */
  PacketFlags = 28,
  UserIndex = 32,
  Immediate = 36,
  /** 1 with tag matching, which has the next two. */
  Application = 40,
  TagEvent = 41,
  TagIndex = 42,
  /** In the title of a compressed session, the number of its completions. */
  Length = 44,
  Timestamp = 48,
  /** An error has these two in place of the timestamp's end. */
  VendorSyndrome = 54,
  Syndrome = 55,
  /** A send's opcode, above the QPN. A raw packet has its flow's tag for a QPN. */
  Qpn = 56,
  Counter = 60,
  /** The `CqeOpcode` in the upper half, and `CqeFlag`s. */
  Ownership = 63,
  End = 64,
}

export const enum CqeOpcode {
  Sent = 0,
  ReceivedWrite = 1,
  Received = 2,
  ReceivedWithImmediate = 3,
  ReceivedWithInvalidate = 4,
  Resized = 5,
  NoPacket = 6,
  SignatureError = 12,
  SendError = 13,
  ReceiveError = 14,
  Invalid = 15,
}

export const enum CqeFlag {
  /** It flips with each lap of the ring, and is 0 on the first. */
  Owner = 0x01,
  Solicited = 0x02,
  Compressed = 0x0c,
}

/** Whether the byte at `CqeAt.Ownership` shows a completion for `index`, in a ring of `count` entries. */
export const isCompleted = (ownership: number, index: number, count: number): boolean =>
  ownership >> 4 !== CqeOpcode.Invalid && (ownership & CqeFlag.Owner) === (index & count ? 1 : 0);

export const HAS_GRH = 1 << 28;

export const enum RoceType {
  Ipv6 = 1,
  Ipv4 = 2,
}

export const enum Syndrome {
  LocalLength = 0x01,
  LocalQpOperation = 0x02,
  LocalProtection = 0x04,
  Flushed = 0x05,
  WindowBind = 0x06,
  BadResponse = 0x10,
  LocalAccess = 0x11,
  RemoteInvalidRequest = 0x12,
  RemoteAccess = 0x13,
  RemoteOperation = 0x14,
  RetryExceeded = 0x15,
  RnrRetryExceeded = 0x16,
}
