import type { CaughtUp } from '../../transport/port.js';
import type { Nic } from '../nic.js';
import type { Route } from './route.js';

/** Stands in for `inner` while the port's interface carries nothing. Shared memory and loopback would not notice that. */
export class DisconnectedRoute implements Route {
  readonly segmentBytes: number;

  constructor(
    private readonly nic: Nic,
    private readonly inner: Route,
  ) {
    this.segmentBytes = inner.segmentBytes;
  }

  get window(): Route['window'] {
    return this.inner.window;
  }

  afterCatchUp(callback: CaughtUp): void {
    this.nic.router.loopback.afterCatchUp(callback);
  }

  post(): void {
    const { demultiplexer, port } = this.nic;
    if (demultiplexer.explainingRuns.size > 0) demultiplexer.explainToAll(`a packet is lost: ${port.obstacle}`);
  }

  withdraw(): void {}

  dispatch(): void {}

  sendFrame(): void {
    this.post();
  }
}
