/** The sanitizer, for a driver in the NIC's own thread. It does what the shim does for a stock program. */
import { fileURLToPath } from 'node:url';
import { checkChoice, invalid } from '../model/errors.js';
import { FAILED_VERDICT, type Finding } from '../model/finding.js';
import type { Provider, ProviderCq, ProviderPd, ProviderQp } from '../model/provider.js';
import type { SourceFrame, Stack } from '../model/stack.js';
import type { QueuePair } from '../nic/queues/queue-pair.js';
import { describeFinding, Findings } from '../nic/sanitizer/findings.js';
import { Sanitizer } from '../nic/sanitizer/sanitizer.js';
import { parseSuppressions } from '../nic/sanitizer/suppressions.js';
import { PACKAGE_CODE } from '../os/addon.js';
import type { HostedDriver, NicHost } from './hosted-driver.js';
import { warn } from './nic-options.js';

export interface SanitizeOptions {
  /**
   * Reports misuse that a card would punish, once for each place: to this function, or with `true` to standard error,
   * and then a process that would exit with 0 exits with 66.
   */
  readonly sanitize?: boolean | ((finding: Finding) => void);
  /** Rules as `--suppress` takes them, such as `buffer-changed:sendHeartbeat`. */
  readonly suppress?: readonly string[];
}

const STACK_FRAMES = 40;

function framesIn(text: string): SourceFrame[] {
  return [...text.matchAll(/^ +at (?:async )?(?:(.*?) \()?(.*):(\d+):(\d+)\)?$/gm)].flatMap(
    ([, name, place, line, column]) => {
      const file = place.startsWith('file://') ? fileURLToPath(place) : place;
      if (file.startsWith('node:') || file.startsWith(PACKAGE_CODE)) return [];
      return { module: file, offset: Number(column), ...(name && { function: name }), file, line: Number(line) };
    },
  );
}

/** The text of a stack has passed the program's source maps, which its call sites have not. */
function currentStack(): Stack {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = STACK_FRAMES;
  const id = String(new Error().stack);
  Error.stackTraceLimit = stackTraceLimit;
  return {
    id,
    get frames() {
      return framesIn(id);
    },
  };
}

/** Objects of a driver are handed back to it, so their methods are replaced, and they themselves are not wrapped. */
function wrap<Name extends string, Result>(
  object: Record<Name, (...args: never[]) => Result>,
  name: Name,
  around: (call: () => Result, ...args: never[]) => Result,
): void {
  const method = object[name].bind(object);
  object[name] = (...args) => around(() => method(...args), ...args);
}

class Calls {
  constructor(private readonly host: NicHost) {}

  /** Whatever the NIC makes or notices during the call gets its stack. */
  readonly withStack = <Result>(call: () => Result): Result => {
    const { group } = this.host.run;
    group.callStack = currentStack();
    try {
      return call();
    } finally {
      group.callStack = undefined;
    }
  };

  watchPd(pd: ProviderPd): ProviderPd {
    wrap(pd, 'register', this.withStack);
    wrap(pd, 'createQp', (create: () => ProviderQp) => this.watchQp(create()));
    return pd;
  }

  watchCq(cq: ProviderCq): ProviderCq {
    wrap(cq, 'poll', (poll: () => number, into: Parameters<ProviderCq['poll']>[0]) => {
      const count = poll();
      const stack = count > 0 ? currentStack() : undefined;
      for (const { status, opcode, qpn } of into.slice(0, count))
        this.host.nic.queuePairs.get(qpn)?.sendCq?.checks?.onPolled(status, opcode, qpn, stack);
      return count;
    });
    return cq;
  }

  private watchQp(driver: ProviderQp): ProviderQp {
    const { postedSends, checks } = this.host.nic.queuePairs.get(driver.number) as QueuePair;
    if (checks) checks.maxSend = driver.capacity.maxSend;
    wrap(driver, 'modify', this.withStack);
    wrap(driver, 'destroy', this.withStack);
    // A promise's doorbell would ring only after its caller has gone on, and has perhaps changed the buffer.
    wrap(driver, 'pushSend', (push: () => boolean) => {
      const stack = currentStack();
      const isPosted = push();
      postedSends?.onPosting(stack);
      driver.ringSend();
      postedSends?.onPosted(true);
      if (!isPosted) checks?.onRefused(stack);
      return isPosted;
    });
    return driver;
  }
}

function printAll(findings: Findings, sanitizer: () => Sanitizer): (finding: Finding) => void {
  return (finding) => {
    process.stderr.write(describeFinding(finding));
    if (findings.all.length > 1) return;
    process.once('exit', (code) => {
      for (const line of findings.conclude(sanitizer().counts)) warn(line);
      if (code === 0) process.exitCode = FAILED_VERDICT;
    });
  };
}

/** Wrong options are refused before `open` is called. */
export function openSanitized(options: SanitizeOptions, open: () => HostedDriver & Provider): Provider {
  const { sanitize = false, suppress = [] } = options;
  const findings = new Findings(parseSuppressions(suppress));
  if (typeof sanitize !== 'function' && !checkChoice('sanitize', sanitize, [true, false])) {
    if (suppress.length > 0) throw invalid('suppress needs sanitize');
    return open();
  }
  const driver = open();
  // Not from within the engine, which the caller's function might enter again.
  const show =
    typeof sanitize === 'function'
      ? (finding: Finding) => queueMicrotask(() => sanitize(finding))
      : printAll(findings, () => sanitizer);
  const sanitizer: Sanitizer = new Sanitizer({ onFinding: (finding) => findings.add(finding) && show(finding), warn });
  Object.assign(driver.host.run.group, { sanitizer, wantsStacks: true });
  const calls = new Calls(driver.host);
  wrap(driver, 'createPd', (create: () => ProviderPd) => calls.watchPd(create()));
  wrap(driver, 'createCq', (create: () => ProviderCq) => calls.watchCq(calls.withStack(create)));
  return driver;
}
