/** The connection manager's addresses, parameters and events, between the ABI's form and ours. */

import type { SocketAddress } from '../../model/connection-manager.js';
import { invalid, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { CmId } from '../../nic/cm/id.js';
import { type CmEvent, type ConnectionParameters, NO_PARAMETERS } from '../../nic/cm/types.js';
import { AF_INET, AF_INET6 } from '../../os/constants.js';
import type { ValuesOf } from '../../os/struct.js';
import { ProbeRefusal } from '../call.js';
import { encodeAddress } from '../uverbs/attributes.js';
import { CONNECTION, DATAGRAM, type ECE } from './abi.js';

export const AF_IB = 27;
export const ADDRESS_BYTES: Record<number, number> = { [AF_INET]: 16, [AF_INET6]: 28, [AF_IB]: 48 };

export const isGiven = (name: Buffer): boolean => name.readUInt16LE(0) !== 0;

/** The newer commands state the `size` too. */
export function decodeSocketAddress(name: Buffer, size?: number): SocketAddress {
  const family = name.readUInt16LE(0);
  const bytes = ADDRESS_BYTES[family];
  if (bytes === undefined || bytes > name.length) throw invalid(`an address is IPv4 or IPv6, not of family ${family}`);
  if (size !== undefined && size !== bytes) throw invalid(`an address of family ${family} has ${bytes} bytes`);
  const port = name.readUInt16BE(2);
  if (family === AF_INET) return { ip: Gid.ofIpv4(name.subarray(4, 8)), port };
  if (family === AF_INET6) return { ip: new Gid(name.subarray(8, 24)), port };
  // librdmacm tries the wildcard at its start, and then does without. Its other threads use the newer commands meanwhile.
  const Refusal = name.subarray(8, 24).some(Boolean) ? VerbsError : ProbeRefusal;
  throw new Refusal('EAFNOSUPPORT', 'the device has no AF_IB addresses');
}

export const decodeParameters = (
  fields: ValuesOf<typeof CONNECTION>,
  ece: ValuesOf<typeof ECE>,
): ConnectionParameters => ({
  qpn: fields.qp_num & 0xffffff,
  qkey: 0,
  privateData: fields.private_data.subarray(0, fields.private_data_len),
  responderResources: fields.responder_resources,
  initiatorDepth: fields.initiator_depth,
  retryCount: fields.retry_count,
  rnrRetry: fields.rnr_retry_count,
  flowControl: (fields.flow_control & 1) !== 0,
  srq: fields.srq !== 0,
  ece: { vendor: ece.vendor_id, options: ece.attr_mod },
});

export function encodeEventParameters(id: CmId, { parameters = NO_PARAMETERS, path, argument }: CmEvent): Uint8Array {
  if (argument) return argument;
  const { qpn, qkey, privateData } = parameters;
  const shared = { qp_num: qpn, qkey, private_data: privateData, private_data_len: privateData.length };
  if (id.type === 'ud') return DATAGRAM.encode({ ...shared, ah_attr: encodeAddress(path) });
  return CONNECTION.encode({
    responder_resources: parameters.responderResources,
    initiator_depth: parameters.initiatorDepth,
    retry_count: parameters.retryCount,
    rnr_retry_count: parameters.rnrRetry,
    flow_control: Number(parameters.flowControl),
    srq: Number(parameters.srq),
    ...shared,
  });
}
