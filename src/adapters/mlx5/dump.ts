import { dumpEntry, type Places, type RingDump } from '../../model/ring-dump.js';
import { COUNTER_MASK, ControlAt, CQ_INDEX_MASK, CqeAt, DataAt, LinkAt, RecordAt } from './layout.js';
import type { ReceivePlace } from './receive-ring.js';
import { mirrorOf, type RingPlace, readRecord, recordOf } from './ring-place.js';

const SEND: Places = {
  opmod: [ControlAt.Modifier, 1],
  wqe_index: [ControlAt.Counter, 2],
  opcode: [ControlAt.Opcode, 1],
  qpn: [ControlAt.Qpn, 4, 8, 24],
  ds: [ControlAt.Segments, 1],
  fm_ce_se: [ControlAt.Flags, 1],
  imm: [ControlAt.Immediate, 4],
};

const receiveFields = ({ isLinked, headerBytes }: ReceivePlace): Places => ({
  ...(isLinked && { next_wqe_index: [LinkAt.Next, 2] }),
  byte_count: [headerBytes + DataAt.Length, 4],
  lkey: [headerBytes + DataAt.Key, 4],
  addr: [headerBytes + DataAt.Address, 8],
});

const completionFields = (at: number): Places => ({
  rx_hash_res: [at + CqeAt.Hash, 4],
  flags_rqpn: [at + CqeAt.Source, 4],
  l4_ok: [at + CqeAt.PacketFlags, 2, 10, 1],
  l3_ok: [at + CqeAt.PacketFlags, 2, 9, 1],
  l2_ok: [at + CqeAt.PacketFlags, 2, 8, 1],
  ip_frag: [at + CqeAt.PacketFlags, 2, 7, 1],
  l4_hdr_type: [at + CqeAt.PacketFlags, 2, 4, 3],
  l3_hdr_type: [at + CqeAt.PacketFlags, 2, 2, 2],
  ip_ext_opts: [at + CqeAt.PacketFlags, 2, 1, 1],
  srqn_uidx: [at + CqeAt.UserIndex, 4],
  imm_inval_pkey: [at + CqeAt.Immediate, 4],
  byte_cnt: [at + CqeAt.Length, 4],
  timestamp: [at + CqeAt.Timestamp, 8],
  sop_drop_qpn: [at + CqeAt.Qpn, 4],
  wqe_counter: [at + CqeAt.Counter, 2],
  opcode: [at + CqeAt.Ownership, 1, 4, 4],
  format: [at + CqeAt.Ownership, 1, 2, 2],
  se: [at + CqeAt.Ownership, 1, 1, 1],
  owner: [at + CqeAt.Ownership, 1, 0, 1],
});

function dumpRing(place: RingPlace, producer: number, consumer: number, slot: number, fields: Places): RingDump {
  const { count, entryBytes } = place;
  const entry = mirrorOf(place, entryBytes);
  const isLoaded = producer !== consumer && entry.load(slot * entryBytes, entryBytes, 0);
  const next = isLoaded ? dumpEntry(slot, entry.bytes, 'big', fields) : null;
  return { family: 'mlx5', entries: count, entryBytes, producer, consumer, next };
}

/** What the driver says now, which the device may not have read yet. */
function recorded(place: RingPlace, at: RecordAt, otherwise: number): number {
  return (place.count > 0 ? readRecord(recordOf(place))?.getInt32(at) : undefined) ?? otherwise;
}

/** Of a longer entry, this shows the first block. */
export function dumpSends(place: RingPlace, retired: number): RingDump {
  const posted = recorded(place, RecordAt.Sends, retired) & COUNTER_MASK;
  return dumpRing(place, posted, retired, retired & (place.count - 1), SEND);
}

export function dumpReceives(place: ReceivePlace, taken: number, head: number): RingDump {
  return dumpRing(place, recorded(place, RecordAt.Receives, taken) & COUNTER_MASK, taken, head, receiveFields(place));
}

export function dumpCompletions(place: RingPlace, produced: number): RingDump {
  const consumed = recorded(place, RecordAt.Consumed, produced) & CQ_INDEX_MASK;
  return dumpRing(
    place,
    produced,
    consumed,
    consumed & (place.count - 1),
    completionFields(place.entryBytes - CqeAt.End),
  );
}
