import { LIMITS } from '../../model/limits.js';
import { CQ_QUEUES, PAGE, QUEUE_PAIRS } from './layout.js';

/** The pages of one region, and the separate runs of pages in all of a guest's regions. */
export const MAX_PAGES = 2 ** 20;
/** Mapping a fast region is part of the data path, so it must not take long. */
export const MAX_FAST_PAGES = 4096;
export const MAX_CQ_SIZE = 65_536;
export const MAX_GROUPS = 32;

/** What one guest may have. The defaults leave most of the NIC to its other users. */
export const GUEST_LIMITS = {
  maxMrSize: { what: 'bytes of one memory region', usual: MAX_PAGES * PAGE, most: MAX_PAGES * PAGE },
  maxQp: { what: 'queue pairs', usual: QUEUE_PAIRS, most: QUEUE_PAIRS },
  maxCq: { what: 'completion queues', usual: CQ_QUEUES, most: CQ_QUEUES },
  maxMr: { what: 'memory regions, and as many windows', usual: 8192, most: LIMITS.maxRegion },
  maxPd: { what: 'protection domains, and as many user contexts', usual: 1024, most: LIMITS.maxPd },
  maxQpRdAtom: {
    what: 'reads and atomics that a queue pair answers at once',
    usual: LIMITS.maxReadAtomic,
    most: LIMITS.maxReadAtomic,
  },
  maxQpInitRdAtom: {
    what: 'reads and atomics that a queue pair has in flight',
    usual: LIMITS.maxReadAtomic,
    most: LIMITS.maxReadAtomic,
  },
  maxAh: { what: 'address handles', usual: 2048, most: LIMITS.maxAddressHandle },
  maxSrq: { what: 'shared receive queues', usual: QUEUE_PAIRS, most: QUEUE_PAIRS },
} as const;

export type GuestLimits = Record<keyof typeof GUEST_LIMITS, number>;

export const USUAL_LIMITS = Object.fromEntries(
  Object.entries(GUEST_LIMITS).map(([name, { usual }]) => [name, usual]),
) as GuestLimits;
