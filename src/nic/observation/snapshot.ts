/** What `verbwire stat` shows of a NIC. */
import type { QpState, TransportName } from '../../model/attributes.js';
import { type CounterValues, nameCounters } from '../../model/counters.js';
import { commandOf } from '../../os/proc.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { type Lazy, lazyMap } from './json-file.js';

/** A NIC runs in a daemon, or in a TypeScript program that has opened it. */
export type NicPlace = 'daemon' | 'program';

export interface QpSnapshot {
  readonly qpn: number;
  readonly type: TransportName;
  readonly state: QpState;
  readonly peer: { readonly address: string; readonly qpn: number } | null;
  readonly counters: CounterValues;
}

export interface ProcessSnapshot {
  readonly pid: number;
  readonly command: string;
  readonly queuePairs: readonly QpSnapshot[];
}

export interface Snapshot {
  readonly address: string;
  readonly runsIn: NicPlace;
  /** Of the process that it runs in. */
  readonly pid: number;
  readonly link: 'udp' | 'none';
  /** Milliseconds on that process's clock. */
  readonly time: number;
  readonly objects: Record<string, number>;
  readonly counters: CounterValues;
  readonly processes: readonly ProcessSnapshot[];
  /** Of the connection manager. */
  readonly listeners: readonly { readonly address: string; readonly port: number }[];
}

function describeQp({ number, type, attributes, peer, counters }: QueuePair): QpSnapshot {
  const remote = attributes.path ? { address: peer.toString(), qpn: attributes.remoteQpn } : null;
  return {
    qpn: number,
    type,
    state: attributes.state,
    peer: remote,
    counters: nameCounters(counters),
  };
}

export function snapshotOf(
  nic: Nic,
  { runsIn, link }: Pick<Snapshot, 'runsIn' | 'link'>,
  processes: Iterable<readonly [{ readonly pid: number }, Iterable<QueuePair>]>,
): Lazy<Snapshot> {
  const quotas = Object.entries({ ...nic.quotas, connectionId: nic.cm.quota });
  return {
    address: nic.port.address.toString(),
    runsIn,
    pid: process.pid,
    link,
    time: performance.now(),
    objects: Object.fromEntries(quotas.map(([name, { used }]) => [name, used])),
    counters: nic.totals(),
    listeners: nic.cm.ports.listeners.flatMap(({ source }) =>
      source ? { address: source.ip.toString(), port: source.port } : [],
    ),
    processes: lazyMap(processes, ([{ pid }, queuePairs]) => ({
      pid,
      command: commandOf(pid),
      queuePairs: lazyMap(queuePairs, describeQp),
    })),
  };
}
