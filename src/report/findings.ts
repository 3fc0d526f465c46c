/** Says in words what happened to a connection, the gravest first. */
import { Gid } from '../model/gid.js';
import { hex } from '../model/text.js';
import { Syndrome } from '../wire/aeth.js';
import { psnAdd, psnDistance } from '../wire/psn.js';
import { type Connection, type End, UNKNOWN_QPN } from './connection.js';
import { nakName, type Row } from './row.js';
import { type ConnectionData, type Finding, Health, Mark } from './view/data.js';
import { grouped, plural } from './view/format.js';

const PAIRINGS = {
  none: 'not paired with an opposite direction',
  cm: 'paired by the connection manager',
  headers: 'its packets name both ends',
  psn: 'paired by PSNs',
  guess: 'paired by a guess, since the PSNs do not settle it',
};

const NAK_CAUSES = new Map([
  [
    Syndrome.InvalidRequest,
    'The sender gets rem_inv_req_err (status 9). Check the length of the receive, both MTUs, the alignment of an ' +
      "atomic, and the queue pair's access flags.",
  ],
  [
    Syndrome.RemoteAccess,
    'The sender gets rem_access_err (status 10). Check the rkey, the range, and the access flags of the region and ' +
      'of the queue pair.',
  ],
  [Syndrome.RemoteOperation, "The sender gets rem_op_err (status 11). Check the lkey and range of the peer's receive."],
]);

/** Statuses as libefa gives them. */
const SRD_NAK_CAUSES = new Map([
  [Syndrome.InvalidRequest, 'rem_inv_req_err (status 9). Check the length of the receive, and both MTUs.'],
  [Syndrome.RemoteAccess, 'rem_access_err (status 10). Check the rkey, the range, and the access flags of the region.'],
  [Syndrome.RemoteOperation, "rem_abort_err (status 16). Check the lkey and range of the peer's receive."],
  [Syndrome.BadQueuePair, 'rem_inv_rd_req_err (status 15). Check the number, the state and the Q_Key of the peer.'],
  [Syndrome.UnknownPeer, 'rem_op_err (status 11). Reads and writes need an address handle for their sender.'],
  [Syndrome.FeatureMismatch, 'rem_inv_req_err (status 9). Only the sender has unsolicited writes.'],
]);

function addressOf({ address }: End): string {
  const bytes = Buffer.from(address, 'latin1');
  return String(Gid.ofIp(bytes));
}

const nameOf = (end: End): string => addressOf(end) + (end.qpn === UNKNOWN_QPN ? '' : ` QP ${hex(end.qpn)}`);

const broken = (text: string, { number }: Row): Finding => ({ health: Health.Broken, text, number });

function* handshakeFindings({ handshake, ends }: Connection): Generator<Finding> {
  const { rejection, waiting } = handshake ?? {};
  if (rejection) {
    yield broken(`${addressOf(ends[rejection.side])} rejected the connection: ${rejection.note}.`, rejection);
  } else if (waiting && waiting.sends > 1) {
    const { row, sends } = waiting;
    const text = `${row.cm?.label} was sent ${grouped(sends)} times, and no answer came from ${addressOf(ends[1 - row.side])}.`;
    yield broken(`${text} When the retries run out, the program gets UNREACHABLE.`, row);
  }
}

function* failureFindings({ failure, ends, service }: Connection): Generator<Finding> {
  if (!failure) return;
  const { nak, request } = failure;
  const what = request ? `a ${request.name}${request.target && ` of ${request.target}`}` : 'a request';
  const text = `${nameOf(ends[nak.side])} refused ${what} (PSN ${nak.psn}): ${nakName(nak.syndrome)}.`;
  const srdCause = SRD_NAK_CAUSES.get(nak.syndrome);
  const cause = service === 'SRD' ? srdCause && `That request alone gets ${srdCause}` : NAK_CAUSES.get(nak.syndrome);
  yield broken(`${text} ${cause ?? ''}`.trim(), nak);
}

function* srdEndingFindings(end: End): Generator<Finding> {
  const { refusal, stall, isAnswered } = end.flow ?? {};
  if (refusal) {
    const text = `${nameOf(end.peer)} had no receive posted for PSN ${refusal.psn}, and acknowledges nothing after it.`;
    yield broken(`${text} When the RNR retries run out, that request gets rnr_retry_exc_err (status 13).`, refusal);
  }
  if (stall) {
    const text = `${nameOf(end)} sent PSN ${stall.row.psn} ${grouped(stall.sends)} times, and no answer came.`;
    const advice = isAnswered ? 'The peer had answered before.' : 'The peer has never answered.';
    yield broken(
      `${text} When the retries run out, that request gets resp_timeout_err (status 20). ${advice}`,
      stall.row,
    );
  }
}

