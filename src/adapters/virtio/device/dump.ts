import { dumpEntry, type Places, type RingDump } from '../../../model/ring-dump.js';
import { addressOf } from '../../../os/memory.js';
import { CompletionAt, ElementAt, ReceiveAt, SendAt, wrap } from '../layout.js';
import { Chain } from './chain.js';
import type { Virtqueue } from './virtqueue.js';

const firstElementAt = (at: number): Places => ({
  'sge[0].addr': [at + ElementAt.Address, 8],
  'sge[0].length': [at + ElementAt.Length, 4],
  'sge[0].lkey': [at + ElementAt.Key, 4],
});

const SEND: Places = {
  wr_id: [SendAt.Id, 8],
  opcode: [SendAt.Opcode, 4],
  send_flags: [SendAt.Flags, 4],
  num_sge: [SendAt.Count, 4],
  ...firstElementAt(SendAt.End),
};

const RECEIVE: Places = { wr_id: [ReceiveAt.Id, 8], num_sge: [ReceiveAt.Count, 4], ...firstElementAt(ReceiveAt.End) };

const COMPLETION: Places = {
  wr_id: [CompletionAt.Id, 8],
  status: [CompletionAt.Status, 4],
  opcode: [CompletionAt.Opcode, 4],
  byte_len: [CompletionAt.Length, 4],
  imm_data: [CompletionAt.Immediate, 4],
  qp_num: [CompletionAt.Qpn, 4],
  src_qp: [CompletionAt.SourceQpn, 4],
  wc_flags: [CompletionAt.Flags, 4],
};

/** A request has no fixed length, so its header and its first element are shown. */
function dumpRequests(queue: Virtqueue, headerBytes: number, places: Places): RingDump {
  const { nextAvailable: consumer, unread, size: entries } = queue;
  const chain = new Chain();
  const entry = new Uint8Array(headerBytes + ElementAt.End);
  const isThere =
    queue.peek(chain) && chain.readable.read(0, addressOf(entry), Math.min(entry.length, chain.readable.length));
  const next = isThere ? dumpEntry(consumer % entries, entry, 'little', places) : null;
  return { family: 'virtio', entries, entryBytes: entry.length, producer: wrap(consumer + unread), consumer, next };
}

export const dumpSends = (queue: Virtqueue): RingDump => dumpRequests(queue, SendAt.End, SEND);
export const dumpReceives = (queue: Virtqueue): RingDump => dumpRequests(queue, ReceiveAt.End, RECEIVE);

/** A device cannot see how far its driver has read, so this shows the completions that wait for a buffer. */
export function dumpCompletions(
  { nextAvailable: consumer, size: entries }: Virtqueue,
  waiting: number,
  oldest: Uint8Array,
): RingDump {
  const next = waiting > 0 ? dumpEntry(consumer % (entries || 1), oldest, 'little', COMPLETION) : null;
  return { family: 'virtio', entries, entryBytes: oldest.length, producer: wrap(consumer + waiting), consumer, next };
}
