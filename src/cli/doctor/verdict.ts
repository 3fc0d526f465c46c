/** A `problem` stops a run. With a `warning` it starts, but is slower or can do less. */
export type Verdict =
  | { readonly status: 'ok'; readonly detail: string; readonly mend: null }
  | { readonly status: 'warning' | 'problem'; readonly detail: string; readonly mend: string };

export const ok = (detail: string): Verdict => ({ status: 'ok', detail, mend: null });
export const warning = (detail: string, mend: string): Verdict => ({ status: 'warning', detail, mend });
export const problem = (detail: string, mend: string): Verdict => ({ status: 'problem', detail, mend });
