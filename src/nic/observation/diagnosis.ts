/** Explanations of failed requests. Most need a look at both ends of a connection. */
import { isReceiving } from '../../model/attributes.js';
import { STATUS_NAMES, Status } from '../../model/codes.js';
import type { Gid } from '../../model/gid.js';
import { hex } from '../../model/text.js';
import { SERVICE_NAMES, type Service } from '../../wire/opcodes.js';
import type { Nic } from '../nic.js';
import { ADDRESS_ADVICE, SHARED_ADDRESS } from '../port.js';
import type { QueuePair } from '../queues/queue-pair.js';

/** Why a NIC does not let packets from `source` reach a queue pair. Nothing if it does. */
export function whyRejected(nic: Nic, qpn: number, service: Service, source: Gid): string | undefined {
  const qp = nic.queuePairs.get(qpn);
  if (qp === undefined || qp.isDestroyed) return `${nic.port.address} has no queue pair ${hex(qpn)}`;
  const { state } = qp.attributes;
  if (qp.service !== service)
    return `${qp.name} is of type ${SERVICE_NAMES.get(qp.service) ?? qp.type}, not ${SERVICE_NAMES.get(service)}`;
  if (state === 'error') return `${qp.name} is in the error state${qp.cause ? `: ${qp.cause}` : ''}`;
  if (!isReceiving(state)) return `${qp.name} is still in ${state.toUpperCase()}, and must be moved to RTR`;
  return qp.hears(source) ? undefined : `${qp.name} is connected to ${qp.peer}, not to ${source}`;
}

function whyUnanswered(qp: QueuePair, far: Nic): string | undefined {
  const { remoteQpn, sendPsn } = qp.attributes;
  const rejection = whyRejected(far, remoteQpn, qp.service, qp.address);
  const peer = far.queuePairs.get(remoteQpn);
  if (rejection !== undefined || peer === undefined || peer.transport.hears !== 'peer') return rejection;
  const theirs = peer.attributes;
  if (theirs.remoteQpn !== qp.number)
    return `${peer.name} answers to queue pair ${hex(theirs.remoteQpn)}, not to this one`;
  if (theirs.receivePsn === sendPsn) return undefined;
  return `its rq_psn is ${hex(theirs.receivePsn)}, but this side's sq_psn is ${hex(sendPsn)}`;
}

/** What the peer knows of a send's failure, if the peer's NIC is in this thread. */
export function causeAtPeer(nic: Nic, qp: QueuePair, status: Status): string | undefined {
  const far = qp.peer.equals(nic.port.address) ? nic : nic.findPeerNic(qp.peer);
  const { mayInspect } = qp.request;
  if (far === undefined || (mayInspect && !(far === nic && mayInspect(qp.attributes.remoteQpn)))) return undefined;
  if (status === Status.RetryExceeded) {
    const why = whyUnanswered(qp, far);
    const { remoteQpn } = qp.attributes;
    const mayBeElsewhere =
      qp.peer.equals(SHARED_ADDRESS) && far === nic && (nic.queuePairs.get(remoteQpn) ?? qp) === qp;
    const advice = mayBeElsewhere ? `. The peer's GID is this NIC's own. ${ADDRESS_ADVICE}` : '';
    return why && `the peer did not answer: ${why}${advice}`;
  }
  const isNak = status >= Status.RemoteInvalidRequest && status <= Status.RemoteOperation;
  const cause = isNak ? far.queuePairs.get(qp.attributes.remoteQpn)?.cause : undefined;
  return cause && `the peer refused it: ${cause}`;
}

export function explainCompletion(qp: QueuePair, what: string, status: Status): void {
  if (!qp.run.isExplaining) return;
  const failed = qp.type === 'dc_initiator' && qp.attributes.state === 'rts' ? 'its stream' : 'the queue pair';
  const cause = status === Status.Flushed ? `${failed} is in an error state` : qp.cause;
  qp.run.explain(`${qp.name}: ${what} completes with ${STATUS_NAMES[status]} (status ${status}): ${cause}`);
}
