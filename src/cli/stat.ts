import { setTimeout as sleep } from 'node:timers/promises';
import { survey } from '../host/launcher/survey.js';
import type { CounterValues } from '../model/counters.js';
import type { Gid } from '../model/gid.js';
import { printable } from '../model/text.js';
import type { ProcessSnapshot, QpSnapshot, Snapshot } from '../nic/observation/snapshot.js';
import { jsonOfNics, table, warn } from './output.js';

const FIRST_INTERVAL_MS = 200;
const WATCH_INTERVAL_MS = 1000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

const RATES = ['sent_pkts', 'rcvd_pkts', 'sent_bytes', 'rcvd_bytes'] as const;
/** The counters of traffic, on any link. All others count errors. */
const TRAFFIC = /(sent|rcvd)_(pkts|bytes)$|^rdma_|^tag_matches$/;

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

function render({ address, runsIn, pid, link, objects, counters, rates, processes, listeners }: Report): string {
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
    `NIC ${address}, ${runsIn} ${pid}, ${link === 'udp' ? 'on UDP 4791' : 'without its UDP port'}`,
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

/** A NIC that has started anew counts from zero again. */
const continues = (before: Snapshot, now: Snapshot): boolean =>
  now.address === before.address && now.pid === before.pid && now.counters.sent_pkts >= before.counters.sent_pkts;

export async function stat(options: { addresses: readonly Gid[]; watch?: boolean; json?: boolean }): Promise<void> {
  const { addresses, watch, json } = options;
  // A NIC that does not answer is named once.
  const warned = new Set<string>();
  const warnOnce = (text: string): void => {
    if (!warned.has(text)) warn(text);
    warned.add(text);
  };
  let before = await survey(addresses, 'stat', warnOnce);
  for (let interval = FIRST_INTERVAL_MS; ; interval = WATCH_INTERVAL_MS) {
    await sleep(interval);
    const now = await survey(addresses, 'stat', warnOnce);
    const reports = now.flatMap((nic) => {
      const earlier = before.find((other) => continues(other, nic));
      return earlier ? compare(earlier, nic) : [];
    });
    if (reports.length >= Math.max(1, addresses.length)) {
      const text = json ? jsonOfNics(reports, addresses) : reports.map(render).join('\n\n');
      if (json || !watch) console.log(text);
      else console.log(process.stdout.isTTY ? CLEAR_SCREEN + text : `${text}\n`);
      if (!watch) return;
    }
    before = now;
  }
}
