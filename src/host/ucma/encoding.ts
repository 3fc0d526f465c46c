/** The connection manager's addresses, parameters and events, between the ABI's form and ours. */
import { DEFAULT_PKEY, mtuCode, PORT_NUMBER } from '../../model/attributes.js';
import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { DEFAULT_ACK_TIMEOUT } from '../../nic/cm/connection.js';
import type { CmId } from '../../nic/cm/id.js';
import { type CmEvent, type ConnectionParameters, NO_PARAMETERS, type SocketAddress } from '../../nic/cm/types.js';
import { guidOf, type Port } from '../../nic/port.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { AF_INET, AF_INET6, socketAddress } from '../../os/udp.js';
import { encodeAddress } from '../uverbs/attributes.js';
import { CONNECTION, DATAGRAM, type ROUTE } from './abi.js';

export const isGiven = (name: Buffer): boolean => name.readUInt16LE(0) !== 0;

export function decodeSocketAddress(name: Buffer): SocketAddress {
  const family = name.readUInt16LE(0);
  if (family !== AF_INET && family !== AF_INET6) throw new VerbsError('EAFNOSUPPORT', 'an address is IPv4 or IPv6');
  return {
    ip: family === AF_INET ? Gid.ofIpv4(name.subarray(4, 8)) : new Gid(name.subarray(8, 24)),
    port: name.readUInt16BE(2),
  };
}

const encodeSocketAddress = (address: SocketAddress | undefined): Buffer | undefined =>
  address && socketAddress(address.ip.ip, address.port);

export const decodeParameters = (fields: ValuesOf<typeof CONNECTION>): ConnectionParameters => ({
  qpn: fields.qp_num & 0xffffff,
  qkey: fields.qkey,
  privateData: fields.private_data.subarray(0, fields.private_data_len),
  responderResources: fields.responder_resources,
  initiatorDepth: fields.initiator_depth,
  retryCount: fields.retry_count,
  rnrRetry: fields.rnr_retry_count,
  flowControl: fields.flow_control !== 0,
  srq: fields.srq !== 0,
});

export function encodeEventParameters(id: CmId, { parameters = NO_PARAMETERS, path }: CmEvent): Buffer {
  const { qpn, qkey, privateData } = parameters;
  const shared = { qp_num: qpn, qkey, private_data: privateData, private_data_len: privateData.length };
  if (id.type === 'ud') return DATAGRAM.encode({ ...shared, ah_attr: encodeAddress(path ?? (id.peer && id.path)) });
  return CONNECTION.encode({
    ...shared,
    responder_resources: parameters.responderResources,
    initiator_depth: parameters.initiatorDepth,
    retry_count: parameters.retryCount,
    rnr_retry_count: parameters.rnrRetry,
    flow_control: Number(parameters.flowControl),
    srq: Number(parameters.srq),
  });
}

const EXACTLY = 2;
const RATE_40_GBPS = 7;
/** Without netlink a device has no index, and librdmacm finds it by its GUID. */
const NO_DEVICE_INDEX = -1;

export function encodeRoute(id: CmId, port: Port): GivensOf<typeof ROUTE> {
  const addresses = {
    src_addr: encodeSocketAddress(id.source),
    dst_addr: encodeSocketAddress(id.destination),
    ibdev_index: NO_DEVICE_INDEX,
  };
  if (!id.hasDevice) return addresses;
  const { gid, hopLimit, trafficClass } = id.path;
  return {
    ...addresses,
    node_guid: guidOf(port.address),
    port_num: PORT_NUMBER,
    num_paths: id.hasRoute ? 1 : 0,
    'ib_route[0]': {
      dgid: gid.bytes,
      sgid: port.address.bytes,
      pkey: DEFAULT_PKEY,
      reversible: 1,
      numb_path: 1,
      hop_limit: hopLimit,
      traffic_class: trafficClass,
      mtu: mtuCode(port.mtu),
      mtu_selector: EXACTLY,
      rate: RATE_40_GBPS,
      rate_selector: EXACTLY,
      packet_life_time: (id.options.ackTimeout || DEFAULT_ACK_TIMEOUT) - 1,
      packet_life_time_selector: EXACTLY,
    },
  };
}
