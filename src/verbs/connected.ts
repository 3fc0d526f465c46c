import { checkAttributeRanges, MTUS, type Mtu } from '../model/attributes.js';
import { checkChoice, checkRange, invalid, quote } from '../model/errors.js';
import { ATOMIC_BYTES } from '../model/operations.js';
import { checkOptions, PATH_OPTIONS, type PathOptions, type WindowAccess } from './arguments.js';
import type { MemoryWindow, Region, Slice } from './memory.js';
import { type QpSettings, QueuePair, sendQueueFull, withoutUndefined } from './queue-pair.js';
import type { Remote, RemoteRange } from './remote.js';
import {
  checkedOptions,
  FENCE_OPTION,
  type FenceOption,
  type Local,
  type RcRequest,
  SEND_OPTIONS,
  type SendOptions,
  type Source,
  type UcRequest,
  WRITE_OPTIONS,
  type WriteOptions,
} from './requests.js';

/** What the two sides of a connection tell each other. It survives JSON. */
export interface Endpoint {
  readonly gid: string;
  readonly qpn: number;
  readonly psn: number;
  /** The connection uses the smaller of the two sides' MTUs. */
  readonly mtu?: Mtu;
}

export type UcConnectOptions = Omit<PathOptions, 'gid'> & Partial<Pick<QpSettings, 'mtu' | 'access'>>;

const RC_DEFAULTS = {
  // About 270 ms. An embedded peer answers only when its program polls or returns to the event loop.
  timeout: 16,
  retryCount: 7,
  rnrRetry: 7,
  minRnrTimer: 12,
  maxReadAtomic: 16,
  maxDestReadAtomic: 16,
};

export type RcConnectOptions = UcConnectOptions & Partial<typeof RC_DEFAULTS>;

const UC_CONNECT_OPTIONS = [...PATH_OPTIONS.filter((name) => name !== 'gid'), 'mtu', 'access'];

/** What RC and UC share. A promise resolves when its request has completed, and rejects if that failed. */
export abstract class ConnectedQp<Request extends RcRequest> extends QueuePair<Request> {
  /** Give this to the peer, for its `connect`. */
  get endpoint(): Required<Endpoint> {
    const { device } = this.pd;
    return { gid: device.address, qpn: this.qpn, psn: this.firstPsn, mtu: device.port.mtu };
  }

  /** Writes `local` into the peer's memory: `IBV_WR_RDMA_WRITE`, or `IBV_WR_RDMA_WRITE_WITH_IMM`. */
  async write(local: Source | undefined, remote: Remote, options?: WriteOptions): Promise<void> {
    await this.perform({ opcode: 'write', local, remote, ...checkedOptions('write', options, WRITE_OPTIONS) });
  }

  /**
   * Opens `local` to the peer through `window`, and returns what the peer needs: `IBV_WR_BIND_MW`, or for type 1
   * `ibv_bind_mw`. The region needs `bind` access.
   */
  async bind(window: MemoryWindow, local: Region | Slice, access: readonly WindowAccess[]): Promise<RemoteRange> {
    const bound = this.perform({ opcode: 'bind', window, local, access });
    const { remote } = window;
    await bound;
    this.pd.releaseRegions();
    return remote;
  }

  /** Closes a type 2 window of this side: `IBV_WR_LOCAL_INV`. */
  async invalidate(rkey: number): Promise<void> {
    await this.perform({ opcode: 'invalidate', rkey });
    this.pd.releaseRegions();
  }

  /** @internal */
  protected connectWith(
    peer: Endpoint,
    { mtu, access, ...path }: UcConnectOptions,
    forReceiving: Partial<QpSettings>,
    forSending: Partial<QpSettings>,
  ): void {
    if (typeof peer !== 'object' || peer === null)
      throw invalid(`connect takes the peer's endpoint, not ${quote(peer)}`);
    const portMtu = this.pd.device.port.mtu;
    const sharedMtu = Math.min(portMtu, checkChoice("the peer's mtu", peer.mtu ?? portMtu, MTUS)) as Mtu;
    this.initialize(this.type);
    this.modify({
      state: 'rtr',
      path: { ...path, gid: peer.gid },
      mtu: mtu ?? sharedMtu,
      remoteQpn: checkRange("the peer's qpn", peer.qpn, 0, 0xffffff),
      receivePsn: checkRange("the peer's psn", peer.psn, 0, 0xffffff),
      access,
      ...forReceiving,
    });
    this.modify({ state: 'rts', sendPsn: this.firstPsn, ...forSending });
  }
}

/** Unreliable connected: sends and writes arrive in order, or not at all. */
export class UcQp extends ConnectedQp<UcRequest> {
  readonly type = 'uc';

  /**
   * Makes the queue pair ready to send to, and receive from, the peer, by the calls of `ibv_modify_qp` that lead to
   * `rts`. By default `mtu` is the smaller of the two ports', and `access` allows all.
   */
  connect(peer: Endpoint, options: UcConnectOptions = {}): void {
    checkOptions('connect', options, UC_CONNECT_OPTIONS);
    this.connectWith(peer, options, {}, {});
  }

