/** What the state machines say when something goes wrong, in the user's terms. */

import type { QpAttributes, TransportName } from '../model/attributes.js';
import { Status } from '../model/codes.js';
import { LIMITS } from '../model/limits.js';
import { describeAccess, describeRange, hex } from '../model/text.js';
import type { SendWork } from '../model/work.js';
import { Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import type { Psn } from '../wire/psn.js';

export const MALFORMED_ENTRY = 'its entry is malformed, or has more elements or inline data than the queue takes';
export const MEMORY_GONE = 'registered memory was unmapped, or is not writable';
export const NO_RECEIVE = 'no receive was posted';
export const OUT_OF_PLACE = 'it does not continue the message under way; was a packet lost?';
export const TOO_LONG = `a message has at most ${LIMITS.maxMessageSize} bytes`;
export const MISALIGNED = 'an atomic needs 8 bytes at an address that is a multiple of 8';
export const FOREIGN_HANDLE = 'its address handle is not one of this protection domain';
export const INLINE_FILL = 'only data that goes out can be inline';

export const wrongType = (type: TransportName): string => `a queue pair of type ${type} cannot do that`;

export const wrongQkey = (qkey: number, own: number): string =>
  `its Q_Key is ${hex(qkey)}, and the queue pair's is ${hex(own)}`;

export const neverReady = (rnrRetry: number): string => `${NO_RECEIVE} at the peer, and rnr_retry is ${rnrRetry}`;

export const wrongPayload = ({ payloadLength, traits }: Packet, mtu: number): string =>
  `the MTUs differ: a packet ${traits & Trait.Last ? '' : 'within a message '}carries ${payloadLength} bytes, and the path MTU here is ${mtu}`;

export const notAllowed = (access: number): string =>
  `the queue pair's access flags (qp_access_flags) lack ${describeAccess(access)}`;

export const receiveTooShort = (room: number, needed: number, isDatagram: boolean): string =>
  `the receive has room for ${room} bytes, and the message has ${needed} or more` +
  (isDatagram ? ' with its 40-byte routing header' : '');

export const wrongPsn = (psn: Psn, expected: Psn, isFirst: boolean): string =>
  `its PSN is ${hex(psn)}, and ${hex(expected)} is expected; ` +
  (isFirst ? "does the sender's sq_psn equal this side's rq_psn?" : 'packets were lost or reordered');

export const unanswered = ({ retryCount, remoteQpn }: QpAttributes): string =>
  `the peer did not answer in ${retryCount + 1} tries; is it running, and its queue pair ${hex(remoteQpn)} connected to this one?`;

/** All that a requester can tell from a NAK. */
export function refusedByPeer(status: Status, { remote, length }: SendWork): string {
  if (status === Status.RemoteOperation) return 'the peer could not use the receive that it had posted';
  if (status === Status.RemoteInvalidRequest) {
    return "the peer's receive is too short, its access flags do not allow this, or the MTUs differ";
  }
  if (status !== Status.RemoteAccess) return 'the peer answered with an unknown NAK';
  return `the peer does not accept rkey ${hex(remote.key)} for ${describeRange(remote.address.toBigInt(), length)}`;
}
