import { Fifo } from '../../model/collections.js';
import type { WaitPolicy } from '../../os/wait-policy.js';
import { CopyOffers } from '../copy-offers.js';
import type { Doorbell } from '../doorbell.js';
import { Poller } from '../poller.js';
import { DoorbellWord } from '../shim-protocol.js';

/** Tells the processes how to wait between their polls, and wakes those that have something to find. */
export class Pollers {
  readonly offers: CopyOffers;
  private all: Poller[] = [];
  private readonly due = new Fifo<Poller>();

  constructor(private readonly policy: WaitPolicy) {
    this.offers = new CopyOffers(policy);
  }

  /** It lasts until its doorbell is closed. */
  add(pid: number, doorbell: Doorbell): Poller {
    const poller = new Poller(doorbell.wordsFrom(DoorbellWord.Waiting), this.due);
    const removeTaker = this.offers.add(pid, doorbell.wordsFrom(DoorbellWord.Offer));
    poller.setWait(this.policy.pollerWait);
    this.all.push(poller);
    doorbell.onClose = () => {
      removeTaker();
      this.all = this.all.filter((other) => other !== poller);
    };
    return poller;
  }

  wake(): void {
    const { due } = this;
    if (this.policy.isLoadCheckDue) this.checkLoad();
    while (due.size > 0) due.shift()?.wake();
  }

  private checkLoad(): void {
    const { policy, all } = this;
    const { pollerWait } = policy;
    let pollers = 0;
    let asleep = 0;
    for (const poller of all) {
      if (poller.takeHasPolled()) pollers++;
      asleep += poller.sleepers;
    }
    policy.checkLoad(pollers, asleep);
    if (policy.pollerWait !== pollerWait) for (const poller of all) poller.setWait(policy.pollerWait);
  }
}
