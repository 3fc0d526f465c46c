/** The NIC's thread: the rxe driver's control path, with ids where it has objects and notices where it has callbacks. */

import { type Path, QP_STATES, type QpCapacity, type QpState, type QpType } from '../../../model/attributes.js';
import type { EventListener } from '../../../model/codes.js';
import type { ConnectionEvent, ProviderCmId } from '../../../model/connection-manager.js';
import { OWN_SPACE } from '../../../model/extents.js';
import type { IndirectMemory } from '../../../model/mapping.js';
import type { AddressSpace, Segment } from '../../../nic/seam.js';
import type { NicHost } from '../../../providers/hosted-driver.js';
import { type CqDriver, type PdDriver, RxeDriver, type SrqDriver } from '../driver.js';
import type { Ring } from '../layout.js';
import { CALLBACKS, DEVICE, type Id, QueueWord, sharedRing, sharedWords } from './protocol.js';

/** The program's thread pins the memory until the region is destroyed. */
const PINNED: AddressSpace = { id: OWN_SPACE, isReachable: true };

export interface Queue {
  readonly id: Id;
  readonly words: Int32Array;
}

export interface QpOrder {
  readonly type: QpType;
  readonly capacity: QpCapacity;
  readonly sendCq: Id;
  readonly receiveCq: Id;
  readonly srq: Id | undefined;
}

export interface QpFacts extends Queue {
  readonly number: number;
  readonly capacity: QpCapacity;
  readonly sends: Ring;
  readonly receives: Ring | undefined;
}

/** A request's new id crosses as its number. */
export type ConnectionNotice =
  | Exclude<ConnectionEvent, { type: 'request' }>
  | (Omit<Extract<ConnectionEvent, { type: 'request' }>, 'id'> & { readonly id: Id });

/** Calls that make an object, or return a ring, are methods of this. Any other goes straight to its object. */
export class Objects {
  private readonly objects = new Map<Id, object>();
  private readonly doorbells = new Map<Id, () => void>();
  private readonly driver: RxeDriver;
  private lastId = CALLBACKS;

  constructor(
    host: NicHost,
    private readonly notify: (id: Id, detail?: unknown) => void,
  ) {
    this.driver = new RxeDriver(host, { allocate: sharedRing, free: () => {} });
    this.driver.watch(this.listenerFor(DEVICE));
    this.objects.set(DEVICE, this.driver);
  }

  answerDoorbell(id: Id): void {
    this.doorbells.get(id)?.();
  }

  /** Calls a method of an object, or reads a property. */
  use(id: Id, name: string, args: readonly unknown[]): unknown {
    const object = this.get<Record<string, unknown>>(id);
    const member = object[name];
    return typeof member === 'function' ? member.apply(object, args) : member;
  }

  destroy(id: Id): void {
    this.use(id, 'destroy', []);
    this.objects.delete(id);
    this.doorbells.delete(id);
  }

  createPd(): Id {
    return this.add(() => this.driver.createPd()).id;
  }

  createCq(size: number): Queue {
    const { id, object } = this.add((id) => this.driver.createCq(size, () => this.notify(id), this.listenerFor(id)));
    // Its doorbell arms it, a little after the caller has polled for the last time.
    return this.addDoorbell(id, sharedWords(QueueWord.Count), () => {
      if (object.device.ring.used > 0) this.notify(id);
      else object.arm(false);
    });
  }

  ringOf(id: Id): Ring {
    return this.get<CqDriver | SrqDriver>(id).device.ring;
  }

  register(pd: Id, segment: Segment, iova: bigint, access: number): { id: Id; lkey: number; rkey: number } {
    const { id, object } = this.add(() => this.get<PdDriver>(pd).registerIn(PINNED, segment, iova, access));
    return { id, lkey: object.lkey, rkey: object.rkey };
  }

  registerIndirect(pd: Id, memory: IndirectMemory, access: number): { id: Id; lkey: number; rkey: number } {
    const { id, object } = this.add(() => this.get<PdDriver>(pd).registerIndirect(memory, access));
    return { id, lkey: object.lkey, rkey: object.rkey };
  }

  createWindow(pd: Id, type: 1 | 2): { id: Id; key: number } {
    const { id, object } = this.add(() => this.get<PdDriver>(pd).createWindow(type));
    return { id, key: object.key };
  }

  createAddressHandle(pd: Id, path: Path): { id: Id; number: number } {
    const { id, object } = this.add(() => this.get<PdDriver>(pd).createAddressHandle(path));
    return { id, number: object.number };
  }

  createSrq(pd: Id, size: number, maxSge: number): Id {
    return this.add((id) => this.get<PdDriver>(pd).createSrq(size, maxSge, this.listenerFor(id))).id;
  }

  createQp(pd: Id, order: QpOrder): QpFacts {
    const words = sharedWords(QueueWord.Count);
    const onStateChange = (state: QpState): void => {
      Atomics.store(words, QueueWord.State, QP_STATES.indexOf(state));
      // A receive that was posted after the flush, but before this store, has rung no doorbell.
      if (state === 'error') object.device.qp.wake();
    };
    const { id, object } = this.add((id) =>
      this.get<PdDriver>(pd).createQp({
        ...order,
        sendCq: this.get<CqDriver>(order.sendCq),
        receiveCq: this.get<CqDriver>(order.receiveCq),
        srq: order.srq === undefined ? undefined : this.get<SrqDriver>(order.srq),
        onEvent: this.listenerFor(id),
        onStateChange,
      }),
    );
    const { qp, capacity, sends, receives } = object.device;
    const queue = this.addDoorbell(id, words, () => qp.wake());
    return { ...queue, number: qp.number, capacity, sends: sends.ring, receives: receives?.ring };
  }

  createCmId(): Id {
    return this.addCmId(this.driver.createCmId());
  }

  private addCmId(cmId: ProviderCmId): Id {
    const { id } = this.add(() => cmId);
    cmId.onEvent = (event) =>
      this.notify(id, event.type === 'request' ? { ...event, id: this.addCmId(event.id) } : event);
    return id;
  }

  private add<T extends object>(create: (id: Id) => T): { id: Id; object: T } {
    const id = ++this.lastId;
    const object = create(id);
    this.objects.set(id, object);
    return { id, object };
  }

  private addDoorbell(id: Id, words: Int32Array, answer: () => void): Queue {
    this.doorbells.set(id, () => {
      Atomics.store(words, QueueWord.Rung, 0);
      answer();
    });
    return { id, words };
  }

  private get<T>(id: Id): T {
    return this.objects.get(id) as T;
  }

  private listenerFor(id: Id): EventListener {
    return (type) => this.notify(id, type);
  }
}
