import { constants } from 'node:buffer';
import { isAnyArrayBuffer } from 'node:util/types';
import { QP_TYPES, type QpType } from '../model/attributes.js';
import { Access } from '../model/codes.js';
import { checkChoice, checkRange, invalid, quote, VerbsError } from '../model/errors.js';
import { GRH_BYTES, grhSource } from '../model/grh.js';
import type { ProviderPd } from '../model/provider.js';
import { Word64 } from '../model/work.js';
import { addressOf } from '../os/memory.js';
import { AddressHandle } from './address-handle.js';
import {
  accessBits,
  checkOptions,
  type PathOptions,
  REGION_ACCESS,
  type RegionAccess,
  setWord,
  toPath,
} from './arguments.js';
import { RcQp, UcQp } from './connected.js';
import { UdQp } from './datagram.js';
import type { Device } from './device.js';
import { IndirectKey, type IndirectKeyOptions, type IndirectPart } from './indirect-key.js';
import { MemoryWindow, Region, type Slice } from './memory.js';
import { QP_OPTIONS, type QpOptions } from './queue-pair.js';
import { SharedReceiveQueue, type SrqOptions } from './receives.js';
import { Resource } from './resource.js';

export interface RegionOptions {
  /** Default `['local_write']`. Reading is always allowed locally. */
  readonly access?: readonly RegionAccess[];
  /** The address that requests know the first byte by. By default, the real one. */
  readonly address?: bigint;
}

/** What `createQp` returns for each `type`. */
export interface QpOfType {
  rc: RcQp;
  uc: UcQp;
  ud: UdQp;
}

const QP_CLASSES = { rc: RcQp, uc: UcQp, ud: UdQp };

function bytesOf(memory: ArrayBufferLike | ArrayBufferView): Buffer {
  const isView = ArrayBuffer.isView(memory);
  if (!isView && !isAnyArrayBuffer(memory))
    throw invalid(`register takes a buffer or a view of one, not ${quote(memory)}`);
  if (memory.byteLength === 0) throw invalid('the buffer is empty, or was transferred');
  return isView
    ? Buffer.from(memory.buffer, memory.byteOffset, memory.byteLength)
    : Buffer.from(memory, 0, memory.byteLength);
}

function allocate({ provider }: Device, length: number): ArrayBuffer {
  checkRange('the length of a region', length, 1, constants.MAX_LENGTH);
  try {
    return provider.allocate?.(length) ?? new ArrayBuffer(length);
  } catch {
    throw new VerbsError('ENOMEM', `cannot allocate ${length} bytes`);
  }
}

/** A queue pair can use only the regions, windows and address handles of its own domain. */
export class ProtectionDomain extends Resource {
  /** @internal */
  readonly provider: ProviderPd;
  /** @internal Closed regions that a bound window keeps alive. */
  readonly regionsUnderWindows = new Set<Region>();

  /** @internal */
  constructor(readonly device: Device) {
    const provider = device.provider.createPd();
    super('protection domain', provider, [device]);
    this.provider = provider;
  }

  /** Registers new memory, filled with zeros: `ibv_reg_mr`. */
  alloc(length: number, options?: RegionOptions): Region {
    return this.register(allocate(this.device, length), options);
  }

  /**
   * Registers the caller's memory: `ibv_reg_mr`, or with an `address` `ibv_reg_mr_iova`. If it is transferred or shrunk
   * later, requests that touch it fail.
   */
  register(memory: ArrayBufferLike | ArrayBufferView, options: RegionOptions = {}): Region {
    this.checkOpen();
    checkOptions('a region', options, ['access', 'address']);
    const bytes = bytesOf(memory);
    const address = new Word64();
    setWord('address', options.address ?? this.device.entropy.addressOf(bytes), address);
    if (address.toBigInt() + BigInt(bytes.length) > 2n ** 64n) throw invalid('the region would end past 2^64');
    const access = accessBits(options.access ?? ['local_write'], REGION_ACCESS);
    if (access & Access.ZeroBased) this.device.checkHas('zero_based');
    return new Region(this, bytes, address.toBigInt(), access);
  }

  /**
   * One key for parts of regions: a list of them or, with `repeat`, an interleaving, as `mlx5dv_wr_mr_list` and
   * `mlx5dv_wr_mr_interleaved` make.
   */
  createIndirectKey(parts: readonly IndirectPart[], options: IndirectKeyOptions = {}): IndirectKey {
    this.checkOpen();
    this.device.checkHas('indirect_keys');
    return new IndirectKey(this, parts, options);
  }

  /** Makes a window, by default of type 2, for a queue pair to `bind`: `ibv_alloc_mw`. */
  createWindow(options: { readonly type?: 1 | 2 } = {}): MemoryWindow {
    this.checkOpen();
    checkOptions('createWindow', options, ['type']);
    const type = checkChoice('type', options.type ?? 2, [1, 2] as const);
    this.device.checkHas(`window_type_${type}`);
    return new MemoryWindow(this, type);
  }

  /** Makes the `ah` of a datagram's `Destination`: `ibv_create_ah`. */
  createAddressHandle(path: PathOptions): AddressHandle {
    this.checkOpen();
    return new AddressHandle(this, toPath(path, this.device.provider.gids()));
  }

  /**
   * An address handle for the sender of the datagram in `received`: `ibv_create_ah_from_wc`. The sender's queue pair is
   * the completion's `sourceQpn`.
   */
  createReplyHandle(received: Region | Slice | Uint8Array): AddressHandle {
    const bytes = received instanceof Uint8Array ? received : received?.bytes;
    const sender = bytes instanceof Uint8Array && grhSource(bytes);
    if (!sender) throw invalid(`that does not start with the ${GRH_BYTES}-byte routing header of a received datagram`);
    return this.createAddressHandle({ gid: sender.toString() });
  }

  /** Makes a shared receive queue: `ibv_create_srq`. */
  createSrq(options: SrqOptions = {}): SharedReceiveQueue {
    this.checkOpen();
    checkOptions('createSrq', options, ['size', 'maxSge']);
    this.device.checkHas('srq');
    return new SharedReceiveQueue(this, options);
  }

  /** Makes a queue pair and moves it to `init`: `ibv_create_qp`. */
  createQp<Type extends QpType>(options: QpOptions<Type>): QpOfType[Type] {
    this.checkOpen();
    checkOptions('createQp', options, QP_OPTIONS);
    this.device.checkHas(checkChoice('type', options.type, QP_TYPES));
    return new QP_CLASSES[options.type](this, options) as QpOfType[Type];
  }

  /** @internal This works on a closed domain too, which the child keeps alive. */
  allocForChild(length: number): Region {
    const bytes = Buffer.from(allocate(this.device, length));
    return new Region(this, bytes, BigInt(addressOf(bytes)), Access.LocalWrite);
  }

  /** @internal Retries the destruction of closed regions, since a window may have been unbound. */
  releaseRegions(): void {
    for (const region of [...this.regionsUnderWindows]) region.destroyIfUnused();
  }
}
