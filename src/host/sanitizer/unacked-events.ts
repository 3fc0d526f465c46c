/** libibverbs ends the destruction of a queue by waiting until as many events were acknowledged as were read. */
import { threadsOf } from '../../os/proc.js';
import { type Call, Retry } from '../call.js';
import { ReplyAction } from '../shim-protocol.js';
import type { EventSource } from '../uverbs/events.js';

/** A mutex comes before each counter, and is larger on other processors. */
const SHIFT = process.arch === 'x64' ? 0 : 8;

/** Where libibverbs' structures count acknowledgements, and the function that does. */
export const ACKNOWLEDGED = {
  completions: { at: 120 + SHIFT, queue: 'completion queue', by: 'ibv_ack_cq_events' },
  cq: { at: 124 + SHIFT, queue: 'completion queue', by: 'ibv_ack_async_event' },
  srq: { at: 120 + SHIFT, queue: 'shared receive queue', by: 'ibv_ack_async_event' },
  qp: { at: 152 + SHIFT, queue: 'queue pair', by: 'ibv_ack_async_event' },
} as const;

/** Another thread may be about to acknowledge, and is given so many pauses for that. */
const PAUSES = 500;
const PAUSE_MICROSECONDS = 10_000;

const pauses = new WeakMap<EventSource, number>();

/**
 * Call this before a queue is destroyed. `withdraw` returns how many events were read. If the destruction would hang,
 * that is a finding, and it returns the count that lets the library go on.
 */
export function checkAcknowledged(
  { client }: Call,
  source: EventSource,
  { at, queue, by }: (typeof ACKNOWLEDGED)[keyof typeof ACKNOWLEDGED],
  withdraw: () => number,
): number | undefined {
  const { sanitizer, callStack } = client.run;
  if (!sanitizer || source.tag === 0n) return undefined;
  const acknowledged = client.memory.read(Number(source.tag) + at, 4).readUInt32LE();
  const read = acknowledged === source.posted ? acknowledged : withdraw();
  if (read === acknowledged) return undefined;
  const paused = pauses.get(source) ?? 0;
  pauses.set(source, paused + 1);
  if (acknowledged < read && paused < PAUSES && threadsOf(client.pid).length !== 1)
    throw new Retry(ReplyAction.Sleep, PAUSE_MICROSECONDS);
  sanitizer.report({
    kind: 'unacked-events',
    calls: [['destroyed', callStack]],
    describe: () =>
      `a ${queue} is destroyed after the program has read ${read} of its events, and acknowledged ${acknowledged} ` +
      `with ${by}. On any card the call hangs until the two are equal`,
  });
  return acknowledged;
}
