/** What can stand behind a key. */
import type { Extents } from './extents.js';

/** What other checkers in a sanitized process know, and must be told. */
export interface MemoryChecks {
  /** The first address of a range that lies in freed heap memory. */
  firstFreed(address: number, length: number): number | undefined;
  /** Whether valgrind runs it, which must hear of each byte that the NIC writes. */
  readonly wantsDeliveries: boolean;
  onDelivered(address: number, length: number): void;
}

/** The pages that a card would hold since a registration. */
export interface PinnedPages {
  isReplaced(address: number, length: number): boolean;
}

export interface AddressSpace {
  /** What `os/copy` knows it by. */
  readonly id: number;
  /** False once the memory has gone. It is asked before every copy. */
  readonly isReachable: boolean;
  /** Whether it was a process's that has ended. It is slow, and asked only after an error. */
  hasEnded?(): boolean;
  /** The same object for all spaces of one process. */
  readonly checks?: MemoryChecks;
  /** For a space whose addresses are not those of `id`, such as a guest's: adds where a range lies now, if it does. */
  translate?(address: number, length: number, into: Extents | undefined): boolean;
}

export interface Segment {
  readonly address: number;
  readonly length: number;
}

export interface DirectMemory {
  readonly space: AddressSpace;
  readonly segments: readonly Segment[];
  /** In a sanitized run. */
  readonly pinned?: PinnedPages;
}

/** `length` bytes of another region. Each repetition finds them `stride` bytes further on. */
export interface IndirectElement {
  readonly lkey: number;
  readonly address: bigint;
  readonly length: number;
  readonly stride: number;
}

/** The elements one after the other, `repeat` times over: a list if once, and else interleaved. */
export interface IndirectMemory {
  readonly elements: readonly IndirectElement[];
  readonly repeat: number;
  /** An element may reach beyond its region, and only a request that goes there fails. */
  readonly mayOverhang?: boolean;
}

/** Where the bytes behind a key lie. It never changes, so one that is built on others holds no loop. */
export interface Layout {
  readonly length: number;
  /** How many layouts lie between it and memory. */
  readonly depth: number;
  /** Adds a range within `length` to `into`, or without that only looks. False if some of it has gone. */
  gather(offset: number, length: number, into: Extents | undefined): boolean;
  /** Its region has been destroyed, invalidated or given other memory. */
  release?(): void;
}

export type Mapping = (DirectMemory | IndirectMemory) & {
  /** Requests know the first byte by it. */
  readonly iova: bigint;
  readonly access: number;
  /** For a key whose bytes are converted on their way to and from memory: what requests see of that. */
  readonly convert?: (memory: Layout) => Layout;
};

/** The rest of a request that maps a free region. */
export type Remapping = Mapping & {
  /** Its index names the region, and its low byte becomes that of the region's keys. */
  readonly key: number;
  /** Whether the region may have memory already. */
  readonly replaces: boolean;
};
