/** Episodes against a daemon, beside a checked transfer of another client. It must run in a network namespace. */
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { setImmediate as turn } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { beginRun, fetchSnapshot } from '../../dist/host/launcher/connection.js';
import { closeAll } from '../../dist/os/local-socket.js';
import { ALL_OPERATIONS, checkedTransfer, startPair } from '../support/pairs.js';
import { until } from '../support/processes.js';
import { FUZZED, socketOfDaemon } from './episodes.js';

/** RoCE has no authentication, so the transfer's far end has an address that no small mutation makes. */
const BYSTANDER = '127.85.170.51';
const MOST_TREES = 16;
const MOST_GROWTH_BYTES = 96 << 20;

/** What a process has open. One may be closed while we look. */
export const descriptorsOf = (pid) =>
  readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      return [];
    }
  });

async function holdingsOf(pid) {
  const { objects } = await fetchSnapshot(FUZZED);
  const maps = readFileSync(`/proc/${pid}/maps`, 'utf8');
  // The daemon keeps the trees of files of runs that have ended, each with a socket, for the next runs.
  const rows = readFileSync('/proc/net/unix', 'latin1').matchAll(/ 01 +(\d+) \/.*\/socket$/gm);
  const trees = [...rows].map(([, inode]) => `socket:[${inode}]`);
  assert.ok(trees.length <= MOST_TREES, `there are ${trees.length} trees`);
  return {
    objects,
    descriptors: descriptorsOf(pid)
      .filter((name) => !trees.includes(name))
      .map((name) => name.replace(/\d+/, ''))
      .sort(),
    mappings: maps.split('/memfd:').length - 1,
  };
}

const residentBytes = (pid) => 1024 * readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmRSS:\s+(\d+)/)[1];

export class Campaign {
  #warnings = [];

  static async begin() {
    assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'mutated addresses must have nowhere to go');
    const campaign = new Campaign();
    await campaign.#begin();
    return campaign;
  }

  /** The daemon tells a run's launcher of every exception that is not a typed refusal. */
  async play(episode, dice, tally) {
    const { run, connection } = await beginRun(FUZZED, {
      strict: dice.chance(0.2),
      explain: dice.chance(0.2),
      sanitize: dice.chance(0.2),
    });
    this.#listenTo(connection);
    try {
      episode(dice, tally, run);
    } finally {
      await turn();
      await fetchSnapshot(FUZZED, 'dump');
      await new Promise((resolve) => {
        this.onEnded = resolve;
        connection.send({ type: 'end' });
        if (connection.isClosed) resolve();
      });
      connection.close();
      assert.deepEqual(this.#warnings.splice(0), []);
    }
  }

  /** The transfer must be whole, and the daemon must hold what it held before. */
  async end(tally) {
    const { pid, server, client } = this;
    const { counters } = await fetchSnapshot(FUZZED);
    for (const [name, count] of Object.entries(counters)) tally.add(`daemon ${name}`, count);
    tally.add('datagrams lost', socketOfDaemon().drops);
    assert.ok(!server.hasEnded && !client.hasEnded, `the transfer has stopped:\n${server.output}${client.output}`);
    client.child.stdin.end();
    await Promise.all([server.succeeded(), client.succeeded()]);
    const isBack = async () => {
      const { descriptors, ...rest } = await holdingsOf(pid);
      return (
        descriptors.length <= this.idle.descriptors.length && isDeepStrictEqual({ ...this.idle, ...rest }, this.idle)
      );
    };
    await until('the daemon to let go', isBack, 10).catch(async () =>
      assert.deepEqual(await holdingsOf(pid), this.idle),
    );
    const growth = residentBytes(pid) - this.resident;
    tally.add('daemon growth in MiB', Math.round(growth / 2 ** 20));
    assert.ok(growth < MOST_GROWTH_BYTES, `the daemon has grown by ${growth} bytes`);
    assert.deepEqual(this.#warnings, []);
    this.holder.close();
    return client.output;
  }

  async #begin() {
    this.holder = (await beginRun(FUZZED, { needsPort: true })).connection;
    this.#listenTo(this.holder);
    this.pid = (await fetchSnapshot(FUZZED)).pid;
    const transfer = checkedTransfer({
      ops: ALL_OPERATIONS.rc,
      iterations: 0,
      events: true,
      timeout: 18,
      sizes: [1, 5000],
    });
    const [near, far] = [String(FUZZED), BYSTANDER].map((address) => ({ address, link: 'udp', seconds: 86_400 }));
    this.idle = await holdingsOf(this.pid);
    this.resident = residentBytes(this.pid);
    Object.assign(this, await startPair(transfer, near, far, { input: null }));
    await this.client.printed(/connected/);
  }

  #listenTo(connection) {
    connection.onMessage = (message) => {
      closeAll(message?.fds ?? []);
      if (message === undefined || message.type === 'ended') this.onEnded?.();
      if (/^(a command|the daemon) failed/.test(message?.text)) this.#warnings.push(message.text);
    };
  }
}
