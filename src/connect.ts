import type { Connection } from './net/connection.js';
import { DefaultDevices } from './net/default-devices.js';
import type { Listener, ListenOptions } from './net/listener.js';
import { type ConnectOptions, connectFrom, listenOn } from './net/network.js';
import { open } from './open.js';

const defaults = new DefaultDevices((address) => open({ address }));

/** Listens with the standard connection manager, so a peer can be any RDMA program. */
export function listen(options: ListenOptions = {}): Promise<Listener> {
  return listenOn(defaults, options);
}

/** Connects with the standard connection manager, so the peer can be any RDMA program. */
export function connect(options: ConnectOptions): Promise<Connection> {
  return connectFrom(defaults, options);
}
