/** What each NAK of SRD means to the request that it answers. */
import { Status, StatusDetail } from '../../model/codes.js';
import { hex } from '../../model/text.js';
import { Syndrome } from '../../wire/aeth.js';
import { refusedByPeer } from '../causes.js';
import type { FlowName } from './port.js';
import type { SrdRequest } from './request.js';

export function refusalOf(
  syndrome: number,
  request: SrdRequest,
  { peer, peerQpn }: FlowName,
): [status: Status, cause: string, detail?: StatusDetail] {
  switch (syndrome) {
    case Syndrome.InvalidRequest:
      return [
        Status.RemoteInvalidRequest,
        `the peer's receive is shorter than ${request.length} bytes, or the MTUs differ`,
      ];
    case Syndrome.RemoteAccess:
      return [Status.RemoteAccess, refusedByPeer(Status.RemoteAccess, request)];
    case Syndrome.RemoteOperation:
      return [Status.RemoteAbort, refusedByPeer(Status.RemoteOperation, request)];
    case Syndrome.BadQueuePair:
      return [
        Status.RemoteInvalidDatagram,
        `${peer} has no working SRD queue pair ${hex(peerQpn)} with the Q_Key ${hex(request.remoteQkey)}`,
      ];
    case Syndrome.UnknownPeer:
      return [Status.RemoteOperation, 'the peer has no address handle for this NIC, which reads and writes need'];
    case Syndrome.FeatureMismatch:
      return [
        Status.RemoteInvalidRequest,
        "this queue pair has unsolicited writes, and the peer's has not",
        StatusDetail.FeatureMismatch,
      ];
    default:
      return [Status.BadResponse, refusedByPeer(Status.BadResponse, request)];
  }
}
