/** What a device can hold. The counts of objects are shared by all users of one NIC. */
export interface DeviceLimits {
  readonly maxPd: number;
  readonly maxRegion: number;
  readonly maxWindow: number;
  readonly maxCq: number;
  readonly maxQp: number;
  readonly maxSrq: number;
  readonly maxAddressHandle: number;
  readonly maxConnectionId: number;
  readonly maxMulticastGroup: number;
  /** Queue pairs attached to one multicast group. */
  readonly maxMulticastAttach: number;
  /** Entries of one completion queue. */
  readonly maxCqSize: number;
  /** Requests in one send, receive or shared receive queue. */
  readonly maxQueueSize: number;
  /** Elements of one scatter list. */
  readonly maxSge: number;
  /** Bytes of inline data in one request. */
  readonly maxInline: number;
  /** Reads and atomics in flight on one queue pair. */
  readonly maxReadAtomic: number;
  readonly maxMessageSize: number;
}

export const LIMITS: DeviceLimits = Object.freeze({
  maxPd: 32_768,
  maxRegion: 262_144,
  maxWindow: 262_144,
  maxCq: 16_384,
  maxQp: 16_384,
  maxSrq: 4096,
  maxAddressHandle: 65_536,
  maxConnectionId: 65_536,
  maxMulticastGroup: 256,
  maxMulticastAttach: 256,
  maxCqSize: 2 ** 20 - 1,
  maxQueueSize: 2 ** 15 - 1,
  maxSge: 32,
  maxInline: 512,
  maxReadAtomic: 128,
  maxMessageSize: 2 ** 30,
});
