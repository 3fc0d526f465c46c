import type { SourceFrame } from './stack.js';

/** The status of a run whose program has passed, and which has a finding or has not met an expectation. */
export const FAILED_VERDICT = 66;

export const FINDING_KINDS = [
  'stale-region',
  'buffer-changed',
  'missing-fence',
  'freed-memory',
  'read-depth',
  'cq-overrun',
  'unacked-events',
  'never-signaled',
  'wrong-key',
] as const;

export type FindingKind = (typeof FINDING_KINDS)[number];

/** A call that has a part in a finding. */
export interface FindingCall {
  /** Such as `posted` or `registered`. */
  readonly role: string;
  /** From the innermost frame. */
  readonly stack: readonly SourceFrame[];
}

/** A misuse that the sanitizer has seen. Its stack is empty if no call is known. */
export interface Finding extends FindingCall {
  readonly kind: FindingKind;
  /** What has happened, the first time, and what a card would do. */
  readonly message: string;
  /** How often it has happened at this place. */
  readonly count: number;
  readonly related: readonly FindingCall[];
}
