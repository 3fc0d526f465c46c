import { invalid } from '../../model/errors.js';
import { Arena } from '../../os/memory.js';
import { planRead, planWrite, type RingPlace, readRecord, transfer } from './driver-memory.js';
import { CQ_INDEX_MASK, CqeAt, CqeFlag, CqeOpcode, isCompleted, RecordAt, SOLICITED_ONLY } from './layout.js';

/** The most entries that go to the driver in one copy. */
export const STAGE_ENTRIES = 128;

/** No driver writes this, whereas its first arm may well be all zeros. */
const NEVER_ARMED = -1;

const distance = (from: number, to: number): number => (to - from) & CQ_INDEX_MASK;

export interface CompletionOptions {
  readonly ignoresOverrun: boolean;
  /** Absent if nobody can wait for the queue. It is called once for each arming. */
  readonly onNotify: (() => void) | undefined;
}

/** The device's end of a completion queue. Entries are put together in `stage`, and can be changed until `publish`. */
export class CompletionRing {
  readonly stage: Arena;
  /** Indices of entries. The driver may have consumed more than we have seen. */
  produced = 0;
  consumed = 0;
  onProgress: (() => void) | undefined = undefined;
  private staged = 0;
  private armWord = NEVER_ARMED;
  private isArmed = false;
  /** One past the last entry that was solicited or an error, or -1. */
  private urgentEnd = -1;

  constructor(
    public place: RingPlace,
    readonly options: CompletionOptions,
  ) {
    this.stage = new Arena(STAGE_ENTRIES * place.entryBytes);
    if (!options.onNotify) return;
    this.stage.view.setInt32(0, NEVER_ARMED);
    planWrite(place.space, place.record + RecordAt.Arm, this.stage, 0, 4);
    transfer();
    this.stage.view.setInt32(0, 0);
  }

  /** Makes sure that the next `count` claims succeed, and lie side by side. False if the ring has no such room. */
  reserve(count: number): boolean {
    if (this.staged + count > STAGE_ENTRIES || this.staged + count > this.place.count) this.copyOut();
    if (this.options.ignoresOverrun || this.hasRoomFor(count)) return true;
    this.readConsumed();
    return this.hasRoomFor(count);
  }

  /** Where in `stage` the 64 zeroed bytes of the next entry lie, or -1 if the ring is full. */
  claim(): number {
    if (!this.reserve(1)) return -1;
    const { view } = this.stage;
    const at = ++this.staged * this.place.entryBytes - CqeAt.End;
    for (let offset = 0; offset < CqeAt.End; offset += 8) view.setFloat64(at + offset, 0);
    view.setUint8(at + CqeAt.Ownership, this.produced & this.place.count ? CqeFlag.Owner : 0);
    this.produced = (this.produced + 1) & CQ_INDEX_MASK;
    return at;
  }

  /** Says what a claimed entry is. `flags` are `CqeFlag`s. */
  seal(at: number, opcode: CqeOpcode, flags: number): void {
    const { bytes } = this.stage;
    bytes[at + CqeAt.Ownership] = (bytes[at + CqeAt.Ownership] & CqeFlag.Owner) | (opcode << 4) | flags;
    if (flags & CqeFlag.Solicited || opcode >= CqeOpcode.SendError) this.urgentEnd = this.produced;
  }

  publish(): void {
    this.copyOut();
    this.onProgress?.();
    if (this.options.onNotify) this.onArmWord(readRecord(this.place)?.getInt32(RecordAt.Arm) ?? this.armWord);
  }

  /** An arm names the consumer's index, and is answered at once if an entry lies beyond that. */
  onArmWord(word: number): void {
    if (word !== this.armWord) this.isArmed = true;
    this.armWord = word;
    if (!this.isArmed) return;
    const unseen = distance(word, this.produced);
    const hasUrgent = this.urgentEnd >= 0 && distance(this.urgentEnd, this.produced) < unseen;
    if (word & SOLICITED_ONLY ? !hasUrgent : unseen === 0) return;
    this.isArmed = false;
    this.options.onNotify?.();
  }

  /** Ends the old ring with a marker. The driver then copies what it has not read, one place further on. */
  moveTo(address: number, count: number): void {
    this.readConsumed();
    const unread = distance(this.consumed, this.produced);
    if (unread >= Math.min(count, this.place.count)) {
      throw invalid(`the queue holds ${unread} entries, so it cannot change its size to ${count - 1}`);
    }
    this.seal(this.claim(), CqeOpcode.Resized, 0);
    this.copyOut();
    this.consumed = (this.consumed + 1) & CQ_INDEX_MASK;
    this.place = { ...this.place, address, count };
  }

  /** Takes over from a device that had produced at least so many. */
  resumeFrom(produced: number): void {
    const { space, address, count, entryBytes } = this.place;
    for (this.produced = produced; ; this.produced = (this.produced + 1) & CQ_INDEX_MASK) {
      planRead(space, address + ((this.produced & (count - 1)) + 1) * entryBytes - 1, this.stage, 0, 1);
      if (!transfer() || !isCompleted(this.stage.bytes[0], this.produced, count)) break;
    }
    this.consumed = (this.produced - count) & CQ_INDEX_MASK;
  }

  private hasRoomFor(count: number): boolean {
    return distance(this.consumed, this.produced) + count <= this.place.count;
  }

  /** VPP writes this record in host order, which is taken if the proper reading shows no progress. */
  private readConsumed(): void {
    const record = readRecord(this.place);
    if (record && !this.consumeTo(record.getInt32(RecordAt.Consumed))) {
      this.consumeTo(record.getInt32(RecordAt.Consumed, true));
    }
  }

  private consumeTo(index: number): boolean {
    const progress = distance(this.consumed, index);
    if (progress === 0 || progress > distance(this.consumed, this.produced)) return false;
    this.consumed = index & CQ_INDEX_MASK;
    return true;
  }

  /** A driver reads in order, so the first entry's last byte hides them all until it is written, last. */
  private copyOut(): void {
    const { stage, staged } = this;
    if (staged === 0) return;
    const { space, address, count, entryBytes } = this.place;
    const slot = (this.produced - staged) & (count - 1);
    const first = address + slot * entryBytes;
    const beforeEnd = Math.min(staged, count - slot) * entryBytes;
    planWrite(space, first + entryBytes, stage, entryBytes, beforeEnd - entryBytes);
    planWrite(space, address, stage, beforeEnd, staged * entryBytes - beforeEnd);
    // Adjacent copies are joined into one, whose bytes land in any order. These three never are.
    planWrite(space, first + 1, stage, 1, entryBytes - 2);
    planWrite(space, first, stage, 0, 1);
    planWrite(space, first + entryBytes - 1, stage, entryBytes - 1, 1);
    transfer();
    this.staged = 0;
  }
}
