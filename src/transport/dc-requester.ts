import { Status } from '../model/codes.js';
import { Flow } from '../model/operations.js';
import type { SendWork } from '../model/work.js';
import type { Psn } from '../wire/psn.js';
import type { RequesterPort } from './port.js';
import { ReliableRequester } from './reliable-requester.js';
import type { Request } from './requester.js';

export interface InitiatorPort extends RequesterPort {
  readonly maxFailedStreams: number;
  /** Their requests are flushed. */
  readonly failedStreams: Set<number>;
  /** A request has completed with an error, and the queue pair goes on. */
  onStreamFailed(): void;
  isAimedAt(work: SendWork): boolean;
  /** Begins an episode with the request's target. False if the request names none. */
  aimAt(work: SendWork, firstPsn: Psn): boolean;
}

/** DC: RC towards one target at a time. An episode with a target lasts until all its requests are acknowledged. */
export class DcRequester extends ReliableRequester {
  constructor(private readonly initiator: InitiatorPort) {
    super(initiator);
  }

  protected override mustWait(request: Request): boolean {
    const { initiator, oldest } = this;
    if (request === oldest) return super.mustWait(request);
    // An error ends its episode, so streams that fail apart share none.
    const isOtherStream = initiator.maxFailedStreams > 1 && request.stream !== oldest?.stream;
    return super.mustWait(request) || isOtherStream || !initiator.isAimedAt(request);
  }

  protected override begin(request: Request): void {
    if (this.initiator.failedStreams.has(request.stream)) request.fail(Status.Flushed, 'its stream has failed');
    const beginsEpisode = request === this.oldest && request.flow !== Flow.Local && request.status === Status.Success;
    if (beginsEpisode && !this.initiator.aimAt(request, this.nextPsn)) {
      request.fail(Status.LocalQpOperation, 'it names no target that can be reached');
    }
    super.begin(request);
  }

  /** A malformed entry is the queue's error. Any other is its stream's, until too many streams have failed. */
  protected override failOldest(): undefined {
    const { failedStreams, maxFailedStreams } = this.initiator;
    const { status, stream } = this.oldest as Request;
    if (status === Status.LocalQpOperation || failedStreams.add(stream).size >= maxFailedStreams)
      return super.failOldest();
    this.retire(status);
    while (this.oldest?.started) this.retire(Status.Flushed);
    this.forgetInFlight();
    this.initiator.onStreamFailed();
    return undefined;
  }
}
