import { checkChoice, checkRange } from '../model/errors.js';
import { parseFaults } from '../nic/faults/rules.js';
import type { Nic } from '../nic/nic.js';
import { Capture, openCaptureFile } from '../nic/observation/capture.js';
import { Run } from '../nic/run.js';

/** What the flags of `verbwire run` do for a program, for a device. */
export interface RunOptions {
  /** Rules as `--fault` takes them, such as `drop=2%`. */
  readonly faults?: readonly string[];
  /** Makes the rules' choices repeatable. */
  readonly seed?: number;
  /** The path of a pcapng file, which is complete after every packet. */
  readonly capture?: string;
  /** Behave as the least forgiving hardware does. */
  readonly strict?: boolean;
  /** One line for each error completion and dropped packet: to this function, or with `true` to standard error. */
  readonly explain?: boolean | ((line: string) => void);
}

/** How to set up a software NIC. */
export interface NicOptions extends RunOptions {
  /** An IP address of this machine, whose UDP port 4791 the NIC takes. By default, a free loopback address. */
  readonly address?: string;
  /** With `udp`, traffic to other NICs goes as real datagrams and never through shared memory. Default `auto`. */
  readonly link?: 'auto' | 'udp';
}

export const RUN_OPTIONS: readonly (keyof RunOptions)[] = ['faults', 'seed', 'capture', 'strict', 'explain'];
export const NIC_OPTIONS: readonly (keyof NicOptions)[] = ['address', 'link', ...RUN_OPTIONS];

export function warn(text: string): void {
  process.stderr.write(`verbwire: ${text}\n`);
}

/** @internal `now` is the Unix time, in milliseconds, that a capture gives to this moment. */
export function beginRun(nic: Nic, options: NicOptions, now = Date.now()): Run {
  const { link = 'auto', faults = [], seed = nic.random(), capture, strict = false, explain = false } = options;
  const print = typeof explain === 'function' ? explain : warn;
  return Run.begin(nic, {
    link: checkChoice('link', link, ['auto', 'udp'] as const),
    faults: parseFaults(faults),
    seed: checkRange('seed', seed, 0, 0xffffffff),
    strict: checkChoice('strict', strict, [true, false]),
    // Not from within the engine, which the caller's function might enter again.
    explain:
      explain === print || checkChoice('explain', explain, [true, false])
        ? (line) => queueMicrotask(() => print(line))
        : undefined,
    capture: capture === undefined ? undefined : new Capture(openCaptureFile(capture), nic.engine.clock, now, warn),
  });
}
