/** A daemon inherits the hard resource limits of the run that starts it, and serves later runs under them too. */

import { constants } from 'node:os';
import { closeDescriptor, errorCodeOf, SystemError, syscall } from '../os/addon.js';
import { F_DUPFD_CLOEXEC } from '../os/constants.js';
import {
  describeLimit,
  hardLimits,
  hasRoomForThreads,
  LIMITS,
  type Limit,
  type Limits,
  softLimit,
  UNLIMITED,
} from '../os/limits.js';

/** Enough for the rings of a small program, which lie in a file in memory. */
const LEAST_FILE_BYTES = 512 << 10;
/** Those of Node, which hangs or aborts if it cannot have them, and one for the program. */
const THREADS = 12;
/** Kept free, so that the daemon can still accept a client and tell it why it is refused. */
const SPARE_DESCRIPTORS = 8;
/** Every process has these two limits. From here on they are unlikely to be anyone's trouble. */
const USUAL: Partial<Limits> = { n: 1024, u: 1024 };

/** What keeps this process from starting a daemon. */
export function limitInTheWay(): string | undefined {
  const { f } = hardLimits();
  if (f < LEAST_FILE_BYTES)
    return `${describeLimit('f', f)}, and the NIC's rings are files in memory that need ${LEAST_FILE_BYTES >> 10} KiB or more`;
  if (!hasRoomForThreads(THREADS))
    return `${describeLimit('u', softLimit('u'))}, and the NIC's daemon needs ${THREADS} more threads than that leaves`;
  return undefined;
}

export const LIMIT_ADVICE = 'raise it, or set it for the program alone, as in `verbwire run -- prlimit …`';

export const describeTightLimits = (limits: Limits): string =>
  LIMITS.filter((limit) => limits[limit] < (USUAL[limit] ?? UNLIMITED))
    .map((limit) => describeLimit(limit, limits[limit]))
    .join(' and ');

/** Ends a sentence on the death of a daemon with these limits. */
export function suspectLimits(limits: Limits | undefined): string {
  const tight = limits && describeTightLimits(limits);
  return tight ? `, perhaps because ${tight} for the run that started it` : '';
}

export function areLooserThanOurs(limits: Partial<Limits> | undefined): boolean {
  const own = hardLimits();
  return LIMITS.some((limit) => (limits?.[limit] ?? 0) > own[limit]);
}

/** Descriptors are given out from the lowest, so the next one's number tells. */
export function checkDescriptorsLeft(): void {
  const next = syscall('fcntl', 0, F_DUPFD_CLOEXEC, 0);
  closeDescriptor(next);
  if (next >= softLimit('n') - SPARE_DESCRIPTORS) throw new SystemError('open', -constants.errno.EMFILE);
}

const SHORTAGES: Record<string, readonly [Limit, string] | undefined> = {
  EMFILE: ['n', 'descriptors'],
  EFBIG: ['f', 'room for rings'],
  ENOMEM: ['v', 'address space'],
};

/** For an error that one of this daemon's limits has caused. */
export function describeShortage(error: unknown): string | undefined {
  const [limit, what] = (error instanceof SystemError && SHORTAGES[errorCodeOf(error) ?? '']) || [];
  if (!limit || softLimit(limit) === UNLIMITED) return undefined;
  const cause = describeLimit(limit, softLimit(limit));
  return `the NIC's daemon is out of ${what}: ${cause} for the run that started it; ${LIMIT_ADVICE}`;
}
