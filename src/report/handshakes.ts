/** The connection manager's messages: their senders, their text, and the queue pairs that they connect. */
import { MTUS } from '../model/attributes.js';
import { hex } from '../model/text.js';
import { RejectReason, SidrStatus } from '../wire/cm.js';
import type { CapturedFrame } from './captured-frame.js';
import { CmReader, type CmView } from './cm-view.js';
import { type End, type Handshake, UNKNOWN_QPN } from './connection.js';
import type { ConnectionTable } from './connection-table.js';
import { KeyKind, keyOf } from './keys.js';
import { Row } from './row.js';
import { Mark } from './view/data.js';
import { timeText } from './view/format.js';

/** How much of a datagram holds its ids, and how much all the fields that are read here. */
export const [ID_BYTES, FIELD_BYTES] = [32, 120];

const REJECT_REASONS = new Map([
  [RejectReason.Timeout, 'it timed out'],
  [RejectReason.InvalidId, 'no such connection is known'],
  [RejectReason.InvalidService, 'nobody listens on that port'],
  [RejectReason.InvalidTransport, 'the transport is not supported'],
  [RejectReason.StaleConnection, 'that queue pair is in another connection'],
  [RejectReason.InvalidMtu, 'the path MTU is not supported'],
  [RejectReason.Consumer, 'the program refused it'],
  [RejectReason.VendorOption, 'the program refused its ECE options'],
]);

const NAMES = {
  req: 'REQ · connect',
  mra: 'MRA · wait longer',
  rej: 'REJ · reject',
  rep: 'REP · accept',
  rtu: 'RTU · ready',
  dreq: 'DREQ · disconnect',
  drep: 'DREP · disconnected',
  sidrReq: 'SIDR REQ · look up',
  sidrRep: 'SIDR REP · answer',
};

function detailOf(message: CmView): string {
  if (message.kind === 'sidrRep') return `queue pair ${hex(message.qpn)} · Q_Key ${hex(message.qkey)}`;
  if (message.kind !== 'req' && message.kind !== 'rep') return `id ${hex(message.localId)}`;
  const { qpn, psn, responderResources, initiatorDepth, rnrRetry } = message;
  const parts = [`queue pair ${hex(qpn)}`, `starting PSN ${psn}`, `RNR retries ${rnrRetry}`];
  if (message.kind === 'req') {
    const timeout = message.ackTimeout === 0 ? 'none' : timeText(4.096 * 2 ** message.ackTimeout);
    parts.push(`retries ${message.retryCount}`, `timeout ${timeout}`, `MTU ${MTUS[message.mtuCode - 1] ?? 'invalid'}`);
  }
  return [...parts, `responder resources ${responderResources}`, `initiator depth ${initiatorDepth}`].join(' · ');
}

function refusalIn(message: CmView, isWhole: boolean): string | undefined {
  if (message.kind === 'sidrRep' && message.status !== SidrStatus.Success) {
    return `the lookup failed (status ${message.status})`;
  }
  if (message.kind !== 'rej') return undefined;
  if (message.reason === 0 && !isWhole) return 'the capture cut off its reason';
  return `${REJECT_REASONS.get(message.reason) ?? 'rejected'} (reason ${message.reason})`;
}

export class Handshakes {
  private readonly reader = new CmReader();

  constructor(private readonly table: ConnectionTable) {}

  /** Nothing if the packet is no message of the connection manager. One that is must have its `ID_BYTES`. */
  read(frame: CapturedFrame): { end: End; row: Row } | undefined {
    const { mad } = frame;
    const message = mad && this.reader.read(mad.bytes, mad.captured);
    if (!mad || !message) return undefined;
    const isWhole = mad.captured >= FIELD_BYTES;
    const end = this.senderOf(message, frame);
    if (!frame.isCorrupted) this.learn(message, end, isWhole);

    const row = new Row(end.side, frame);
    const port = 'port' in message && message.kind !== 'sidrRep' && isWhole ? `, port ${message.port}` : '';
    const detail = isWhole ? detailOf(message) : 'the capture cut this message';
    row.cm = { label: `CM ${NAMES[message.kind]}${port}`, detail };
    row.bytes = 0;
    end.connection.handshake ??= { seen: {} };
    if (!frame.isDuplicate) follow(end.connection.handshake, message, row, isWhole);
    return { end, row };
  }

  private senderOf(message: CmView, { source, destination }: CapturedFrame): End {
    const { table } = this;
    const own =
      'localId' in message && message.localId !== 0 && keyOf(KeyKind.Handshake, source, destination, message.localId);
    const peers =
      'remoteId' in message &&
      message.remoteId !== 0 &&
      keyOf(KeyKind.Handshake, destination, source, message.remoteId);
    const end =
      (peers && table.find(peers)?.peer) ||
      (own && table.find(own)) ||
      (message.kind === 'dreq' && table.find(keyOf(KeyKind.Flow, source, destination, message.remoteQpn))) ||
      table.open(source, destination);
    if (own) table.bind(own, end);
    if (peers) table.bind(peers, end.peer);
    return end;
  }

  /** A field that the capture cut off reads as zero, which is no queue pair's number. */
  private learn(message: CmView, end: End, isWhole: boolean): void {
    if ((message.kind !== 'req' && message.kind !== 'rep') || message.qpn === 0) return;
    const { connection, peer } = end;
    if (message.kind === 'req' && isWhole) connection.mtu = MTUS[message.mtuCode - 1] ?? 0;
    end.qpn = message.qpn;
    this.table.bind(keyOf(KeyKind.Flow, peer.address, end.address, message.qpn), peer);
    if (peer.qpn !== UNKNOWN_QPN) connection.pairing = 'cm';
  }
}

function follow(handshake: Handshake, message: CmView, row: Row, isWhole: boolean): void {
  const { kind } = message;
  const earlier = handshake.seen[row.side + kind];
  handshake.seen[row.side + kind] = row;
  if (earlier) {
    row.marks |= Mark.Resent;
    row.note = `sent again after ${timeText(row.time - earlier.time)}`;
  }
  const refusal = refusalIn(message, isWhole);
  if (refusal) {
    row.marks |= Mark.Rejected;
    row.note = refusal;
    handshake.rejection ??= row;
  }
  const { waiting } = handshake;
  if (waiting && waiting.row.side !== row.side && !(row.marks & Mark.Lost)) handshake.waiting = undefined;
  if (kind !== 'req' && kind !== 'rep' && kind !== 'sidrReq') return;
  if (!earlier) handshake.waiting = { row, sends: 1 };
  else if (waiting?.row.side === row.side) waiting.sends++;
}
