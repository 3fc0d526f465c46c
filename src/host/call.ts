import { type ErrorCode, VerbsError } from '../model/errors.js';
import type { Nic } from '../nic/nic.js';
import type { Owner } from '../nic/owner.js';
import type { RunGroup } from '../nic/run-group.js';
import type { NetworkInterface } from '../os/interfaces.js';
import type { NetworkNamespace } from '../os/network-namespace.js';
import type { OutgoingPipe } from '../os/pipe.js';
import type { ControlMessage } from './control.js';
import type { RunDevice } from './devices.js';
import type { Doorbell } from './doorbell.js';
import type { Poller } from './poller.js';
import type { ProcessMemory } from './process-memory.js';
import { NO_INODE, ReplyAction } from './shim-protocol.js';
import type { CallLog } from './stacks/call-log.js';
import type { XrcDomain } from './uverbs/xrc-commands.js';

/** The process of a `verbwire run`, which stays while its command runs. */
export interface Launcher {
  readonly pid: number;
  readonly run: RunGroup;
  readonly devices: readonly RunDevice[];
  tell(message: ControlMessage, fds?: number[]): void;
  warnOnce(text: string): void;
}

/** A process with the shim in it. */
export interface Client {
  readonly pid: number;
  readonly owner: Owner;
  /** Absent for a process that has outlived it. */
  readonly launcher: Launcher | undefined;
  readonly run: RunGroup;
  /** In the order of their addresses on the command line. */
  readonly devices: readonly RunDevice[];
  readonly memory: ProcessMemory;
  readonly doorbell: Doorbell;
  readonly poller: Poller;
  /** Absent unless its run wants stacks. */
  readonly log: CallLog | undefined;
}

/** Work that may take long. It yields after each short step, so that the daemon can serve others in between. */
export type Steps = Generator<void, void>;

/** Something that a client holds a descriptor of. It is closed when the last copy of that is. */
export interface OpenFile {
  readonly pipe: OutgoingPipe;
  /** What it returns finishes the job. */
  close(): Steps | undefined;
}

/** One of the files in /dev/infiniband. A method refuses by throwing an error with a `code`. */
export interface DeviceFile extends OpenFile {
  write(call: Call, data: Buffer): void;
  ioctl?(call: Call, address: number): void;
  map?(offset: number): { fd: number; offset: number };
}

/** The files that the daemon's clients hold. */
export interface OpenFiles {
  /** Makes a file around a new pipe, and closes it once its readers are gone. */
  open<File extends OpenFile>(make: (pipe: OutgoingPipe) => File): File;
  find(inode: bigint): OpenFile | undefined;
}

/** One NIC of the daemon, and what its files need. */
export interface Host {
  readonly nic: Nic;
  /** That of its interface. Its sockets must be made there. */
  readonly network: NetworkNamespace;
  readonly device: NetworkInterface;
  /** By the inode of the file that names each. */
  readonly namedXrcDomains: Map<bigint, XrcDomain>;
  /** Keeps the NIC in the daemon, until the function that it returns is called. */
  hold(): () => void;
  /** Call this after waking a queue pair from a timer. */
  runEngine(): void;
}

/** A refusal that a library provokes and then works around. The program does not see it, so `--explain` leaves it out. */
export class ProbeRefusal extends VerbsError {}

export const describeRefusal = ({ code, message }: { code: string; message: string }): string =>
  `a call is refused with ${code}: ${message}`;

/** Ends a call early, before it has changed anything, with a task for the shim. The shim then makes the call again. */
export class Retry {
  constructor(
    readonly action: Exclude<ReplyAction, ReplyAction.Done | ReplyAction.Install>,
    readonly value = 0,
  ) {}
}

const WARM_UP_PAUSE_MICROSECONDS = 10_000;

/** A call on a device that is being carried out. */
export class Call {
  /** A new file, and where the caller wants the number of its descriptor. */
  installing: { file: OpenFile; address: number } | undefined = undefined;
  /** Each is a `HOOK`, which the shim installs if the call succeeds. */
  readonly hooks: Buffer[] = [];
  isWarmingUp = false;

  constructor(
    readonly client: Client,
    private readonly files: OpenFiles,
    private readonly identified: bigint,
    private readonly lent?: number,
  ) {}

  /** The shim makes it a second time, having been asked about a descriptor. */
  get isRepeated(): boolean {
    return this.identified !== 0n;
  }

  /** For a call that leads to traffic. */
  awaitWarmUp(): void {
    if (this.isWarmingUp) throw new Retry(ReplyAction.Sleep, WARM_UP_PAUSE_MICROSECONDS);
  }

  inodeOf(fd: number): bigint {
    if (this.identified === 0n) throw new Retry(ReplyAction.Identify, fd >>> 0);
    if (this.identified === NO_INODE) throw new VerbsError('EBADF', `descriptor ${fd} is not open`);
    return this.identified;
  }

  /** Our copy of one of the caller's descriptors, which is closed when the call ends. */
  borrow(fd: number): number {
    if (this.lent === undefined) throw new Retry(ReplyAction.Lend, fd >>> 0);
    return this.lent;
  }

  /** The file behind one of the caller's descriptors. */
  fileOf<File extends OpenFile>(fd: number, type: new (...args: never[]) => File, code: ErrorCode = 'EBADF'): File {
    const file = this.files.find(this.inodeOf(fd));
    if (!(file instanceof type)) throw new VerbsError(code, `descriptor ${fd} is not of the right kind`);
    return file;
  }

  /** Gives the caller a descriptor of a new file. If the call fails, the file is closed. */
  install<File extends OpenFile>(address: number, make: (pipe: OutgoingPipe) => File): File {
    const file = this.files.open(make);
    this.installing = { file, address };
    return file;
  }
}
