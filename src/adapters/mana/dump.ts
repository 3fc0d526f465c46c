import { dumpEntry, type Places, type RingDump } from '../../model/ring-dump.js';
import {
  Control,
  CqeAt,
  ElementAt,
  Header,
  Oob,
  type Queue,
  ReceiveAt,
  receiveBytes,
  SendAt,
  sendBytes,
  Tail,
  UNIT_BYTES,
} from './layout.js';

const HEADER: Places = { num_sgl_entries: [Header.At, 1], inline_client_oob_size: [Header.At, 4, Header.OobShift, 3] };

const firstElementAt = (at: number): Places => ({
  'sge[0].address': [at + ElementAt.Address, 8],
  'sge[0].mem_key': [at + ElementAt.Key, 4],
  'sge[0].size': [at + ElementAt.Length, 4],
});

const SEND: Places = {
  wqe_type: [SendAt.Control, 4, 0, 5],
  signaled: [SendAt.Control, 4, Math.log2(Control.Signaled), 1],
  psn: [SendAt.Control, 4, Control.PsnShift, 24],
  ssn: [SendAt.Ssn, 4, 0, 24],
  rkey: [SendAt.Key, 4],
  dma_len: [SendAt.Length, 4],
  ...HEADER,
};

const RECEIVE: Places = { ...HEADER, ...firstElementAt(ReceiveAt.Elements) };

const COMPLETION: Places = {
  cqe_type: [CqeAt.Type, 1],
  vendor_error: [CqeAt.Type, 4, 8, 10],
  msg_len: [CqeAt.Length, 4],
  psn: [CqeAt.Psn, 4, 0, 24],
  rx_wqe_offset: [CqeAt.Position, 4],
  wqid: [CqeAt.Tail, 4, 0, 24],
  is_sq: [CqeAt.Tail, 4, Math.log2(Tail.IsSend), 1],
  owner_bits: [CqeAt.Tail, 4, Tail.OwnerShift, 3],
};

const bytesAt = ({ bytes, mask }: Queue, position: number, length: number): Uint8Array =>
  Uint8Array.from({ length }, (_, done) => bytes[(position + done) & mask]);

/** Entries differ in size, so this shows units, and positions in bytes. `next` goes as far as its first element. */
export function dumpWork(queue: Queue, isSend: boolean, producer: number, consumer: number): RingDump {
  const ring = { family: 'mana', entries: queue.size / UNIT_BYTES, entryBytes: UNIT_BYTES };
  const positions = { producer: producer >>> 0, consumer: consumer >>> 0 };
  const length = isSend ? sendBytes(1, true) : receiveBytes(1);
  if (producer === consumer || !queue.load(consumer, length)) return { ...ring, ...positions, next: null };
  const entry = bytesAt(queue, consumer, length);
  const extra = (entry[Header.At + 1] & Header.OobMask) === Oob.ExtraLarge ? ElementAt.End : 0;
  const places = isSend ? { ...SEND, ...firstElementAt(SendAt.Elements + extra) } : RECEIVE;
  return { ...ring, ...positions, next: dumpEntry((consumer & queue.mask) / UNIT_BYTES, entry, 'little', places) };
}

export function dumpCompletions(queue: Queue, producer: number, consumer: number): RingDump {
  const entries = queue.size / CqeAt.End;
  const entry = bytesAt(queue, consumer * CqeAt.End, CqeAt.End);
  const next = producer === consumer ? null : dumpEntry(consumer & (entries - 1), entry, 'little', COMPLETION);
  return { family: 'mana', entries, entryBytes: CqeAt.End, producer: producer >>> 0, consumer: consumer >>> 0, next };
}
