import { SimulatedNetwork } from '../links/simulated.js';
import type { Mtu } from '../model/attributes.js';
import type { Gid } from '../model/gid.js';
import type { NicHost } from '../nic/host.js';
import { Nic } from '../nic/nic.js';
import { Run } from '../nic/run.js';

/** NICs on a simulated network. They run only within `runUntil`, so a seed replays exactly. */
export class Simulation {
  readonly network: SimulatedNetwork;
  private readonly nics = new Set<Nic>();

  constructor(seed: number) {
    this.network = new SimulatedNetwork(seed);
  }

  addNic(address: Gid, mtu?: Mtu): NicHost {
    const link = this.network.attach(address, mtu);
    const nic = new Nic(link, this.network, this.network.random);
    this.nics.add(nic);
    const close = (): void => {
      this.nics.delete(nic);
      link.close();
    };
    return {
      nic,
      run: new Run(),
      causeOf: (qpn) => nic.queuePairs.get(qpn)?.cause,
      close,
      transmit: () => {},
      poll: () => {},
      hold: () => {},
    };
  }

  /** Jumps from event to event until `isDone`. False if nothing more happens within `milliseconds`. */
  runUntil(isDone: () => boolean, milliseconds = Number.MAX_VALUE): boolean {
    const { network } = this;
    const end = network.now + milliseconds;
    for (;;) {
      let isBusy = false;
      for (const { engine } of this.nics) isBusy = engine.step() || engine.hasWork || isBusy;
      if (isDone()) return true;
      if (isBusy) continue;
      let next = network.nextArrival;
      for (const { engine } of this.nics) next = Math.min(next, engine.timers.nextCheck);
      if (next > end) return false;
      network.advanceTo(next);
    }
  }
}
