import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join, parse } from 'node:path';
import type { Readable, Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const inProject = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));
export const verbwireIn = (root: string): string[] => [process.execPath, join(root, 'bin/verbwire.js')];
export const VERBWIRE = verbwireIn(inProject('.'));

const LONGEST_SECONDS = 900;

/** What a program and its children used. */
export interface Usage {
  readonly cpuSeconds: number;
  /** Of the largest process. */
  readonly peakMegabytes: number;
}

export interface Finished extends Usage {
  readonly output: string;
}

export const addUsage = (...all: Usage[]): Usage => ({
  cpuSeconds: all.reduce((sum, { cpuSeconds }) => sum + cpuSeconds, 0),
  peakMegabytes: Math.max(...all.map(({ peakMegabytes }) => peakMegabytes)),
});

/** Runs a command to its end under GNU time. */
export async function timed(command: readonly (string | number)[], env: NodeJS.ProcessEnv = {}): Promise<Finished> {
  const words = ['--format', 'usage %U %S %M', 'timeout', LONGEST_SECONDS, ...command].map(String);
  const child = spawn('/usr/bin/time', words, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  const [output, errors, [code]] = await Promise.all([
    textOf(child.stdout),
    textOf(child.stderr),
    once(child, 'close'),
  ]);
  if (code !== 0) throw new Error(`${command.join(' ')} failed:\n${output}${errors}`);
  const [user, system, kilobytes] = errors.slice(errors.lastIndexOf('usage ')).split(' ').slice(1).map(Number);
  return { output, cpuSeconds: user + system, peakMegabytes: kilobytes / 1024 };
}

/** Compiles one of the project's C programs, and returns its path. */
export async function compiled(source: string): Promise<string> {
  const program = inProject(`build/${parse(source).name}`);
  await timed(['cc', '-O2', '-D_GNU_SOURCE', '-o', program, inProject(source), '-libverbs', '-lrdmacm', '-pthread']);
  return program;
}

export const unusedAddress = (): string => `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}`;

const textOf = async (stream: Readable): Promise<string> => (await stream.toArray()).join('');

async function untilListening(port: number, hasEnded: () => boolean): Promise<void> {
  const listening = new RegExp(`:${port.toString(16).padStart(4, '0')} 0+:0000 0A`, 'i');
  const isListed = (name: string): boolean => listening.test(readFileSync(`/proc/net/${name}`, 'utf8'));
  while (!isListed('tcp') && !isListed('tcp6') && !hasEnded()) await sleep(10);
}

type Command = (port: number) => (string | number)[];

/** Returns the client's output, and what the two used. */
export async function timedPair(server: Command, client: Command, env?: NodeJS.ProcessEnv): Promise<Finished> {
  const port = randomInt(10_000, 32_000);
  let hasEnded = false;
  const served = timed(server(port), env).finally(() => {
    hasEnded = true;
  });
  const asked = untilListening(port, () => hasEnded).then(() => timed(client(port), env));
  const [ofClient, ofServer] = await Promise.all([asked, served]);
  return { output: ofClient.output, ...addUsage(ofClient, ofServer) };
}

/** A daemon at an address of its own, which lasts as long as this object. Each run on it gets `flags`. */
export class HeldNic {
  readonly address = unusedAddress();
  private readonly holder: ChildProcessByStdio<Writable, Readable, null>;
  private pid = 0;

  private constructor(
    private readonly verbwire: readonly string[],
    private readonly flags: readonly string[],
  ) {
    const [node, ...words] = this.under('sh', '-c', 'echo; exec cat');
    this.holder = spawn(node, words, { stdio: ['pipe', 'pipe', 'inherit'] });
  }

  static async start(flags: readonly string[] = [], verbwire: readonly string[] = VERBWIRE): Promise<HeldNic> {
    const nic = new HeldNic(verbwire, flags);
    await once(nic.holder.stdout, 'data');
    nic.pid = JSON.parse((await timed([...verbwire, 'stat', '--json', '--address', nic.address])).output).pid;
    return nic;
  }

  under(...command: (string | number)[]): string[] {
    return [...this.verbwire, 'run', ...this.flags, '--address', this.address, '--', ...command.map(String)];
  }

  /** Of the daemon, since it began. */
  get usage(): Usage & { readonly megabytes: number } {
    const status = readFileSync(`/proc/${this.pid}/status`, 'utf8');
    const megabytesOf = (name: string): number => Number(status.match(new RegExp(`${name}:\\s*(\\d+)`))?.[1]) / 1024;
    const [user, system] = readFileSync(`/proc/${this.pid}/stat`, 'utf8').replace(/.*\) /, '').split(' ').slice(11, 13);
    return {
      cpuSeconds: (Number(user) + Number(system)) / 100,
      peakMegabytes: megabytesOf('VmHWM'),
      megabytes: megabytesOf('VmRSS'),
    };
  }

  [Symbol.dispose](): void {
    this.holder.stdin.end();
  }
}
