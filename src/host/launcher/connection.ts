import { spawn } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { interfaceFor } from '../../links/netdev.js';
import { CLUSTER_FOLDER } from '../../model/cluster.js';
import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { inspectorNameFor } from '../../nic/observation/inspector-name.js';
import type { NicPlace, Snapshot } from '../../nic/observation/snapshot.js';
import { hardLimits } from '../../os/limits.js';
import { LocalSocket, ownUid } from '../../os/local-socket.js';
import { temporaryFolder } from '../../os/temporary.js';
import { Watcher } from '../../os/watch.js';
import {
  type ControlMessage,
  type ControlRequest,
  type RunRequest,
  readControl,
  sendControl,
  socketNameFor,
  takeJson,
  VERSION,
} from '../control.js';
import { LIMIT_ADVICE, limitInTheWay, suspectLimits } from '../daemon-limits.js';

export type Delivery = ControlMessage & { readonly fds: number[] };

type Request = Omit<ControlRequest, 'version' | 'files'>;
/** Descriptors to send along, by what they are. */
type Files = Record<string, number>;

export const SOCKET_NAMES = { daemon: socketNameFor, program: inspectorNameFor };

/** A program that neither polls nor returns to its event loop may never answer. */
const ANSWER_MS = { daemon: 30_000, program: 5000 };
/** How long a daemon that is leaving, or one of another version, gets to make room. */
const MAKE_ROOM_MS = 4000;
const RETRY_MS = 10;
const SYSTEM_NAMES = /^(PATH|LD_LIBRARY_PATH)$/;

/** Within another run, the shim would put that run's variables back for each child of ours that lacks this one. */
export const HANDOVER = process.env.VERBWIRE_RUN ? { VERBWIRE_HANDOVER: String(process.pid) } : {};

/** A command's connection to the daemon of one address, or to a program that runs a NIC itself. */
export class DaemonConnection {
  /** Gets each message that nobody has asked for, and nothing once the daemon has gone. */
  onMessage: (message: Delivery | undefined) => void = () => {};
  private readonly watcher: Watcher;
  private isClosed = false;

  private constructor(
    private readonly socket: LocalSocket,
    private readonly address: Gid | string,
    private readonly place: NicPlace,
  ) {
    this.watcher = new Watcher(socket.fd, () => this.receive());
  }

  /** Nothing if no daemon runs there. */
  static open(address: Gid, place: NicPlace = 'daemon'): DaemonConnection | undefined {
    const socket = LocalSocket.connect(SOCKET_NAMES[place](address));
    if (!socket) return undefined;
    const { uid, pid } = socket.peer();
    if (uid === ownUid()) return new DaemonConnection(socket, address, place);
    socket.close();
    throw new VerbsError(
      'EACCES',
      `process ${pid} of user ${uid} poses as your ${place} for ${address}; choose another address`,
    );
  }

  /** To the daemon of the run that this process is part of, by a name of its socket. Nothing if that is out of reach. */
  static ofRun(name: string): DaemonConnection | undefined {
    const socket = LocalSocket.connect(name);
    if (!socket) return undefined;
    const { uid } = socket.peer();
    if (uid === ownUid()) return new DaemonConnection(socket, 'this run', 'daemon');
    socket.close();
    throw new VerbsError('EACCES', `the run belongs to user ${uid}, and only its own user may do this`);
  }

  /** Nothing if the daemon goes before it answers. */
  ask(request: Request, files?: Files): Promise<Delivery | undefined> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        reject(
          new VerbsError(
            'EIO',
            `the ${this.place} for ${this.address}, process ${this.socket.peer().pid}, does not answer`,
          ),
        );
        this.close();
      }, ANSWER_MS[this.place]);
      this.onMessage = (message) => {
        clearTimeout(timer);
        resolve(message);
      };
      this.send(request, files);
    });
  }

  send(request: Request, files: Files = {}): void {
    sendControl(this.socket, { ...request, files: Object.keys(files), version: VERSION }, Object.values(files));
  }

  /** From now on it does not keep the process alive. */
  unref(): void {
    this.watcher.hold(false);
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.watcher.stop();
    this.socket.close();
  }

  /** Delivers what has come already. */
  drain(): void {
    while (!this.isClosed && this.receive());
  }

  private receive(): boolean {
    const message = this.socket.receive();
    if (message === 'closed') {
      this.close();
      this.onMessage(undefined);
    } else if (message) {
      this.onMessage(readControl(message));
    }
    return message !== undefined;
  }
}

