import assert from 'node:assert/strict';
import { setTimeout as sleep, setImmediate as turn } from 'node:timers/promises';
import { inspect } from 'node:util';
import type { QpCapacity, QpType } from '../model/attributes.js';
import type { EventType } from '../model/codes.js';
import { invalid } from '../model/errors.js';
import { checkOptions, type RegionAccess } from '../verbs/arguments.js';
import { Completion, CompletionBatch, type CompletionStatus } from '../verbs/completion.js';
import type { CompletionQueue } from '../verbs/completion-queue.js';
import type { Device } from '../verbs/device.js';
import type { Region } from '../verbs/memory.js';
import type { ProtectionDomain, QpOfType } from '../verbs/protection-domain.js';
import type { SharedReceiveQueue } from '../verbs/receives.js';
import type { Destination, Local } from '../verbs/requests.js';
import type { Resource } from '../verbs/resource.js';
import { skipUnlessHas } from './skip.js';

const FIELDS = ['opcode', 'length', 'immediate', 'invalidated', 'qpn', 'sourceQpn'] as const;

/** What a completion must say. Unless told otherwise: success, on the side's own queue pair. */
export interface Expected extends Partial<Pick<Completion, (typeof FIELDS)[number]>> {
  readonly id?: number | bigint;
  /** Any one of a list will do. */
  readonly status?: CompletionStatus | readonly CompletionStatus[];
}

/** @internal What the queue pairs of one side share. */
export interface SideResources {
  readonly pd: ProtectionDomain;
  readonly sendCq: CompletionQueue;
  readonly receiveCq: CompletionQueue;
  readonly srq: SharedReceiveQueue | undefined;
  readonly capacity: QpCapacity;
  readonly wait: 'poll' | 'event';
  readonly timeout: number;
  keep<T extends Resource>(resource: T): T;
}

/** Polls this many times in a row before it leaves the processor to others. */
const EAGER_POLLS = 200;

const take = (cq: CompletionQueue, batch: CompletionBatch): Completion | undefined =>
  cq.poll(batch) > 0 ? Completion.of(batch.records[0]) : undefined;

/** One end of a pair. The fixture closes all that it holds and all that it makes. */
export class Side<Type extends QpType = QpType> {
  readonly device: Device;
  readonly pd: ProtectionDomain;
  readonly sendCq: CompletionQueue;
  readonly receiveCq: CompletionQueue;
  readonly srq: SharedReceiveQueue | undefined;
  readonly qp: QpOfType[Type];
  private readonly batch = new CompletionBatch(1);
  private destination: Destination | undefined = undefined;

  /** @internal */
  constructor(
    type: Type,
    private readonly resources: SideResources,
  ) {
    const { pd, sendCq, receiveCq, srq, capacity, keep } = resources;
    this.device = pd.device;
    this.pd = pd;
    this.sendCq = sendCq;
    this.receiveCq = receiveCq;
    this.srq = srq;
    this.qp = keep(pd.createQp({ type, cq: sendCq, receiveCq, srq, ...capacity }));
  }

  /** Where datagrams for the other side go. */
  get peer(): Destination {
    if (!this.destination) throw invalid('only a side of a connected UD pair has a destination');
    return this.destination;
  }

  /** A region of zeros. By default it has local write access, and every remote right that the device knows. */
  alloc(length: number, access?: readonly RegionAccess[]): Region {
    const rights: RegionAccess[] = ['local_write', 'remote_write', 'remote_read'];
    if (this.device.features.has('atomic')) rights.push('remote_atomic');
    return this.resources.keep(this.pd.alloc(length, { access: access ?? rights }));
  }

  /** Posts to the shared receive queue, if the side has one. */
  postReceive(local?: Local, id: number | bigint = 0): void {
    (this.srq ?? this.qp).postReceive({ local, id });
  }

  /** Waits for the next completion of the send queue, and checks it. */
  async sent(expected: Expected = {}): Promise<Completion> {
    return this.expect('send', this.sendCq, expected);
  }

  /** Waits for the next completion of the receive queue, and checks it. */
  async received(expected: Expected = {}): Promise<Completion> {
    return this.expect('receive', this.receiveCq, expected);
  }

  /** Waits for an event of this type about `source`, and passes over all others. */
  async raised(type: EventType, source: Disposable = this.qp): Promise<void> {
    const { device } = this;
    skipUnlessHas(device, 'events');
    const others: EventType[] = [];
    const describe = (): string => `${type} event${others.length > 0 ? ` (only ${others.join(', ')})` : ''}`;
    await this.inTime(describe, async (signal) => {
      for (;;) {
        const event = await device.nextEvent({ signal });
        if (event.type === type && event.source === source) return;
        others.push(event.type);
      }
    });
  }

  /** Throws if either completion queue holds something. */
  checkIdle(): void {
    const completion = take(this.sendCq, this.batch) ?? take(this.receiveCq, this.batch);
    if (completion) assert.fail(`a completion came that was not due: ${show(completion)}`);
  }

  /** @internal */
  sibling(): Side<Type> {
    return new Side(this.qp.type as Type, this.resources);
  }

  /** @internal */
  aimAt({ device, qp }: Side): void {
    const ah = this.resources.keep(this.pd.createAddressHandle({ gid: device.address }));
    this.destination = { ah, qpn: qp.qpn };
  }

  private async expect(kind: string, cq: CompletionQueue, expected: Expected): Promise<Completion> {
    checkOptions('an expected completion', expected, ['id', 'status', ...FIELDS]);
    const { id, status = 'success', ...rest } = expected;
    const completion = await this.inTime(
      () => `${kind} completion`,
      (signal) => (this.resources.wait === 'event' ? cq.next({ signal }) : pollFor(cq, this.batch, signal)),
    );
    const fields = { ...(id !== undefined && { id: BigInt(id) }), qpn: this.qp.qpn, ...rest };
    const faults = Object.entries(fields)
      .filter(([name, value]) => completion[name as keyof typeof fields] !== value)
      .map(([name, value]) => `${name} ${value}`);
    const statuses = [status].flat();
    if (!statuses.includes(completion.status)) faults.unshift(`status ${statuses.join(' or ')}`);
    if (faults.length > 0) assert.fail(`the ${kind} completion should have ${faults.join(', ')}: ${show(completion)}`);
    return completion;
  }

  private async inTime<T>(describe: () => string, wait: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { timeout } = this.resources;
    const deadline = new AbortController();
    const giveUp = (): void => deadline.abort(new Error(`no ${describe()} came within ${timeout} ms`));
    const timer = setTimeout(giveUp, timeout);
    try {
      return await wait(deadline.signal);
    } finally {
      clearTimeout(timer);
    }
  }
}

async function pollFor(cq: CompletionQueue, batch: CompletionBatch, signal: AbortSignal): Promise<Completion> {
  for (let polls = 0; ; polls++) {
    const completion = take(cq, batch);
    if (completion) return completion;
    signal.throwIfAborted();
    await (polls < EAGER_POLLS ? turn() : sleep(1));
  }
}

const show = (completion: Completion): string => inspect(completion, { breakLength: Number.POSITIVE_INFINITY });
