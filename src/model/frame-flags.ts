/** What the NIC found in an Ethernet frame. The bits are a ConnectX's, so its completions carry them as they are. */
export const enum FrameFlag {
  /** IPv4 options, or IPv6 extension headers. */
  IpOptions = 0x002,
  Ipv6 = 0x004,
  Ipv4 = 0x008,
  Tcp = 0x010,
  Udp = 0x020,
  TcpEmptyAck = 0x030,
  TcpDataAndAck = 0x040,
  Fragment = 0x080,
  /** Set for every frame that is delivered. */
  L2Ok = 0x100,
  L3Ok = 0x200,
  L4Ok = 0x400,
  /** These two are numbers and not sets of bits, so compare after masking. */
  L3Type = 0x00c,
  L4Type = 0x070,
}

/** The part of a completion that only a raw frame fills in. */
export interface FrameReport {
  /** `FrameFlag` bits, and 0 for any other completion. */
  frameFlags: number;
  /** What chose its queue, if receive-side scaling did. */
  hash: number;
  flowTag: number;
}
