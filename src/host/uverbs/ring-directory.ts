/** A context's file lists its rings, and how far the device has got in each, for the launcher to flush if the daemon dies. */
import { fstatSync, readSync, writeSync } from 'node:fs';
import { NumberTable } from '../../model/collections.js';
import type { Publisher } from '../../nic/datapath/publisher.js';
import type { Space } from '../../os/copy.js';
import { type SharedMemory, unmap } from '../../os/memory.js';
import { type GivensOf, i32, pointer, Struct, u32, type ValuesOf } from '../../os/struct.js';
import { familyBytes } from './context-file.js';

export const enum RingKind {
  Free,
  Completions,
  Sends,
  Receives,
  SharedReceives,
}

const ROW = new Struct('', {
  progress: i32,
  kind: u32,
  // Of a work queue: whose its completions are, the row of their ring, and that of the shared ring that it stands for.
  qpn: u32,
  userIndex: i32,
  cq: u32,
  srq: u32,
  // These are the family's to use. An address may be one in the program, or an offset in the context's file.
  address: pointer,
  record: pointer,
  count: u32,
  entryBytes: u32,
  headerBytes: u32,
  ignoresOverrun: u32,
  isCyclic: u32,
});

/** Enough for all the queues of a NIC. Row 0 means none. */
const MAX_ROWS = 65_536;

/** A file that `ulimit -f` keeps short has fewer rows, and rings past those are not listed. */
function placeIn(file: SharedMemory): { start: number; count: number } {
  const { size } = fstatSync(file.fd);
  const start = familyBytes(size);
  return { start, count: Math.min(MAX_ROWS, Math.floor((size - start) / ROW.size)) };
}

export type ListedRing = ValuesOf<typeof ROW> & { readonly space: Space; readonly file: SharedMemory };

/** `cq` and `srq` are the keys by which those were listed. */
export type RingListing = Omit<GivensOf<typeof ROW>, 'cq' | 'srq'> & { space?: Space; cq?: object; srq?: object };

export function readDirectory(file: SharedMemory, space: Space): Map<number, ListedRing> {
  const { start, count } = placeIn(file);
  const bytes = Buffer.alloc(count * ROW.size);
  readSync(file.fd, bytes, 0, bytes.length, start);
  const rings = new Map<number, ListedRing>();
  for (let row = 1; row < count; row++) {
    const at = row * ROW.size;
    if (bytes[at + ROW.offsets.kind] !== RingKind.Free) rings.set(row, { ...ROW.read(bytes, at), space, file });
  }
  return rings;
}

export class RingDirectory {
  private readonly place: { start: number; count: number };
  private readonly numbers: NumberTable<object>;
  private readonly rows = new Map<object | undefined, number>();
  /** Mapped on demand, since V8 takes each mapping for a reason to collect garbage. */
  private words: Int32Array | undefined = undefined;

  /** `space` is the one process's memory that the launcher can reach. */
  constructor(
    private readonly file: SharedMemory,
    private readonly space: Space,
    private readonly publisher: Publisher,
  ) {
    this.place = placeIn(file);
    this.numbers = new NumberTable(1, this.place.count - 1);
  }

  /**
   * Lists a ring, or lists it again after it has moved. A ring that does not show the device's position gives
   * `progress`, and calls the function that is returned whenever that has changed.
   */
  set(key: object, listing: RingListing, progress?: () => number): (() => void) | undefined {
    const { rows, place } = this;
    if (listing.space && listing.space !== this.space) return undefined;
    if (!rows.has(key) && rows.size === place.count - 1) return undefined;
    const row = rows.get(key) ?? this.numbers.add(key);
    rows.set(key, row);
    const rowsNamed = { progress: progress?.(), cq: rows.get(listing.cq), srq: rows.get(listing.srq) };
    this.write(row, Object.assign({}, listing, rowsNamed));
    if (!progress) return undefined;
    this.words ??= new Int32Array(this.file.map(place.start, place.count * ROW.size));
    const { words } = this;
    const word = (row * ROW.size + ROW.offsets.progress) / 4;
    const record = (): void => {
      words[word] = progress();
    };
    // Progress counts once its completions can be seen. After a death between the two, a request fails twice, not never.
    return () => this.publisher.afterwards(record);
  }

  delete(key: object | undefined): void {
    const row = this.rows.get(key);
    if (row === undefined) return;
    this.write(row, {});
    this.rows.delete(key);
    this.numbers.delete(row);
  }

  close(): void {
    if (this.words) unmap(this.words.buffer as ArrayBuffer);
  }

  private write(row: number, fields: GivensOf<typeof ROW>): void {
    writeSync(this.file.fd, ROW.encode(fields), 0, ROW.size, this.place.start + row * ROW.size);
  }
}
