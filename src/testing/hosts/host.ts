import { resolve } from 'node:path';
import { CLUSTER_FOLDER } from '../../model/cluster.js';
import { invalid, quote } from '../../model/errors.js';
import { shellWord } from '../../model/text.js';
import { Program, type ProgramOptions, type ProgramResult } from './program.js';
import { type Session, VERBWIRE } from './session.js';

/** A place where stock programs find RDMA devices: a host of a cluster, or this machine with NICs of the test's own. */
export class Host {
  /** Its name in a cluster, such as `host2`. Otherwise its first address. */
  readonly name: string;
  /** That of its first NIC. */
  readonly address: string;
  /** @internal */
  protected readonly session: Session;

  /** @internal */
  constructor(
    session: Session,
    /** One for each NIC. */
    readonly addresses: readonly string[],
    private readonly nameInCluster?: string,
  ) {
    this.session = session;
    this.address = addresses[0];
    this.name = nameInCluster ?? this.address;
  }

  /** Starts a program with its arguments, which no shell reads. It is killed when the host is closed. */
  start(command: readonly (string | number)[], options: ProgramOptions = {}): Program {
    if (!Array.isArray(command) || command.length === 0)
      throw invalid(`the command is ${quote(command)}; it must list a program and its arguments`);
    const { session, name } = this;
    const { env = {}, cwd = '.' } = options;
    const words = command.map(String);
    const host = { name, send: session.send.bind(session), listensOn: (port: number) => this.listensOn(port) };
    const program = session.add((id) => {
      const made = new Program(id, words, host, options);
      session.send({ id, type: 'start', command: this.wrap(words), env, cwd: resolve(cwd) });
      return made;
    });
    program.feed(options.input);
    return program;
  }

  /** Runs a program to its end, and throws unless the status is 0. */
  async run(command: readonly (string | number)[], options?: ProgramOptions): Promise<ProgramResult> {
    await using program = this.start(command, options);
    return await program.succeeded();
  }

  private wrap(words: readonly string[]): readonly string[] {
    if (this.nameInCluster === undefined) return words;
    return [`${CLUSTER_FOLDER}/bin/ssh`, this.nameInCluster, '--', 'exec', ...words.map(shellWord)];
  }

  private async listensOn(port: number): Promise<boolean> {
    // A machine without IPv6 lacks the second table.
    const tables = await this.start(['cat', '/proc/net/tcp', '/proc/net/tcp6']).ended();
    if (new RegExp(`:${port.toString(16).padStart(4, '0')} 0+:0000 0A`, 'i').test(tables.stdout)) return true;
    for (const address of this.addresses) {
      const { stdout } = await this.run([...VERBWIRE, 'stat', '--json', '--address', address]);
      if (JSON.parse(stdout).listeners.some((listener: { port: number }) => listener.port === port)) return true;
    }
    return false;
  }
}
