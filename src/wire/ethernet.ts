export const MAC_BYTES = 6;
export const ETHER_TYPE_AT = 2 * MAC_BYTES;
export const ETHERNET_HEADER_BYTES = 14;
export const VLAN_TAG_BYTES = 4;

export const enum EtherType {
  None = 0,
  Ipv4 = 0x0800,
  Vlan = 0x8100,
  Ipv6 = 0x86dd,
  ServiceVlan = 0x88a8,
  LegacyServiceVlan = 0x9100,
}

export const isVlanTag = (type: EtherType): boolean =>
  type === EtherType.Vlan || type === EtherType.ServiceVlan || type === EtherType.LegacyServiceVlan;

/** A jumbo frame, without its check sequence. */
export const MAX_ETHERNET_FRAME_BYTES = 9216;

export const FRAME_SIZES = `${ETHERNET_HEADER_BYTES} to ${MAX_ETHERNET_FRAME_BYTES}`;

export const isFrameLength = (length: number): boolean =>
  length >= ETHERNET_HEADER_BYTES && length <= MAX_ETHERNET_FRAME_BYTES;
