/** A port's counters under the names that a kernel's driver gives them, for sysfs and for `rdma statistic`. */
import { Counter, type Counters } from '../model/counters.js';
import type { Nic } from '../nic/nic.js';
import type { Run } from '../nic/run.js';

/** In the driver's order. Each is one of the NIC's counters, or follows from them. */
export type CounterTable = Readonly<Record<string, Counter | ((totals: Counters) => number)>>;

/** By their folders in sysfs. Netlink has only the first. */
export type CounterTables = { readonly hw_counters: CounterTable; readonly counters?: CounterTable };

/** For an event that cannot happen here. */
export const never = (): number => 0;

const SOFT_ROCE: CounterTables = {
  hw_counters: {
    sent_pkts: Counter.SentPackets,
    rcvd_pkts: Counter.ReceivedPackets,
    duplicate_request: Counter.DuplicateRequest,
    out_of_seq_request: Counter.OutOfSequenceRequest,
    rcvd_rnr_err: Counter.ReceivedRnr,
    send_rnr_err: Counter.SentRnr,
    rcvd_seq_err: Counter.ReceivedSequenceError,
    ack_deferred: never,
    retry_exceeded_err: Counter.RetryExceeded,
    retry_rnr_exceeded_err: Counter.RnrRetryExceeded,
    completer_retry_err: Counter.Retry,
    send_err: Counter.SendError,
    link_downed: Counter.LinkDowned,
    rdma_sends: Counter.Sends,
    rdma_recvs: Counter.Receives,
  },
};

export type CounterReadings = { [Folder in keyof CounterTables]: Record<string, number> };

/** The traffic is that of all the NIC's runs, as on a shared card. The link's failures are the run's own. */
export function readCounters(
  { counters = SOFT_ROCE }: { counters?: CounterTables },
  nic: Nic,
  run: Run,
): CounterReadings {
  const totals = nic.sumCounters();
  totals[Counter.LinkDowned] += run.timesDown + nic.port.timesDown;
  const read = (table: CounterTable): Record<string, number> =>
    Object.fromEntries(
      Object.entries(table).map(([name, source]) => [
        name,
        typeof source === 'number' ? totals[source] : source(totals),
      ]),
    );
  return { hw_counters: read(counters.hw_counters), ...(counters.counters && { counters: read(counters.counters) }) };
}
