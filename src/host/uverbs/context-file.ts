/** The file in memory that a program maps through its command descriptor: a family's part, then the ring directory. */
import { constants } from 'node:os';
import { SystemError } from '../../os/addon.js';
import { softLimit } from '../../os/limits.js';
import { PAGE_BYTES, SharedMemory } from '../../os/memory.js';

/** Only pages that are touched take memory, so the file is as large as `ulimit -f` allows. */
const fileBytes = (): number => wholePages(Math.min(2 ** 50, softLimit('f')));

const wholePages = (bytes: number): number => bytes - (bytes % PAGE_BYTES);

export const createContextFile = (): SharedMemory => SharedMemory.create('verbwire-context', fileBytes());

export const familyBytes = (size = fileBytes()): number => wholePages((size / 8) * 7);

/** Refuses to let the family's part reach this far, if the file is too short. */
export function checkRoom(end: number): void {
  if (end > familyBytes()) throw new SystemError('mmap', -constants.errno.EFBIG);
}
