/** What a run comes to: its summary, and whether that turns a program's success into a failure. */

import { closeSync, constants, fstatSync, ftruncateSync, openSync, readSync, writeFileSync } from 'node:fs';
import { invalid } from '../../model/errors.js';
import { FAILED_VERDICT, type Finding, type FindingCall } from '../../model/finding.js';
import type { StackFrame } from '../../model/stack.js';
import { describeFinding, Findings } from '../../nic/sanitizer/findings.js';
import { parseSuppressions, rulesInFile, type Suppression } from '../../nic/sanitizer/suppressions.js';
import { reasonOf } from '../../os/errno.js';
import type { Outcome } from '../../os/process.js';
import { Symbolizer } from '../../os/symbols.js';
import type { RunReport } from '../control.js';

export type Expectation = 'traffic' | 'faults';

export interface VerdictOptions {
  readonly summary?: string;
  readonly expect?: readonly Expectation[];
  readonly explain?: boolean;
  readonly sanitize?: boolean;
  readonly suppress?: readonly string[];
  /** Files of such rules. */
  readonly suppressions?: readonly string[];
  warn(text: string): void;
  /** Gets them at the end. The status tells of them only if the program has passed. */
  onFindings?(findings: readonly Finding[]): void;
}

const LARGEST_SUPPRESSIONS = 2 ** 20;

/** A daemon that has died takes its figures with it. */
const UNKNOWN = { packets: null, calls: null, faults: null, leftOpen: null };

const cannotWrite = (path: string, error: unknown): string => `cannot write the summary ${path}: ${reasonOf(error)}`;

function openSummary(path: string): number {
  if (path === '') throw invalid('the summary needs the path of a file');
  if (path === '-') throw invalid('summary is "-"; for standard output write /dev/stdout');
  try {
    return openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_APPEND);
  } catch (error) {
    // A socket cannot be opened again, and Node and systemd give their children sockets.
    const fd = ['/dev/stdout', '/dev/stderr'].indexOf(path) + 1;
    if (fd > 0) return fd;
    throw invalid(cannotWrite(path, error));
  }
}

function readRules(path: string): string[] {
  try {
    const fd = openSync(path, 'r');
    const text = Buffer.alloc(LARGEST_SUPPRESSIONS + 1);
    let length = 0;
    for (let read = 1; read > 0; length += read) read = readSync(fd, text, length, text.length - length, null);
    closeSync(fd);
    if (length === text.length) throw invalid(`it has more than ${LARGEST_SUPPRESSIONS} bytes`);
    return rulesInFile(text.toString('utf8', 0, length));
  } catch (error) {
    throw invalid(`cannot read the suppressions ${path}: ${reasonOf(error)}`);
  }
}

function readSuppressions({ sanitize, suppress = [], suppressions = [] }: VerdictOptions): Suppression[] {
  if (!sanitize && suppress.length + suppressions.length > 0) throw invalid('suppressions need --sanitize');
  return parseSuppressions([...suppress, ...suppressions.flatMap(readRules)]);
}

/** The frames in which libc starts a program or a thread say nothing, and their symbols take long to read. */
function withoutStart(frames: readonly StackFrame[]): readonly StackFrame[] {
  const isInLibc = frames.map(({ module }) => /\/libc[.-][^/]*$/.test(module));
  const last = isInLibc.lastIndexOf(true);
  return last >= 0 && last >= frames.length - 2 ? frames.slice(0, isInLibc.lastIndexOf(false, last) + 1) : frames;
}

function describeSilence({ packets, calls }: RunReport): string | undefined {
  if (packets > 0) return undefined;
  return calls.open_device ? 'the run has sent no RDMA packet' : 'no program of the run has opened the device';
}

function describeUnfired({ faults }: RunReport): string | undefined {
  const rules = faults.flatMap(({ rule, fired }) => (fired === 0 ? rule : []));
  if (faults.length === 0) return 'the run had no fault rule';
  return rules.length > 0 ? `${rules.join(' and ')} never fired` : undefined;
}

const CHECKS = { traffic: describeSilence, faults: describeUnfired };

export class Verdict {
  private readonly findings: Findings;
  private readonly symbolizer: Symbolizer;
  private readonly fd: number | undefined;

  /** It refuses a wrong suppression, and a summary that cannot be written. */
  constructor(private readonly options: VerdictOptions) {
    this.findings = new Findings(readSuppressions(options));
    this.symbolizer = new Symbolizer(options.warn);
    this.fd = options.summary === undefined ? undefined : openSummary(options.summary);
  }

  get needsReport(): boolean {
    return this.fd !== undefined || this.options.expect !== undefined || this.options.sanitize === true;
  }

  /** The program is about to start. An earlier run's summary must not pass for its own. */
  begin(): void {
    if (this.fd === undefined) return;
    const file = fstatSync(this.fd);
    const isOutput = [1, 2].map((fd) => fstatSync(fd)).some(({ dev, ino }) => dev === file.dev && ino === file.ino);
    if (file.isFile() && !isOutput) ftruncateSync(this.fd);
  }

  onFinding(raw: Finding): void {
    const resolve = (call: FindingCall): FindingCall => ({
      ...call,
      stack: this.symbolizer.resolve(withoutStart(call.stack)),
    });
    const finding = { ...raw, ...resolve(raw), related: raw.related.map(resolve) };
    if (this.findings.add(finding)) process.stderr.write(describeFinding(finding));
  }

  /** Writes the summary, and returns how the run is to end. There is no report if the daemon has died. */
  conclude(outcome: Outcome, report: RunReport | undefined, counts?: readonly number[]): Outcome {
    const { expect = [], explain, warn } = this.options;
    const silence = explain && report && !expect.includes('traffic') && describeSilence(report);
    if (silence) warn(silence);
    const unmet = expect.flatMap((name) => {
      const problem = report ? CHECKS[name](report) : 'the daemon has not said what the run did';
      return problem === undefined ? [] : `--expect ${name} is not met: ${problem}`;
    });
    for (const line of [...this.findings.conclude(counts), ...unmet]) warn(line);
    const findings = this.findings.all;
    this.options.onFindings?.(findings);
    const isWritten = this.write({ ...(report ?? UNKNOWN), findings });
    if (outcome.code !== 0) return outcome;
    return { code: unmet.length + findings.length > 0 ? FAILED_VERDICT : isWritten ? 0 : 1, signal: null };
  }

  private write(summary: object): boolean {
    const { fd, options } = this;
    if (fd === undefined) return true;
    try {
      writeFileSync(fd, `${JSON.stringify(summary, undefined, 2)}\n`);
      closeSync(fd);
      return true;
    } catch (error) {
      options.warn(cannotWrite(options.summary as string, error));
      return false;
    }
  }
}
