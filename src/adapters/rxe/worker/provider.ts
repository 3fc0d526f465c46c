/** The software NIC in a thread of its own, where it serves peers whatever the program's thread does. */

import type { Path, PortAttributes } from '../../../model/attributes.js';
import type { EventListener } from '../../../model/codes.js';
import type { ProviderCmId } from '../../../model/connection-manager.js';
import type { CounterValues } from '../../../model/counters.js';
import type { Fault, FaultCommand } from '../../../model/faults.js';
import type { Feature } from '../../../model/features.js';
import type { Gid } from '../../../model/gid.js';
import { LIMITS } from '../../../model/limits.js';
import type { IndirectMemory } from '../../../model/mapping.js';
import type {
  Provider,
  ProviderAddressHandle,
  ProviderCq,
  ProviderPd,
  ProviderQp,
  ProviderRegion,
  ProviderSrq,
  ProviderWindow,
  QpRequest,
} from '../../../model/provider.js';
import { addressOf } from '../../../os/memory.js';
import type { HostedDriver } from '../../../providers/hosted-driver.js';
import { type NicOptions, warn } from '../../../providers/nic-options.js';
import { pin } from '../../../providers/pin.js';
import { WorkerCmId } from './connections.js';
import { DEVICE, type Id } from './protocol.js';
import { WorkerCq, WorkerQp, WorkerSrq } from './queues.js';
import { Handle, NicThread } from './thread.js';

/** A NIC goes on serving peers if the program forgets its device, so its memory must not be collected. */
const opened = new Set<WorkerProvider>();

// A worker is stopped without warning, and may still owe a peer an acknowledgement, or us an explanation.
process.on('exit', () => {
  for (const provider of opened) provider.thread.catchUp();
});

/** This thread prints the explanations: a worker's standard error needs our event loop, which may never turn again. */
export const openInWorker = async (options: NicOptions): Promise<Provider> =>
  new WorkerProvider(await NicThread.start(options.explain === true ? { ...options, explain: warn } : options));

class WorkerProvider
  extends Handle<Omit<Provider, 'changeFaults'> & Pick<HostedDriver, 'changeFaults'>>
  implements Provider
{
  readonly name = this.use('name');
  readonly limits = LIMITS;
  readonly features: readonly Feature[] = this.use('features');
  private readonly pins = new Map<Id, unknown>();

  constructor(thread: NicThread) {
    super(thread, DEVICE);
    opened.add(this);
  }

  port(): PortAttributes {
    return this.use('port');
  }

  gids(): readonly (Gid | undefined)[] {
    return this.use('gids');
  }

  counters(): CounterValues {
    return this.use('counters');
  }

  createPd(): ProviderPd {
    return new WorkerPd(this.thread, this.pins);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): ProviderCq {
    return new WorkerCq(this.thread, size, onNotify, onEvent);
  }

  createCmId(): ProviderCmId {
    return new WorkerCmId(this.thread, this.thread.call('createCmId'));
  }

  changeFaults(command: FaultCommand): Fault[] {
    return this.use('changeFaults', command);
  }

  watch(listener: EventListener): void {
    this.thread.listeners.set(DEVICE, listener);
  }

  /** It is asked in the middle of a poll, so it lets no notice in. */
  causeOf(qpn: number): string | undefined {
    return this.thread.call('use', DEVICE, 'causeOf', [qpn]) as string | undefined;
  }

  hold(waiting: boolean): void {
    this.thread.hold(waiting);
  }

  override destroy(): void {
    super.destroy();
    opened.delete(this);
    this.thread.close();
  }
}

class WorkerPd extends Handle<ProviderPd> implements ProviderPd {
  constructor(
    thread: NicThread,
    private readonly pins: Map<Id, unknown>,
  ) {
    super(thread, thread.call('createPd'));
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    const { thread, pins } = this;
    const memory = pin(bytes);
    const segment = { address: addressOf(bytes), length: bytes.length };
    const { id, lkey, rkey } = thread.call('register', this.id, segment, iova, access);
    pins.set(id, memory);
    const destroy = (): void => {
      thread.call('destroy', id);
      pins.delete(id);
    };
    return { lkey, rkey, destroy };
  }

  registerIndirect(memory: IndirectMemory, access: number): ProviderRegion {
    const { id, lkey, rkey } = this.thread.call('registerIndirect', this.id, memory, access);
    return { lkey, rkey, destroy: () => this.thread.call('destroy', id) };
  }

  createWindow(type: 1 | 2): ProviderWindow {
    const { id, key } = this.thread.call('createWindow', this.id, type);
    return { key, destroy: () => this.thread.call('destroy', id) };
  }

  createAddressHandle(path: Path): ProviderAddressHandle {
    const { id, number } = this.thread.call('createAddressHandle', this.id, path);
    return { number, destroy: () => this.thread.call('destroy', id) };
  }

  createSrq(size: number, maxSge: number, onEvent: EventListener): ProviderSrq {
    return new WorkerSrq(this.thread, this.thread.call('createSrq', this.id, size, maxSge), onEvent);
  }

  createQp(request: QpRequest): ProviderQp {
    return new WorkerQp(this.thread, this.id, request);
  }
}
