import { isArrayBuffer } from 'node:util/types';
import { markAsUntransferable } from 'node:worker_threads';
import { invalid } from '../model/errors.js';
import { addon } from '../os/addon.js';

/**
 * For a device that reaches memory from outside this thread, and so cannot look at the buffer before each copy.
 * While the result is held the memory stays where it is, even if the buffer is transferred and then collected.
 */
export function pin({ buffer }: Uint8Array): unknown {
  if ('resizable' in buffer && buffer.resizable) {
    throw invalid('this device cannot register a resizable ArrayBuffer, since shrinking it takes the memory away');
  }
  if (!isArrayBuffer(buffer)) return buffer;
  const twin = addon.twinOf(buffer);
  if (!twin) markAsUntransferable(buffer);
  return twin ?? buffer;
}
