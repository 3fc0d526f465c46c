import { invalid, quote, VerbsError } from '../../../model/errors.js';
import { QueuePair } from '../../../verbs/queue-pair.js';
import type { SendQueueMemory } from './builder.js';

/**
 * Takes the send queue of a queue pair on an mlx5 device, for a `SendEntryBuilder`. The queue pair's own sends are
 * refused from then on. The memory must not be touched once the queue pair is closed.
 */
export async function takeSendQueue(qp: QueuePair): Promise<SendQueueMemory> {
  // Imported only now, so that a receiver on the software NIC loads no foreign-function library.
  const { SystemQp } = await import('../../../providers/system/queue-pair.js');
  const { checkDirect, sendRingOf } = await import('./libmlx5.js');
  if (!(qp instanceof QueuePair)) throw invalid(`qp must be a queue pair, not ${quote(qp)}`);
  qp.checkOpen();
  const { provider, qpn, sendCq } = qp;
  if (!(provider instanceof SystemQp)) {
    throw new VerbsError('EOPNOTSUPP', 'only an mlx5 device of the system provider has a send ring to take');
  }
  checkDirect(provider.device.context);
  // A failed completion does not say which queue it is from, and a receive must keep its id.
  if (sendCq === qp.receiveCq) throw invalid('the queue pair needs a receiveCq other than its cq');
  if (qp.capacity.maxSend === 0) throw invalid('the queue pair has no send queue: maxSend is 0');
  const memory = { qpn, ...sendRingOf(provider.pointer) };
  provider.giveUpSends(sendCq.provider);
  return memory;
}
