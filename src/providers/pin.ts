import { invalid } from '../model/errors.js';

/**
 * For a device that reaches memory from outside this thread, and so cannot look at the buffer before each copy.
 * While the result is held the memory stays where it is.
 */
export function pin({ buffer }: Uint8Array): unknown {
  if ('resizable' in buffer && buffer.resizable) {
    throw invalid('this device cannot register a resizable ArrayBuffer, since shrinking it takes the memory away');
  }
  return buffer;
}
