import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { checkRange } from '../../model/errors.js';
import type { Notice, Order } from './messages.js';

export interface ProgramOptions {
  /** Variables to add to the environment. */
  readonly env?: Readonly<Record<string, string>>;
  /** By default the test's own. */
  readonly cwd?: string;
  /** Its standard input, which is empty by default. Through a stream, a test can lead it step by step. */
  readonly input?: string | Uint8Array | Readable;
  /** Milliseconds after which each wait for it fails. Default 60,000. */
  readonly timeout?: number;
}

/** How a program has ended. */
export interface ProgramResult {
  /** Null if a signal has ended it. 127 if it could not be started. */
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** @internal What a program needs of its host. */
export interface ProgramHost {
  readonly name: string;
  send(order: Order): void;
  listensOn(port: number): Promise<boolean>;
}

const POLL_MS = 10;
const QUOTED_CHARACTERS = 4000;

/** A program that runs on a `Host`. A wait that fails quotes its output. */
export class Program implements AsyncDisposable {
  /** What it has printed so far. */
  stdout = '';
  stderr = '';
  private result: ProgramResult | undefined = undefined;
  private readonly timeout: number;

  /** @internal */
  constructor(
    private readonly id: number,
    private readonly command: readonly string[],
    private readonly host: ProgramHost,
    { timeout = 60_000 }: ProgramOptions,
  ) {
    this.timeout = checkRange('timeout', timeout, 1, Number.MAX_SAFE_INTEGER);
  }

  /** Waits for its end, whatever the status. What is left of its process group is killed then. */
  ended(): Promise<ProgramResult> {
    return this.until('end', () => this.result);
  }

  /** Waits for its end, and throws unless the status is 0. */
  async succeeded(): Promise<ProgramResult> {
    const result = await this.ended();
    if (result.code === 0) return result;
    throw this.failure(`ended with ${result.signal ?? `status ${result.code}`}`);
  }

  /** Waits until its standard output or error has the text or matches the pattern. Returns the match and its groups. */
  printed(pattern: string | RegExp): Promise<string[]> {
    const find = (text: string): string[] | undefined =>
      typeof pattern === 'string' ? (text.includes(pattern) ? [pattern] : undefined) : text.match(pattern)?.slice();
    return this.until(`print ${pattern}`, () => find(this.stdout) ?? find(this.stderr));
  }

  /** Waits until its host listens on a port of TCP or of the RDMA connection manager, so that a client can start. */
  async listening(port: number): Promise<void> {
    checkRange('port', port, 1, 65_535);
    await this.until(`listen on port ${port}`, async () => (await this.host.listensOn(port)) || undefined);
  }

  /** Sends a signal to its process group. It does nothing once the program has ended. */
  kill(signal: NodeJS.Signals = 'SIGTERM'): void {
    this.host.send({ id: this.id, type: 'kill', signal });
  }

  /** Kills it, and waits for its end. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.kill('SIGKILL');
    await this.ended();
  }

  /** @internal */
  feed(input: ProgramOptions['input'] = ''): void {
    const { id, host } = this;
    (input instanceof Readable ? input : Readable.from([input]))
      .on('data', (data) => host.send({ id, type: 'input', data: Buffer.from(data).toString('base64') }))
      .on('close', () => host.send({ id, type: 'input' }));
  }

  /** @internal */
  receive(notice: Notice): void {
    const { stdout, stderr } = this;
    if (notice.type === 'ended') this.result = { code: notice.code, signal: notice.signal, stdout, stderr };
    else if (notice.type !== 'ready') this[notice.type] += notice.text;
  }

  private async until<T>(verb: string, check: () => T | undefined | Promise<T | undefined>): Promise<T> {
    for (const end = performance.now() + this.timeout; ; await sleep(POLL_MS)) {
      const { result } = this;
      const found = await check();
      if (found !== undefined) return found;
      if (result) throw this.failure(`ended with ${result.signal ?? `status ${result.code}`}, and did not ${verb}`);
      if (performance.now() > end) throw this.failure(`did not ${verb} within ${this.timeout} ms`);
    }
  }

  private failure(what: string): Error {
    const output = [this.stdout, this.stderr].map((text) => text.slice(-QUOTED_CHARACTERS)).join('');
    return new Error(`${this.command.join(' ')} on ${this.host.name} ${what}${output && `:\n${output}`}`);
  }
}
