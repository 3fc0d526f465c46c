/** Turns the mask and the value of `mlx5dv_create_flow` into the specifications that `ibv_create_flow` would give. */
import { unsupported } from '../../../../host/uverbs/command.js';
import { invalid } from '../../../../model/errors.js';
import { hex } from '../../../../model/text.js';
import type { FlowSpec, Layer } from '../../../../nic/ethernet/match.js';
import { EtherType } from '../../../../wire/ethernet.js';
import { Protocol } from '../../../../wire/frame-headers.js';
import { HEADERS, MISCELLANEOUS } from '../../devx/abi.js';
import { encode, type Field, type Layout, Mailbox } from '../../devx/mailbox.js';

/** The parameters are parts of this size, and `match_criteria_enable` has a bit for each. */
const PART_BYTES = 64;
const PARTS = 10;
const [OUTER, OTHER, INNER] = [0, 1, 2];

/** Where each field lies in the layer's filter. */
const FILTERS = {
  ethernet: { dmac: [0, 48], smac: [48, 48], ethertype: [96, 16], first_tci: [112, 16] },
  ipv4: { src_ipv4: [0, 32], dst_ipv4: [32, 32], ip_protocol: [64, 8], ip_tos: [72, 8], ttl_hoplimit: [80, 8] },
  ipv6: { src_ipv6: [0, 128], dst_ipv6: [128, 128], ip_protocol: [288, 8], ip_tos: [296, 8], ttl_hoplimit: [304, 8] },
  tcp: { tcp_dport: [0, 16], tcp_sport: [16, 16] },
  udp: { udp_dport: [0, 16], udp_sport: [16, 16] },
  vxlan: { vxlan_vni: [8, 24] },
} satisfies Record<Layer, Record<string, Field>>;

const allOnes = (layout: Layout): Buffer => copyFields(new Mailbox(layout, Buffer.alloc(PART_BYTES, 0xff)), layout);
const KNOWN = [HEADERS, MISCELLANEOUS, HEADERS].map(allOnes);

function copyFields(from: Mailbox, to: Layout): Buffer {
  const values = Object.entries(to).map(([name, [, width]]) => [name, width > 32 ? from.bytes(name) : from.get(name)]);
  return encode(to, Object.fromEntries(values));
}

const isSet = (bytes: Buffer): boolean => bytes.some((byte) => byte !== 0);
const partOf = (parameters: Buffer, part: number): Buffer =>
  parameters.subarray(part * PART_BYTES, (part + 1) * PART_BYTES);

function pad(parameters: Buffer): Buffer {
  if (parameters.length > PARTS * PART_BYTES)
    throw invalid(`match parameters have at most ${PARTS * PART_BYTES} bytes`);
  return Buffer.concat([parameters], PARTS * PART_BYTES);
}

/** A matcher's mask, without the parts that `criteria` leaves out. */
export function readMask(given: Buffer, criteria: number): Buffer {
  const mask = pad(given);
  for (let part = 0; part < PARTS; part++) if (!(criteria & (1 << part))) partOf(mask, part).fill(0);
  const at = mask.findIndex((byte, at) => (byte & ~(KNOWN[Math.floor(at / PART_BYTES)]?.[at % PART_BYTES] ?? 0)) !== 0);
  if (at >= 0) throw unsupported(`way to match on the field at byte ${hex(at)} of the mask`);
  return mask;
}

function specsOfHeaders(mask: Mailbox, value: Mailbox, isInner: boolean): FlowSpec[] {
  const specOf = (layer: Layer): FlowSpec & { mask: Buffer } => ({
    layer,
    isInner,
    mask: copyFields(mask, FILTERS[layer]),
    value: copyFields(value, FILTERS[layer]),
  });
  const isTagged = mask.get('cvlan_tag') ? value.get('cvlan_tag') === 1 : undefined;
  const specs: FlowSpec[] = [{ ...specOf('ethernet'), isTagged }];
  const [version, ethertype] = [value.get('ip_version'), value.get('ethertype')];
  const protocol = mask.get('ip_protocol') === 0xff ? value.get('ip_protocol') : undefined;
  const isTcp = protocol === Protocol.Tcp || isSet(specOf('tcp').mask);
  const isUdp = protocol === Protocol.Udp || isSet(specOf('udp').mask);
  if (version === 4 || ethertype === EtherType.Ipv4) specs.push(specOf('ipv4'));
  if (version === 6 || ethertype === EtherType.Ipv6) specs.push(specOf('ipv6'));
  if (specs.length === 1) {
    // Only the protocol lies alike in both versions, and the next layer's specification then matches it.
    const rest = specOf('ipv6').mask;
    if (protocol === Protocol.Tcp || protocol === Protocol.Udp) rest[FILTERS.ipv6.ip_protocol[0] / 8] = 0;
    if (isSet(rest) || mask.get('ip_version'))
      throw unsupported('way to match on IP unless ip_version or ethertype says which');
  }
  if (isTcp) specs.push(specOf('tcp'));
  if (isUdp) specs.push(specOf('udp'));
  return specs;
}

export function readSpecs(mask: Buffer, given: Buffer): FlowSpec[] {
  const value = pad(given);
  const stray = value.findIndex((byte, at) => (byte & ~mask[at]) !== 0);
  if (stray >= 0) throw invalid(`byte ${hex(stray)} of the value has bits that the matcher's mask has not`);
  const read = (layout: Layout, part: number): [Mailbox, Mailbox] => [
    new Mailbox(layout, partOf(mask, part)),
    new Mailbox(layout, partOf(value, part)),
  ];
  const [tunnelMask, tunnelValue] = read(MISCELLANEOUS, OTHER).map((part) => copyFields(part, FILTERS.vxlan));
  return [
    ...(isSet(partOf(mask, OUTER)) ? specsOfHeaders(...read(HEADERS, OUTER), false) : []),
    ...(isSet(tunnelMask) ? [{ layer: 'vxlan' as const, mask: tunnelMask, value: tunnelValue }] : []),
    ...(isSet(partOf(mask, INNER)) ? specsOfHeaders(...read(HEADERS, INNER), true) : []),
  ];
}
