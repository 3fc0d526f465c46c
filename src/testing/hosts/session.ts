import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { invalid } from '../../model/errors.js';
import { type Notice, type Order, onLines, sendLine } from './messages.js';
import type { Program } from './program.js';

export const VERBWIRE = [process.execPath, fileURLToPath(new URL('../../cli/main.js', import.meta.url))];
const AGENT = [process.execPath, fileURLToPath(new URL('./agent.js', import.meta.url))];

/** A `verbwire run` or `verbwire cluster` that lasts until it is closed, with the agent as its command. */
export class Session {
  private readonly programs = new Map<number, Program>();
  private lastId = 0;
  private isOpen = true;
  private onReady = (): void => {};
  private readonly exited: Promise<unknown>;

  private constructor(private readonly child: ChildProcessWithoutNullStreams) {
    child.stdin.on('error', () => {});
    onLines<Notice>(child.stdout, (notice) => this.receive(notice));
    this.exited = once(child, 'close').finally(() => {
      this.isOpen = false;
      for (const id of this.programs.keys()) this.receive({ id, type: 'ended', code: null, signal: 'SIGKILL' });
    });
  }

  /** `words` are the command's name and its options. `print` gets each line that verbwire itself prints. */
  static async open(words: readonly string[], print: (line: string) => void): Promise<Session> {
    const [node, ...args] = [...VERBWIRE, ...words, '--', ...AGENT];
    // A signal to the test's process group must spare the agent, which has the programs to kill.
    const session = new Session(spawn(node, args, { detached: true }));
    const early: string[] = [];
    let take = (line: string): unknown => early.push(line);
    createInterface(session.child.stderr).on('line', (line) => take(line.replace(/^verbwire: /, '')));
    const ready = new Promise((resolve) => {
      session.onReady = () => resolve(undefined);
    });
    await Promise.race([ready, session.exited]);
    if (!session.isOpen) throw new Error(early.join('\n') || `verbwire ${words[0]} ended at once`);
    take = print;
    for (const line of early) print(line);
    return session;
  }

  add(make: (id: number) => Program): Program {
    if (!this.isOpen) throw invalid('the host is closed');
    const program = make(++this.lastId);
    this.programs.set(this.lastId, program);
    return program;
  }

  send(order: Order): void {
    if (this.isOpen) sendLine(this.child.stdin, order);
  }

  async close(): Promise<void> {
    this.isOpen = false;
    this.child.stdin.end();
    await this.exited;
  }

  private receive(notice: Notice): void {
    if (notice.type === 'ready') this.onReady();
    this.programs.get(notice.id)?.receive(notice);
    if (notice.type === 'ended') this.programs.delete(notice.id);
  }
}
