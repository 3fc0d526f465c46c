/** Linux holds a verb that names a destination until its neighbour has answered. Here the calling thread waits, and no other. */

import type { Path, QpChanges } from '../../model/attributes.js';
import { type ErrorCode, VerbsError } from '../../model/errors.js';
import type { Nic } from '../../nic/nic.js';
import { SHARED_ADDRESS } from '../../nic/port.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import { type Call, type Client, Retry } from '../call.js';
import { ReplyAction } from '../shim-protocol.js';
import type { Context } from './context.js';
import { adviseIfPeerIsRemote } from './own-gid.js';

interface Ends {
  readonly qpn: number;
  readonly remoteQpn: number | undefined;
}

const TIMEOUT_MS = 1000;
const [SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS] = [0.2, 20];

/** Since when each process has waited, by destination. */
const waits = new WeakMap<Client, Map<string, number>>();

/** Whether a queue pair of this NIC, other than the one that connects, can be meant. */
const hasLocalPeer = ({ queuePairs }: Nic, { qpn, remoteQpn = qpn }: Ends): boolean =>
  remoteQpn !== qpn && queuePairs.get(remoteQpn) !== undefined;

/** For any change to a queue pair. */
export function awaitPeer(context: Context, call: Call, qp: QueuePair, { path, remoteQpn }: QpChanges): void {
  if (path && qp.followsPath) awaitPath(context, call, path, { qpn: qp.number, remoteQpn });
}

/** An address handle has no `ends`. */
export function awaitPath({ nic, run }: Context, { client }: Call, path: Path, ends?: Ends): void {
  const { port } = nic;
  run.checkPresent();
  const destination = run.resolve(port, path);
  if (destination === port.address && destination.equals(SHARED_ADDRESS) && !(ends && hasLocalPeer(nic, ends)))
    adviseIfPeerIsRemote(run, client, destination);
  const name = destination.toString();
  if (!port.awaitsNeighbour(destination)) {
    waits.get(client)?.delete(name);
    return;
  }
  const starts = waits.get(client) ?? new Map<string, number>();
  const now = performance.now();
  const start = starts.get(name) ?? now;
  if (now - start >= TIMEOUT_MS) {
    starts.delete(name);
    // Only stock programs get this code, so the public `ErrorCode` lacks it.
    throw new VerbsError('ETIMEDOUT' as ErrorCode, port.describeSilence(destination));
  }
  waits.set(client, starts.set(name, start));
  const pause = Math.min(SHORTEST_PAUSE_MS + (now - start) / 4, LONGEST_PAUSE_MS);
  throw new Retry(ReplyAction.Sleep, Math.ceil(1000 * pause));
}
