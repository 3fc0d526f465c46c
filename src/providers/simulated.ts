import type { Link } from '../links/link.js';
import { type Datagram, SimulatedNetwork } from '../links/simulated.js';
import type { Mtu } from '../model/attributes.js';
import { type Random, seededRandom } from '../model/environment.js';
import type { Gid } from '../model/gid.js';
import { type HeapTimer, Timers } from '../nic/datapath/timers.js';
import { Nic } from '../nic/nic.js';
import type { Run } from '../nic/run.js';
import type { NicHost } from './hosted-driver.js';
import { beginRun, type RunOptions } from './nic-options.js';

/** What an empty poll costs, so that a loop that spins sees time pass. */
const POLL_MS = 0.001;

/**
 * NICs on a simulated network. Time moves when the program polls, and jumps from event to event while it waits and has
 * nothing else to do. No step depends on the real clock, so a seed replays.
 */
export class Simulation {
  readonly network: SimulatedNetwork;
  readonly timers: Timers;
  readonly random: Random;
  /** By address. */
  readonly hosts = new Map<string, SimulatedNic>();
  private readonly runnable = new Set<SimulatedNic>();
  private waiters = 0;
  private isTurnDue = false;
  /** Something has happened since the last turn, and the program may not have finished reacting to it. */
  private hasChanged = false;

  constructor(seed: number, watch: (datagram: Datagram) => void) {
    this.network = new SimulatedNetwork(watch);
    this.timers = new Timers(this.network);
    this.random = seededRandom(seed);
  }

  wake(host: SimulatedNic): void {
    this.runnable.add(host);
    this.scheduleTurn();
  }

  poll(): void {
    const end = this.network.now + POLL_MS;
    this.settle();
    while (this.network.now < end) this.advanceTo(Math.min(end, this.nextEvent));
  }

  hold(waiting: boolean): void {
    this.waiters += waiting ? 1 : -1;
    this.scheduleTurn();
  }

  private get nextEvent(): number {
    return Math.min(this.network.nextArrival, this.timers.nextCheck);
  }

  private scheduleTurn(): void {
    this.hasChanged = true;
    if (this.isTurnDue || this.waiters === 0) return;
    this.isTurnDue = true;
    setImmediate(this.turn);
  }

  private readonly turn = (): void => {
    this.isTurnDue = false;
    if (this.waiters === 0) return;
    if (this.hasChanged) {
      this.scheduleTurn();
      this.hasChanged = false;
      this.settle();
    } else if (Number.isFinite(this.nextEvent)) {
      this.advanceTo(this.nextEvent);
    }
  };

  private advanceTo(time: number): void {
    this.scheduleTurn();
    this.network.advanceTo(time);
    this.timers.fire();
    this.settle();
  }

  /** Does all that takes no time. A NIC that is woken meanwhile joins the end of the set. */
  private settle(): void {
    for (const host of this.runnable) {
      this.runnable.delete(host);
      host.step();
    }
  }
}

export class SimulatedNic implements NicHost {
  readonly nic: Nic;
  readonly run: Run;
  private readonly link: Link;
  /** Stands for the NIC's own timers among those of the simulation, so that idle NICs cost nothing. */
  private readonly alarm: HeapTimer;
  private isClosed = false;

  constructor(
    private readonly simulation: Simulation,
    address: Gid,
    mtu: Mtu,
    options: RunOptions,
  ) {
    const { network, timers, random, hosts } = simulation;
    this.link = network.attach(address, mtu, () => this.transmit());
    this.alarm = timers.create(() => this.transmit());
    this.nic = new Nic(this.link, network, random);
    this.nic.wake = () => this.transmit();
    this.nic.findPeerNic = (peer) => hosts.get(peer.toString())?.nic;
    try {
      this.run = beginRun(this.nic, options, network.now);
    } catch (error) {
      this.link.close();
      throw error;
    }
    hosts.set(address.toString(), this);
    this.transmit();
  }

  transmit(): void {
    this.simulation.wake(this);
  }

  poll(): void {
    this.simulation.poll();
  }

  hold(waiting: boolean): void {
    this.simulation.hold(waiting);
  }

  causeOf(qpn: number): string | undefined {
    return this.nic.queuePairs.get(qpn)?.cause;
  }

  close(): void {
    this.step();
    this.run.end();
    this.isClosed = true;
    this.simulation.hosts.delete(this.link.address.toString());
    this.alarm.dispose();
    this.link.close();
  }

  step(): void {
    if (this.isClosed) return;
    const { engine } = this.nic;
    if (engine.step() || engine.hasWork) this.transmit();
    const { nextCheck } = engine.timers;
    if (Number.isFinite(nextCheck)) this.alarm.startAt(nextCheck);
    else this.alarm.dispose();
  }
}
