import { randomInt } from 'node:crypto';
import { Gid } from '../../model/gid.js';
import { parseFaults } from '../../nic/faults/rules.js';
import { describeCounts } from '../../nic/faults/trigger.js';
import { openCaptureFile } from '../../nic/observation/capture.js';
import type { Limits } from '../../os/limits.js';
import { closeAll } from '../../os/local-socket.js';
import type { HostRequest, RunEntry, RunReport } from '../control.js';
import { suspectLimits } from '../daemon-limits.js';
import { checkAddresses } from '../devices.js';
import { openUplink, type UplinkOptions } from '../uplink.js';
import { beginRun, type DaemonConnection, type Delivery } from './connection.js';

export const DEFAULT_ADDRESS = Gid.parse('127.0.0.1');

/** A daemon that is stopped must not keep a finished run from ending. */
const END_MS = 10_000;

/** The options that every command which begins a run takes. */
export interface RunOptions extends UplinkOptions {
  /** One for each device. */
  readonly addresses: readonly Gid[];
  /** Of a cluster. */
  readonly hosts?: readonly HostRequest[];
  readonly link: 'auto' | 'udp';
  readonly fault?: readonly string[];
  readonly seed?: number;
  readonly capture?: string;
  readonly strict?: boolean;
  readonly explain?: boolean;
  /** Its programs tell the stack of each call. */
  readonly stacks?: boolean;
  readonly sanitize?: boolean;
  warn(text: string): void;
}

/** Whether a run must have the UDP port. One that asks for nothing can do with traffic within its NIC. */
export const needsPort = ({ addresses, link }: Pick<RunOptions, 'addresses' | 'link'>): boolean =>
  link === 'udp' || addresses.some((address) => !address.equals(DEFAULT_ADDRESS));

/** A command's side of its run on a daemon. */
export class LaunchedRun {
  /** Gets each message but warnings, and nothing once the daemon has died. */
  onMessage: (message: Delivery | undefined) => void = (message) => closeAll(message?.fds ?? []);
  /** Those of the findings, once the run has ended. */
  counts: readonly number[] | undefined = undefined;
  private onEnded: (() => void) | undefined = undefined;
  private hasDied = false;
  private report: RunReport | undefined = undefined;
  private hasLiveFaults = false;

  private constructor(
    readonly connection: DaemonConnection,
    readonly id: number,
    /** Holds the device's part of /sys and /dev. */
    readonly root: string,
    /** The same for each host of a cluster, or else once. */
    readonly entries: readonly RunEntry[],
    private readonly options: RunOptions & { seed: number; limits?: Limits },
  ) {
    connection.onMessage = (message) => this.receive(message);
  }

  /** Starts the daemon if need be. Wrong options are refused before anything is started or written. */
  static async begin(options: RunOptions): Promise<LaunchedRun> {
    const {
      addresses,
      hosts,
      adapter,
      link,
      fault: faults = [],
      seed = randomInt(2 ** 31),
      capture,
      strict,
      explain,
      stacks,
      sanitize,
    } = options;
    checkAddresses(addresses);
    parseFaults(faults);
    const files = openUplink(options);
    if (capture !== undefined) files.capture = openCaptureFile(capture);
    const request = {
      hosts,
      adapter,
      link,
      faults,
      seed,
      strict,
      explain,
      stacks,
      sanitize,
      needsPort: needsPort(options),
    };
    const { connection, run, root, entries, linkProblem, limits } = await beginRun(addresses, request, files).finally(
      () => closeAll(Object.values(files)),
    );
    if (linkProblem !== undefined)
      options.warn(`${linkProblem}. Until then only programs on this NIC reach each other`);
    return new LaunchedRun(connection, run, root, entries, { ...options, seed, limits });
  }

  /** Waits until the capture is complete and all explanations are out, and says how often each rule fired. */
  async end(wantsReport = false): Promise<RunReport | undefined> {
    const { fault = [], capture, replay, explain, strict } = this.options;
    this.connection.drain();
    const hasFaults = fault.length > 0 || this.hasLiveFaults;
    const isPlain = !hasFaults && (capture ?? replay) === undefined && !explain && !strict && !wantsReport;
    if (this.hasDied || isPlain) return undefined;
    await new Promise<void>((resolve) => {
      this.onEnded = resolve;
      this.connection.send({ type: 'end' });
      setTimeout(resolve, END_MS).unref();
    });
    return this.report;
  }

  private receive(message: Delivery | undefined): void {
    const { addresses, seed, limits, warn } = this.options;
    if (message?.type === 'warning') {
      warn(message.text);
    } else if (message?.type === 'has-faults') {
      this.hasLiveFaults = true;
    } else if (message?.type === 'ended') {
      this.report = message.report;
      this.counts = message.counts;
      for (const line of describeCounts(message.report.faults, seed)) warn(line);
      if (message.hasShuffled) warn(`SRD was reordered by --seed ${seed}`);
      this.onEnded?.();
    } else {
      this.hasDied = message === undefined;
      const failed = addresses.length === 1 ? 'the device has' : 'the devices have';
      if (this.hasDied)
        warn(`the daemon for ${addresses.join(', ')} has died${suspectLimits(limits)}, so ${failed} failed`);
      this.onMessage(message);
      if (this.hasDied) this.onEnded?.();
    }
  }
}
