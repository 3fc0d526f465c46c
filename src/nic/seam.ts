/**
 * What an adapter gives the NIC. The NIC pulls: it reads requests when it can use them, and calls `publish` once for
 * each batch, after the batch's copies are done. A ring may be hostile, so a source copies an entry before checking it.
 */

import type { StatusDetail } from '../model/codes.js';
import type { FrameReport } from '../model/frame-flags.js';
import type { Gid } from '../model/gid.js';
import type { RingDump } from '../model/ring-dump.js';
import type { Stack } from '../model/stack.js';
import type { ReceiveWork, SendWork, Word64, WorkCompletion } from '../model/work.js';
import type { Psn } from '../wire/psn.js';

export interface Dumpable {
  /** For `verbwire dump`. */
  dump?(): RingDump;
}

export interface SendSource extends Dumpable {
  /** Its requests are the device's own, and no program posts or polls them. */
  readonly isInternal?: boolean;
  /** Reads the first request that it has not read before. False if there is none. */
  fetch(into: SendWork): boolean;
  /** The oldest request that was read is done with. On SRD it can be any, and `id` says which. */
  retire(id: Word64): void;
  /** Shows the driver the room that `retire` made. */
  publish(): void;
  /** The driver may have changed the requests that have not started. With `includesLast`, one has been read already. */
  reread?(includesLast: boolean): void;
  /** Drops all that is posted. */
  clear(): void;
}

export interface ReceiveSource extends Dumpable {
  /** How many are posted and not taken. */
  readonly unread: number;
  take(into: ReceiveWork): boolean;
  /** The oldest receive that was taken is done with. Until then it stays posted, for whoever outlives the NIC. */
  retire(): void;
  /** Shows the driver the room that `retire` made. */
  publish(): void;
  clear(): void;
}

export interface DeviceCompletion extends WorkCompletion, Readonly<FrameReport> {
  readonly isSend: boolean;
  readonly solicited: boolean;
  readonly report?: object | undefined;
  /** Of a send's last packet. */
  readonly lastPsn: Psn;
  /** Where its request was posted, if that is known. */
  readonly postedAt?: Stack | undefined;
  /** Of a datagram that was received. */
  readonly source: Gid;
  readonly detail: StatusDetail;
  /** Of a write with immediate data: it has used no receive, so the id means nothing. */
  readonly isUnsolicited: boolean;
}

export interface CompletionSink extends Dumpable {
  /** How many completions fit, if its driver says too little of what it has read for `write` to find it full. */
  readonly blindCapacity?: number;
  /** False if the ring is full. */
  write(completion: DeviceCompletion): boolean;
  /** Shows the driver what was written. */
  publish(): void;
}

export type { AddressSpace, Segment } from '../model/mapping.js';
