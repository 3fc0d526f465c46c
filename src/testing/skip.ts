import { checkChoice } from '../model/errors.js';
import { describeLack, FEATURES, type Feature } from '../model/features.js';
import type { Device } from '../verbs/device.js';

/** The device lacks something that the test needs. The message says what. */
export class Skip extends Error {
  override readonly name = 'Skip';
}

export function skipUnlessHas(device: Device, feature: Feature): void {
  if (!device.features.has(checkChoice('a feature', feature, FEATURES))) {
    throw new Skip(describeLack(device.name, feature));
  }
}

interface Skipper {
  skip(reason: string): void;
}

const isSkipper = (context: unknown): context is Skipper => typeof (context as Skipper)?.skip === 'function';

/**
 * Wraps the body of a test so that a `Skip` reaches the runner as one, through the `skip` method of the first argument
 * or of `this`. Where there is none, the test fails with the reason.
 */
export function skippable<Context extends unknown[]>(
  body: (...context: Context) => unknown,
): (...context: Context) => Promise<void> {
  return async function (this: unknown, ...context) {
    try {
      await body.apply(this, context);
    } catch (error) {
      const runner = [context[0], this].find(isSkipper);
      if (!(error instanceof Skip && runner)) throw error;
      runner.skip(error.message);
    }
  };
}
