/** A rule that is in force, or was until now. */
export interface Fault {
  /** Counted from 1 in each run, and never used twice. */
  readonly id: number;
  /** As it was written. */
  readonly rule: string;
  /** How often it has acted. */
  readonly fired: number;
}

/** Each is answered with the rules that it concerns. One that is refused changes nothing. */
export type FaultCommand =
  | { readonly type: 'add'; readonly rules: readonly string[] }
  | { readonly type: 'remove'; readonly ids: readonly number[] }
  | { readonly type: 'clear' | 'list' };
