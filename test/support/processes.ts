import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { inProject, UNSHARE_NETWORK } from './tools.js';

export const VERBWIRE = [process.execPath, inProject('bin/verbwire.js')];

/** `underRun({ address, link: 'udp', fault: ['drop=1%'], strict: true }, 'ibv_devinfo')` */
export function underRun(options, ...command) {
  const flags = Object.entries(options).flatMap(([name, values]) =>
    [values ?? []].flat().flatMap((value) => (value === true ? [`--${name}`] : [`--${name}`, String(value)])),
  );
  return [...VERBWIRE, 'run', ...flags, '--', ...command.map(String)];
}

/** The command in a new network namespace, which has only `lo`. */
export const inNamespace = (...command) => [
  ...UNSHARE_NETWORK,
  ...['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...command],
];

/** A loopback address that no other test has, and so a daemon of its own. */
export const freshAddress = () => `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}`;

/** Below the range that the kernel hands out. */
export const freshPort = () => randomInt(10_000, 32_000);

/** Polls until `check` gives something, and returns that. */
export async function until(what, check, seconds = 30) {
  for (const end = Date.now() + 1000 * seconds; Date.now() < end; await sleep(10)) {
    const result = await check();
    if (result) return result;
  }
  return assert.fail(`waited ${seconds} s in vain for ${what}`);
}

const running = new Set();
process.on('exit', () => {
  for (const program of running) program.kill();
});

/** A process in a group of its own, which is killed after `seconds`, or when the test file ends. */
class Program {
  stdout = '';
  stderr = '';
  hasEnded = false;

  constructor(command, { env, cwd, input, seconds = 120 }) {
    const [file, ...args] = command.map(String);
    this.command = command.join(' ');
    this.child = spawn(file, args, { cwd, env: { ...process.env, ...env }, detached: true });
    this.pid = this.child.pid;
    for (const name of ['stdout', 'stderr']) {
      this.child[name].setEncoding('utf8').on('data', (text) => {
        this[name] += text;
      });
    }
    if (input !== null) this.child.stdin.on('error', () => {}).end(input);
    running.add(this);
    const timer = setTimeout(() => {
      this.kill();
      // A child in a session of its own may still hold the pipes.
      for (const stream of this.child.stdio) stream.destroy();
    }, 1000 * seconds).unref();
    /** Resolves with the program itself, which then has `code` and `signal`. */
    this.ended = new Promise((resolve, reject) => {
      this.child.on('error', reject).on('close', (code, signal) => {
        clearTimeout(timer);
        running.delete(this);
        resolve(Object.assign(this, { code, signal, hasEnded: true }));
      });
    });
  }

  get output() {
    return this.stdout + this.stderr;
  }

  async succeeded() {
    await this.ended;
    assert.equal(this.code, 0, `${this.command} ended with ${this.code ?? this.signal}:\n${this.output}`);
    return this;
  }

  /** Returns the match. */
  printed(pattern, seconds) {
    return this.#until(`${pattern}`, () => this.output.match(pattern), seconds);
  }

  listensOnTcp(port) {
    const listening = new RegExp(`:${port.toString(16).padStart(4, '0')} 0+:0000 0A`, 'i');
    const tables = () => ['tcp', 'tcp6'].map((name) => readFileSync(`/proc/${this.pid}/net/${name}`, 'utf8'));
    return this.#until(`TCP port ${port}`, () => !this.hasEnded && tables().some((table) => listening.test(table)));
  }

  /** Lets the test file end while this runs. */
  detach() {
    for (const handle of [this.child, ...this.child.stdio]) handle.unref();
  }

  kill(signal = 'SIGKILL') {
    try {
      if (!this.hasEnded) process.kill(-this.pid, signal);
    } catch (error) {
      if (error.code !== 'ESRCH') throw error;
    }
  }

  #until(what, check, seconds) {
    return until(
      `${what} from ${this.command}`,
      () => {
        const result = check();
        assert.ok(result || !this.hasEnded, `${this.command} ended before ${what}:\n${this.output}`);
        return result;
      },
      seconds,
    );
  }
}

/** `input` is written and closed; with null, standard input stays open. */
export const start = (command, options = {}) => new Program(command, options);

/** Runs to the end, whatever the status. */
export const run = (command, options) => start(command, options).ended;

export const succeed = (command, options) => start(command, options).succeeded();

/** Starts the client once the server listens on a TCP port. Both must succeed. */
export async function exchange(serverCommand, port, clientCommand, options) {
  const server = start(serverCommand, options);
  try {
    await server.listensOnTcp(port);
    const client = await succeed(clientCommand, options);
    return { client, server: await server.succeeded() };
  } finally {
    server.kill();
  }
}
