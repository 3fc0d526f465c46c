/** The answers to `stat` and `dump`. An object is listed under the process that opened its context. */

import { type Dump, dumpOf } from '../../nic/observation/dump.js';
import type { Lazy } from '../../nic/observation/json-file.js';
import { type Snapshot, snapshotOf } from '../../nic/observation/snapshot.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Client } from '../call.js';
import { contextsOn } from '../uverbs/file.js';
import type { Daemon } from './daemon.js';
import type { ServedNic } from './served-nic.js';

export function* takeSnapshot(daemon: Daemon, host: ServedNic): Generator<void, Lazy<Snapshot>> {
  const { nic, link } = host;
  const clients = daemon.clients().filter(({ devices }) => devices.some((device) => device.host === host));
  const processes = new Map<Pick<Client, 'pid'>, QueuePair[]>(clients.map((client) => [client, []]));
  for (const { opener, qps } of contextsOn(host, daemon.files.values())) {
    const queuePairs = processes.get(opener) ?? [];
    processes.set(opener, queuePairs);
    for (const { qp } of qps.values()) yield void queuePairs.push(qp);
  }
  for (const frontEnd of daemon.attachments.listOn(nic)) processes.set(frontEnd, [...frontEnd.queuePairs]);
  return snapshotOf(nic, { runsIn: 'daemon', link: link.isPlugged ? 'udp' : 'none' }, processes);
}

export function* takeDump(daemon: Daemon, host: ServedNic): Generator<void, Lazy<Dump>> {
  const pids = new Map<object, number>();
  const cqs = new Map<CompletionQueue, number>();
  for (const context of contextsOn(host, daemon.files.values())) {
    const { pid } = context.opener;
    for (const { qp } of context.qps.values()) yield void pids.set(qp, pid);
    for (const { device } of context.srqs.values()) pids.set(device.srq, pid);
    for (const { device } of context.cqs.values()) {
      pids.set(device.cq, pid);
      yield void cqs.set(device.cq, cqs.size + 1);
    }
  }
  return dumpOf(host.nic, (queue) => pids.get(queue) ?? null, cqs);
}
