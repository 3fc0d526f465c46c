/** The queues of virtio-rdma, the split virtqueue that each one is, and the entries that travel on them. */
import type { QpType } from '../../model/attributes.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import type { COMMANDS } from './abi.js';

export const DEVICE_ID = 42;
/** The PCI class of a vhost-user block device that stands in for ours: a network controller, which no real disk is. */
export const BORROWED_CLASS = 0x0280;

export const CONTROL_QUEUE = 0;
export const CQ_QUEUES = 64;
export const QUEUE_PAIRS = 64;
export const QUEUE_COUNT = 1 + CQ_QUEUES + 2 * QUEUE_PAIRS;
export const MAX_QUEUE_SIZE = 1024;

/** A queue pair's number, or a shared receive queue's handle, names its pair of virtqueues. */
export const pairOf = (number: number): number => number % QUEUE_PAIRS;
export const completionQueueOf = (cqn: number): number => 1 + cqn;
export const sendQueueOf = (number: number): number => 1 + CQ_QUEUES + 2 * pairOf(number);
export const receiveQueueOf = (number: number): number => sendQueueOf(number) + 1;

/** The unit of a page list, whatever the pages of the guest or of the host are. */
export const PAGE = 4096;

export const VirtioFeature = { IndirectDescriptors: 1n << 28n, EventIndex: 1n << 29n, Version1: 1n << 32n } as const;

export const enum DescriptorAt {
  Address = 0,
  Length = 8,
  Flags = 12,
  Next = 14,
  End = 16,
}

export const enum DescriptorFlag {
  Next = 1,
  Write = 2,
  Indirect = 4,
}

/** The 16-bit words that both rings begin with. After the entries comes the event index, as the last word. */
export const enum RingWord {
  Flags,
  Index,
  Entries,
}

/** In a ring's flags: its writer wants no notification. */
export const RING_QUIET = 1;

export const enum UsedAt {
  Head = 0,
  Length = 4,
  End = 8,
}

/** The three parts of a virtqueue. */
export interface RingParts<T> {
  readonly descriptors: T;
  readonly available: T;
  readonly used: T;
}

export const ringBytes = (size: number): RingParts<number> => ({
  descriptors: DescriptorAt.End * size,
  available: 6 + 2 * size,
  used: 6 + UsedAt.End * size,
});

export const mapParts = <T, U>(parts: RingParts<T>, map: (part: T, name: keyof RingParts<T>) => U): RingParts<U> => ({
  descriptors: map(parts.descriptors, 'descriptors'),
  available: map(parts.available, 'available'),
  used: map(parts.used, 'used'),
});

export const usedEntryAt = (index: number, size: number): number => 4 + UsedAt.End * (index & (size - 1));

/** Indices run freely through 16 bits. */
export const wrap = (index: number): number => index & 0xffff;

/** Whether an index that moved from `before` to `now` has passed the one that the other side wants to hear of. */
export const passesEvent = (event: number, before: number, now: number): boolean =>
  wrap(now - event - 1) < wrap(now - before);

export const enum ControlStatus {
  Ok,
  Error,
}

export type CommandName = keyof typeof COMMANDS;
export type RequestOf<Name extends CommandName> = (typeof COMMANDS)[Name]['request'];
export type ResponseOf<Name extends CommandName> = (typeof COMMANDS)[Name]['response'];
export type Request<Name extends CommandName> = ValuesOf<RequestOf<Name>>;
export type Response<Name extends CommandName> = GivensOf<ResponseOf<Name>>;

/** Those of `enum ibv_qp_type`. */
export const QP_TYPE_CODES = { rc: 2, uc: 3, ud: 4 } as const satisfies Partial<Record<QpType, number>>;

export const enum SrqMask {
  Size = 1,
  Limit = 2,
}

export const enum PortState {
  Down = 1,
  Active = 4,
}

/** The events beyond those of `enum ibv_event_type`. */
export const enum OwnEvent {
  CqNotice = 256,
  QpFailed = 257,
}

/** Its elements, or its inline data, follow it. */
export const enum SendAt {
  Qpn = 0,
  /** Of elements, or of inline bytes. */
  Count = 8,
  Flags = 12,
  Opcode = 16,
  Id = 24,
  Immediate = 32,

  RemoteAddress = 40,
  RdmaKey = 48,

  AtomicCompareOrAdd = 48,
  AtomicSwap = 56,
  AtomicKey = 64,

  DatagramQpn = 40,
  DatagramQkey = 44,
  DatagramAddressHandle = 48,

  MapRegion = 40,
  MapKey = 44,
  MapAccess = 48,

  BindLength = 48,
  BindRegionKey = 56,
  BindWindowKey = 60,
  BindNewKey = 64,
  BindAccess = 68,

  End = 72,
}

export const enum ReceiveAt {
  Qpn = 0,
  Count = 8,
  Id = 16,
  End = 24,
}

export const enum ElementAt {
  Address = 0,
  Length = 8,
  Key = 12,
  End = 16,
}

export const enum CompletionAt {
  Id = 0,
  Status = 8,
  Opcode = 12,
  Length = 20,
  Immediate = 24,
  Qpn = 28,
  SourceQpn = 32,
  Flags = 36,
  End = 48,
}
