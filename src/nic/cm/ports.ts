import type { Random } from '../../model/environment.js';
import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import type { CmId } from './id.js';
import type { PortSpace, SocketAddress } from './types.js';

const FIRST_EPHEMERAL = 32_768;
const EPHEMERAL_COUNT = 61_000 - FIRST_EPHEMERAL;

/** Whether an id that is bound to `bound` takes traffic for `ip`. The IPv6 wildcard also takes IPv4, as a socket's does. */
function takes(id: CmId, bound: Gid, ip: Gid): boolean {
  if (!bound.isUnspecified) return bound.equals(ip);
  return bound.isIpv4 === ip.isIpv4 || (!bound.isIpv4 && !id.options.onlyOwnFamily);
}

/** Which ids are bound to which ports, in each port space. */
export class Ports {
  private readonly owners = new Map<number, Map<CmId, Gid>>();
  private readonly vacated = new Set<number>();

  constructor(private readonly random: Random) {}

  /** Port 0 asks for a free one. Returns the port. */
  bind(id: CmId, { ip, port: wanted }: SocketAddress): number {
    const port = wanted || this.freePort(id.portSpace);
    this.checkFree(id, { ip, port }, id.options.reuseAddress);
    const key = keyOf(id.portSpace, port);
    this.owners.set(key, (this.owners.get(key) ?? new Map()).set(id, ip));
    return port;
  }

  /** With `mayShare`, ids that also allow reuse and do not listen are no obstacle. */
  checkFree(id: CmId, { ip, port }: SocketAddress, mayShare: boolean): void {
    for (const [other, bound] of this.owners.get(keyOf(id.portSpace, port)) ?? []) {
      if (other === id || (mayShare && other.options.reuseAddress && !other.isListening)) continue;
      if (takes(other, bound, ip) || takes(id, ip, bound)) throw new VerbsError('EADDRINUSE', `port ${port} is taken`);
    }
  }

  release(id: CmId, port: number): void {
    const key = keyOf(id.portSpace, port);
    const owners = this.owners.get(key);
    if (id.isListening) this.vacated.add(key);
    if (owners?.delete(id) && owners.size === 0) this.owners.delete(key);
  }

  findListener(space: PortSpace, { ip, port }: SocketAddress): CmId | undefined {
    for (const [id, bound] of this.owners.get(keyOf(space, port)) ?? []) {
      if (id.isListening && takes(id, bound, ip)) return id;
    }
    return undefined;
  }

  /** True once after a listener has left the port. */
  wasVacated(space: PortSpace, port: number): boolean {
    return this.vacated.delete(keyOf(space, port));
  }

  private freePort(space: PortSpace): number {
    const start = this.random();
    for (let step = 0; step < EPHEMERAL_COUNT; step++) {
      const port = FIRST_EPHEMERAL + ((start + step) % EPHEMERAL_COUNT);
      if (!this.owners.has(keyOf(space, port))) return port;
    }
    throw new VerbsError('EADDRNOTAVAIL', 'no port is free');
  }
}

const keyOf = (space: PortSpace, port: number): number => space * 65_536 + port;
