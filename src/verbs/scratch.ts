import { ATOMIC_BYTES } from '../model/operations.js';
import { ReceiveWork, SendWork, Word64 } from '../model/work.js';
import { CompletionBatch } from './completion.js';

/** The records that posting and polling reuse. Each is consumed as soon as it is filled, so a device needs one set. */
export class Scratch {
  readonly send = new SendWork();
  readonly inlineParts: Uint8Array[] = [];
  readonly receive = new ReceiveWork();
  readonly completions = new CompletionBatch(64);
  readonly atomicValue = new Uint8Array(ATOMIC_BYTES);
  readonly atomicView = new DataView(this.atomicValue.buffer);
  readonly remoteOffset = new Word64();
  /** The last remote address and its halves. Splitting a bigint costs more than the rest of a request. */
  readonly lastRemote = { address: 0n as unknown, word: new Word64() };
}
