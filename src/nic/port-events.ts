/** What a change of the port's interface does to the rest of the NIC. Programs hear of it through their runs. */
import type { EventType } from '../model/codes.js';
import type { Nic } from './nic.js';
import type { QueuePair } from './queues/queue-pair.js';

/** Thousands of queue pairs take long to fail, so other traffic goes on after so many. */
const FAILED_AT_ONCE = 128;

export function reroute({ router, queuePairs }: Nic): void {
  router.forget();
  for (const qp of queuePairs.values()) qp.chooseRoute();
}

export function onPortEvent(nic: Nic, type: EventType): void {
  const { port, demultiplexer } = nic;
  if (type === 'port_err') demultiplexer.explainToAll(`the port fails with the event port_err: ${port.obstacle}`);
  if (type === 'gid_change' && !port.hasAddress)
    demultiplexer.explainToAll(`the GID table changes, with the event gid_change: ${port.address} has been removed`);
  if (type !== 'device_fatal') return;
  demultiplexer.explainToAll(`the device fails with the event device_fatal: ${port.obstacle}`);
  nic.cm.onDeviceRemoved();
  failAll(nic, [...nic.queuePairs.values()].reverse(), `the device has failed: ${port.obstacle}`);
}

function failAll(nic: Nic, remaining: QueuePair[], cause: string): void {
  for (const qp of remaining.splice(-FAILED_AT_ONCE).reverse()) {
    qp.setCause(cause);
    qp.fail();
  }
  nic.engine.settle();
  if (remaining.length > 0) setImmediate(() => failAll(nic, remaining, cause));
}
