/** A context's file says where its rings are and how far the device has got in each, for whoever outlives the daemon. */
import { readSync, writeSync } from 'node:fs';
import { NumberTable } from '../../../model/collections.js';
import type { Publisher } from '../../../nic/datapath/publisher.js';
import { type SharedMemory, unmap } from '../../../os/memory.js';
import { type GivensOf, i32, pointer, Struct, u32, type ValuesOf } from '../../../os/struct.js';
import type { Mlx5Cq, Mlx5Qp, Mlx5Srq } from '../device.js';
import type { RingPlace } from '../driver-memory.js';
import { NO_USER_INDEX } from '../receive-ring.js';
import { FileAt } from './pages.js';

export const enum RowKind {
  Free,
  Completions,
  Sends,
  Receives,
  SharedReceives,
}

/** `cq` is the row of a work queue's completion queue. */
const ROW = new Struct('', {
  progress: u32,
  head: u32,
  kind: u32,
  pid: u32,
  address: pointer,
  record: pointer,
  count: u32,
  entryBytes: u32,
  headerBytes: u32,
  userIndex: i32,
  qpn: u32,
  cq: u32,
  ignoresOverrun: u32,
});

/** Enough for all the queues of a NIC. */
const ROWS = 65_536;
const ROW_WORDS = ROW.size / 4;

export type Row = ValuesOf<typeof ROW>;

export function readRows(fd: number): Map<number, Row> {
  const bytes = Buffer.alloc(ROWS * ROW.size);
  readSync(fd, bytes, 0, bytes.length, FileAt.Ledger);
  const rows = new Map<number, Row>();
  for (let row = 0; row < ROWS; row++) {
    if (bytes[row * ROW.size + ROW.offsets.kind] !== RowKind.Free) rows.set(row, ROW.read(bytes, row * ROW.size));
  }
  return rows;
}

interface Ring {
  readonly place: RingPlace;
  onProgress: (() => void) | undefined;
}

export class Ledger {
  private readonly numbers = new NumberTable<Ring>(0, ROWS - 1);
  private readonly rows = new Map<Ring, number>();
  /** The queue pairs of each shared queue. Its receives are flushed in the name of one of them. */
  private readonly sharers = new Map<Mlx5Srq, Set<Mlx5Qp>>();
  private readonly words: Int32Array;

  constructor(
    private readonly file: SharedMemory,
    private readonly pid: number,
    private readonly publisher: Publisher,
  ) {
    this.words = new Int32Array(file.map(FileAt.Ledger, ROWS * ROW.size));
  }

  /** Also after it has been resized. */
  addCq({ ring }: Mlx5Cq): void {
    this.write(ring, { kind: RowKind.Completions, ignoresOverrun: Number(ring.options.ignoresOverrun) }, (at) => {
      this.words[at] = ring.produced;
    });
  }

  /** Only one of XRC has a completion queue of its own. */
  addSrq({ ring }: Mlx5Srq, cq: Mlx5Cq, qp?: Mlx5Qp): void {
    const owner = { qpn: qp?.qp.number, userIndex: qp?.request.receives.userIndex ?? ring.place.userIndex };
    this.write(ring, { ...owner, kind: RowKind.SharedReceives, cq: this.rows.get(cq.ring) }, (at) => {
      this.words[at] = ring.retired;
      this.words[at + 1] = ring.head;
    });
  }

  addQp(device: Mlx5Qp): void {
    const { qp, receives, request } = device;
    const { srq, sendCq, receiveCq } = request;
    const sends = device.sends.ring;
    const owner = { qpn: qp.number, userIndex: request.receives.userIndex };
    this.write(sends, { ...owner, kind: RowKind.Sends, cq: this.rows.get(sendCq.ring) }, (at) => {
      this.words[at] = sends.retired;
    });
    if (receives) {
      this.write(receives, { ...owner, kind: RowKind.Receives, cq: this.rows.get(receiveCq.ring) }, (at) => {
        this.words[at] = receives.retired;
        this.words[at + 1] = receives.retired & (receives.place.count - 1);
      });
    } else if (srq?.ring.place.userIndex === NO_USER_INDEX) {
      this.sharers.set(srq, (this.sharers.get(srq) ?? new Set<Mlx5Qp>()).add(device));
      this.addSrq(srq, receiveCq, device);
    }
  }

  deleteQp(device: Mlx5Qp): void {
    const { srq } = device.request;
    this.delete(device.sends.ring);
    if (device.receives) this.delete(device.receives);
    const sharers = srq && this.sharers.get(srq);
    if (!srq || !sharers?.delete(device)) return;
    const [heir] = sharers;
    if (heir) this.addSrq(srq, heir.request.receiveCq, heir);
    else if (this.sharers.delete(srq)) this.delete(srq.ring);
  }

  delete(ring: Ring): void {
    const row = this.rows.get(ring);
    if (row === undefined) return;
    ring.onProgress = undefined;
    this.words.fill(0, row * ROW_WORDS, (row + 1) * ROW_WORDS);
    this.rows.delete(ring);
    this.numbers.delete(row);
  }

  close(): void {
    unmap(this.words.buffer as ArrayBuffer);
  }

  private write(ring: Ring, fields: GivensOf<typeof ROW>, noteAt: (word: number) => void): void {
    const row = this.rows.get(ring) ?? this.numbers.add(ring);
    this.rows.set(ring, row);
    const encoded = ROW.encode({ ...ring.place, ...fields, pid: this.pid });
    writeSync(this.file.fd, encoded, 0, ROW.size, FileAt.Ledger + row * ROW.size);
    const note = (): void => noteAt(row * ROW_WORDS);
    // Progress counts once its completions can be seen. Should we die between the two, a request fails twice, not never.
    ring.onProgress = () => this.publisher.afterwards(note);
    note();
  }
}
