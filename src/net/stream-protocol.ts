/**
 * Bytes over sends. The immediate data of each says what it is: a mark (16 bits), a `Kind` (8) and credits (8).
 * A side starts with `WINDOW` credits, spends one on each message of data, and gets it back when that has been read.
 */
import type { Completion } from '../verbs/completion.js';

export const enum Kind {
  Data,
  Credits,
  End,
  /** All that came before `End` has arrived. An acknowledgement says so too, but a disconnect can overtake it. */
  EndSeen,
}

export interface Header {
  readonly kind: Kind;
  readonly credits: number;
}

/** The most data that one message carries. */
export const SLOT_BYTES = 65_536;
export const WINDOW = 8;

const MARK = 0x7601;

export const encodeHeader = (kind: Kind, credits: number): number => (MARK << 16) | (kind << 8) | credits;

/** Undefined if the message is no part of a stream. */
export function decodeHeader({ opcode, immediate = 0, length }: Completion): Header | undefined {
  const kind = (immediate >> 8) & 0xff;
  const isMarked = opcode === 'receive' && immediate >>> 16 === MARK && kind <= Kind.EndSeen;
  const hasFittingLength = kind === Kind.Data ? length > 0 : length === 0;
  return isMarked && hasFittingLength ? { kind, credits: immediate & 0xff } : undefined;
}
