import { nameCounters } from '../../model/counters.js';
import type { Nic } from '../../nic/nic.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import { commandOf } from '../../os/process.js';
import type { Client } from '../call.js';
import type { QpSnapshot, Snapshot } from '../control.js';
import { CmFile } from '../ucma/file.js';
import { VerbsFile } from '../uverbs/file.js';
import type { Daemon } from './daemon.js';
import { type Lazy, lazyMap } from './json-file.js';
import type { ServedNic } from './served-nic.js';

function describeQp({ number, type, attributes, peer, counters }: QueuePair): QpSnapshot {
  const remote = attributes.path ? { address: peer.toString(), qpn: attributes.remoteQpn } : null;
  return {
    qpn: number,
    type,
    state: attributes.state,
    peer: remote,
    counters: nameCounters(counters),
  };
}

const listenersOf = (daemon: Daemon, nic: Nic): Snapshot['listeners'] =>
  [...daemon.files.values()]
    .flatMap((file) => (file instanceof CmFile ? file.channel.listeners : []))
    .filter((id) => id.runOn(nic.cm))
    .flatMap(({ source }) => (source ? { address: source.ip.toString(), port: source.port } : []));

/** A queue pair is listed under the process that opened its context. */
export function* takeSnapshot(daemon: Daemon, { nic, link }: ServedNic): Generator<void, Lazy<Snapshot>> {
  const clients = daemon.clients().filter(({ devices }) => devices.some(({ host }) => host.nic === nic));
  const processes = new Map<Pick<Client, 'pid'>, QueuePair[]>(clients.map((client) => [client, []]));
  for (const file of daemon.files.values()) {
    if (!(file instanceof VerbsFile) || file.opened?.nic !== nic) continue;
    const { opener, qps } = file.opened;
    const queuePairs = processes.get(opener) ?? [];
    processes.set(opener, queuePairs);
    for (const { qp } of qps.values()) yield void queuePairs.push(qp);
  }
  for (const frontEnd of daemon.attachments.listOn(nic)) processes.set(frontEnd, [...frontEnd.queuePairs]);
  const quotas = Object.entries({ ...nic.quotas, connectionId: nic.cm.quota });
  return {
    address: nic.port.address.toString(),
    pid: process.pid,
    link: link.isPlugged ? 'udp' : 'none',
    time: performance.now(),
    objects: Object.fromEntries(quotas.map(([name, { used }]) => [name, used])),
    counters: nic.totals(),
    listeners: listenersOf(daemon, nic),
    processes: lazyMap(processes, ([{ pid }, queuePairs]) => ({
      pid,
      command: commandOf(pid),
      queuePairs: lazyMap(queuePairs, describeQp),
    })),
  };
}
