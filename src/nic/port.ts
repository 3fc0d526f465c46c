import { createHash } from 'node:crypto';
import type { Mtu, Path } from '../model/attributes.js';
import { checkRange, VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';

const GID_TABLE_SIZE = 8;

/** The index of the NIC's address. GID 0 is link-local. */
export const ADDRESS_GID_INDEX = 1;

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

/** The NIC's one Ethernet port: its names, and where a GID leads from it. */
export class Port {
  readonly gids: readonly (Gid | undefined)[];

  constructor(
    readonly address: Gid,
    readonly mtu: Mtu,
  ) {
    this.gids = Array.from({ length: GID_TABLE_SIZE }, (_, index) => [linkLocalGidOf(address), address][index]);
  }

  /** The IP address that a path's packets go to. */
  resolve({ gid, sourceGidIndex }: Path): Gid {
    if (this.gids[checkRange('sourceGidIndex', sourceGidIndex, 0, GID_TABLE_SIZE - 1)] === undefined) {
      throw new VerbsError('ENODATA', `slot ${sourceGidIndex} of the GID table is empty; use ${ADDRESS_GID_INDEX}`);
    }
    if (gid.isMulticast) return gid;
    if (this.gids.some((own) => own?.equals(gid))) return this.address;
    const destination = gid.isLinkLocal ? this.recoverAddress(gid) : gid;
    if (destination.isUnspecified) throw unreachable(gid, 'it names no host');
    if (destination.isIpv4 !== this.address.isIpv4) {
      throw unreachable(gid, `this NIC speaks only IPv${this.address.isIpv4 ? 4 : 6}, from ${this.address}`);
    }
    return destination;
  }

  private recoverAddress(gid: Gid): Gid {
    const { bytes } = gid;
    const address = Gid.ofIpv4([bytes[10], ...bytes.subarray(13)]);
    if (linkLocalGidOf(address).equals(gid)) return address;
    throw unreachable(gid, `it is link-local and not that of an IPv4 verbwire NIC; use GID index ${ADDRESS_GID_INDEX}`);
  }
}

const unreachable = (gid: Gid, why: string): VerbsError => new VerbsError('ENETUNREACH', `cannot reach ${gid}: ${why}`);
