import { Status } from '../model/codes.js';
import { Flow } from '../model/operations.js';
import type { SendWork } from '../model/work.js';
import type { Psn } from '../wire/psn.js';
import type { RequesterPort } from './port.js';
import { ReliableRequester } from './reliable-requester.js';
import type { Request } from './requester.js';

export interface InitiatorPort extends RequesterPort {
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
    return super.mustWait(request) || (request !== this.oldest && !this.initiator.isAimedAt(request));
  }

  protected override begin(request: Request): void {
    const beginsEpisode = request === this.oldest && request.flow !== Flow.Local && request.status === Status.Success;
    if (beginsEpisode && !this.initiator.aimAt(request, this.nextPsn)) {
      request.fail(Status.LocalQpOperation, 'it names no target that can be reached');
    }
    super.begin(request);
  }
}
