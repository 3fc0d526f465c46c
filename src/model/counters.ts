/** The names that Linux's Soft-RoCE has in `hw_counters`, and then ours for what it does not count. */
export const COUNTER_NAMES = [
  'sent_pkts',
  'rcvd_pkts',
  'sent_bytes',
  'rcvd_bytes',
  'duplicate_request',
  'out_of_seq_request',
  'rcvd_rnr_err',
  'send_rnr_err',
  'rcvd_seq_err',
  'retry_exceeded_err',
  'retry_rnr_exceeded_err',
  'completer_retry_err',
  'send_err',
  'rdma_sends',
  'rdma_recvs',
  'req_cqe_error',
  'resp_cqe_error',
  'out_of_buffer',
  'malformed_pkts',
  'icrc_err',
  'foreign_pkts',
  'bad_pkey',
  'bad_qkey',
  'wire_sent_pkts',
  'wire_rcvd_pkts',
  'shm_sent_pkts',
  'shm_rcvd_pkts',
  'tag_matches',
] as const;

export const enum Counter {
  SentPackets,
  ReceivedPackets,
  SentBytes,
  ReceivedBytes,
  DuplicateRequest,
  OutOfSequenceRequest,
  ReceivedRnr,
  SentRnr,
  ReceivedSequenceError,
  RetryExceeded,
  RnrRetryExceeded,
  Retry,
  SendError,
  Sends,
  Receives,
  RequesterError,
  ResponderError,
  OutOfBuffer,
  Malformed,
  BadIcrc,
  Foreign,
  BadPkey,
  BadQkey,
  WireSent,
  WireReceived,
  SharedSent,
  SharedReceived,
  TagMatches,
  // The rest have no public name. Only a family's table of counters shows them.
  MulticastSent,
  MulticastReceived,
  ReceivedWrites,
  ReceivedReads,
  ReceivedAtomics,
  DcEpisodes,
  AckTimeout,
  ImpliedNak,
  RequesterFlushed,
  RequesterInvalid,
  RequesterDenied,
  ResponderFlushed,
  ResponderTooLong,
  ResponderDenied,
  LinkDowned,
  SendRequests,
  SendBytes,
  ReceiveBytes,
  ReadRequests,
  ReadBytes,
  ReadErrors,
  ReadResponseBytes,
  WriteRequests,
  WriteBytes,
  WriteErrors,
  WriteReceivedBytes,
  Count,
}

/** Indexed by `Counter`. */
export type Counters = Float64Array;
export type CounterValues = Record<(typeof COUNTER_NAMES)[number], number>;

export const newCounters = (): Counters => new Float64Array(Counter.Count);

export function addCounters(sum: Counters, more: Counters): void {
  for (let index = 0; index < sum.length; index++) sum[index] += more[index];
}

export const nameCounters = (counters: Counters): CounterValues =>
  Object.fromEntries(COUNTER_NAMES.map((name, index) => [name, counters[index]])) as CounterValues;
