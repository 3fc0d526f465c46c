/** What librdmacm can ask about an id: its addresses, its device and its path, in the older form and the newer. */

import { DEFAULT_PKEY, mtuCode, mtuOfCode, PORT_NUMBER } from '../../model/attributes.js';
import type { SocketAddress } from '../../model/connection-manager.js';
import { invalid } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { CmId } from '../../nic/cm/id.js';
import type { CmRoute } from '../../nic/cm/types.js';
import { guidOf, type Port } from '../../nic/port.js';
import type { GivensOf } from '../../os/struct.js';
import { socketAddress } from '../../os/udp.js';
import { kernelIndexOf } from '../devices.js';
import { type ADDRESSES, PATH_DATA, PATHS, type ROUTE } from './abi.js';
import { ADDRESS_BYTES, AF_IB } from './encoding.js';

const EXACTLY = 2;
const RATE_40_GBPS = 7;
/** The flags of a primary path that serves management datagrams and both directions. */
const PRIMARY_PATH = 0x2b;
const REVERSIBLE = 0x80;

/** Offsets in the path record of the InfiniBand specification, which is big-endian. */
const enum PathAt {
  DestinationGid = 8,
  SourceGid = 24,
  FlowLabelAndHopLimit = 44,
  TrafficClass = 48,
  Reversible = 49,
  Pkey = 50,
  Mtu = 54,
  Rate = 55,
  PacketLifeTime = 56,
}

/** Offsets in `sockaddr_ib`. */
const enum IbAddressAt {
  Pkey = 2,
  Gid = 8,
  PortSpace = 28,
  Port = 30,
}

const encodeIp = ({ ip, port }: SocketAddress): Buffer => socketAddress(ip.ip, port);

/** An id that is only bound has a destination of zeros, in the family of its source. */
export function endsOf({ source, destination }: CmId): Buffer[] {
  if (!source) return [Buffer.alloc(0), Buffer.alloc(0)];
  return [encodeIp(source), destination ? encodeIp(destination) : encodeIp(source).fill(0, 2)];
}

function deviceOf(id: CmId, port: Port): { node_guid?: Uint8Array; port_num?: number; ibdev_index?: number } {
  return id.hasDevice
    ? { node_guid: guidOf(port.address), port_num: PORT_NUMBER, ibdev_index: kernelIndexOf(id.run) }
    : {};
}

export function encodeRoute(id: CmId, port: Port): GivensOf<typeof ROUTE> {
  const [src_addr, dst_addr] = endsOf(id);
  if (!id.hasDevice) return { src_addr, dst_addr };
  const { route } = id;
  const flow_label = Buffer.alloc(4);
  flow_label.writeUInt32BE(route?.flowLabel ?? 0);
  const rest = route && {
    flow_label,
    reversible: 1,
    hop_limit: route.hopLimit,
    traffic_class: route.trafficClass,
    mtu: mtuCode(route.mtu),
    mtu_selector: EXACTLY,
    rate: RATE_40_GBPS,
    rate_selector: EXACTLY,
    packet_life_time: route.packetLifeTime,
    packet_life_time_selector: EXACTLY,
  };
  const path = { dgid: id.path.gid.bytes, sgid: port.address.bytes, pkey: DEFAULT_PKEY, ...rest };
  return { src_addr, dst_addr, num_paths: route ? 1 : 0, 'ib_route[0]': path, ...deviceOf(id, port) };
}

export function encodeAddresses(id: CmId, port: Port, [src_addr, dst_addr] = endsOf(id)): GivensOf<typeof ADDRESSES> {
  const sizes = { src_size: src_addr.length, dst_size: dst_addr.length };
  return { ...deviceOf(id, port), pkey: id.hasDevice ? DEFAULT_PKEY : 0, src_addr, dst_addr, ...sizes };
}

/** The two ends as `AF_IB` addresses. */
export function encodeGids(id: CmId, port: Port): GivensOf<typeof ADDRESSES> {
  const encode = (gid: Gid, address: SocketAddress | undefined): Buffer => {
    const name = Buffer.alloc(ADDRESS_BYTES[AF_IB]);
    name.writeUInt16LE(AF_IB, 0);
    name.writeUInt16BE(id.hasDevice ? DEFAULT_PKEY : 0, IbAddressAt.Pkey);
    name.set((id.hasDevice ? gid : Gid.ZERO).bytes, IbAddressAt.Gid);
    name.writeUInt16BE(id.portSpace, IbAddressAt.PortSpace);
    name.writeUInt16BE(address?.port ?? 0, IbAddressAt.Port);
    return name;
  };
  return encodeAddresses(id, port, [encode(port.address, id.source), encode(id.path.gid, id.destination)]);
}

export function encodePaths({ route, path }: CmId, port: Port): Buffer {
  if (!route) return PATHS.encode({ num_paths: 0 });
  const path_rec = Buffer.alloc(PATH_DATA.size - PATH_DATA.offsets.path_rec);
  path_rec.set(path.gid.bytes, PathAt.DestinationGid);
  path_rec.set(port.address.bytes, PathAt.SourceGid);
  path_rec.writeUInt32BE((route.flowLabel << 8) | route.hopLimit, PathAt.FlowLabelAndHopLimit);
  path_rec.writeUInt16BE(DEFAULT_PKEY, PathAt.Pkey);
  path_rec[PathAt.TrafficClass] = route.trafficClass;
  path_rec[PathAt.Reversible] = REVERSIBLE;
  path_rec[PathAt.Mtu] = (EXACTLY << 6) | mtuCode(route.mtu);
  path_rec[PathAt.Rate] = (EXACTLY << 6) | RATE_40_GBPS;
  path_rec[PathAt.PacketLifeTime] = (EXACTLY << 6) | (route.packetLifeTime & 0x3f);
  return Buffer.concat([PATHS.encode({ num_paths: 1 }), PATH_DATA.encode({ flags: PRIMARY_PATH, path_rec })]);
}

/** The primary one of the paths that a program sets. */
export function decodePaths(data: Buffer): CmRoute {
  if (data.length % PATH_DATA.size !== 0) throw invalid(`a path has ${PATH_DATA.size} bytes`);
  for (let at = 0; at < data.length; at += PATH_DATA.size) {
    const { flags, path_rec } = PATH_DATA.read(data, at);
    const mtu = mtuOfCode(path_rec[PathAt.Mtu] & 0x3f);
    if (flags !== PRIMARY_PATH || !mtu) continue;
    const word = path_rec.readUInt32BE(PathAt.FlowLabelAndHopLimit);
    return {
      mtu,
      trafficClass: path_rec[PathAt.TrafficClass],
      flowLabel: (word >>> 8) & 0xfffff,
      hopLimit: word & 0xff,
      packetLifeTime: path_rec[PathAt.PacketLifeTime] & 0x3f,
    };
  }
  throw invalid('none of the paths is primary, for both directions and with a valid MTU');
}
