import { checkChoice, quote, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { SystemClock } from '../../os/clock.js';
import { closeAll, type LocalSocket, ownUid } from '../../os/local-socket.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import { Watcher } from '../../os/watch.js';
import type { Client, DeviceFile, Launcher } from '../call.js';
import { isControl } from '../control.js';
import { CM_DEVICE, devicesOf, type RunDevice } from '../devices.js';
import type { Manifest } from '../manifest.js';
import { DEVICE_MODE } from '../shim-protocol.js';
import { CmFile } from '../ucma/file.js';
import type { Family } from '../uverbs/family.js';
import { VerbsFile } from '../uverbs/file.js';
import { QpSlots } from '../uverbs/user-qp.js';
import { Attachments } from './attachments.js';
import { ControlSession } from './control-session.js';
import { DeviceTrees } from './device-trees.js';
import { Files } from './files.js';
import { JobQueue } from './job-queue.js';
import { NetlinkSockets } from './netlink-sockets.js';
import { Nics } from './nics.js';
import { Scheduler } from './scheduler.js';
import { IDLE_MS, type ServedNic } from './served-nic.js';
import { runIdIn, ShimSession } from './shim-session.js';
import { WarmUp } from './warm-up.js';

/** Only root's processes can become another user's. */
const MAX_STRANGERS = ownUid() === 0 ? 128 : 0;

/** NICs, served to the stock programs of one user. It ends by itself once nobody uses it. */
export class Daemon {
  readonly nics = new Nics(this);
  readonly trees = new DeviceTrees(
    (socket, nic) => this.serve(socket, nic as ServedNic),
    () => this.runEngine(),
  );
  readonly attachments: Attachments;
  readonly runs = new Map<number, Launcher>();
  /** Frees what clients have left behind. */
  readonly teardown = new JobQueue(() => this.afterDeparture());
  /** Answers `stat` and `dump`. */
  readonly inspection = new JobQueue(() => this.runEngine());
  readonly files = new Files(this.teardown);
  readonly netlink = new NetlinkSockets(this.files, this.teardown, () => this.runEngine());
  private readonly slots = new QpSlots(() => this.runEngine());
  readonly scheduler = new Scheduler(new SystemClock(), this.slots.wake);
  private readonly shims = new Set<ShimSession>();
  /** Closes each connection of another user that has not yet named its run. */
  private readonly strangers = new Set<() => void>();
  readonly warmUp = new WarmUp(this.scheduler);
  private readonly idleTimer = setTimeout(() => this.stopIfIdle(), IDLE_MS);

  constructor(
    address: Gid,
    listener: LocalSocket,
    manifests: readonly Manifest[],
    /** Those that stock programs can use, by name. The first is the default. */
    readonly families: ReadonlyMap<string, Family>,
  ) {
    this.attachments = new Attachments(manifests);
    this.nics.add(address, listener);
    listener.claim();
  }

  familyNamed(adapter: string | undefined): Family {
    const names = [...this.families.keys()];
    return this.families.get(checkChoice('the adapter', adapter ?? names[0], names)) as Family;
  }

  openDevice({ devices, pid }: Client, name: string): DeviceFile {
    const open = (make: (pipe: OutgoingPipe) => DeviceFile, used: readonly RunDevice[]): DeviceFile =>
      this.files.open(
        make,
        DEVICE_MODE,
        used.map(({ host }) => host),
      );
    this.warmUpFor(devices[0]);
    if (name === CM_DEVICE) {
      devices[0].run.attempt('create_event_channel');
      return open((pipe) => new CmFile(pipe, devices, pid), devices);
    }
    const device = devices.find(({ node }) => node === name) ?? this.asOtherFamily(devices, name);
    if (device && !device.run.isRemoved) return open((pipe) => new VerbsFile(pipe, device, this.slots), [device]);
    throw new VerbsError('ENOENT', `there is no device file ${quote(name)}`);
  }

  runEngine(): void {
    this.scheduler.run(false);
  }

  clients(): Client[] {
    return [...this.shims].flatMap(({ client }) => client ?? []);
  }

  stopIfIdle(): void {
    const users = [this.runs, this.shims, this.files, this.netlink];
    if (users.every(({ size }) => size === 0) && !this.teardown.isBusy) this.stop(0);
  }

  /** Gives up a NIC that nobody uses, so that its address and its port are free. The daemon goes with its last. */
  retire(nic: ServedNic): void {
    const { all } = this.nics;
    if (!nic.isIdle || !all.includes(nic)) return;
    if (all.length === 1) this.stopIfIdle();
    else this.remove(nic);
  }

  stop(exitCode: number): never {
    for (const nic of this.nics.all) this.remove(nic);
    process.exit(exitCode);
  }

  /** `nic` is the one whose socket was called. */
  serve(socket: LocalSocket, nic: ServedNic): void {
    const { strangers } = this;
    const isStranger = socket.peer().uid !== ownUid();
    let session: ControlSession | ShimSession | undefined;
    const close = (): void => {
      strangers.delete(close);
      watcher.stop();
      socket.close();
      if (session) this.endSession(session);
    };
    const watcher = new Watcher(socket.fd, () => {
      const message = socket.receive();
      if (message === 'closed') return close();
      if (!message) return;
      if (strangers.delete(close) && !this.runs.has(runIdIn(message))) {
        closeAll(message.fds);
        return close();
      }
      session ??= isControl(message.data)
        ? new ControlSession(this, socket, nic.address)
        : this.addShim(socket, nic.address);
      session.onMessage(message);
    });
    if (isStranger) strangers.add(close);
    if (strangers.size > MAX_STRANGERS) strangers.values().next().value?.();
  }

  /** The next daemon need not wait for the disk. */
  private remove(nic: ServedNic): void {
    this.nics.remove(nic);
    this.trees.removeAllWith(nic);
  }

  /** Where a run has one NIC, each family's node leads to it. */
  private asOtherFamily(devices: readonly RunDevice[], node: string): RunDevice | undefined {
    const family = [...this.families.values()].find((family) => family.node === node);
    return family && devices.length === 1 ? { ...devices[0], ...devicesOf(family, [devices[0].host])[0] } : undefined;
  }

  /** A run with faults, a capture or checks is not one that is timed, and its packets take another way. */
  private warmUpFor({ host, run }: RunDevice): void {
    const { createOwnQueues } = this.familyNamed(undefined);
    if (createOwnQueues && !run.interceptor && !run.group.wantsStacks)
      void this.warmUp.begin(createOwnQueues, host.nic.port.address);
  }

  private addShim(socket: LocalSocket, address: Gid): ShimSession {
    const session = new ShimSession(this, socket, address);
    this.shims.add(session);
    return session;
  }

  private endSession(session: ControlSession | ShimSession): void {
    const wasClient = session instanceof ShimSession ? this.shims.delete(session) : session.isClient;
    session.close();
    if (wasClient) this.afterDeparture();
  }

  private afterDeparture(): void {
    this.runEngine();
    this.idleTimer.refresh();
  }
}
