/** A driver's data path. It needs only the rings, so the device may be in another thread. */
import { readCompletion } from '../../model/uverbs-completion.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../model/work.js';
import { writeReceive, writeSend } from './entries.js';
import type { RingReader, RingWriter } from './layout.js';

/** False if the ring is full. */
export function pushSend(
  writer: RingWriter,
  isDatagram: boolean,
  work: SendWork,
  inline: readonly Uint8Array[],
): boolean {
  const at = writer.claim();
  if (at >= 0) writeSend(writer.ring, at, isDatagram, work, inline);
  return at >= 0;
}

/** False if the ring is full. */
export function pushReceive(writer: RingWriter, work: ReceiveWork): boolean {
  const at = writer.claim();
  if (at >= 0) writeReceive(writer.ring.view, at, work);
  return at >= 0;
}

/** Fills `into` from its start, and returns how many it filled. */
export function takeCompletions(reader: RingReader, into: readonly WorkCompletion[]): number {
  let count = 0;
  while (count < into.length) {
    const at = reader.read();
    if (at < 0) break;
    readCompletion(reader.ring.view, at, into[count++]);
    reader.release();
  }
  reader.publish();
  return count;
}
