/**
 * Compressed completions. A session of n takes n slots: the first is a title with all that they share, and each has
 * only its hash and its length, in arrays of eight. The first array follows the title; the others lie 8, 16… past it.
 */
import { Status } from '../../model/codes.js';
import type { DeviceCompletion } from '../../nic/seam.js';
import { CqeAt, CqeFlag, CqeOpcode } from './layout.js';

/** Of `enum mlx5dv_cqe_comp_res_format`. */
export const HASH_FORMAT = 1;
export const LONGEST_SESSION = 64;

export const enum MiniAt {
  Hash = 0,
  Length = 4,
  End = 8,
}

/** Where the entry for a session's completion `index` lies, counted from the start of the title. */
export const miniOffset = (index: number): number =>
  (index < 8 ? CqeAt.End : (index & ~7) * CqeAt.End) + (index & 7) * MiniAt.End;

/** Compresses the completions of similar frames while they are staged. A session that is published is never extended. */
export class Compressor {
  private titleAt = 0;
  /** The length of the session so far. 0 if the last entry was not a frame. */
  private count = 0;
  private qpn = 0;
  private frameFlags = 0;
  private flowTag = 0;

  constructor(private readonly stage: DataView) {}

  /** Called for every entry that is claimed. True if it joined a session, and false if it is to be written in full. */
  compress(at: number, completion: DeviceCompletion): boolean {
    const { count } = this;
    const frameFlags = completion.status === Status.Success ? completion.frameFlags : 0;
    const isNext = count > 0 && count < LONGEST_SESSION && at === this.titleAt + count * CqeAt.End;
    const isAlike =
      frameFlags === this.frameFlags && completion.qpn === this.qpn && completion.flowTag === this.flowTag;
    if (isNext && isAlike && this.isOnLapOfTitle(at)) {
      this.extend(at, completion);
      return true;
    }
    this.titleAt = at;
    this.count = frameFlags === 0 ? 0 : 1;
    this.qpn = completion.qpn;
    this.frameFlags = frameFlags;
    this.flowTag = completion.flowTag;
    return false;
  }

  /** DPDK's vector code reads a session as one run of memory, so none may cross the ring's end. */
  private isOnLapOfTitle(at: number): boolean {
    const { stage, titleAt } = this;
    return !((stage.getUint8(at + CqeAt.Ownership) ^ stage.getUint8(titleAt + CqeAt.Ownership)) & CqeFlag.Owner);
  }

  private extend(at: number, { hash, length }: DeviceCompletion): void {
    const { stage, titleAt } = this;
    stage.setUint8(at + CqeAt.Ownership, stage.getUint8(at + CqeAt.Ownership) | (CqeOpcode.Invalid << 4));
    if (this.count === 1) {
      this.writeMini(0, stage.getInt32(titleAt + CqeAt.Hash), stage.getInt32(titleAt + CqeAt.Length));
      stage.setUint8(titleAt + CqeAt.Ownership, stage.getUint8(titleAt + CqeAt.Ownership) | CqeFlag.Compressed);
    }
    this.writeMini(this.count++, hash, length);
    stage.setInt32(titleAt + CqeAt.Length, this.count);
  }

  private writeMini(index: number, hash: number, length: number): void {
    const at = this.titleAt + miniOffset(index);
    this.stage.setInt32(at + MiniAt.Hash, hash);
    this.stage.setInt32(at + MiniAt.Length, length);
  }
}
