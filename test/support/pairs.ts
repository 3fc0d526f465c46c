/**
 * Stock programs as server and client. A side is what `startOn` takes:
 * `await runPair(pingpong('rc', '-e'), { address, adapter: 'mlx5' }, { address: other, link: 'udp', env })`.
 * A pair gives each side's command for a port and the server's address, and may say how to wait for the server.
 */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startOn, statOf } from './nic.js';
import { newHosts } from './places.js';
import { freshPort, until } from './processes.js';
import { compile, inProject, scratchFolder } from './tools.js';

const onTcp = (server, port) => server.listensOnTcp(port);

/** For a server that listens through the connection manager. */
export const onCm = (server, port, side) =>
  until(`a listener on port ${port}`, async () => {
    if (server.hasEnded) throw new Error(`${server.command} ended before it listened:\n${server.output}`);
    const report = await statOf(side).catch(() => undefined);
    return report?.listeners.some((listener) => listener.port === port);
  });

/** The client's command is the server's, and then the server's address. */
const symmetric = (command, ready = onTcp) => ({
  server: command,
  client: (port, host) => [...command(port), host],
  ready,
});

/** `type` is rc, uc, ud or srq. */
export const pingpong = (type, ...flags) =>
  symmetric((port) => [`ibv_${type}_pingpong`, '-g', 1, '-n', 50, '-p', port, ...flags]);

/** `perftest('ib_write_bw', '-R')` */
export function perftest(program, ...flags) {
  const usesCm = flags.includes('-R');
  const common = ['-F', '-n', 200, ...(usesCm ? [] : ['-x', 1])];
  return symmetric((port) => [program, ...common, '-p', port, ...flags], usesCm ? onCm : onTcp);
}

export const rping = (...flags) => ({
  server: (port, host) => ['rping', '-s', '-a', host, '-p', port, '-V', '-C', 10, ...flags],
  client: (port, host) => ['rping', '-c', '-a', host, '-p', port, '-V', '-C', 10, ...flags],
  ready: onCm,
});

/** `ucxPerftest('-t', 'tag_bw')`, with UCX_TLS in each side's `env`; or `('-t', 'am_lat', '-x', 'rc_verbs', '-d', 'rxe0:1')`. */
export const ucxPerftest = (...flags) => ({
  server: (port) => ['ucx_perftest', '-p', port],
  client: (port, host) => ['ucx_perftest', host, '-p', port, '-n', 200, '-w', 10, ...flags],
  ready: onTcp,
});

export const ALL_OPERATIONS = {
  rc: 'send,send_imm,write,write_imm,read,fetch_add,compare_swap',
  uc: 'send,send_imm,write,write_imm',
  ud: 'send,send_imm',
};

let checker = '';
export const checkedTransferProgram = () =>
  (checker ||= compile('test/programs/checked-transfer.c', '-libverbs', '-pthread'));

/** `checkedTransfer({ type: 'uc', ops: 'send,write', sizes: [1, 5000], events: true })`; the program lists its options. */
export function checkedTransfer(options = {}) {
  const flags = Object.entries(options).map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`));
  return symmetric((port) => [checkedTransferProgram(), '--port', port, ...flags]);
}

/** Starts the server, and the client once the server listens. `more` is for the client's `start`. */
export async function startPair({ server, client, ready = onTcp }, serverSide, clientSide = serverSide, more = {}) {
  const [port, host] = [freshPort(), serverSide.address ?? '127.0.0.1'];
  const serving = startOn(serverSide, server(port, host));
  try {
    await ready(serving, port, serverSide);
  } catch (error) {
    serving.kill();
    throw error;
  }
  return { server: serving, client: startOn(clientSide, client(port, host, clientSide.address), more) };
}

/** Both must succeed. Returns `{ server, client }`, each with its `stdout`, `stderr` and `output`. */
export async function runPair(pair, serverSide, clientSide) {
  const { server, client } = await startPair(pair, serverSide, clientSide);
  try {
    await Promise.all([server.succeeded(), client.succeeded()]);
    return { server, client };
  } catch (error) {
    error.message += `\n--- server:\n${server.output}\n--- client:\n${client.output}`;
    throw error;
  } finally {
    server.kill();
    client.kill();
  }
}

/** For `needs`, with NAMESPACES. */
export const PYVERBS_TESTS = '/usr/share/doc/rdma-core/tests';

/**
 * Runs rdma-core's own tests, on a host of their own unless the side has a `place`.
 * Returns the names of those `passed`, and the names and reasons of those `failed` and `skipped`.
 */
export async function pyverbsSuite(side = {}, ...flags) {
  const host = side.place ? {} : (await newHosts(1))[0];
  const table = join(scratchFolder(), 'results');
  const command = [inProject('test/tools/pyverbs-suite'), '--out', table, ...flags];
  const { output } = await startOn({ seconds: 600, ...side, ...host }, command).ended;
  if (!/\d+ passed/.test(output)) throw new Error(`pyverbs-suite did not finish:\n${output}`);
  const results = { passed: [], failed: [], skipped: [] };
  for (const row of readFileSync(table, 'utf8').split('\n').filter(Boolean)) {
    const [name, result, reason] = row.split('\t');
    results[result].push(result === 'passed' ? name : `${name}: ${reason}`);
  }
  return results;
}
