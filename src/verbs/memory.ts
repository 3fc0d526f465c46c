import { Access } from '../model/codes.js';
import { checkRange, invalid, quote, VerbsError } from '../model/errors.js';
import type { Destroyable, ProviderRegion } from '../model/provider.js';
import { Word64 } from '../model/work.js';
import { errorCodeOf } from '../os/addon.js';
import type { Device } from './device.js';
import type { ProtectionDomain } from './protection-domain.js';
import { RemoteRange } from './remote.js';
import { Resource } from './resource.js';
import { showSummaries } from './summary.js';

/** A range of a region. Make it once and post it as often as you like. */
export class Slice {
  /** @internal The slice itself. A region has a `span` too, so callers need not tell the two apart. */
  readonly span: Slice = this;
  /** @internal */
  readonly start = new Word64();
  /** The length at registration, also after the buffer is transferred. */
  readonly length: number;

  /** @internal */
  constructor(
    readonly region: Region,
    /** The memory itself, not a copy. */
    readonly bytes: Buffer,
    readonly address: bigint,
  ) {
    this.start.setBigInt(address);
    this.length = bytes.length;
  }

  /** What a peer needs to reach it. */
  get remote(): RemoteRange {
    return new RemoteRange(this.address, this.region.rkey, this.length);
  }

  /** From `start` up to `end`, which default to the whole. A range that does not fit is refused, not cut. */
  slice(start = 0, end = this.length): Slice {
    checkRange('the start of a slice', start, 0, this.bytes.length);
    checkRange('the end of a slice', end, start, this.bytes.length);
    return new Slice(this.region, this.bytes.subarray(start, end), this.address + BigInt(start));
  }
}

showSummaries(Slice);

/** Registered memory: an `ibv_mr`. It keeps its buffer from being collected. */
export class Region extends Resource {
  readonly lkey: number;
  readonly rkey: number;
  /** @internal */
  readonly span: Slice;
  /** @internal */
  readonly provider: ProviderRegion;

  /** @internal */
  constructor(
    readonly pd: ProtectionDomain,
    bytes: Buffer,
    iova: bigint,
    access: number,
  ) {
    const provider = pd.provider.register(bytes, iova, access);
    super('region', provider, [pd]);
    this.provider = provider;
    this.lkey = provider.lkey >>> 0;
    this.rkey = provider.rkey >>> 0;
    this.span = new Slice(this, bytes, access & Access.ZeroBased ? 0n : iova);
  }

  /** The memory itself, not a copy. */
  get bytes(): Buffer {
    return this.span.bytes;
  }

  /** The address that requests know its first byte by. */
  get address(): bigint {
    return this.span.address;
  }

  /** In bytes, at registration. */
  get length(): number {
    return this.span.length;
  }

  /** What a peer needs to reach all of it. */
  get remote(): RemoteRange {
    return this.span.remote;
  }

  /** From `start` up to `end`, which default to the whole. A range that does not fit is refused, not cut. */
  slice(start?: number, end?: number): Slice {
    return this.span.slice(start, end);
  }

  /** Whether all of `bytes` lies in the region. */
  covers(bytes: ArrayBufferView): boolean {
    if (!ArrayBuffer.isView(bytes)) throw invalid(`covers takes a view of a buffer, not ${quote(bytes)}`);
    const own = this.bytes;
    const start = bytes.byteOffset - own.byteOffset;
    return bytes.buffer === own.buffer && start >= 0 && start + bytes.byteLength <= own.length;
  }

  /** @internal Only the device knows whether a window is still bound to the region. */
  protected override tryDestroy(destroyable: Destroyable): boolean {
    try {
      destroyable.destroy();
    } catch (error) {
      if (errorCodeOf(error) !== 'EBUSY') throw error;
      this.pd.regionsUnderWindows.add(this);
      return false;
    }
    this.pd.regionsUnderWindows.delete(this);
    return true;
  }
}

/** Opens part of a region to peers under a key of its own, which each bind changes. */
export class MemoryWindow extends Resource {
  /** The range and key of the last posted bind. Before the first bind, an empty range. */
  remote: RemoteRange;

  /** @internal */
  constructor(
    readonly pd: ProtectionDomain,
    /** Type 1 serves the whole domain. Type 2 serves the queue pair that bound it, until it is invalidated. */
    readonly type: 1 | 2,
  ) {
    const provider = pd.provider.createWindow(type);
    const destroy = (): void => {
      provider.destroy();
      pd.releaseRegions();
    };
    super('window', { destroy }, [pd]);
    this.remote = new RemoteRange(0n, provider.key >>> 0, 0);
  }

  /** @internal */
  get device(): Device {
    return this.pd.device;
  }
}

/** The slice of a region or slice. Throws for any other value, and for memory that has gone. */
export function spanOf(part: unknown): Slice {
  if (!(part instanceof Slice || part instanceof Region)) {
    const what = part instanceof Uint8Array ? 'bytes that are not registered' : quote(part);
    throw invalid(`local holds ${what}; it needs a region from pd.alloc or pd.register, or a slice of one`);
  }
  const { span } = part;
  span.region.checkOpen();
  if (span.bytes.length !== span.length)
    throw new VerbsError('EFAULT', "the region's buffer was transferred or shrunk");
  return span;
}
