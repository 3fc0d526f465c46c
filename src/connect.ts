import type { VerbsError } from './model/errors.js';
import type { Connection } from './net/connection.js';
import { DefaultDevices } from './net/default-devices.js';
import type { Listener, ListenOptions } from './net/listener.js';
import { type ConnectOptions, connectFrom, listenOn } from './net/network.js';
import { open } from './open.js';
import type { Device } from './verbs/device.js';

/** Under `verbwire run`, the run's NIC has the address already, and libibverbs leads to it. */
async function openAt(address: string | undefined): Promise<Device> {
  try {
    return await open({ address });
  } catch (error) {
    if ((error as VerbsError).code !== 'EADDRINUSE') throw error;
    const owner = await open({ provider: 'system' }).catch(() => undefined);
    if (owner && owner.address === address) return owner;
    owner?.close();
    throw error;
  }
}

const defaults = new DefaultDevices(openAt);

/**
 * Listens with the standard connection manager, so a peer can be any RDMA program: `rdma_bind_addr` and `rdma_listen`.
 */
export function listen(options: ListenOptions = {}): Promise<Listener> {
  return listenOn(defaults, options);
}

/**
 * Connects with the standard connection manager, so the peer can be any RDMA program: `rdma_resolve_addr`,
 * `rdma_resolve_route` and `rdma_connect`. Rejects with a `ConnectionError` if no connection comes about.
 */
export function connect(options: ConnectOptions): Promise<Connection> {
  return connectFrom(defaults, options);
}
