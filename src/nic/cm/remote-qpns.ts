import type { Gid } from '../../model/gid.js';
import type { Connection } from './connection.js';

const keyOf = (peer: Gid, qpn: number): string => `${peer} ${qpn}`;

/** The connection that each of the peers' queue pairs is in. */
export class RemoteQpns {
  private readonly connections = new Map<string, Connection>();

  find(peer: Gid, qpn: number): Connection | undefined {
    return this.connections.get(keyOf(peer, qpn));
  }

  claim(connection: Connection, qpn: number): void {
    this.connections.set(keyOf(connection.peer, qpn), connection);
  }

  release(connection: Connection, qpn: number): void {
    if (this.find(connection.peer, qpn) === connection) this.connections.delete(keyOf(connection.peer, qpn));
  }
}
