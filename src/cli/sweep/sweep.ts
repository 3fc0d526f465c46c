/** Runs the command cleanly, and then once for each case. */
import { SingleBar } from 'cli-progress';
import type { TraceReport } from '../../host/control.js';
import { MOST_TRACED } from '../../nic/observation/trace.js';
import type { CaseRequest } from './case.js';
import { findProblem, judge } from './judge.js';
import { type Case, planCases } from './plan.js';
import { isBug, type JudgedCase } from './results.js';
import type { Runner } from './runner.js';
import { lastLines } from './text.js';

/** On standard error: a bar on a terminal, and else a line now and then. */
const PROGRESS = {
  format: '[{bar}] {value}/{total} cases, bugs: {bugs}',
  barsize: 30,
  clearOnComplete: true,
  // Otherwise a sweep that is killed leaves the terminal without wrapping.
  linewrap: true,
  noTTYOutput: true,
  notTTYSchedule: 30_000,
};

const QUOTED_LINES = 20;

const limitAfter = (cleanMilliseconds: number): number => 3 * cleanMilliseconds + 5000;

export class Sweep {
  planned: readonly Case[] = [];
  private readonly judged = new Map<Case, JudgedCase>();
  /** Those that did not pass although their rule never fired. A neighbour may have disturbed them. */
  private readonly doubtful: Case[] = [];
  private clean!: TraceReport;
  private limit = 0;

  /** `request` is that of the clean run. */
  constructor(
    private readonly runner: Runner,
    private readonly request: CaseRequest,
  ) {}

  /** Those that have ended, in the order of the plan. */
  get cases(): JudgedCase[] {
    return this.planned.flatMap((each) => this.judged.get(each) ?? []);
  }

  /** It returns early once the runner is stopped. */
  async run(jobs: number): Promise<void> {
    if (!(await this.learn())) return;
    const progress = new SingleBar(PROGRESS);
    const work = async (queue: Case[]): Promise<void> => {
      for (let next = queue.shift(); next && (await this.runCase(next)); next = queue.shift())
        progress.update(this.judged.size, { bugs: this.cases.filter(isBug).length });
    };
    const queue = [...this.planned];
    progress.start(this.planned.length, 0, { bugs: 0 });
    const workers = Array.from({ length: jobs }, () => work(queue));
    try {
      await Promise.all(workers);
      await work(this.doubtful.splice(0));
    } finally {
      this.runner.stop();
      await Promise.allSettled(workers);
      progress.stop();
    }
  }

  private async learn(): Promise<boolean> {
    const clean = await this.runner.run(this.request);
    if (!clean) return false;
    const problem = findProblem(clean);
    const refuse = (why: string): Error => new Error([why, ...lastLines(clean.output, QUOTED_LINES)].join('\n'));
    if (problem) throw refuse(`the clean run fails, so there is nothing to sweep: ${problem.reason}`);
    const { sites } = clean.trace;
    if (sites.length === 0) throw refuse('the clean run has made no RDMA call, so there is nothing to sweep');
    if (sites.length > MOST_TRACED)
      throw new Error(`the command has more than ${MOST_TRACED} places; sweep it in parts`);
    this.planned = planCases(clean.trace);
    this.clean = clean.trace;
    this.limit = this.request.limit ?? limitAfter(clean.milliseconds);
    return true;
  }

  private async runCase(planned: Case): Promise<boolean> {
    const { rule } = planned;
    const { capture, summary, expect, fault = [], ...settings } = this.request.options;
    const options = { ...settings, fault: [...fault, rule] };
    const result = await this.runner.run({ ...this.request, options, rule, limit: this.limit });
    if (!result) return false;
    const { milliseconds, output, trace } = result;
    this.judged.set(planned, { ...planned, ...judge(planned, result, this.clean), milliseconds, output });
    const hasFired = trace.rules.some((each) => each.rule === rule && each.fired > 0);
    if (!hasFired && findProblem(result)) this.doubtful.push(planned);
    return true;
  }
}
