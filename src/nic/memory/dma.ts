import { Extents, OWN_SPACE } from '../../model/extents.js';
import { CopyBatch, CopyField } from '../../os/copy.js';
import { Arena } from '../../os/memory.js';
import type { Copier, DmaClient } from '../../transport/port.js';
import type { Psn } from '../../wire/psn.js';
import { Converters, isConverted, type Place } from './converters.js';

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
  readonly converters = new Converters();
  private readonly batch = new CopyBatch(MAX_COPIES);
  private readonly clients = new Array<DmaClient | undefined>(MAX_COPIES).fill(undefined);
  private readonly psns = new Int32Array(MAX_COPIES);
  private readonly scratch = new Arena(SCRATCH_BYTES);
  private readonly inScratch = new Extents();
  private transit = new Arena(8);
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
      const fromSpace = from.space(fromIndex);
      const toSpace = to.space(toIndex);
      if (isConverted(fromSpace) || isConverted(toSpace)) {
        const source = { space: fromSpace, address: from.address(fromIndex) + fromDone };
        this.convert(source, { space: toSpace, address: to.address(toIndex) + toDone }, length, client, psn);
      } else {
        this.clients[batch.count] = client;
        this.psns[batch.count] = psn;
        const row = batch.addRow(fromSpace, toSpace, length);
        batch.rows[row + CopyField.From] = from.address(fromIndex) + fromDone;
        batch.rows[row + CopyField.To] = to.address(toIndex) + toDone;
      }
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

  /** Copies now, by way of this process, so that both sides may lie in others. False if that faults. */
  move(from: Extents, to: Extents, length: number, client: DmaClient): boolean {
    if (this.transit.bytes.length < length) this.transit = new Arena(length);
    const own = new Extents();
    own.setWithin(this.transit, 0, length);
    const mover: DmaClient = { onMemoryFault() {}, onSignatureError: (error) => client.onSignatureError?.(error) };
    const copyNow = (source: Extents, target: Extents): boolean => {
      this.copy(source, target, mover, 0);
      this.run();
      return this.faults.every((fault) => fault.client !== mover);
    };
    return copyNow(from, own) && copyNow(own, to);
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

  private convert(from: Place, to: Place, length: number, client: DmaClient | undefined, psn: Psn): void {
    this.run();
    if (!this.converters.copy(from, to, length, client)) this.noteFault(client, psn);
  }

  private noteFault(client: DmaClient | undefined, psn: Psn): void {
    if (client === undefined) this.hasLoadFaulted = true;
    else this.faults.push({ client, psn });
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

  /** Carries out the copies so far. Their faults wait for `finish`. */
  run(): void {
    const { count } = this.batch;
    if (!this.batch.run()) this.collectFaults(count);
  }

  private collectFaults(count: number): void {
    for (let index = 0; index < count; index++) {
      if (this.batch.hasFaultedAt(index)) this.noteFault(this.clients[index], this.psns[index]);
    }
  }
}

export function isInOwnSpace(extents: Extents): boolean {
  for (let index = 0; index < extents.count; index++) if (extents.space(index) !== OWN_SPACE) return false;
  return true;
}
