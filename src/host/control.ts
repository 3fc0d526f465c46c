/** What the commands `run` and `stat` and the daemon say to each other: JSON, on the socket that shims use too. */

import { closeSync, fstatSync, readFileSync, readSync, writeFileSync } from 'node:fs';
import type { Fault, FaultCommand } from '../model/faults.js';
import type { Finding } from '../model/finding.js';
import type { Gid } from '../model/gid.js';
import type { FaultCount } from '../nic/faults/trigger.js';
import type { CallSite, SignaledThread } from '../nic/observation/trace.js';
import type { ObjectCounts, UsageReport } from '../nic/observation/usage.js';
import type { Limits } from '../os/limits.js';
import { LONGEST_MESSAGE, type LocalSocket, type Message, ownUid } from '../os/local-socket.js';
import { createMemoryFile } from '../os/memory.js';
import { type Obstacle, PROTOCOL_VERSION } from './shim-protocol.js';

export const PACKAGE_VERSION: string = JSON.parse(
  readFileSync(new URL('../../package.json', import.meta.url), 'utf8'),
).version;

/** Only equal versions talk. Every version keeps the `version` of a request, and the answer `other-version`. */
export const VERSION = `${PACKAGE_VERSION}+${PROTOCOL_VERSION}`;

export const SHIM_FILE = 'libverbwire-shim.so';

export const socketNameFor = (address: Gid | ''): string => `verbwire/${ownUid()}/${address}`;

/** A host of a cluster. */
export interface HostRequest {
  readonly name: string;
  /** A process in its network namespace. */
  readonly pid: number;
  readonly addresses: readonly string[];
}

/** What the shim needs in order to make a process part of a run. In a cluster each host has its own. */
export interface RunEntry {
  readonly run: number;
  /** Holds the devices' part of /sys and /dev. */
  readonly root: string;
  /** That of the first device. */
  readonly address: string;
}

/** What the daemon must know of a run. */
export interface RunRequest {
  /** One for each device. By default that of the socket. */
  readonly addresses?: readonly string[];
  /** For a cluster. They have the devices, in the place of `addresses`. */
  readonly hosts?: readonly HostRequest[];
  /** A family's name. By default the first that stock programs can use. */
  readonly adapter?: string;
  readonly link?: 'auto' | 'udp';
  readonly faults?: readonly string[];
  readonly seed?: number;
  readonly strict?: boolean;
  readonly explain?: boolean;
  /** For a sweep: its programs tell the stack of each call and of a crash, and `trace` asks for them. */
  readonly stacks?: boolean;
  readonly sanitize?: boolean;
  /** The run is refused if a NIC cannot have its UDP port. */
  readonly needsPort?: boolean;
}

export interface LiveRun {
  readonly id: number;
  /** Of its launcher. */
  readonly pid: number;
}

export interface ControlRequest extends RunRequest {
  readonly type: 'run' | 'attach' | 'end' | 'stat' | 'dump' | 'release' | 'runs' | 'fault' | 'trace';
  /** With `fault` or `trace`: the id of a run, or of one of its hosts, and what to do. */
  readonly run?: number;
  readonly command?: FaultCommand;
  /** With `trace`. There can be thousands. */
  readonly wantsSites?: boolean;
  /** With `attach`, which brings the run a front end's `socket`. Only the family `adapter` reads them. */
  readonly settings?: object;
  /** What each descriptor that comes with it is. */
  readonly files?: readonly string[];
  /** With `run`: the launcher's hard ones. */
  readonly limits?: Limits;
  readonly version: string;
}

/** What a run has done. */
export interface RunReport extends UsageReport {
  readonly faults: readonly FaultCount[];
}

/** What a sweep can know of a live run. */
export interface TraceReport extends UsageReport {
  readonly sites: readonly CallSite[];
  readonly threads: readonly SignaledThread[];
  readonly leftOpenBy: readonly (readonly [program: string, counts: ObjectCounts])[];
  /** By the name of the operation. */
  readonly requestPackets: Readonly<Record<string, number | undefined>>;
  /** `victim` is the process whose call or request a rule has last made fail. */
  readonly rules: readonly (Fault & { readonly victim?: number })[];
  /** `listens` is said of the connection manager. */
  readonly clients: readonly { readonly pid: number; readonly hasPeer: boolean; readonly listens: boolean }[];
  /** A NIC resends what has had no answer, and will give up by itself. */
  readonly isRetrying: boolean;
}

export type ControlMessage =
  /** `root` holds the device's part of /sys and /dev. `linkProblem` says why the NIC has no socket. */
  | { type: 'running'; run: number; root: string; entries: RunEntry[]; linkProblem?: string; limits?: Limits }
  /** Another daemon serves one of the run's addresses. */
  | { type: 'taken'; address: string }
  /** The answer to `release`, which asks for the socket's address, if that NIC is in use. Otherwise it is given up. */
  | { type: 'in-use' }
  | { type: 'released' }
  /** It brings a file with a `Snapshot`, which can be too large for a message. */
  | { type: 'snapshot' }
  /** A daemon that has no client leaves after saying this. */
  | { type: 'other-version'; version: string; pid: number }
  /** A program of the run has opened the device. It brings the context's file, its event pipe and the program's memory. */
  | { type: 'context'; node: string }
  /** A process of the run starts a program that the shim cannot get into. It brings the program's file. */
  | { type: 'obstacle'; obstacle: Obstacle; mentionsDevice: boolean }
  | { type: 'runs'; runs: LiveRun[] }
  /** The answer to `fault`, once the change is in force. */
  | { type: 'faults'; faults: Fault[] }
  | { type: 'trace'; trace: TraceReport }
  | { type: 'refused'; text: string }
  /** The run has been given a rule since it began, so it has counts to report. */
  | { type: 'has-faults' }
  /** Its frames have no functions yet. */
  | { type: 'finding'; finding: Finding }
  /** `counts` are those of the findings, in their order. */
  | { type: 'ended'; report: RunReport; hasShuffled: boolean; counts?: number[] }
  | { type: 'warning'; text: string };

export const isControl = (data: Buffer): boolean => data[0] === '{'.charCodeAt(0);

export const sendControl = (socket: LocalSocket, message: ControlRequest | ControlMessage, fds?: number[]): boolean =>
  socket.send(Buffer.from(JSON.stringify(message)), fds);

/** In the place of a message of any length, which is in the file that comes with this. */
const IN_FILE = Buffer.from('{}');

/** For a message of the daemon's that brings no descriptor. */
export function sendOfAnyLength(socket: LocalSocket, message: ControlMessage): boolean {
  const text = Buffer.from(JSON.stringify(message));
  if (text.length <= LONGEST_MESSAGE) return socket.send(text);
  let fd: number | undefined;
  try {
    fd = createMemoryFile('verbwire-message');
    writeFileSync(fd, text);
    return socket.send(IN_FILE, [fd]);
  } catch {
    return false;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Reads all of a file that has come with a message, and closes it. */
export function takeJson<T>(fd: number): T {
  const text = Buffer.alloc(fstatSync(fd).size);
  readSync(fd, text, 0, text.length, 0);
  closeSync(fd);
  return JSON.parse(text.toString());
}

export const readControl = ({ data, fds }: Message): ControlMessage & { fds: number[] } =>
  data.equals(IN_FILE) ? { ...takeJson<ControlMessage>(fds[0]), fds: [] } : { ...JSON.parse(data.toString()), fds };
