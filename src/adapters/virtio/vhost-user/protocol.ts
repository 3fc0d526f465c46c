/** The messages of vhost-user, by which a front end hands a device its guest's memory and virtqueues. */
import { invalid } from '../../../model/errors.js';
import { closeAll, MAX_DESCRIPTORS } from '../../../os/local-socket.js';
import type { StreamSocket } from '../../../os/stream-socket.js';
import { pointer, Struct, u32, u64 } from '../../../os/struct.js';

export enum Code {
  GetFeatures = 1,
  SetFeatures = 2,
  SetOwner = 3,
  ResetOwner = 4,
  SetMemTable = 5,
  SetVringNum = 8,
  SetVringAddr = 9,
  SetVringBase = 10,
  GetVringBase = 11,
  SetVringKick = 12,
  SetVringCall = 13,
  SetVringErr = 14,
  GetProtocolFeatures = 15,
  SetProtocolFeatures = 16,
  GetQueueNum = 17,
  SetVringEnable = 18,
  GetConfig = 24,
  SetConfig = 25,
  ResetDevice = 34,
}

export const enum HeaderFlag {
  Version = 1,
  VersionMask = 3,
  Reply = 4,
  NeedsReply = 8,
}

/** Among the virtio features: the front end knows of protocol features, and rings begin disabled. */
export const HAS_PROTOCOL_FEATURES = 1n << 30n;

export const ProtocolFeature = {
  ManyQueues: 1n,
  ReplyAck: 1n << 3n,
  Config: 1n << 9n,
  ResetDevice: 1n << 13n,
} as const;

const HEADER = new Struct('', { code: u32, flags: u32, size: u32 });
export const WORD = new Struct('', { value: u64 });
export const RING_STATE = new Struct('', { index: u32, value: u32 });
export const RING_ADDRESSES = new Struct('', {
  index: u32,
  flags: u32,
  descriptors: pointer,
  used: pointer,
  available: pointer,
  log: u64,
});
export const MEMORY_TABLE = new Struct('', { count: u32, _padding: u32 });
export const MEMORY_REGION = new Struct('', {
  guestAddress: pointer,
  length: pointer,
  frontAddress: pointer,
  offset: pointer,
});
/** The bytes of the configuration space follow it. */
export const CONFIG = new Struct('', { offset: u32, size: u32, flags: u32 });

/** In its flags: the bytes come from another host, and not from the guest. */
export const CONFIG_MIGRATES = 1;

/** In the word of a message that sets a ring's descriptor. */
export const RING_INDEX_MASK = 0xffn;
export const NO_DESCRIPTOR = 0x100n;

const MAX_PAYLOAD_BYTES = 4096;

export interface Message {
  readonly code: Code;
  readonly flags: number;
  readonly payload: Buffer;
  /** A handler removes the descriptors that it keeps, and the rest are closed. */
  readonly fds: number[];
}

export const encodeMessage = (code: Code, flags: number, payload: Uint8Array): Buffer =>
  Buffer.concat([HEADER.encode({ code, flags: flags | HeaderFlag.Version, size: payload.length }), payload]);

/** Puts messages together from a stream that may stop anywhere. It reads no further than the message in hand. */
export class MessageReader {
  private readonly data = Buffer.alloc(HEADER.size + MAX_PAYLOAD_BYTES);
  private filled = 0;
  private fds: number[] = [];

  constructor(private readonly socket: StreamSocket) {}

  /** Undefined until a message is whole. Throws if the stream is not vhost-user. */
  read(): Message | 'closed' | undefined {
    for (let end = this.messageEnd(); this.filled < end; end = this.messageEnd()) {
      const length = this.socket.receive(this.data.subarray(this.filled, end), this.fds);
      if (length === 'closed') return length;
      if (length === 0) return undefined;
      if (this.fds.length > MAX_DESCRIPTORS) throw invalid(`a message brings more than ${MAX_DESCRIPTORS} descriptors`);
      this.filled += length;
    }
    const message = {
      ...HEADER.read(this.data),
      payload: Buffer.from(this.data.subarray(HEADER.size, this.filled)),
      fds: this.fds,
    };
    this.filled = 0;
    this.fds = [];
    return message;
  }

  close(): void {
    closeAll(this.fds.splice(0));
  }

  private messageEnd(): number {
    if (this.filled < HEADER.size) return HEADER.size;
    const { flags, size } = HEADER.read(this.data);
    if ((flags & HeaderFlag.VersionMask) !== HeaderFlag.Version)
      throw invalid('a message is not of vhost-user version 1');
    if (size > MAX_PAYLOAD_BYTES)
      throw invalid(`a message has ${size} bytes, and none needs more than ${MAX_PAYLOAD_BYTES}`);
    return HEADER.size + size;
  }
}
