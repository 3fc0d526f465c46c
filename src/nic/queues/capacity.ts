/** Adapters check a size here before they make a ring for it. */
import type { QpCapacity } from '../../model/attributes.js';
import { checkRange } from '../../model/errors.js';
import { LIMITS } from '../../model/limits.js';

export function checkCqSize(size: number): void {
  checkRange('the size of a completion queue', size, 1, LIMITS.maxCqSize);
}

export function checkSrqSize(size: number, maxSge: number): void {
  checkRange('the size of a shared receive queue', size, 1, LIMITS.maxQueueSize);
  checkRange('maxSge', maxSge, 0, LIMITS.maxSge);
}

export function checkQpCapacity(capacity: QpCapacity): void {
  checkRange('maxSend', capacity.maxSend, 0, LIMITS.maxQueueSize);
  checkRange('maxReceive', capacity.maxReceive, 0, LIMITS.maxQueueSize);
  checkRange('maxSendSge', capacity.maxSendSge, 0, LIMITS.maxSge);
  checkRange('maxReceiveSge', capacity.maxReceiveSge, 0, LIMITS.maxSge);
  checkRange('maxInline', capacity.maxInline, 0, LIMITS.maxInline);
}