/** Whoever gets the socket's name starts the daemon and hands it the socket, so runs that start together get one. */
function startDaemonUnlessRunning(address: Gid, folder?: string): void {
  const listener = LocalSocket.listen(socketNameFor(address));
  if (!listener) return;
  const limit = limitInTheWay();
  if (limit) {
    listener.close();
    throw new VerbsError('ENOMEM', `${limit}; ${LIMIT_ADVICE}`);
  }
  const script = fileURLToPath(new URL('../../daemon.js', import.meta.url));
  // It outlives this run and serves others, so it gets none of this run's output, folder or settings.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => SYSTEM_NAMES.test(name)));
  const options = ['--max-semi-space-size=2'];
  spawn(process.execPath, [...options, script, address.toString()], {
    stdio: ['ignore', 'ignore', 'ignore', listener.fd],
    cwd: '/',
    env: { ...env, TMPDIR: folder ?? temporaryFolder(), ...HANDOVER },
  })
    .on('error', () => {})
    .unref();
  listener.close();
}

export function problemWith(address: Gid | string, answer: Delivery | undefined): VerbsError {
  if (answer?.type === 'warning') return new VerbsError('EIO', answer.text);
  if (answer?.type !== 'other-version')
    return new VerbsError('EIO', `the daemon for ${address} ends without an answer${suspectLimits(hardLimits())}`);
  return new VerbsError(
    'EBUSY',
    `${address} is served by verbwire ${answer.version} (process ${answer.pid}), and this is ${VERSION}; ` +
      'let its programs finish, or choose another address',
  );
}

export type Running = Extract<ControlMessage, { type: 'running' }> & { readonly connection: DaemonConnection };

/** Asks the daemon of an address to give that up. It does unless the NIC is in use. */
async function isReleased(address: Gid): Promise<boolean> {
  const connection = DaemonConnection.open(address);
  const answer = await connection?.ask({ type: 'release' });
  connection?.close();
  // A daemon leaves with its last NIC, and then gives no answer.
  return connection !== undefined && (answer === undefined || answer.type === 'released');
}

/** One that has a daemon, or else the lowest, so that runs which start together choose alike. */
function firstToAsk(addresses: readonly Gid[]): Gid {
  const sorted = [...addresses].sort((one, other) => Buffer.compare(one.bytes, other.bytes));
  for (const address of sorted.length > 1 ? sorted : []) {
    const connection = DaemonConnection.open(address);
    connection?.close();
    if (connection) return address;
  }
  return sorted[0];
}

const servedApart = (one: Gid, other: Gid): VerbsError =>
  new VerbsError(
    'EBUSY',
    `${one} and ${other} are in use on two different daemons, and the devices of a run need one; ` +
      'start this run before their programs, let those finish, or choose other addresses',
  );

/**
 * Begins a run on a daemon of one of the addresses, which it starts if need be, and which takes the other addresses
 * too. The run lasts until the connection is closed.
 */
export async function beginRun(at: Gid | readonly Gid[], request: RunRequest, files?: Files): Promise<Running> {
  const nics = [at].flat();
  for (const address of nics) interfaceFor(address);
  const addresses = nics.map(String);
  let address = firstToAsk(nics);
  /** However late it is, each daemon that keeps its address is asked once to take the others. */
  const refusing = new Set<string>();
  let giveUpAt: number | undefined;
  for (;;) {
    startDaemonUnlessRunning(address, request.hosts && CLUSTER_FOLDER);
    const connection = DaemonConnection.open(address);
    const answer = await connection?.ask({ type: 'run', addresses, ...request, limits: hardLimits() }, files);
    if (connection && answer?.type === 'running') return { ...answer, connection };
    connection?.close();
    giveUpAt ??= performance.now() + MAKE_ROOM_MS;
    if (answer?.type === 'taken') {
      const taken = Gid.parse(answer.address);
      if (await isReleased(taken)) continue;
      if (performance.now() > giveUpAt && refusing.has(`${taken}`)) throw servedApart(address, taken);
      refusing.add(`${taken}`);
      address = taken;
    } else if (answer?.type === 'warning' || performance.now() > giveUpAt) {
      throw problemWith(address, answer);
    }
    await sleep(RETRY_MS);
  }
}

/** Nothing if no such NIC runs at the address. */
export async function fetchSnapshot<T = Snapshot>(
  address: Gid,
  type: 'stat' | 'dump' = 'stat',
  place: NicPlace = 'daemon',
): Promise<T | undefined> {
  const connection = DaemonConnection.open(address, place);
  const answer = await connection?.ask({ type });
  connection?.close();
  if (!answer || answer.type === 'released') return undefined;
  if (answer.type !== 'snapshot') throw problemWith(address, answer);
  return takeJson(answer.fds[0]);
}
