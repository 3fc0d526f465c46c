import { CompletionFlag, CompletionOpcode, STATUS_NAMES, Status } from '../model/codes.js';
import { checkRange } from '../model/errors.js';
import { LIMITS } from '../model/limits.js';
import { WorkCompletion } from '../model/work.js';

/** Such as `'rem_access_err'` for `IBV_WC_REM_ACCESS_ERR`. */
export type CompletionStatus = (typeof STATUS_NAMES)[number];

/** What each status usually means. */
const STATUSES: Record<CompletionStatus, string> = {
  success: 'it succeeded',
  loc_len_err: 'the message is longer than the receive, the MTU of a datagram or the largest message',
  loc_qp_op_err: 'the queue pair cannot carry out this request',
  loc_eec_op_err: 'an end-to-end context failed',
  loc_prot_err: 'the local memory is not registered in this protection domain with the rights needed, or has gone',
  wr_flush_err: 'the queue pair is in an error state, and flushed the request',
  mw_bind_err: 'the window cannot be bound or invalidated that way',
  bad_resp_err: 'the response does not fit the request; do the two MTUs differ?',
  loc_access_err: 'the peer used a key that does not allow its request',
  rem_inv_req_err: "the peer's receive is too short, its queue pair does not allow this operation, or the MTUs differ",
  rem_access_err: 'the remote key is wrong, or does not cover this range or allow this access',
  rem_op_err: 'the peer could not use the receive that it had posted',
  retry_exc_err: 'the peer did not answer; is it running, and its queue pair connected to this one?',
  rnr_retry_exc_err: 'the peer has posted no receive',
  loc_rdd_viol_err: 'a reliable datagram domain does not match',
  rem_inv_rd_req_err: 'the peer refused a reliable datagram',
  rem_abort_err: 'the peer aborted the operation',
  inv_eecn_err: 'an end-to-end context does not exist',
  inv_eec_state_err: 'an end-to-end context is in the wrong state',
  fatal_err: 'the device failed',
  resp_timeout_err: 'the response timed out',
  general_err: 'the device reports an error of no known kind',
};

const OPCODE_NAMES = new Map([
  [CompletionOpcode.Send, 'send'],
  [CompletionOpcode.Write, 'write'],
  [CompletionOpcode.Read, 'read'],
  [CompletionOpcode.CompareAndSwap, 'compare_and_swap'],
  [CompletionOpcode.FetchAndAdd, 'fetch_and_add'],
  [CompletionOpcode.AtomicWrite, 'atomic_write'],
  [CompletionOpcode.Flush, 'flush'],
  [CompletionOpcode.BindWindow, 'bind'],
  [CompletionOpcode.LocalInvalidate, 'invalidate'],
  [CompletionOpcode.Receive, 'receive'],
  [CompletionOpcode.ReceiveWrite, 'receive_write'],
] as const);

/** The request's opcode, `'receive'`, or `'receive_write'`. */
export type CompletionKind = NonNullable<ReturnType<typeof OPCODE_NAMES.get>>;

/** An `ibv_wc`. After an error only `id`, `status` and `qpn` mean anything. */
export class Completion {
  /** @internal */
  readonly record = new WorkCompletion();

  /** @internal */
  static of(record: WorkCompletion): Completion {
    const completion = new Completion();
    completion.record.copy(record);
    return completion;
  }

  /** The request's `id`: `wr_id`. */
  get id(): bigint {
    return this.record.id.toBigInt();
  }

  /** The id without allocating a bigint. Exact below 2^53. */
  get idNumber(): number {
    return this.record.id.toNumber();
  }

  /** Whether the status is `'success'`. */
  get ok(): boolean {
    return this.record.status === Status.Success;
  }

  /** How the request ended. */
  get status(): CompletionStatus {
    return STATUS_NAMES[this.record.status] ?? 'general_err';
  }

  /** `receive_write` is a receive that a write with immediate data has used up. */
  get opcode(): CompletionKind {
    return OPCODE_NAMES.get(this.record.opcode) ?? 'send';
  }

  /** The bytes moved. A datagram's include the 40 of its routing header. */
  get length(): number {
    return this.record.length;
  }

  /** The sender's 32 bits, in this machine's byte order. */
  get immediate(): number | undefined {
    return this.record.flags & CompletionFlag.Immediate ? this.record.immediate >>> 0 : undefined;
  }

  /** The key that the sender invalidated. */
  get invalidated(): number | undefined {
    return this.record.flags & CompletionFlag.Invalidated ? this.record.immediate >>> 0 : undefined;
  }

  /** The queue pair that the request was posted to, or that took the shared receive. */
  get qpn(): number {
    return this.record.qpn;
  }

  /** The queue pair that sent a datagram. */
  get sourceQpn(): number {
    return this.record.sourceQpn;
  }

  /** Returns the completion if it succeeded, and else throws its `CompletionError`. */
  check(): this {
    if (!this.ok) throw new CompletionError(this);
    return this;
  }

  [Symbol.for('nodejs.util.inspect.custom')](): object {
    const { id, status, opcode, length, immediate, invalidated, qpn, sourceQpn } = this;
    return this.ok ? { id, status, opcode, length, immediate, invalidated, qpn, sourceQpn } : { id, status, qpn };
  }
}

/** A request completed with an error, and an RC queue pair is now in `error`. */
export class CompletionError extends Error {
  override readonly name = 'CompletionError';
  readonly code: CompletionStatus;

  /** @internal */
  constructor({ status, qpn, record }: Completion) {
    super(`${status} on queue pair ${qpn}: ${record.cause ?? STATUSES[status]}`);
    this.code = status;
  }
}

/** Room for `cq.poll` to fill. Each poll overwrites the same objects, so that polling allocates nothing. */
export class CompletionBatch {
  private readonly completions: readonly Completion[];
  /** @internal */
  readonly records: readonly WorkCompletion[];
  /** @internal */
  count = 0;

  /** `capacity` is the most that one poll finds. Default 64. */
  constructor(capacity = 64) {
    checkRange('the capacity of a batch', capacity, 1, LIMITS.maxCqSize);
    this.completions = Array.from({ length: capacity }, () => new Completion());
    this.records = this.completions.map(({ record }) => record);
  }

  /** How many the last poll found. */
  get length(): number {
    return this.count;
  }

  /** One of the last poll's completions, valid until the next poll. */
  at(index: number): Completion {
    return this.completions[checkRange('the index', index, 0, this.count - 1)];
  }

  /** The last poll's completions. Unlike `at`, this allocates. */
  [Symbol.iterator](): Iterator<Completion> {
    return this.completions.slice(0, this.count).values();
  }
}