  /**
   * Sends a message to the peer's next receive: `IBV_WR_SEND`, or `IBV_WR_SEND_WITH_IMM`. Resolves when it has left.
   */
  async send(local?: Source, options?: WriteOptions): Promise<void> {
    await this.perform({ opcode: 'send', local, ...checkedOptions('send', options, WRITE_OPTIONS) });
  }
}

/** Reliable connected: each request is carried out once, in order, or the queue pair fails. */
export class RcQp extends ConnectedQp<RcRequest> {
  readonly type = 'rc';
  /** The region that receives the results of promised atomics, and its free slots. */
  private results: { region: Region; free: Slice[] } | undefined = undefined;

  /**
   * Makes the queue pair ready to send to, and receive from, the peer, by the calls of `ibv_modify_qp` that lead to
   * `rts`. By default `mtu` is the smaller of the two ports', `access` allows all, `timeout` is 16 (about 270 ms),
   * `retryCount` 7, `rnrRetry` 7 (for ever), `minRnrTimer` 12 (0.64 ms), and `maxReadAtomic` and `maxDestReadAtomic`
   * are 16.
   */
  connect(peer: Endpoint, options: RcConnectOptions = {}): void {
    checkOptions('connect', options, [...UC_CONNECT_OPTIONS, ...Object.keys(RC_DEFAULTS)]);
    const depth = Math.min(RC_DEFAULTS.maxReadAtomic, this.pd.device.limits.maxReadAtomic);
    const all = { ...RC_DEFAULTS, maxReadAtomic: depth, maxDestReadAtomic: depth, ...withoutUndefined(options) };
    const { timeout, retryCount, rnrRetry, maxReadAtomic, minRnrTimer, maxDestReadAtomic, ...shared } = all;
    const forSending = { timeout, retryCount, rnrRetry, maxReadAtomic };
    // Checked first, so that the move to RTS cannot fail after the move to RTR.
    checkAttributeRanges(forSending);
    this.connectWith(peer, shared, { minRnrTimer, maxDestReadAtomic }, forSending);
  }

  /**
   * Sends a message to the peer's next receive: `IBV_WR_SEND`, `IBV_WR_SEND_WITH_IMM` or `IBV_WR_SEND_WITH_INV`.
   * Resolves when the peer has acknowledged it.
   */
  async send(local?: Source, options?: SendOptions): Promise<void> {
    await this.perform({ opcode: 'send', local, ...checkedOptions('send', options, SEND_OPTIONS) });
  }

  /** Fills `local` from the peer's memory: `IBV_WR_RDMA_READ`. */
  async read(local: Local | undefined, remote: Remote, options?: FenceOption): Promise<void> {
    await this.perform({ opcode: 'read', local, remote, ...checkedOptions('read', options, FENCE_OPTION) });
  }

  /**
   * `IBV_WR_ATOMIC_CMP_AND_SWP`, on 8 aligned bytes. Returns the value that was there; the swap took place if that
   * equals `compare`. Operands may be negative.
   */
  compareAndSwap(remote: Remote, compare: bigint, swap: bigint): Promise<bigint> {
    return this.performAtomic((local) => ({ opcode: 'compare_and_swap', local, remote, compare, swap }));
  }

  /**
   * `IBV_WR_ATOMIC_FETCH_AND_ADD`, on 8 aligned bytes. Returns the value that was there. A negative `add` subtracts.
   */
  fetchAndAdd(remote: Remote, add: bigint): Promise<bigint> {
    return this.performAtomic((local) => ({ opcode: 'fetch_and_add', local, remote, add }));
  }

  /** Writes 8 aligned bytes in one piece: `IBV_WR_ATOMIC_WRITE`. */
  async atomicWrite(remote: Remote, value: bigint): Promise<void> {
    await this.perform({ opcode: 'atomic_write', remote, value });
  }

  /** @internal */
  protected override onClose(): void {
    super.onClose();
    this.results?.region.close();
  }

  private async performAtomic(requestInto: (local: Slice) => RcRequest): Promise<bigint> {
    this.checkOpen();
    this.results ??= this.createResults();
    const { free } = this.results;
    const slot = free.pop();
    if (!slot) throw sendQueueFull(this.capacity);
    try {
      await this.perform(requestInto(slot));
      return slot.bytes.readBigUInt64LE();
    } finally {
      free.push(slot);
    }
  }

  private createResults(): { region: Region; free: Slice[] } {
    const slots = this.capacity.maxSend;
    const region = this.pd.allocForChild(slots * ATOMIC_BYTES);
    const slotAt = (index: number): Slice => region.slice(index * ATOMIC_BYTES, (index + 1) * ATOMIC_BYTES);
    return { region, free: Array.from({ length: slots }, (_, index) => slotAt(index)) };
  }
}
