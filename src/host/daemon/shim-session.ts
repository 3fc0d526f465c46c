import { constants } from 'node:os';
import { invalid, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { Owner } from '../../nic/owner.js';
import { errorCodeOf } from '../../os/addon.js';
import { closeAll, type LocalSocket, type Message, ownUid } from '../../os/local-socket.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import {
  Call,
  type Client,
  type DeviceFile,
  describeRefusal,
  type Launcher,
  type OpenFile,
  ProbeRefusal,
  Retry,
} from '../call.js';
import { isControl } from '../control.js';
import { checkDescriptorsLeft, describeShortage } from '../daemon-limits.js';
import { devicesOf, type RunDevice } from '../devices.js';
import { Doorbell } from '../doorbell.js';
import { ProcessMemory, Unfinished } from '../process-memory.js';
import { ProcessChecks } from '../sanitizer/process-checks.js';
import { PROTOCOL_VERSION, REPLY, REQUEST, ReplyAction, RequestKind } from '../shim-protocol.js';
import { CallLog } from '../stacks/call-log.js';
import type { Daemon } from './daemon.js';
import { withDefaultSettings } from './device-trees.js';
import { noteSignal } from './trace.js';

type Request = ValuesOf<typeof REQUEST>;
type Reply = GivensOf<typeof REPLY> & { fds?: number[] };

const LONGEST_COMMAND = 65_536;
const ERRNO: Record<string, number | undefined> = { ...constants.errno, EREMOTEIO: 121 };

/** The daemon's end of one shim's connection. */
export class ShimSession {
  client: Client | undefined = undefined;
  private launcher: Launcher | undefined = undefined;
  private isClosed = false;
  private releases: (() => void)[] = [];

  constructor(
    private readonly daemon: Daemon,
    private readonly socket: LocalSocket,
    /** Of the NIC whose socket it has called. */
    private readonly address: Gid,
  ) {}

  /** A kernel has freed a process's objects by the time that the next one starts, so a new client waits for that. */
  onMessage(message: Message): void {
    const request = message.data.length === REQUEST.size ? REQUEST.read(message.data) : undefined;
    const answer = (): void => this.answer(message);
    if (request?.kind === RequestKind.Open) this.daemon.teardown.afterwards(answer);
    else if (request?.kind === RequestKind.AwaitNetlink) this.daemon.netlink.afterTurn(request.file, answer);
    else answer();
  }

  private answer(message: Message): void {
    if (this.isClosed) {
      closeAll(message.fds);
      return;
    }
    /** Read ends that we must not keep, or their files would never close. */
    const passedFds: number[] = [];
    const pass = (fd: number): number[] => {
      passedFds.push(fd);
      return passedFds;
    };
    let reply: Reply;
    try {
      reply = this.client ? this.serve(this.client, readRequest(message), pass, message.fds) : this.serveHello(message);
    } catch (error) {
      if (error instanceof Unfinished) {
        setImmediate(() => this.answer(message));
        return;
      }
      reply = this.replyFor(error);
    } finally {
      if (this.client) this.client.run.callStack = undefined;
    }
    this.client?.memory.endCall();
    this.client?.memory.checks?.tellDelivered();
    this.socket.send(REPLY.encode(reply), reply.fds);
    closeAll([...passedFds, ...message.fds]);
    this.daemon.runEngine();
    this.daemon.scheduler.expectCall();
  }

  /** The process has ended or called `exec`. Its files live on if another process has them. */
  close(): void {
    this.isClosed = true;
    this.client?.memory.close();
    this.client?.doorbell.close();
    this.client?.log?.close();
    for (const release of this.releases) release();
  }

  private serveHello(message: Message): Reply {
    const request = readRequest(message);
    const launcher = this.daemon.runs.get(Number(request.file));
    if (request.kind === RequestKind.Obstacle) {
      const mentionsDevice = request.identified !== 0n;
      launcher?.tell({ type: 'obstacle', obstacle: request.length, mentionsDevice }, message.fds);
      return {};
    }
    if (request.kind === RequestKind.Refresh) {
      this.daemon.trees.treeOf(Number(request.file))?.refresh();
      return {};
    }
    if (request.kind !== RequestKind.Hello) throw invalid('the first request must be a hello');
    this.launcher = launcher;
    checkDescriptorsLeft();
    const devices = launcher?.devices ?? this.devicesAfterRun(Number(request.file));
    const { pid, uid } = this.socket.peer();
    // By its id, another user's process could have us write into a set-user-ID program that it has become.
    const memory = ProcessMemory.reach(uid === ownUid() ? pid : 0, [...message.fds], request.address, message.data);
    if (!memory) {
      launcher?.tell({
        type: 'warning',
        text: `process ${pid} lets nobody read its memory, so the NIC cannot serve it`,
      });
      throw new VerbsError('EACCES', 'the memory of the process is out of reach');
    }
    const run = devices[0].run.group;
    const log = run.wantsStacks ? new CallLog(memory.maps) : undefined;
    if (run.trace) log?.watchSignals();
    if (log && run.sanitizer) memory.checks = new ProcessChecks(run.sanitizer, memory, log);
    const doorbell = new Doorbell(this.daemon.scheduler.onWake, log);
    const poller = this.daemon.scheduler.pollers.add(memory.id, doorbell);
    // They are the memory's to close now.
    message.fds.length = 0;
    this.client = { pid, owner: new Owner(pid), launcher, run, devices, memory, doorbell, poller, log };
    this.releases = [...devices.map(({ host }) => host.hold()), this.daemon.trees.hold(Number(request.file))];
    return { fds: [doorbell.memory.fd, doorbell.waker.fd, ...(log ? [log.memory.fd] : [])] };
  }

