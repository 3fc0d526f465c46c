import { dumpEntry, type Places, type RingDump } from '../../model/ring-dump.js';
import {
  BufferAt,
  COUNT_MASK,
  Control,
  CqeAt,
  CqeFlag,
  Operation,
  PageWord,
  type Queue,
  ReceiveAt,
  SendAt,
} from './layout.js';

const bufferAt = (name: string, key: string, at: number): Places => ({
  [`${name}.length`]: [at + BufferAt.Length, 4],
  [`${name}.${key}`]: [at + BufferAt.Key, 4],
  [`${name}.buf_addr`]: [at + BufferAt.Address, 8],
});

const META: Places = {
  req_id: [SendAt.Id, 2],
  op_type: [SendAt.Control, 1, 0, 4],
  has_imm: [SendAt.Control, 1, Math.log2(Control.Immediate), 1],
  inline_msg: [SendAt.Control, 1, Math.log2(Control.Inline), 1],
  dest_qp_num: [SendAt.Qpn, 2],
  length: [SendAt.Length, 2],
  immediate_data: [SendAt.Immediate, 4],
  ah: [SendAt.AddressHandle, 2],
  qkey: [SendAt.Qkey, 4],
};

const RECEIVE: Places = {
  buf_addr: [ReceiveAt.Address, 8],
  req_id: [ReceiveAt.Id, 2],
  length: [ReceiveAt.Length, 2],
  lkey: [ReceiveAt.Key, 4, 0, 24],
  first: [ReceiveAt.Key, 4, 30, 1],
  last: [ReceiveAt.Key, 4, 31, 1],
};

const COMPLETION: Places = {
  req_id: [CqeAt.Id, 2],
  status: [CqeAt.Status, 1],
  phase: [CqeAt.Flags, 1, 0, 1],
  q_type: [CqeAt.Flags, 1, 1, 2],
  op_type: [CqeAt.Flags, 1, CqeFlag.OperationShift, 3],
  qp_num: [CqeAt.Qpn, 2],
  length: [CqeAt.Length, 2],
  ah: [CqeAt.AddressHandle, 2],
  src_qp_num: [CqeAt.SourceQpn, 2],
  imm: [CqeAt.Immediate, 4],
};

function dumpRing(queue: Queue, producer: number, consumer: number, places: (entry: Uint8Array) => Places): RingDump {
  const { entries, entryBytes } = queue;
  const entry = queue.bytes.slice(queue.offsetOf(consumer), queue.offsetOf(consumer) + entryBytes);
  const positions = { producer: producer & COUNT_MASK, consumer: consumer & COUNT_MASK };
  const isEmpty = positions.producer === positions.consumer;
  const next = isEmpty ? null : dumpEntry(consumer & (entries - 1), entry, 'little', places(entry));
  return { family: 'efa', entries, entryBytes, ...positions, next };
}

function placesOfSend(entry: Uint8Array): Places {
  const control = entry[SendAt.Control];
  const isSend = (control & Control.Operation) === Operation.Send;
  const own = isSend
    ? bufferAt('sgl[0]', 'lkey', SendAt.Data)
    : bufferAt('local_mem', 'lkey', SendAt.Data + BufferAt.End);
  return {
    ...META,
    ...(!isSend && bufferAt('remote_mem', 'rkey', SendAt.Data)),
    ...(!(control & Control.Inline) && own),
  };
}

export const dumpSends = (queue: Queue, consumer: number): RingDump =>
  dumpRing(queue, queue.words[PageWord.Doorbell], consumer, placesOfSend);

export const dumpReceives = (queue: Queue, consumer: number): RingDump =>
  dumpRing(queue, queue.words[PageWord.Doorbell], consumer, () => RECEIVE);

export const dumpCompletions = (queue: Queue, producer: number, consumer: number): RingDump =>
  dumpRing(queue, producer, consumer, () => COMPLETION);
