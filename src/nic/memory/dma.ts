import { Extents, OWN_SPACE } from '../../model/extents.js';
import { CopyBatch, CopyField } from '../../os/copy.js';
import { Arena } from '../../os/memory.js';
import type { Copier, DmaClient } from '../../transport/port.js';
import type { Psn } from '../../wire/psn.js';

const MAX_COPIES = 1024;
const SCRATCH_BYTES = 16_384;

/** Has other processes copy between their memories. The NIC can do that only by way of its own, with two copies. */
export interface CopyDelegate {
  /** Whether a copy of this length is worth asking for. */
  mayTake(length: number): boolean;
  /** False unless all has been copied. */
  copy(from: Extents, to: Extents): boolean;
}

/** The NIC's one way into memory: a list of copies that the addon carries out in one call. */
export class Dma implements Copier {
  delegate: CopyDelegate | undefined = undefined;
  private readonly batch = new CopyBatch(MAX_COPIES);
  private readonly clients = new Array<DmaClient | undefined>(MAX_COPIES).fill(undefined);
  private readonly psns = new Int32Array(MAX_COPIES);
  private readonly scratch = new Arena(SCRATCH_BYTES);
  private readonly inScratch = new Extents();
  private scratchUsed = 0;
  private faults: { client: DmaClient; psn: Psn }[] = [];
  private hasLoadFaulted = false;

  copy(from: Extents, to: Extents, client: DmaClient | undefined, psn: Psn): void {
    const { batch } = this;
    let fromDone = 0;
    let toDone = 0;
    for (let fromIndex = 0, toIndex = 0; fromIndex < from.count && toIndex < to.count; ) {
      if (batch.count === MAX_COPIES) this.run();
      const length = Math.min(from.length(fromIndex) - fromDone, to.length(toIndex) - toDone);
      this.clients[batch.count] = client;
      this.psns[batch.count] = psn;
      const row = batch.addRow(from.space(fromIndex), to.space(toIndex), length);
      batch.rows[row + CopyField.From] = from.address(fromIndex) + fromDone;
      batch.rows[row + CopyField.To] = to.address(toIndex) + toDone;
      fromDone += length;
      toDone += length;
      if (fromDone === from.length(fromIndex)) {
        fromIndex++;
        fromDone = 0;
      }
      if (toDone === to.length(toIndex)) {
        toIndex++;
        toDone = 0;
      }
    }
  }

  copyPayload(from: Extents, to: Extents, client: DmaClient, psn: Psn): boolean {
    if (isInOwnSpace(from)) {
      this.copy(from, to, client, psn);
      return true;
    }
    this.run();
    return this.delegate?.copy(from, to) === true;
  }

  store(from: DataView, to: Extents, client: DmaClient, psn: Psn): void {
    const start = this.reserve(from.byteLength);
    for (let at = 0; at < from.byteLength; at += 4) this.scratch.view.setInt32(start + at, from.getInt32(at));
    this.copy(this.inScratch, to, client, psn);
  }

  load(from: Extents, to: DataView): boolean {
    const start = this.reserve(to.byteLength);
    this.hasLoadFaulted = false;
    this.copy(from, this.inScratch, undefined, 0);
    this.run();
    for (let at = 0; at < to.byteLength; at += 4) to.setInt32(at, this.scratch.view.getInt32(start + at));
    return !this.hasLoadFaulted;
  }

  /** Carries out all copies, and reports faults. Only here, so that no state machine is interrupted by one. True if there was one. */
  finish(): boolean {
    this.run();
    this.scratchUsed = 0;
    if (this.faults.length === 0) return false;
    const { faults } = this;
    this.faults = [];
    for (const { client, psn } of faults) client.onMemoryFault(psn);
    return true;
  }

  private reserve(length: number): number {
    if (this.scratchUsed + length > SCRATCH_BYTES) {
      this.run();
      this.scratchUsed = 0;
    }
    const start = this.scratchUsed;
    this.scratchUsed += length;
    this.inScratch.setWithin(this.scratch, start, length);
    return start;
  }

  private run(): void {
    const { count } = this.batch;
    if (!this.batch.run()) this.collectFaults(count);
  }

  private collectFaults(count: number): void {
    for (let index = 0; index < count; index++) {
      if (!this.batch.hasFaultedAt(index)) continue;
      const client = this.clients[index];
      if (client === undefined) this.hasLoadFaulted = true;
      else this.faults.push({ client, psn: this.psns[index] });
    }
  }
}

export function isInOwnSpace(extents: Extents): boolean {
  for (let index = 0; index < extents.count; index++) if (extents.space(index) !== OWN_SPACE) return false;
  return true;
}
