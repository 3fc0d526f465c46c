/** Runs the conformance cases on one device, each with a fixture of its own. */
import type { OpenOptions } from '../open.js';
import type { Case } from './cases/case.js';
import { type Devices, Fixture, openDevices } from './fixture.js';
import { Skip } from './skip.js';

export interface Outcome {
  readonly group: string;
  readonly name: string;
  readonly status: 'passed' | 'failed' | 'skipped';
  /** Why it failed or was skipped. */
  readonly reason?: string;
  readonly milliseconds: number;
}

export class Conformance implements Disposable {
  private constructor(
    private readonly options: OpenOptions,
    private devices: Devices,
  ) {}

  static async open(options: OpenOptions): Promise<Conformance> {
    return new Conformance(options, await openDevices(options));
  }

  get deviceName(): string {
    return this.devices[0].name;
  }

  async run({ group, name, seconds, body }: Case): Promise<Outcome> {
    const start = performance.now();
    const outcome = (status: Outcome['status'], reason?: string): Outcome => ({
      group,
      name,
      status,
      reason,
      milliseconds: Math.round(performance.now() - start),
    });
    try {
      if (this.devices[0].closed) this.devices = await openDevices(this.options);
      using fixture = new Fixture(this.devices, false);
      await within(seconds, body(fixture));
    } catch (error) {
      if (error instanceof Skip) return outcome('skipped', error.message);
      // The devices are opened anew, so that what this case has left behind cannot fail the next.
      return outcome('failed', [error, ...this.closeDevices()].map(describe).join('\n'));
    }
    return outcome('passed');
  }

  [Symbol.dispose](): void {
    const [error] = this.closeDevices();
    if (error) throw error;
  }

  private closeDevices(): unknown[] {
    return this.devices.flatMap((device) => {
      try {
        device.closeAll();
        return [];
      } catch (error) {
        return [error];
      }
    });
  }
}

function within(seconds: number, work: Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`it did not end within ${seconds} s`)), 1000 * seconds);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** When tear-down fails after the case has, the case's own error comes first. */
function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if ('suppressed' in error && 'error' in error) return `${describe(error.suppressed)}\n${describe(error.error)}`;
  return error.message.trim();
}
