import { existsSync, rmSync } from 'node:fs';
import { PluggableLink } from '../../links/pluggable.js';
import { SharedMemoryLinks } from '../../links/shared-memory.js';
import { interfaceFor, UdpLink } from '../../links/udp.js';
import { checkChoice, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { Nic } from '../../nic/nic.js';
import { SystemClock, secureRandom } from '../../os/clock.js';
import type { NetworkInterface } from '../../os/interfaces.js';
import { closeAll, type LocalSocket, ownUid } from '../../os/local-socket.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import { Watcher } from '../../os/watch.js';
import { largestMtuOn } from '../../wire/ip.js';
import type { Client, DeviceFile, Host, Launcher, OpenFile } from '../call.js';
import { isControl } from '../control.js';
import type { Manifest } from '../manifest.js';
import { DEVICE_MODE } from '../shim-protocol.js';
import { CM_DEVICE, createDeviceTree } from '../sysfs.js';
import { CmFile } from '../ucma/file.js';
import type { Family } from '../uverbs/family.js';
import { VerbsFile } from '../uverbs/file.js';
import { QpSlots } from '../uverbs/user-qp.js';
import { Attachments } from './attachments.js';
import { ControlSession } from './control-session.js';
import { Files } from './files.js';
import { JobQueue } from './job-queue.js';
import { openToChildren } from './root.js';
import { Scheduler } from './scheduler.js';
import { runIdIn, ShimSession } from './shim-session.js';

/** Long enough for the next run of a script, and for destroyed queue pairs to finish lingering. */
const IDLE_MS = 1500;
/** Only root's processes can become another user's. */
const MAX_STRANGERS = ownUid() === 0 ? 128 : 0;

/** One NIC, served to the stock programs of one user. It ends by itself once nobody uses it. */
export class Daemon implements Host {
  readonly device: NetworkInterface;
  readonly link: PluggableLink;
  readonly nic: Nic;
  readonly scheduler: Scheduler;
  readonly attachments: Attachments;
  private readonly roots = new Map<Family, string>();
  readonly runs = new Map<number, Launcher>();
  readonly namedXrcDomains: Host['namedXrcDomains'] = new Map();
  /** Frees what clients have left behind. */
  readonly teardown = new JobQueue(() => this.afterDeparture());
  /** Answers `stat` and `dump`. */
  readonly inspection = new JobQueue(() => this.runEngine());
  readonly files = new Files(this.teardown);
  private readonly slots = new QpSlots(() => this.runEngine());
  private readonly shims = new Set<ShimSession>();
  private readonly memoryLinks: SharedMemoryLinks;
  /** Closes each connection of another user that has not yet named its run. */
  private readonly strangers = new Set<() => void>();
  private readonly idleTimer = setTimeout(() => this.stopIfIdle(), IDLE_MS);

  constructor(
    address: Gid,
    listener: LocalSocket,
    manifests: readonly Manifest[],
    /** Those that stock programs can use, by name. The first is the default. */
    readonly families: ReadonlyMap<string, Family>,
  ) {
    this.attachments = new Attachments(this, manifests);
    this.device = interfaceFor(address);
    this.link = new PluggableLink(address, largestMtuOn(this.device.mtu));
    const clock = new SystemClock();
    this.memoryLinks = new SharedMemoryLinks(address, clock);
    this.memoryLinks.onReadable = () => this.scheduler.run(true);
    this.nic = new Nic(this.link, clock, secureRandom, this.memoryLinks);
    this.scheduler = new Scheduler(this.nic.engine, this.slots.wake);
    listener.claim();
    listener.onConnection((socket) => this.serve(socket));
  }

  /** Binds the UDP port, unless it has it already. Returns what is in the way. */
  bindPort(): string | undefined {
    if (this.link.isPlugged) return undefined;
    try {
      const udp = new UdpLink(this.link.address);
      udp.onReadable = () => {
        this.nic.engine.expectDatagrams();
        this.scheduler.run(true);
      };
      this.link.plug(udp);
      this.memoryLinks.start();
      this.nic.router.forget();
      return undefined;
    } catch (error) {
      return (error as Error).message;
    }
  }

  familyNamed(adapter: string | undefined): Family {
    const names = [...this.families.keys()];
    return this.families.get(checkChoice('the adapter', adapter ?? names[0], names)) as Family;
  }

  /** The folder that holds a family's part of /sys and /dev. */
  rootFor(family: Family): string {
    const known = this.roots.get(family);
    // It may have gone with the TMPDIR of an earlier run.
    if (known && existsSync(known)) return known;
    const root = createDeviceTree(family, this.nic.port, this.device);
    openToChildren(root)?.onConnection((socket) => this.serve(socket));
    this.roots.set(family, root);
    return root;
  }

  openDevice(name: string): DeviceFile {
    const family = [...this.families.values()].find(({ node }) => node === name);
    if (family) return this.openFile((pipe) => new VerbsFile(pipe, this, this.slots, family), DEVICE_MODE);
    if (name === CM_DEVICE) return this.openFile((pipe) => new CmFile(pipe, this.nic), DEVICE_MODE);
    throw new VerbsError('ENOENT', 'there is no such device');
  }

  openFile<File extends OpenFile>(make: (pipe: OutgoingPipe) => File, mode?: number): File {
    return this.files.open(make, mode);
  }

  findFile(inode: bigint): OpenFile | undefined {
    return this.files.find(inode);
  }

  runEngine(): void {
    this.scheduler.run(false);
  }

  clients(): Client[] {
    return [...this.shims].flatMap(({ client }) => client ?? []);
  }

  stopIfIdle(): void {
    if (this.runs.size === 0 && this.shims.size === 0 && this.files.size === 0 && !this.teardown.isBusy) this.stop(0);
  }

  /** The port is free before the name is, so that the next daemon finds it free. */
  stop(exitCode: number): never {
    this.memoryLinks.close();
    this.link.close();
    for (const root of this.roots.values()) rmSync(root, { recursive: true, force: true });
    process.exit(exitCode);
  }

  private serve(socket: LocalSocket): void {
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
      session ??= isControl(message.data) ? new ControlSession(this, socket) : this.addShim(socket);
      session.onMessage(message);
    });
    if (isStranger) strangers.add(close);
    if (strangers.size > MAX_STRANGERS) strangers.values().next().value?.();
  }

  private addShim(socket: LocalSocket): ShimSession {
    const session = new ShimSession(this, socket);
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
