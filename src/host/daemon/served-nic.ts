import { PluggableLink } from '../../links/pluggable.js';
import { SharedMemoryLinks } from '../../links/shared-memory.js';
import { UdpLink } from '../../links/udp.js';
import type { Gid } from '../../model/gid.js';
import { Nic } from '../../nic/nic.js';
import { secureRandom } from '../../os/clock.js';
import type { NetworkInterface } from '../../os/interfaces.js';
import { NetworkNamespace } from '../../os/network-namespace.js';
import type { Host } from '../call.js';
import type { Scheduler } from './scheduler.js';

/** Long enough for the next run of a script, and for destroyed queue pairs to finish lingering. */
export const IDLE_MS = 1500;

/** One NIC of a daemon, with its links and its interface. */
export class ServedNic implements Host {
  readonly link: PluggableLink;
  readonly nic: Nic;
  readonly network = NetworkNamespace.current;
  readonly namedXrcDomains: Host['namedXrcDomains'] = new Map();
  private readonly memoryLinks: SharedMemoryLinks;
  private readonly idleTimer: NodeJS.Timeout;
  /** Runs, processes and open files. */
  private users = 0;

  constructor(
    readonly address: Gid,
    private readonly scheduler: Scheduler,
    onIdle: () => void,
  ) {
    this.link = new PluggableLink(address);
    this.memoryLinks = new SharedMemoryLinks(address, scheduler.clock);
    this.memoryLinks.onReadable = () => scheduler.onReadable(this.nic.engine);
    this.nic = new Nic(this.link, scheduler.clock, secureRandom, this.memoryLinks);
    this.nic.wake = () => scheduler.run(true);
    this.idleTimer = setTimeout(() => this.isIdle && onIdle(), IDLE_MS);
    scheduler.add(this.nic.engine);
  }

  get device(): NetworkInterface {
    return this.link.netdev.state;
  }

  get isIdle(): boolean {
    return this.users === 0;
  }

  /** Binds the UDP port, unless it has it already. Returns what is in the way. */
  bindPort(): string | undefined {
    if (this.link.isPlugged) return undefined;
    try {
      const udp = this.network.enter(() => new UdpLink(this.address, this.link.netdev));
      udp.onReadable = () => {
        this.nic.engine.expectDatagrams();
        this.scheduler.onReadable(this.nic.engine);
      };
      this.link.plug(udp);
      // Rings join the NICs of one network namespace.
      if (this.network === NetworkNamespace.own) this.memoryLinks.start();
      this.nic.router.forget();
      return undefined;
    } catch (error) {
      return (error as Error).message;
    }
  }

  hold(): () => void {
    this.users++;
    return () => {
      this.users--;
      this.idleTimer.refresh();
    };
  }

  runEngine(): void {
    this.scheduler.run(false);
  }

  close(): void {
    clearTimeout(this.idleTimer);
    this.scheduler.remove(this.nic.engine);
    this.memoryLinks.close();
    this.link.close();
  }
}
