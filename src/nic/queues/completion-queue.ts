import { type EventListener, Status } from '../../model/codes.js';
import { type Quota, Resource } from '../resources.js';
import type { Run } from '../run.js';
import type { CqChecks } from '../sanitizer/cq-checks.js';
import type { CompletionSink, DeviceCompletion } from '../seam.js';

export interface CqRequest {
  readonly run: Run;
  readonly sink: CompletionSink;
  /** Called once for each arming, when the completion that answers it can be seen. */
  readonly onNotify: () => void;
  readonly onEvent: EventListener;
}

/** A process that may sleep between its polls. */
export interface Poller {
  noteProgress(): void;
}

export class CompletionQueue extends Resource {
  sink: CompletionSink;
  poller: Poller | undefined = undefined;
  /** It has completions that the driver cannot see yet. */
  isDirty = false;
  /** An overrun queue takes no completion ever again. */
  hasOverrun = false;
  private armed: 'no' | 'solicited' | 'any' = 'no';
  private isNotifyDue = false;

  constructor(
    quota: Quota,
    private readonly request: CqRequest,
    /** Absent unless its run is sanitized. */
    readonly checks?: CqChecks,
  ) {
    super(quota);
    this.sink = request.sink;
  }

  arm(solicitedOnly: boolean): void {
    if (this.armed !== 'any') this.armed = solicitedOnly ? 'solicited' : 'any';
  }

  /** False if the completion is lost. */
  write(completion: DeviceCompletion): boolean {
    if (this.hasOverrun) return false;
    if (!this.sink.write(completion)) {
      this.checks?.onOverrun(completion.postedAt);
      this.fail('it is full; poll it sooner, or make it larger');
      return false;
    }
    this.checks?.onWritten(this.sink.blindCapacity, completion.postedAt);
    const isUrgent = completion.solicited || completion.status !== Status.Success;
    if (this.armed === 'any' || (this.armed === 'solicited' && isUrgent)) {
      this.armed = 'no';
      this.isNotifyDue = true;
    }
    return true;
  }

  fail(cause: string): void {
    this.hasOverrun = true;
    this.request.run.explain(`a completion queue fails with the event cq_err: ${cause}`);
    this.request.onEvent('cq_err');
  }

  publish(): void {
    this.isDirty = false;
    this.sink.publish();
    this.poller?.noteProgress();
    if (!this.isNotifyDue) return;
    this.isNotifyDue = false;
    this.request.onNotify();
  }
}
