import { createHash } from 'node:crypto';
import type { Link } from '../links/link.js';
import type { Netdev, NetdevState } from '../links/netdev.js';
import type { Mtu, Path } from '../model/attributes.js';
import type { EventListener, EventType } from '../model/codes.js';
import { checkRange, invalid, VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';

const GID_TABLE_SIZE = 8;

/** The index of the NIC's address. GID 0 is link-local. */
export const ADDRESS_GID_INDEX = 1;

/** The indexes at which a GID table has the address. A family's may have it more than once, or at 0 and nothing else. */
export type AddressIndexes = readonly number[];
export const ONE_ADDRESS_INDEX: AddressIndexes = [ADDRESS_GID_INDEX];

export const gidTableSize = (indexes = ONE_ADDRESS_INDEX): number => (indexes[0] === 0 ? 1 : GID_TABLE_SIZE);

/** Locally administered. Four bytes follow: the IPv4 address, or a hash of the IPv6 one. */
const IPV4_MAC_PREFIX = [0x02, 0x76];
const IPV6_MAC_PREFIX = [0x06, 0x76];

export function macOf(address: Gid): Uint8Array {
  if (address.isIpv4) return Uint8Array.from([...IPV4_MAC_PREFIX, ...address.ip]);
  return Uint8Array.from([...IPV6_MAC_PREFIX, ...createHash('sha256').update(address.ip).digest().subarray(0, 4)]);
}

const eui64Of = (mac: Uint8Array): Uint8Array =>
  Uint8Array.of(mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, ...mac.subarray(3));

const linkLocalGidOf = (address: Gid): Gid => new Gid([0xfe, 0x80, 0, 0, 0, 0, 0, 0, ...eui64Of(macOf(address))]);

/** The node GUID of the NIC at an address. */
export const guidOf = (address: Gid): Uint8Array => eui64Of(macOf(address));

/** A destination that the machine has no route to from any address, which the connection manager reports at once. */
export class NoRoute extends VerbsError {}

/** A destination on another host, for a NIC on loopback. The default address is, so this mistake is easily made. */
export class BeyondLoopback extends VerbsError {}

/** The default of `verbwire run`, and so the GID of any number of hosts. */
export const SHARED_ADDRESS = Gid.parse('127.0.0.1');

export const ADDRESS_ADVICE = 'To reach another host or network namespace, run with `--address auto` on both sides';

/** The NIC's one Ethernet port: its state and its names, and where a GID leads from it. It follows its interface. */
export class Port {
  readonly address: Gid;
  /** Absent in a simulation. */
  readonly netdev: Netdev | undefined;
  mtu: Mtu;
  /** Its interface has not been set down. */
  isEnabled = true;
  /** It also has a carrier. A fault rule can take the port down for one run, so programs are told `Run.portState`. */
  isActive = true;
  hasAddress = true;
  /** Packets leave and arrive. */
  isConnected = true;
  /** How often it has gone down, and how often its interface has been deleted. */
  timesDown = 0;
  removals = 0;
  /** Routes have to be chosen again. */
  onRoutesChanged: () => void = () => {};
  private readonly linkLocalGid: Gid;
  private readonly listeners = new Set<EventListener>();

  constructor(private readonly link: Link) {
    this.address = link.address;
    this.netdev = link.netdev;
    this.mtu = link.mtu;
    this.linkLocalGid = linkLocalGidOf(link.address);
    if (this.netdev) this.adopt(this.netdev.state);
    this.netdev?.watch((before) => this.follow(before));
  }

  get gids(): (Gid | undefined)[] {
    return this.gidTable(ONE_ADDRESS_INDEX);
  }

  /** Why it is not connected. */
  get obstacle(): string {
    const { name, isDeleted } = this.netdev?.state ?? {};
    if (isDeleted) return `the interface ${name} has been deleted`;
    if (!this.isActive) return `the interface ${name} ${this.isEnabled ? 'has no carrier' : 'is down'}`;
    return `the interface ${name} no longer has the address ${this.address}`;
  }

  /** With its empty slots. */
  gidTable(indexes = ONE_ADDRESS_INDEX): (Gid | undefined)[] {
    this.refresh();
    return Array.from({ length: gidTableSize(indexes) }, (_, index) => this.gidAt(index, indexes));
  }

  /** Call this before answering a program, which may have changed the interface a moment ago. */
  refresh(): void {
    this.netdev?.refresh();
  }

  /** Returns how to stop. */
  watch(listener: EventListener): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** The IP address that a path's packets go to, if there is a route. Its neighbour need not have answered yet. */
  resolve({ gid, sourceGidIndex }: Path, indexes: AddressIndexes): Gid {
    this.refresh();
    if (!this.gidAt(checkRange('sourceGidIndex', sourceGidIndex, 0, gidTableSize(indexes) - 1), indexes)) {
      const mend = this.hasAddress ? `use ${indexes.join(' or ')}` : this.obstacle;
      throw new VerbsError('ENODATA', `slot ${sourceGidIndex} of the GID table is empty; ${mend}`);
    }
    const destination = this.addressOf(gid);
    if (!destination.isMulticast) this.checkRoute(destination);
    return destination;
  }

  /** The IP address that a GID stands for, whatever the state of the network. */
  addressOf(gid: Gid): Gid {
    if (gid.isMulticast) return gid;
    if (gid.equals(this.address) || gid.equals(this.linkLocalGid)) return this.address;
    const destination = gid.isLinkLocal ? this.recoverAddress(gid) : gid;
    if (destination.isUnspecified) throw invalid(`the GID ${gid} names no host`);
    if (destination.isIpv4 === this.address.isIpv4) return destination;
    throw invalid(`cannot reach ${gid}: this NIC speaks only IPv${this.address.isIpv4 ? 4 : 6}, from ${this.address}`);
  }

  /** Whether the kernel is still asking for the neighbour on the way to what `resolve` has returned. */
  awaitsNeighbour(destination: Gid): boolean {
    if (destination.isMulticast || destination === this.address) return false;
    return this.netdev?.neighbours.reach(destination) === 'pending';
  }

  describeSilence(destination: Gid): string {
    const why = this.isActive ? `neither it nor a gateway answers on ${this.netdev?.state.name}` : this.obstacle;
    return `cannot reach ${destination}: ${why}`;
  }

  private gidAt(index: number, indexes: AddressIndexes): Gid | undefined {
    if (index === 0 && indexes[0] !== 0) return this.linkLocalGid;
    return this.hasAddress && indexes.includes(index) ? this.address : undefined;
  }

  private checkRoute(destination: Gid): void {
    const { address, netdev } = this;
    const cannot = (why: string): string => `cannot reach ${destination}: ${why}`;
    if (!this.isEnabled || !this.hasAddress) throw new VerbsError('ENETUNREACH', cannot(this.obstacle));
    const reach = destination === address ? 'local' : netdev?.neighbours.reach(destination);
    if (reach === 'unroutable') {
      const advice = address.isLoopback ? `. ${ADDRESS_ADVICE}` : '';
      throw new NoRoute('ENETUNREACH', cannot(`there is no route to it from ${address}${advice}`));
    }
    if (reach === 'beyondLoopback')
      throw new BeyondLoopback(
        'ENETUNREACH',
        cannot(`this NIC has the loopback address ${address}. ${ADDRESS_ADVICE}`),
      );
  }

  private recoverAddress(gid: Gid): Gid {
    const { bytes } = gid;
    const address = Gid.ofIpv4([bytes[10], ...bytes.subarray(13)]);
    if (linkLocalGidOf(address).equals(gid)) return address;
    const why = `it is link-local and not that of an IPv4 verbwire NIC; use GID index ${ADDRESS_GID_INDEX}`;
    throw new VerbsError('ENETUNREACH', `cannot reach ${gid}: ${why}`);
  }

  private adopt({ isUp, hasCarrier, hasAddress }: NetdevState): void {
    this.mtu = this.link.mtu;
    this.isEnabled = isUp;
    this.isActive = isUp && hasCarrier;
    this.hasAddress = hasAddress;
    this.isConnected = this.isActive && hasAddress;
  }

  private follow(before: NetdevState): void {
    const { state } = this.netdev as Netdev;
    const { mtu, isEnabled, isActive, hasAddress } = this;
    this.adopt(state);
    const hasToggled = this.isActive !== isActive;
    const hasMoved = this.hasAddress !== hasAddress;
    if (hasToggled || hasMoved || this.isEnabled !== isEnabled || this.mtu !== mtu) this.onRoutesChanged();
    if (hasToggled && isActive) this.timesDown++;
    if (hasToggled) this.raise(isActive ? 'port_err' : 'port_active');
    // Linux fills the table anew for a new MAC.
    if (hasMoved || state.mac !== before.mac) this.raise('gid_change');
    if (!state.isDeleted || before.isDeleted) return;
    this.raise('device_fatal');
    this.removals++;
  }

  private raise(type: EventType): void {
    for (const listener of this.listeners) listener(type);
  }
}
