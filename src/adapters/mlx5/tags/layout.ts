/** Tag matching: the headers of `tm_types.h`, and the entries of `mlx5dv.h`. Every field is big-endian. */
import { Status } from '../../../model/codes.js';
import type { CompletionReport } from '../completion-entries.js';
import { CqeAt, CqeOpcode } from '../layout.js';

/** A list has one place more than it holds tags. */
export const LOG_LIST_SIZE = 7;
export const MAX_TAGS = 2 ** LOG_LIST_SIZE - 1;
/** The longest request that the device serves itself. */
export const MAX_RENDEZVOUS_BYTES = 64;

/** A tagged send begins with this. */
export const enum HeaderAt {
  Operation = 0,
  Tag = 8,
  End = 16,
}

export const enum HeaderOperation {
  Rendezvous = 1,
  Finished = 2,
  Eager = 3,
}

/** From the start of the message. On DC, it also names the target to read from. */
export const enum RendezvousAt {
  Address = 16,
  Key = 24,
  Length = 28,
  End = 32,
  Target = 32,
  AccessKey = 40,
  EndOnDc = 48,
}

/** The segment of a list operation. An append has a data segment after it. */
export const enum ListAt {
  /** In the upper half. */
  Operation = 0,
  Flags = 1,
  /** The tag to remove, or the place of the append after this one. */
  Index = 2,
  UnexpectedCount = 6,
  Tag = 16,
  Mask = 24,
  End = 32,
}

export const enum ListOperation {
  Synchronize = 0,
  Append = 1,
  Remove = 2,
}

export const enum ListFlag {
  HasCount = 0x40,
  Signaled = 0x80,
}

export const enum TagEvent {
  /** A tag has matched, and its data is still to come. */
  Consumed = 0x1,
  DataArrived = 0x2,
  Unexpected = 0x3,
  NoTag = 0x4,
  Appended = 0x5,
  Removed = 0x6,
  Synchronized = 0x7,
  ConsumedWithData = 0xa,
  /** The buffer has the request, for the program to serve. */
  ConsumedWithRequest = 0xb,
  Cancelled = 0xc,
}

/** A completion of a list operation begins with this. */
export const enum OutcomeAt {
  Success = 0,
  UnexpectedCount = 4,
  End = 6,
}

export const SUCCESS = 0x80;

const TAG_MATCHING = 1;

const ENDS_NO_MESSAGE = [TagEvent.Consumed, TagEvent.Appended, TagEvent.Removed, TagEvent.Synchronized];

export class TagReport implements CompletionReport {
  /** `start` is what the completion begins with: the header that has matched, or an outcome. */
  constructor(
    private readonly event: TagEvent,
    private readonly index = 0,
    private readonly start?: Uint8Array,
  ) {}

  write(view: DataView, at: number, status: Status): CqeOpcode | undefined {
    const hasFailed = status !== Status.Success;
    if (hasFailed && (this.event === TagEvent.Unexpected || this.event === TagEvent.NoTag)) return undefined;
    this.start?.forEach((byte, index) => void view.setUint8(at + index, byte));
    view.setUint8(at + CqeAt.Application, TAG_MATCHING);
    // A driver takes an error to be about an entry of the shared ring, so a tag's failure must not look like one.
    view.setUint8(at + CqeAt.TagEvent, hasFailed ? TagEvent.Cancelled : this.event);
    view.setUint16(at + CqeAt.TagIndex, this.index);
    if (hasFailed) return CqeOpcode.Received;
    return ENDS_NO_MESSAGE.includes(this.event) ? CqeOpcode.NoPacket : undefined;
  }
}
