/** A sweep runs its command once for each case, in a process of its own. This is what the two say to each other. */

import type { TraceReport } from '../../host/control.js';
import type { ClusterSize } from '../../model/cluster.js';
import type { Finding } from '../../model/finding.js';
import type { Outcome } from '../../os/process.js';
import type { RunCommandOptions } from '../run.js';

/** The hidden command of such a process. */
export const CASE_COMMAND = 'sweep-case';

export type CaseOptions = Omit<RunCommandOptions, 'addresses' | 'hosts' | 'manifests'> & Partial<ClusterSize>;

export interface CaseRequest {
  readonly command: string[];
  readonly addresses: readonly string[];
  readonly options: CaseOptions;
  /** The one of `options.fault` that the sweep has added. */
  readonly rule?: string;
  /** Milliseconds. Without it the command may take any time. */
  readonly limit?: number;
}

/** A process that was still there when the time was up. */
export interface Survivor {
  readonly pid: number;
  readonly name: string;
  readonly listensOnTcp: boolean;
}

export interface CaseResult {
  readonly outcome: Outcome;
  readonly milliseconds: number;
  readonly trace: TraceReport;
  readonly findings?: readonly Finding[];
  /** Only if the command did not end by itself. */
  readonly survivors?: readonly Survivor[];
}
