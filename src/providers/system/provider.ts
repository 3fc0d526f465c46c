/** The `system` provider: the verbs API on the machine's own libibverbs and librdmacm. */
import { isMainThread } from 'node:worker_threads';
import type { PortAttributes } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import type { ProviderCmId } from '../../model/connection-manager.js';
import type { CounterValues } from '../../model/counters.js';
import { invalid, quote, VerbsError } from '../../model/errors.js';
import type { Feature } from '../../model/features.js';
import type { Gid } from '../../model/gid.js';
import type { DeviceLimits } from '../../model/limits.js';
import type { Provider } from '../../model/provider.js';
import type { Word64 } from '../../model/work.js';
import { countersOf, featuresOf, limitsOf } from './abilities.js';
import { encodeQpAttributes } from './attributes.js';
import { SystemCq } from './completion-queue.js';
import { ConnectionChannel } from './connections.js';
import { Context } from './context.js';
import { SystemPd } from './domain.js';
import { DeviceEvents } from './events.js';
import type { Pointer } from './foreign.js';
import { probe } from './probe.js';
import type { SystemQp } from './queue-pair.js';

export function openSystem({ device }: { readonly device?: string }): SystemProvider {
  if (device !== undefined && typeof device !== 'string') {
    throw invalid(`device is ${quote(device)}; it must be a name, such as \`verbwire devices\` lists`);
  }
  const context = new Context(device?.trim());
  try {
    const { name, network } = context;
    if (network !== 'RoCE')
      throw new VerbsError('EOPNOTSUPP', `${name} is an ${network} device; only RoCE is supported`);
    return new SystemProvider(context);
  } catch (error) {
    context.close();
    throw error;
  }
}

export class SystemProvider implements Provider {
  readonly name: string;
  readonly limits: DeviceLimits;
  readonly features: readonly Feature[];
  readonly events: DeviceEvents;
  /** By their numbers, which is all that a completion tells. */
  readonly queuePairs = new Map<number, SystemQp>();
  /** The library's objects, by the numbers that requests know them by. */
  readonly addressHandles = new Map<number, Word64>();
  readonly regions = new Map<number, { pointer: Pointer; memory: unknown }>();
  readonly windows = new Map<number, { pointer: Pointer; type: 1 | 2 }>();
  private gidTable: readonly (Gid | undefined)[] | undefined = undefined;
  private connections: ConnectionChannel | undefined = undefined;
  private listener: EventListener | undefined = undefined;
  private isHeld = false;

  constructor(readonly context: Context) {
    const findings = probe(context);
    this.name = context.name;
    this.limits = limitsOf(context, findings);
    this.features = featuresOf(context, findings);
    this.events = new DeviceEvents(context, (type) => {
      if (type === 'gid_change') this.gidTable = undefined;
      this.listener?.(type);
    });
    if (!isMainThread) process.on('exit', this.shutOutPeers);
  }

  port(): PortAttributes {
    return this.context.port();
  }

  gids(): readonly (Gid | undefined)[] {
    this.gidTable ??= this.context.gids();
    return this.gidTable;
  }

  counters(): CounterValues {
    return countersOf(this.context);
  }

  createPd(): SystemPd {
    return new SystemPd(this);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): SystemCq {
    return new SystemCq(this, size, onNotify, onEvent);
  }

  createCmId(): ProviderCmId {
    this.connections ??= new ConnectionChannel(this);
    this.connections.hold(this.isHeld);
    return this.connections.createId();
  }

  watch(listener: EventListener): void {
    this.listener = listener;
  }

  causeOf(): undefined {}

  hold(waiting: boolean): void {
    this.isHeld = waiting;
    this.events.hold(waiting);
    this.connections?.hold(waiting);
  }

  /** A request that waits for its doorbell points at its address handle, which the library reads when it posts. */
  postStaged(): void {
    for (const qp of this.queuePairs.values()) if (qp.type === 'ud') qp.ringSend();
  }

  destroy(): void {
    process.off('exit', this.shutOutPeers);
    this.connections?.close();
    this.events.close();
    this.context.close();
  }

  /** A worker's memory is freed when it ends, but a device that it left open lives as long as the process. */
  private readonly shutOutPeers = (): void => {
    const [attributes, mask] = encodeQpAttributes({ state: 'error' }, []);
    for (const { pointer } of this.queuePairs.values()) this.context.verbs.ibv_modify_qp(pointer, attributes, mask);
  };
}
