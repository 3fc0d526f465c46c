import type { Host } from '../../../host/call.js';
import { Poll, type Polled } from '../../../host/poll.js';
import { acceptsSends } from '../../../model/attributes.js';
import type { EfaCq, EfaQp } from '../device.js';

/** A context's doorbells. libefa's posts are announced by the shim, but a program that writes the rings itself only stores to these. */
export class Doorbells implements Polled {
  readonly stop: () => void;
  private readonly qps: EfaQp[] = [];
  private readonly cqs: EfaCq[] = [];
  private postsDirectly = false;

  constructor(private readonly host: Host) {
    this.stop = Poll.watch(host, this);
  }

  addQp(qp: EfaQp): void {
    this.qps.push(qp);
  }

  /** Only one with a channel. */
  addCq(cq: EfaCq): void {
    this.cqs.push(cq);
  }

  removeQp(qp: EfaQp): void {
    removeFrom(this.qps, qp);
  }

  removeCq(cq: EfaCq): void {
    removeFrom(this.cqs, cq);
  }

  onAnnounced(device: EfaQp): void {
    if (!device.isAnnounced) this.postsDirectly = false;
    device.isAnnounced = true;
    ring(device);
  }

  /** A program often posts in answer to a completion. */
  readonly onCompletion = (): void => {
    if (this.postsDirectly) Poll.expectPost(this.host.nic);
  };

  look(): boolean {
    const { qps, cqs } = this;
    let hasFound = false;
    for (let index = 0; index < qps.length; index++) if (ring(qps[index]) && !qps[index].isAnnounced) hasFound = true;
    for (let index = 0; index < cqs.length; index++) cqs[index].lookForArming();
    this.postsDirectly ||= hasFound;
    return hasFound;
  }
}

/** Wakes the queue pair if its doorbell has changed. */
export function ring({ qp, sends }: EfaQp): boolean {
  const hasPosted = acceptsSends(qp.attributes.state) && sends.takeNews();
  if (hasPosted) qp.wake();
  return hasPosted;
}

function removeFrom<T>(list: T[], item: T): void {
  const index = list.lastIndexOf(item);
  if (index >= 0) list.splice(index, 1);
}