  /** For a process that has outlived its launcher. It has the default settings. */
  private devicesAfterRun(runId: number): RunDevice[] {
    const { daemon } = this;
    const nic = daemon.nics.at(this.address);
    if (!nic) throw new VerbsError('EIO', 'the device has gone');
    return withDefaultSettings(daemon.trees.devicesOf(runId) ?? devicesOf(daemon.familyNamed(undefined), [nic]));
  }

  /** `fds` have come with the request, and are closed afterwards. */
  private serve(client: Client, request: Request, pass: (fd: number) => number[], fds: number[]): Reply {
    client.run.caller = client.owner;
    const passFile = ({ pipe }: OpenFile): number[] => pass(pipe.takeReadEnd());
    client.log?.drain();
    client.run.callStack = client.log?.commandStack();
    switch (request.kind) {
      case RequestKind.Hello:
        client.memory.doWithoutProcessId();
        return {};
      case RequestKind.Open:
        return { fds: passFile(this.daemon.openDevice(client, inputOf(client, request).toString())) };
      case RequestKind.Netlink:
        return { fds: pass(this.daemon.netlink.open(client, this.socket.peer().uid)) };
      case RequestKind.Signal:
        noteSignal(client, request.address, request.length);
        return {};
      case RequestKind.Exit:
        client.owner.hasFailed = (request.length & 0xff) !== 0;
        return {};
      case RequestKind.Unload:
        client.memory.checks?.onExit(request.address, client.run.callStack);
        return {};
      case RequestKind.PageEvents:
        client.memory.checks?.onPageEvents(fds.shift(), request.length);
        return {};
      case RequestKind.AwaitNetlink:
      case RequestKind.CatchUp:
        return {};
      default:
        return this.serveOnFile(client, request, passFile, fds[0]);
    }
  }

  private serveOnFile(client: Client, request: Request, passFile: (file: OpenFile) => number[], lent?: number): Reply {
    const { kind, address } = request;
    const file = this.daemon.files.find(request.file) as Partial<DeviceFile> | undefined;
    // It was opened on a daemon that has died since.
    if (!file) throw new VerbsError('EIO', 'the device has gone');
    if (kind === RequestKind.Map && file.map) {
      const { fd, offset } = file.map(address);
      return { value: offset, fds: [fd] };
    }

    // What was posted before the command comes before it.
    this.daemon.scheduler.onWake(client.doorbell);
    const call = new Call(client, this.daemon.files, request.identified, lent);
    call.isWarmingUp = this.daemon.warmUp.isUnderWay;
    let fds: number[] | undefined;
    try {
      if (kind === RequestKind.Write && file.write) file.write(call, inputOf(client, request));
      else if (kind === RequestKind.Ioctl && file.ioctl) file.ioctl(call, address);
      else throw invalid('the file does not take this call');
    } finally {
      if (call.installing) fds = passFile(call.installing.file);
    }
    if (call.installing) return { action: ReplyAction.Install, value: call.installing.address, fds };
    return { hooks: Buffer.concat(call.hooks) };
  }

  private replyFor(error: unknown): Reply {
    if (error instanceof Retry) return error;
    const code = errorCodeOf(error) ?? '';
    const shortage = describeShortage(error);
    if (shortage) this.launcher?.warnOnce(shortage);
    // No verb fails for the size of a file.
    const errno = ERRNO[code === 'EFBIG' ? 'ENOMEM' : code];
    const { message } = error as Error;
    if (errno === undefined) {
      this.client?.launcher?.tell({ type: 'warning', text: `a command failed: ${(error as Error).stack}` });
      return { error: constants.errno.EIO };
    }
    // A process may exit while one of its threads is in a call, whose memory then goes from under us.
    const isMistake = !(error instanceof ProbeRefusal) && !(code === 'EFAULT' && this.client?.memory.hasEnded());
    if (isMistake) this.client?.run.explain(describeRefusal({ code, message }));
    return { error: errno };
  }
}

/** The run that a shim's first message names. Its id is a secret of the run's processes. */
export const runIdIn = ({ data }: Message): number =>
  data.length === REQUEST.size && !isControl(data) ? Number(REQUEST.read(data).file) : 0;

function readRequest({ data }: Message): Request {
  const request = data.length === REQUEST.size ? REQUEST.read(data) : undefined;
  if (request?.version !== PROTOCOL_VERSION) throw new VerbsError('EPROTONOSUPPORT', 'the shim is of another version');
  return request;
}

function inputOf({ memory }: Client, { address, length }: Request): Buffer {
  if (length > LONGEST_COMMAND) throw invalid(`a command has at most ${LONGEST_COMMAND} bytes`);
  return memory.read(address, length);
}
