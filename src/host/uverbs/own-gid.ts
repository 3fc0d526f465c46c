/**
 * Two hosts on the default address have the same GID. Programs that exchange it then talk to themselves, and no call
 * fails. What gives that away is a TCP connection to another host, or a queue pair that cannot be meant for itself.
 */
import { Gid } from '../../model/gid.js';
import { ADDRESS_ADVICE, SHARED_ADDRESS } from '../../nic/port.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Run } from '../../nic/run.js';
import { findRoute } from '../../os/routing.js';
import { tcpPeersOf } from '../../os/tcp-peers.js';
import type { Client } from '../call.js';

const LOOK_AGAIN_MS = 1000;
const MOST_PEERS = 16;

/** When each process may be looked at again. The pause doubles, so that a long job is seldom disturbed. */
const looks = new WeakMap<Client, { next: number; pause: number }>();

/** For a path to the NIC's own loopback address that may be meant for another host. The program's call does not wait. */
export function adviseIfPeerIsRemote(run: Run, client: Client, address: Gid): void {
  const now = performance.now();
  const { next = 0, pause = LOOK_AGAIN_MS } = looks.get(client) ?? {};
  if (now < next) return;
  looks.set(client, { next: now + pause, pause: 2 * pause });
  const advise = (ips: Buffer[]): void => {
    const peers = ips.map(Gid.ofIp).filter((peer) => !peer.isLoopback);
    const remote = peers.slice(0, MOST_PEERS).find((peer) => findRoute(peer.ip) !== 'local');
    if (!remote) return;
    run.group.advise(
      `process ${client.pid} talks to ${remote} over TCP, but its RDMA peer has this NIC's own GID, ${address}, so its ` +
        `packets stay here. ${ADDRESS_ADVICE}`,
    );
  };
  // Advice is not worth a failure, as when descriptors are short.
  tcpPeersOf(client.pid)
    .then(advise)
    .catch(() => {});
}

/** Two new NICs give out the same numbers. A queue pair that meant to talk to itself would expect the PSN that it sends. */
export function adviseIfSelfConnected({ attributes, peer, address, number, name, run }: QueuePair): void {
  const isOwnPeer = peer === address && attributes.remoteQpn === number && address.equals(SHARED_ADDRESS);
  if (!isOwnPeer || attributes.sendPsn === attributes.receivePsn) return;
  run.group.advise(
    `${name} is connected to itself, since its peer has this NIC's own GID, ${address}. ${ADDRESS_ADVICE}`,
  );
}
