import type { SocketAddress } from '../../model/connection-manager.js';
import type { Clock, Random } from '../../model/environment.js';
import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import type { CmId } from './id.js';
import type { PortSpace } from './types.js';

const FIRST_EPHEMERAL = 32_768;
const EPHEMERAL_COUNT = 61_000 - FIRST_EPHEMERAL;

/** After a listener has left, how long its port counts as vacated, and how long requests for it are then left unanswered. */
const VACATED_MS = 5000;
const UNANSWERED_MS = 250;

/** Linux gives `EADDRINUSE` only if neither address is a wildcard. */
export class PortTaken extends VerbsError {}

/** Whether an id that is bound to `bound` takes traffic for `ip`. The IPv6 wildcard also takes IPv4, as a socket's does. */
function takes(id: CmId, bound: Gid, ip: Gid): boolean {
  if (!bound.isUnspecified) return bound.equals(ip);
  return bound.isIpv4 === ip.isIpv4 || (!bound.isIpv4 && !id.options.onlyOwnFamily);
}

/** Which ids are bound to which ports, in each port space. */
export class Ports {
  private readonly owners = new Map<number, Map<CmId, Gid>>();
  /** When each stops being vacated. */
  private readonly vacated = new Map<number, number>();

  constructor(
    private readonly address: Gid,
    private readonly random: Random,
    private readonly clock: Clock,
  ) {}

  get listeners(): CmId[] {
    return [...this.owners.values()].flatMap((ids) => [...ids.keys()].filter((id) => id.isListening));
  }

  /** Binds in each of `all`, or in none. Port 0 asks for one that is free in all. Returns the port. */
  static bind(all: readonly Ports[], id: CmId, { ip, port: wanted }: SocketAddress): number {
    const port = wanted || Ports.freePort(all, id.portSpace);
    const key = keyOf(id.portSpace, port);
    for (const ports of all) ports.checkFree(id, { ip, port }, id.options.reuseAddress);
    for (const { owners } of all) owners.set(key, (owners.get(key) ?? new Map()).set(id, ip));
    return port;
  }

  /** With `mayShare`, ids that also allow reuse and do not listen are no obstacle. */
  checkFree(id: CmId, { ip, port }: SocketAddress, mayShare: boolean): void {
    for (const [other, bound] of this.owners.get(keyOf(id.portSpace, port)) ?? []) {
      if (other === id || (mayShare && other.options.reuseAddress && !other.isListening)) continue;
      const isWild = this.isWildcard(ip) || this.isWildcard(bound);
      if (takes(other, bound, ip) || takes(id, ip, bound) || (isWild && ip.isIpv4 === bound.isIpv4))
        throw new PortTaken(isWild ? 'EADDRNOTAVAIL' : 'EADDRINUSE', `port ${port} is taken`);
    }
  }

  /** Resolving has put an address in the place of the id's wildcard. */
  narrow(id: CmId, { ip, port }: SocketAddress): void {
    this.owners.get(keyOf(id.portSpace, port))?.set(id, ip);
  }

  release(id: CmId, port: number): void {
    const key = keyOf(id.portSpace, port);
    const owners = this.owners.get(key);
    if (id.isListening) this.vacated.set(key, this.now() + VACATED_MS);
    if (owners?.delete(id) && owners.size === 0) this.owners.delete(key);
  }

  findListener(space: PortSpace, { ip, port }: SocketAddress): CmId | undefined {
    for (const [id, bound] of this.owners.get(keyOf(space, port)) ?? []) {
      const hears = takes(id, bound, ip) || (this.isWildcard(bound) && bound.isIpv4 === ip.isIpv4);
      if (id.isListening && hears) return id;
    }
    return undefined;
  }

  hasListener(space: PortSpace, port: number): boolean {
    for (const id of this.owners.get(keyOf(space, port))?.keys() ?? []) if (id.isListening) return true;
    return false;
  }

  /**
   * Whether to leave a request for its peer to send again. Programs such as perftest listen a second time while their
   * client is connecting already. On a card they win that race; here they may have to wait for a core.
   */
  awaitsListener(space: PortSpace, port: number): boolean {
    const key = keyOf(space, port);
    const now = this.now();
    const end = Math.min(this.vacated.get(key) ?? now, now + UNANSWERED_MS);
    if (end > now) this.vacated.set(key, end);
    else this.vacated.delete(key);
    return end > now;
  }

  /** To Linux "localhost" is one too, for binding and for listening. */
  private isWildcard(ip: Gid): boolean {
    return ip.isUnspecified || (ip.isLoopback && !ip.equals(this.address));
  }

  private now(): number {
    this.clock.refresh();
    return this.clock.now;
  }

  private static freePort(all: readonly Ports[], space: PortSpace): number {
    const start = all[0].random();
    for (let step = 0; step < EPHEMERAL_COUNT; step++) {
      const port = FIRST_EPHEMERAL + ((start + step) % EPHEMERAL_COUNT);
      if (all.every(({ owners }) => !owners.has(keyOf(space, port)))) return port;
    }
    throw new VerbsError('EADDRNOTAVAIL', 'no port is free');
  }
}

const keyOf = (space: PortSpace, port: number): number => space * 65_536 + port;
