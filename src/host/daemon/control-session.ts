import { randomInt } from 'node:crypto';
import { closeSync, fstatSync } from 'node:fs';
import { Fifo } from '../../model/collections.js';
import type { Finding } from '../../model/finding.js';
import type { Gid } from '../../model/gid.js';
import { Aim } from '../../nic/faults/aim.js';
import { parseFaults } from '../../nic/faults/rules.js';
import { Capture } from '../../nic/observation/capture.js';
import { writeJson } from '../../nic/observation/json-file.js';
import { RunGroup } from '../../nic/run-group.js';
import { hardLimits } from '../../os/limits.js';
import { closeAll, type LocalSocket, type Message } from '../../os/local-socket.js';
import { createMemoryFile } from '../../os/memory.js';
import type { Launcher, Steps } from '../call.js';
import {
  type ControlMessage,
  type ControlRequest,
  type RunEntry,
  sendControl,
  sendOfAnyLength,
  VERSION,
} from '../control.js';
import { areLooserThanOurs, checkDescriptorsLeft, describeShortage } from '../daemon-limits.js';
import { devicesOf, placesOf, type RunDevice } from '../devices.js';
import { attachUplink } from '../uplink.js';
import type { Daemon } from './daemon.js';
import { joinDevices, obtainHosts } from './hosts.js';
import { takeDump, takeSnapshot } from './inspection.js';
import { changeFaults, listRuns } from './live-faults.js';
import { AddressTaken } from './nics.js';
import { beginTrace, reportTrace } from './trace.js';

const RETRY_MS = 5;

/** A launcher that is stopped, or whose standard error is not read, loses the warnings past these. */
const MAX_UNSENT = 4096;

function parse(data: Buffer): Partial<ControlRequest> {
  try {
    return JSON.parse(data.toString());
  } catch {
    return {};
  }
}

/** The daemon's end of a connection from one of our own commands. */
export class ControlSession {
  run = new RunGroup();
  devices: readonly RunDevice[] = [];
  private releases: (() => void)[] = [];
  /** One, or one for each host of a cluster. */
  private runIds: readonly number[] = [];
  private isClosed = false;
  /** While the run's files are written, other messages wait behind the answer. */
  private isStarting = false;
  private readonly unsent = new Fifo<ControlMessage>();
  private readonly warnedOf = new Set<string>();
  private retry: NodeJS.Timeout | undefined = undefined;

  constructor(
    private readonly daemon: Daemon,
    private readonly socket: LocalSocket,
    /** Of the NIC whose socket it has called. */
    private readonly address: Gid,
  ) {}

  /** One that only watches does not keep the daemon alive. */
  get isClient(): boolean {
    return this.runIds.length > 0;
  }

  onMessage({ data, fds }: Message): void {
    const request = parse(data);
    const names = Array.isArray(request.files) ? request.files : [];
    const files = new Map(fds.map((fd, index) => [names[index] ?? index, fd]));
    try {
      this.serve(request, (name) => {
        const fd = files.get(name);
        files.delete(name);
        return fd;
      });
    } catch (error) {
      if (error instanceof AddressTaken) this.tell({ type: 'taken', address: error.address.toString() });
      else this.warn(describeShortage(error) ?? (error as Error).message);
    }
    closeAll([...files.values()]);
    this.daemon.runEngine();
  }

  tell(message: ControlMessage, fds?: number[]): void {
    if (this.isClosed) return;
    if (fds) {
      sendControl(this.socket, message, fds);
    } else if (this.unsent.size < MAX_UNSENT || message.type !== 'warning') {
      this.unsent.push(message);
      if (!this.retry && !this.isStarting) this.sendUnsent();
    }
  }

  warnOnce(text: string): void {
    if (!this.warnedOf.has(text)) this.warn(text);
    this.warnedOf.add(text);
  }

  close(): void {
    this.isClosed = true;
    clearTimeout(this.retry);
    this.daemon.attachments.closeAllOf(this.run);
    this.run.end();
    for (const release of this.releases) release();
    for (const id of this.runIds) {
      this.daemon.runs.delete(id);
      this.daemon.trees.onRunEnded(id);
    }
  }

  private readonly warn = (text: string): void => this.tell({ type: 'warning', text });

  private serve(request: Partial<ControlRequest>, takeFile: (name: string) => number | undefined): void {
    const { type } = request;
    if (request.version !== VERSION) {
      this.tell({ type: 'other-version', version: VERSION, pid: process.pid });
      if (type === 'run' || type === 'release') this.daemon.stopIfIdle();
    } else if (type === 'run' && !this.isClient) {
      this.begin(request, takeFile);
    } else if (type === 'attach' && request.settings && this.isClient) {
      const fd = takeFile('socket');
      if (fd !== undefined && fstatSync(fd).isSocket())
        this.daemon.attachments.add(request.adapter, this.devices[0], fd, request.settings, this.warn);
      else if (fd !== undefined) closeSync(fd);
    } else if (type === 'end') {
      const report = { ...this.run.usage.report(), faults: this.run.end() };
      const { hasShuffled, sanitizer } = this.run;
      Promise.resolve(this.run.captured).then(() =>
        this.tell({ type: 'ended', report, hasShuffled, counts: sanitizer?.counts }),
      );
    } else if (type === 'stat' || type === 'dump') {
      const { teardown, inspection } = this.daemon;
      teardown.afterwards(() => inspection.add(this.sendSnapshot(type)));
    } else if (type === 'runs') {
      this.tell({ type, runs: listRuns(this.daemon) });
    } else if (type === 'fault' && request.command) {
      void changeFaults(this.daemon, request.run ?? 0, request.command).then((answer) => this.tell(answer));
    } else if (type === 'trace') {
      this.tell(reportTrace(this.daemon, request.run ?? 0, request.wantsSites));
    } else if (type === 'release') {
      this.daemon.teardown.afterwards(() => this.release());
    }
  }

