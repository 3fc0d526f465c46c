/** What a run comes to: its summary, and whether that turns a program's success into a failure. */
import { closeSync, constants, fstatSync, ftruncateSync, openSync, writeFileSync } from 'node:fs';
import { invalid } from '../../model/errors.js';
import { reasonOf } from '../../nic/observation/capture-file.js';
import type { Outcome } from '../../os/process.js';
import type { RunReport } from '../control.js';

/** The status of a run whose program has passed, and which has a finding or has not met an expectation. */
export const FAILED_VERDICT = 66;

export type Expectation = 'traffic' | 'faults';

export interface VerdictOptions {
  readonly summary?: string;
  readonly expect?: readonly Expectation[];
  readonly explain?: boolean;
  warn(text: string): void;
}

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
  private readonly fd: number | undefined;

  /** It refuses a summary that cannot be written. */
  constructor(private readonly options: VerdictOptions) {
    this.fd = options.summary === undefined ? undefined : openSummary(options.summary);
  }

  get needsReport(): boolean {
    return this.fd !== undefined || this.options.expect !== undefined;
  }

  /** The program is about to start. An earlier run's summary must not pass for its own. */
  begin(): void {
    if (this.fd === undefined) return;
    const file = fstatSync(this.fd);
    const isOutput = [1, 2].map((fd) => fstatSync(fd)).some(({ dev, ino }) => dev === file.dev && ino === file.ino);
    if (file.isFile() && !isOutput) ftruncateSync(this.fd);
  }

  /** Writes the summary, and returns how the run is to end. There is no report if the daemon has died. */
  conclude(outcome: Outcome, report: RunReport | undefined): Outcome {
    const { expect = [], explain, warn } = this.options;
    const silence = explain && report && !expect.includes('traffic') && describeSilence(report);
    if (silence) warn(silence);
    const unmet = expect.flatMap((name) => {
      const problem = report ? CHECKS[name](report) : 'the daemon has not said what the run did';
      return problem === undefined ? [] : `--expect ${name} is not met: ${problem}`;
    });
    for (const line of unmet) warn(line);
    const isWritten = this.write({ ...(report ?? UNKNOWN), findings: [] });
    if (outcome.code !== 0) return outcome;
    return { code: unmet.length > 0 ? FAILED_VERDICT : isWritten ? 0 : 1, signal: null };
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