function* endingFindings(end: End): Generator<Finding> {
  const { connection, requests, peer } = end;
  if (!requests || connection.failure) return;
  const { refusal, acknowledged, next, isAnswered } = requests;
  const stall = connection.stallOf(end);
  const status12 = 'When the retries run out, the sender gets retry_exc_err (status 12).';
  if (refusal && refusal.marks & Mark.Rnr) {
    const text = `${nameOf(peer)} had no receive posted for PSN ${refusal.psn}, and the capture never shows it taken.`;
    yield broken(`${text} When the RNR retries run out, the sender gets rnr_retry_exc_err (status 13).`, refusal);
  } else if (stall) {
    const text = `${nameOf(end)} sent PSN ${stall.row.psn} ${grouped(stall.sends)} times, and no acknowledgement came.`;
    let advice = isAnswered ? 'The peer had answered before: it or the path has failed.' : '';
    if (refusal && refusal.psn !== stall.row.psn)
      advice = `The peer expects PSN ${refusal.psn}: check both first PSNs.`;
    if (stall.row.marks & Mark.Fault || connection.rows.at(-1)?.marks === (Mark.Fault | Mark.Lost)) {
      advice = 'A fault rule was acting on its packets.';
    }
    advice ||= "Check that the peer is in RTR, and this end's destination queue pair, GID and MTU.";
    yield broken(`${text} ${status12} ${advice}`, stall.row);
  } else if (connection.marks !== 0 && isAnswered && next >= 0 && psnDistance(acknowledged, next) > 1) {
    const text = `The capture ends with no answer to ${nameOf(end)} from PSN ${psnAdd(acknowledged, 1)} on.`;
    yield { health: Health.Troubled, text, number: connection.lastNumber };
  }
}

function* troubleFindings({ stats, rows, service, marks }: Connection): Generator<Finding> {
  const isReliable = service !== 'UC' && service !== 'UD';
  const gapCause =
    isReliable && !(marks & (Mark.Nak | Mark.Resent | Mark.Late))
      ? 'Nothing was sent again, so probably the capture missed them and the receiver did not.'
      : 'Packets were lost or overtaken before the point of capture.';
  const texts: [Mark, string, string][] = [
    [Mark.Lost, 'packet', isReliable ? ' did not arrive.' : ` did not arrive, and ${service} sends nothing again.`],
    [Mark.Gap, 'gap', ` in the PSNs. ${gapCause}`],
    [Mark.Rnr, 'RNR NAK', ': a message came before its receive was posted.'],
    [Mark.Resent, 'packet', ' had to be sent again.'],
    [Mark.Late, 'packet', ' came out of order.'],
    [Mark.Congestion, 'CNP or ECN mark', ': a switch on the path is congested.'],
    [Mark.Unreadable, 'packet', ' with an unknown opcode, a wrong length, or cut before it says ACK or NAK.'],
    [Mark.Fault, 'packet', ' met a fault rule.'],
  ];
  for (const [mark, noun, rest] of texts) {
    const count = stats.countOf(mark);
    if (count === 0) continue;
    const number = rows.find((row) => row.marks & mark)?.number;
    yield { health: Health.Troubled, text: plural(count, noun) + rest, number };
  }
}

export function describeConnection(connection: Connection): ConnectionData {
  const { ends, rows, stats, health, handshake } = connection;
  const findings = [
    ...handshakeFindings(connection),
    ...failureFindings(connection),
    ...ends.flatMap((end) => [...endingFindings(end), ...srdEndingFindings(end)]),
    ...troubleFindings(connection),
  ].sort((a, b) => b.health - a.health);
  if (health === Health.Clean) findings.unshift({ health, text: 'No loss, NAK or retransmission is seen.' });
  const isOneWay = ends.some((end) => end.packets === 0);
  return {
    ...stats.toData(),
    service: connection.service || (handshake ? 'CM' : 'RoCE'),
    ends: ends.map((end) => ({
      address: addressOf(end),
      queuePair: end.qpn === UNKNOWN_QPN ? 'QP unknown' : `QP ${hex(end.qpn)}`,
    })),
    pairing: isOneWay ? 'one direction only' : PAIRINGS[handshake && !connection.service ? 'cm' : connection.pairing],
    health,
    findings,
    rows: rows.map((row) => row.toData()),
  };
}
