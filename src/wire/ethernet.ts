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
