import { dumpEntry, type Places, type RingDump } from '../../model/ring-dump.js';
import { CompletionAt } from '../../model/uverbs-completion.js';
import { DataAt, ElementAt, ReceiveAt, type Ring, SendAt } from './layout.js';

const dataAt = (at: number): Places => ({ length: [at + DataAt.Length, 4], num_sge: [at + DataAt.Count, 4] });

const firstElementAt = (at: number): Places => ({
  'sge[0].addr': [at + DataAt.Items + ElementAt.Address, 8],
  'sge[0].length': [at + DataAt.Items + ElementAt.Length, 4],
  'sge[0].lkey': [at + DataAt.Items + ElementAt.Key, 4],
});

const SEND: Places = {
  wr_id: [SendAt.Id, 8],
  opcode: [SendAt.Opcode, 4],
  send_flags: [SendAt.Flags, 4],
  ...dataAt(SendAt.Data),
  ...firstElementAt(SendAt.Data),
};

const RECEIVE: Places = { wr_id: [ReceiveAt.Id, 8], ...dataAt(ReceiveAt.Data), ...firstElementAt(ReceiveAt.Data) };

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

function dumpRing(ring: Ring, places: Places): RingDump {
  const { producer, consumer } = ring;
  const entry = ring.bytes.subarray(ring.at(consumer), ring.at(consumer + 1));
  const next = producer === consumer ? null : dumpEntry(consumer, entry, 'little', places);
  return { family: 'rxe', entries: ring.mask + 1, entryBytes: entry.length, producer, consumer, next };
}

export const dumpSends = (ring: Ring): RingDump => dumpRing(ring, SEND);
export const dumpReceives = (ring: Ring): RingDump => dumpRing(ring, RECEIVE);
export const dumpCompletions = (ring: Ring): RingDump => dumpRing(ring, COMPLETION);
