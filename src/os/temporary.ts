import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { reasonOf } from './errno.js';

/** TMPDIR as a path that holds in any working folder. A relative one means nothing if ours has been deleted. */
export function temporaryFolder(): string {
  try {
    return resolve(tmpdir());
  } catch {
    return '/tmp';
  }
}

export interface FilledFolder {
  readonly path: string;
  /** Each temporary folder that was tried first, with its fault. */
  readonly passedOver: readonly string[];
}

/**
 * Makes a folder in the first place where `fill` succeeds, and leaves nothing in the others. A daemon can outlive the
 * TMPDIR of the run that started it, and a container may have only /dev/shm to write in. The path has no links.
 */
export function fillTemporaryFolder(fill: (path: string) => void): FilledFolder {
  const passedOver: string[] = [];
  for (const parent of new Set([temporaryFolder(), '/tmp', '/dev/shm'])) {
    let path: string | undefined;
    try {
      path = mkdtempSync(join(realpathSync(parent), 'verbwire-'));
      fill(path);
      return { path, passedOver };
    } catch (error) {
      if (path) rmSync(path, { recursive: true, force: true });
      passedOver.push(`${parent}: ${reasonOf(error)}`);
    }
  }
  throw new Error(`no temporary folder takes the device's files (${passedOver.join('; ')})`);
}
