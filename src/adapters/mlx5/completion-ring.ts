import { invalid } from '../../model/errors.js';
import type { MirroredRing } from '../../os/mirrored-ring.js';
import { CQ_INDEX_MASK, CqeAt, CqeFlag, CqeOpcode, isCompleted, RecordAt, SOLICITED_ONLY } from './layout.js';
import { mirrorOf, type RingPlace, readRecord, recordOf } from './ring-place.js';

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
  stage: MirroredRing;
  /** Indices of entries. The driver may have consumed more than we have seen. */
  produced = 0;
  consumed = 0;
  onProgress: (() => void) | undefined = undefined;
  private readonly record: MirroredRing;
  private staged = 0;
  /** A driver that does not mark its entries invalid waits for any byte to change, so its first lap goes in one copy. */
  private isInZeroedLap = false;
  private armWord = NEVER_ARMED;
  private isArmed = false;
  private isArmedForAny = false;
  /** One past the last entry that was solicited or an error, or -1. */
  private urgentEnd = -1;

  constructor(
    public place: RingPlace,
    readonly options: CompletionOptions,
  ) {
    this.stage = mirrorOf(place, STAGE_ENTRIES * place.entryBytes);
    this.record = recordOf(place);
    if (!options.onNotify) return;
    this.record.view.setInt32(RecordAt.Arm, NEVER_ARMED);
    this.record.store(RecordAt.Arm, 4);
  }

  /** Makes sure that the next `count` claims succeed, and lie side by side. False if the ring has no such room. */
  reserve(count: number): boolean {
    if (this.staged + count > STAGE_ENTRIES || this.staged + count > this.place.count) this.publishStaged();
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

  /** Sets the opcode of a claimed entry. `flags` are `CqeFlag`s. */
  seal(at: number, opcode: CqeOpcode, flags: number): void {
    const { bytes } = this.stage;
    bytes[at + CqeAt.Ownership] = (bytes[at + CqeAt.Ownership] & CqeFlag.Owner) | (opcode << 4) | flags;
    if (flags & CqeFlag.Solicited || opcode >= CqeOpcode.SendError) this.urgentEnd = this.produced;
  }

  publish(): void {
    this.publishStaged();
    this.onProgress?.();
    if (this.options.onNotify) this.onArmWord(readRecord(this.record)?.getInt32(RecordAt.Arm) ?? this.armWord);
  }

  /** An arm names the consumer's index, and is answered at once if an entry lies beyond that. */
  onArmWord(word: number): void {
    if (word !== this.armWord) {
      // An arm for solicited completions does not narrow one that still waits for any.
      this.isArmedForAny = (this.isArmed && this.isArmedForAny) || !(word & SOLICITED_ONLY);
      this.isArmed = true;
    }
    this.armWord = word;
    if (!this.isArmed) return;
    const unseen = distance(word, this.produced);
    const hasUrgent = this.urgentEnd >= 0 && distance(this.urgentEnd, this.produced) < unseen;
    if (this.isArmedForAny ? unseen === 0 : !hasUrgent) return;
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
    this.publishStaged();
    this.consumed = (this.consumed + 1) & CQ_INDEX_MASK;
    this.place = { ...this.place, address, count };
    this.stage = mirrorOf(this.place, this.stage.bytes.buffer);
  }

  /** Resumes after a daemon that had produced at least `produced` entries. */
  resumeFrom(produced: number): void {
    const { stage } = this;
    const { count, entryBytes } = this.place;
    for (this.produced = produced; ; this.produced = (this.produced + 1) & CQ_INDEX_MASK) {
      const isLoaded = stage.load((this.produced + 1) * entryBytes - 1, 1, 0);
      if (!isLoaded || !isCompleted(stage.bytes[0], this.produced, count)) break;
    }
    this.consumed = (this.produced - count) & CQ_INDEX_MASK;
  }

  private hasRoomFor(count: number): boolean {
    return distance(this.consumed, this.produced) + count <= this.place.count;
  }

  /** VPP writes this record in host order, which is taken if the proper reading shows no progress. */
  readConsumed(): void {
    const record = readRecord(this.record);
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

  private publishStaged(): void {
    const { stage, staged } = this;
    if (staged === 0) return;
    const { count, entryBytes } = this.place;
    const first = this.produced - staged;
    const position = (first & (count - 1)) * entryBytes;
    const length = staged * entryBytes;
    const notOwned = (CqeOpcode.Invalid << 4) | (first & count ? 0 : CqeFlag.Owner);
    if (first === 0) this.isInZeroedLap = this.isZeroed();
    if (this.produced > count) this.isInZeroedLap = false;
    if (this.isInZeroedLap) stage.store(position, length, 0);
    else stage.publish(position, length, entryBytes, notOwned, 0);
    this.staged = 0;
  }

  private isZeroed(): boolean {
    const ownership = mirrorOf(this.place, 1);
    return ownership.load(this.place.entryBytes - 1, 1, 0) && ownership.bytes[0] === 0;
  }
}
