import { SharedMemoryLinks } from '../links/shared-memory.js';
import { UdpLink } from '../links/udp.js';
import { VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { EngineLoop } from '../nic/datapath/engine-loop.js';
import { Nic } from '../nic/nic.js';
import { Inspector } from '../nic/observation/inspector.js';
import type { Run } from '../nic/run.js';
import { errorCodeOf } from '../os/addon.js';
import { SystemClock, secureRandom } from '../os/clock.js';
import { WaitPolicy } from '../os/wait-policy.js';
import { ROCE_PORT } from '../wire/ip.js';
import type { NicHost } from './hosted-driver.js';
import { beginRun, type NicOptions } from './nic-options.js';
import { addRunning, removeRunning, running, stepRunning } from './running.js';

const FREE_ADDRESS_TRIES = 16;

/** Stays out of 127.0.x.x, where people put the addresses that they choose. */
function linkOnFreeAddress(): UdpLink {
  for (let tries = 0; tries < FREE_ADDRESS_TRIES; tries++) {
    try {
      return new UdpLink(Gid.ofIpv4([127, ...Array.from({ length: 3 }, () => 1 + (secureRandom() % 254))]));
    } catch (error) {
      if (errorCodeOf(error) !== 'EADDRINUSE') throw error;
    }
  }
  throw new VerbsError(
    'EADDRINUSE',
    `UDP port ${ROCE_PORT} is taken on every address, perhaps by the kernel's Soft-RoCE`,
  );
}

/** A NIC that runs in its caller's thread: when that posts or polls, and from the event loop while it waits. */
export class EmbeddedNic implements NicHost {
  readonly nic: Nic;
  readonly run: Run;
  private readonly link: UdpLink;
  private readonly memoryLinks: SharedMemoryLinks | undefined;
  private readonly inspector: Inspector;
  private readonly loop: EngineLoop;
  private readonly policy: WaitPolicy;
  /** A poll has taken packets since the event loop's last step. */
  private hasHeard = false;

  constructor(options: NicOptions) {
    const { address } = options;
    this.link = address === undefined ? linkOnFreeAddress() : new UdpLink(Gid.parse(address, 'address'));
    const clock = new SystemClock();
    this.memoryLinks = options.link === 'udp' ? undefined : new SharedMemoryLinks(this.link.address, clock);
    this.nic = new Nic(this.link, clock, secureRandom, this.memoryLinks);
    this.loop = new EngineLoop(this.nic.engine, () => this.wake());
    this.policy = new WaitPolicy(clock);
    this.link.onReadable = () => {
      this.nic.engine.expectDatagrams();
      this.wake();
    };
    if (this.memoryLinks) this.memoryLinks.onReadable = () => this.wake();
    this.nic.wake = () => running.includes(this) && this.wake();
    this.nic.findPeerNic = (peer) => running.find(({ nic }) => nic.port.address.equals(peer))?.nic;
    try {
      this.run = beginRun(this.nic, options);
      this.memoryLinks?.start();
    } catch (error) {
      this.link.close();
      throw error;
    }
    this.inspector = new Inspector(this.nic);
    addRunning(this);
    this.wake();
  }

  transmit(): void {
    this.nic.engine.transmit();
    this.loop.schedule();
  }

  poll(): void {
    stepRunning();
  }

  hold(waiting: boolean): void {
    this.link.hold(waiting);
  }

  causeOf(qpn: number): string | undefined {
    return this.nic.queuePairs.get(qpn)?.cause;
  }

  close(): void {
    removeRunning(this);
    this.inspector.close();
    this.run.end();
    this.loop.stop();
    this.memoryLinks?.close();
    this.link.close();
  }

  /** Whoever polls will likely poll again, so peers need not wake it until it is back in the event loop. */
  step(): boolean {
    const { engine } = this.nic;
    const hasReceived = engine.step();
    this.hasHeard ||= hasReceived;
    this.inspector.poll();
    this.loop.schedule(engine.hasWork || engine.hasRings || hasReceived);
    return hasReceived;
  }

  private wake(): void {
    const { engine } = this.nic;
    const hasReceived = engine.step() || this.hasHeard;
    this.hasHeard = false;
    this.loop.schedule(this.policy.spinsEventLoop(hasReceived) || engine.hasWork);
  }
}
