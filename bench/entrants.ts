/** Each entrant makes one measurement, between two processes. Latency is one way. */

import { join } from 'node:path';
import { addUsage, type HeldNic, inProject, timed, timedPair, type Usage } from './programs.js';
import type { Result } from './results.js';

export interface Sample extends Usage {
  readonly figure: number;
  /** Of a latency. */
  readonly p99?: number;
}

export type Entrant = (nic: HeldNic) => Promise<Sample>;
/** One that needs no daemon. */
export type Standalone = () => Promise<Sample>;
export type Kind = 'latency' | 'bandwidth' | 'rate';

export const UNITS = { latency: 'µs', bandwidth: 'Gb/s', rate: 'M/s' };
const SIZES = { latency: 8, bandwidth: 65_536, rate: 8 };

export const goalFor = (kind: Kind, goal?: number): Pick<Result, 'atMost' | 'atLeast'> =>
  kind === 'latency' ? { atMost: goal } : { atLeast: goal };

const lastRowOf = (output: string): number[] =>
  (output.split('\n').findLast((line) => /^\s*\d+[\s,]/.test(line)) ?? '')
    .trim()
    .split(/[\s,]+/)
    .map(Number);

export const api =
  (link: 'auto' | 'udp', kind: Kind, root = inProject('.')): Standalone =>
  async () => {
    const { output, ...usage } = await timed([process.execPath, join(root, 'bench/api.js'), link, kind]);
    return { ...JSON.parse(output), ...usage };
  };

export const ucx =
  (transports: string, kind: Kind, iterations: number): Standalone =>
  async () => {
    const test = [
      '-t',
      kind === 'latency' ? 'tag_lat' : 'tag_bw',
      '-s',
      SIZES[kind],
      '-n',
      iterations,
      '-w',
      iterations / 10,
    ];
    const { output, ...usage } = await timedPair(
      (port) => ['ucx_perftest', '-p', port],
      (port) => ['ucx_perftest', '127.0.0.1', '-p', port, ...test, '-R', 99, '-f', '-v'],
      { UCX_TLS: transports, UCX_NET_DEVICES: 'lo' },
    );
    const [, p99, , latency, , , , rate] = lastRowOf(output);
    if (kind === 'latency') return { figure: latency, p99, ...usage };
    return { figure: kind === 'rate' ? rate / 1e6 : (8 * SIZES[kind] * rate) / 1e9, ...usage };
  };

export const TCP_LATENCY = ucx('tcp', 'latency', 50_000);

export const iperf3: Standalone = async () => {
  const { output, ...usage } = await timedPair(
    (port) => ['iperf3', '--server', '--one-off', '--bind', '127.0.0.1', '--port', port],
    (port) => ['iperf3', '--client', '127.0.0.1', '--port', port, '--length', SIZES.bandwidth, '--time', 1, '--json'],
  );
  return { figure: JSON.parse(output).end.sum_received.bits_per_second / 1e9, ...usage };
};

export type Operation = 'send' | 'write' | 'read';

export function perftestProgram(kind: Kind, operation?: Operation): string[] {
  if (kind === 'latency') return [`ib_${operation ?? 'send'}_lat`, '-F'];
  return [`ib_${operation ?? 'write'}_bw`, '-F', '--report_gbits'];
}

export const perftestCommand = (kind: Kind, iterations: number, operation?: Operation): (string | number)[] => [
  ...perftestProgram(kind, operation),
  ...['-x', 1, '-s', SIZES[kind], '-n', iterations],
];

export function readPerftest(kind: Kind, output: string): Pick<Sample, 'figure' | 'p99'> {
  const row = lastRowOf(output);
  return kind === 'latency' ? { figure: row[5], p99: row[7] } : { figure: row[kind === 'rate' ? 4 : 3] };
}

/** Both ends on one NIC. The usage includes the daemon's. */
export const perftest =
  (kind: Kind, iterations: number, operation?: Operation): Entrant =>
  async (nic) => {
    const server = (port: number): string[] => nic.under(...perftestCommand(kind, iterations, operation), '-p', port);
    const before = nic.usage.cpuSeconds;
    const { output, ...usage } = await timedPair(server, (port) => [...server(port), '127.0.0.1']);
    const daemon = nic.usage;
    return { ...readPerftest(kind, output), ...addUsage(usage, { ...daemon, cpuSeconds: daemon.cpuSeconds - before }) };
  };