  private begin(request: Partial<ControlRequest>, takeFile: (name: string) => number | undefined): void {
    const { daemon, warn } = this;
    const { link, seed, strict, stacks } = request;
    // The launcher then starts one with its own limits.
    if (areLooserThanOurs(request.limits)) daemon.stopIfIdle();
    checkDescriptorsLeft();
    const faults = parseFaults(request.faults ?? []);
    const family = daemon.familyNamed(request.adapter);
    const hosts = obtainHosts(daemon.nics, request, this.address);
    const nics = hosts.flatMap((host) => host.nics);
    const linkProblem = nics.map((nic) => nic.bindPort()).find((problem) => problem !== undefined);
    if (linkProblem !== undefined && request.needsPort) throw new Error(linkProblem);
    const named = hosts.map(({ name, nics }) => ({ name, addresses: nics.map(({ address }) => address) }));
    for (const rule of faults) Aim.of(rule, placesOf(family, named));
    const parts = hosts.map((host) => {
      const runId = randomInt(1, 2 ** 48);
      const devices = devicesOf(family, host.nics);
      return { runId, devices, tree: daemon.trees.obtain(runId, devices), hostName: host.name };
    });
    this.runIds = parts.map(({ runId }) => runId);
    this.releases = [...nics.map((nic) => nic.hold()), ...this.runIds.map((id) => daemon.trees.hold(id))];
    this.isStarting = true;
    const { timers } = nics[0].nic.engine;
    const file = takeFile('capture');
    const capture = file === undefined ? undefined : new Capture(file, timers.clock, Date.now(), warn);
    const explain = request.explain ? warn : undefined;
    const onFinding = (finding: Finding): void => this.tell({ type: 'finding', finding });
    const sanitize = request.sanitize ? { onFinding, warn } : undefined;
    this.run = RunGroup.begin(timers, { link, seed, strict, stacks, sanitize, capture, explain, advise: warn });
    if (stacks) beginTrace(this.run);
    this.run.wantsStacks ||= faults.some(({ stack }) => stack !== undefined);
    const entries = parts.map(({ runId, devices, tree, hostName }) => {
      const joined = joinDevices(this.run, devices, hostName);
      this.devices = [...this.devices, ...joined];
      daemon.runs.set(runId, this.launcherOf(joined));
      const entry = { run: runId, root: tree.root, address: `${devices[0].host.nic.port.address}` };
      return new Promise<RunEntry>((resolve, reject) =>
        tree.show(joined, (problem) => (problem ? reject(problem) : resolve(entry))),
      );
    });
    this.run.rules.add(faults);
    Promise.all(entries).then(
      (entries) => this.answerFirst({ type: 'running', ...entries[0], entries, linkProblem, limits: hardLimits() }),
      ({ message }) => this.answerFirst({ type: 'warning', text: `the device's files cannot be written: ${message}` }),
    );
    attachUplink(nics[0], this.devices[0].run, takeFile, warn);
  }

  /** What a process knows of its run. In a cluster it has only the devices of its host. */
  private launcherOf(devices: readonly RunDevice[]): Launcher {
    return {
      pid: this.socket.peer().pid,
      run: this.run,
      devices,
      tell: this.tell.bind(this),
      warnOnce: this.warnOnce.bind(this),
    };
  }

  private answerFirst(answer: ControlMessage): void {
    if (this.isClosed) return;
    this.isStarting = false;
    sendControl(this.socket, answer);
    this.sendUnsent();
  }

  private release(): void {
    const { daemon, address } = this;
    const nic = daemon.nics.at(address);
    if (nic) daemon.retire(nic);
    this.tell(daemon.nics.at(address) ? { type: 'in-use' } : { type: 'released' });
  }

  private sendUnsent(): void {
    const { unsent } = this;
    while (unsent.oldest && sendOfAnyLength(this.socket, unsent.oldest)) unsent.shift();
    this.retry = unsent.size > 0 ? setTimeout(() => this.sendUnsent(), RETRY_MS) : undefined;
  }

  private *sendSnapshot(type: 'stat' | 'dump'): Steps {
    let fd: number | undefined;
    try {
      const nic = this.daemon.nics.at(this.address);
      if (!nic) return this.tell({ type: 'released' });
      if (this.isClosed) return;
      fd = createMemoryFile('verbwire-snapshot');
      yield* writeJson(fd, yield* (type === 'stat' ? takeSnapshot : takeDump)(this.daemon, nic));
      this.tell({ type: 'snapshot' }, [fd]);
    } catch (error) {
      this.warn(describeShortage(error) ?? (error as Error).message);
    }
    if (fd !== undefined) closeSync(fd);
  }
}
