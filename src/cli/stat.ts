import { setTimeout as sleep } from 'node:timers/promises';
import type { ProcessSnapshot, QpSnapshot, Snapshot } from '../host/control.js';
import { fetchSnapshot } from '../host/launcher/connection.js';
import type { CounterValues } from '../model/counters.js';
import { VerbsError } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import { printable, table } from './output.js';

const FIRST_INTERVAL_MS = 200;
const WATCH_INTERVAL_MS = 1000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

const RATES = ['sent_pkts', 'rcvd_pkts', 'sent_bytes', 'rcvd_bytes'] as const;
/** The counters of traffic, on any link. All others count errors. */
const TRAFFIC = /(sent|rcvd)_(pkts|bytes)$|^rdma_/;

/** Counts per second. */
type Rates = Record<(typeof RATES)[number], number>;
type WithRates<T> = T & { readonly rates: Rates };

interface Report extends WithRates<Omit<Snapshot, 'time' | 'processes'>> {
  readonly processes: (Omit<ProcessSnapshot, 'queuePairs'> & { queuePairs: WithRates<QpSnapshot>[] })[];
}

function compare(before: Snapshot, { time, ...now }: Snapshot): Report {
  const seconds = (time - before.time) / 1000;
  const ratesOf = (counters: CounterValues, earlier: CounterValues | undefined): Rates =>
    Object.fromEntries(
      RATES.map((name) => [name, Math.round((counters[name] - (earlier?.[name] ?? 0)) / seconds)]),
    ) as Rates;
  const earlierQps = new Map(
    before.processes.flatMap(({ queuePairs }) => queuePairs.map((qp) => [qp.qpn, qp.counters])),
  );
  return {
    ...now,
    rates: ratesOf(now.counters, before.counters),
    processes: now.processes.map((owner) => ({
      ...owner,
      queuePairs: owner.queuePairs.map((qp) => ({ ...qp, rates: ratesOf(qp.counters, earlierQps.get(qp.qpn)) })),
    })),
  };
}

const hex = (qpn: number): string => `0x${qpn.toString(16).padStart(6, '0')}`;
const gbps = (bytesPerSecond: number): string => ((8 * bytesPerSecond) / 1e9).toFixed(2);

const errorsIn = (counters: CounterValues): string =>
  Object.entries(counters)
    .filter(([name, count]) => count > 0 && !TRAFFIC.test(name))
    .map(([name, count]) => `${name} ${count}`)
    .join(', ');

function render({ address, pid, link, objects, counters, rates, processes, listeners }: Report): string {
  const rows = processes.flatMap((owner) => {
    const who = [String(owner.pid), printable(owner.command)];
    if (owner.queuePairs.length === 0) return [[...who, '-', '', '', '', '', '', '', '']];
    return owner.queuePairs.map((qp) => [
      ...who,
      hex(qp.qpn),
      qp.type,
      qp.state,
      qp.peer ? `${qp.peer.address} ${hex(qp.peer.qpn)}` : '-',
      errorsIn(qp.counters) || '-',
      gbps(qp.rates.sent_bytes),
      gbps(qp.rates.rcvd_bytes),
      String(qp.rates.sent_pkts + qp.rates.rcvd_pkts),
    ]);
  });
  const heading = ['PID', 'COMMAND', 'QP', 'TYPE', 'STATE', 'PEER', 'ERRORS', 'OUT Gb/s', 'IN Gb/s', 'PACKETS/s'];
  const flow = (packets: number, bytes: number): string => `${gbps(bytes)} Gb/s, ${packets} packets/s`;
  return [
    `NIC ${address}, daemon ${pid}, ${link === 'udp' ? 'on UDP 4791' : 'without its UDP port'}`,
    `out      ${flow(rates.sent_pkts, rates.sent_bytes)}; ${counters.sent_pkts} packets so far`,
    `in       ${flow(rates.rcvd_pkts, rates.rcvd_bytes)}; ${counters.rcvd_pkts} packets so far`,
    `objects  ${Object.entries(objects)
      .map(([name, count]) => `${name} ${count}`)
      .join(', ')}`,
    `errors   ${errorsIn(counters) || 'none'}`,
    ...listeners.map((listener) => `listens  ${listener.address} port ${listener.port}`),
    '',
    rows.length > 0 ? table([heading, ...rows], 7) : 'No process uses it.',
  ].join('\n');
}

async function snapshotOf(address: Gid): Promise<Snapshot> {
  const snapshot = await fetchSnapshot(address);
  if (snapshot) return snapshot;
  throw new VerbsError('ENODEV', `no NIC of yours runs at ${address}; one runs while \`verbwire run\` does`);
}

export async function stat({
  addresses: [address],
  watch,
  json,
}: {
  addresses: Gid[];
  watch?: boolean;
  json?: boolean;
}): Promise<void> {
  let before = await snapshotOf(address);
  for (let interval = FIRST_INTERVAL_MS; ; interval = WATCH_INTERVAL_MS) {
    await sleep(interval);
    const now = await snapshotOf(address);
    // A new daemon counts from zero again.
    if (now.pid === before.pid) {
      const report = compare(before, now);
      if (json) console.log(JSON.stringify(report));
      else if (watch) console.log(process.stdout.isTTY ? CLEAR_SCREEN + render(report) : `${render(report)}\n`);
      else console.log(render(report));
      if (!watch) return;
    }
    before = now;
  }
}
