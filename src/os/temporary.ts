import { accessSync, constants } from 'node:fs';
import { tmpdir } from 'node:os';

function isWritable(folder: string): boolean {
  try {
    accessSync(folder, constants.W_OK | constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** A daemon can outlive the TMPDIR of the run that started it, and a container may have only /dev/shm to write in. */
export const temporaryFolder = (): string | undefined => [tmpdir(), '/tmp', '/dev/shm'].find(isWritable);
