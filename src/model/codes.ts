/** The numbers in this file are those of libibverbs. */

export const enum Opcode {
  Write = 0,
  WriteWithImmediate = 1,
  Send = 2,
  SendWithImmediate = 3,
  Read = 4,
  CompareAndSwap = 5,
  FetchAndAdd = 6,
  LocalInvalidate = 7,
  BindWindow = 8,
  SendWithInvalidate = 9,
  Flush = 14,
  AtomicWrite = 15,
  /** Fast registration. The number is the kernel's. */
  MapRegion = 32,
  /** It completes once all before it have. No verb has it. */
  Nop = 33,
  /** From its list to `remote`, which has an lkey. */
  Copy = 34,
}

export const enum SendFlag {
  Fence = 1,
  Signaled = 2,
  Solicited = 4,
  Inline = 8,
  /** Of a raw frame. libibverbs has only the first, and means both by it. */
  IpChecksum = 16,
  TransportChecksum = 32,
}

export const enum CompletionOpcode {
  Send = 0,
  Write = 1,
  Read = 2,
  CompareAndSwap = 3,
  FetchAndAdd = 4,
  BindWindow = 5,
  LocalInvalidate = 6,
  Flush = 8,
  AtomicWrite = 9,
  Receive = 128,
  ReceiveWrite = 129,
}

export const enum CompletionFlag {
  Grh = 1,
  Immediate = 2,
  Invalidated = 8,
}

export const enum Status {
  Success = 0,
  LocalLength = 1,
  LocalQpOperation = 2,
  LocalProtection = 4,
  Flushed = 5,
  WindowBind = 6,
  BadResponse = 7,
  LocalAccess = 8,
  RemoteInvalidRequest = 9,
  RemoteAccess = 10,
  RemoteOperation = 11,
  RetryExceeded = 12,
  RnrRetryExceeded = 13,
  RemoteInvalidDatagram = 15,
  RemoteAbort = 16,
  ResponseTimeout = 20,
}

/** What a card may tell apart within one status. */
export const enum StatusDetail {
  None,
  BadAddress,
  NeverAnswered,
  FeatureMismatch,
}

/** In the order of `enum ibv_wc_status`. */
export const STATUS_NAMES = [
  'success',
  'loc_len_err',
  'loc_qp_op_err',
  'loc_eec_op_err',
  'loc_prot_err',
  'wr_flush_err',
  'mw_bind_err',
  'bad_resp_err',
  'loc_access_err',
  'rem_inv_req_err',
  'rem_access_err',
  'rem_op_err',
  'retry_exc_err',
  'rnr_retry_exc_err',
  'loc_rdd_viol_err',
  'rem_inv_rd_req_err',
  'rem_abort_err',
  'inv_eecn_err',
  'inv_eec_state_err',
  'fatal_err',
  'resp_timeout_err',
  'general_err',
] as const;

export const enum Access {
  LocalRead = 0,
  LocalWrite = 1,
  RemoteWrite = 2,
  RemoteRead = 4,
  RemoteAtomic = 8,
  BindWindow = 16,
  ZeroBased = 32,
  OnDemand = 64,
  HugePages = 128,
  FlushGlobal = 256,
  FlushPersistent = 512,
}

/** What a flush must achieve, and how much of the region it covers. */
export const enum FlushMode {
  Global = 0x01,
  Persistent = 0x02,
  WholeRegion = 0x10,
}

/** In the order of `enum ibv_event_type`. */
export const EVENT_TYPES = [
  'cq_err',
  'qp_fatal',
  'qp_req_err',
  'qp_access_err',
  'comm_est',
  'sq_drained',
  'path_mig',
  'path_mig_err',
  'device_fatal',
  'port_active',
  'port_err',
  'lid_change',
  'pkey_change',
  'sm_change',
  'srq_err',
  'srq_limit_reached',
  'qp_last_wqe_reached',
  'client_reregister',
  'gid_change',
  'wq_fatal',
] as const;

export type EventType = (typeof EVENT_TYPES)[number];
export type EventListener = (type: EventType) => void;
