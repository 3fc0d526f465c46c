/** A packet sequence number: 24 bits that wrap. */
export type Psn = number;

export const PSN_MASK = 0xffffff;

export const psnAdd = (psn: Psn, count: number): Psn => (psn + count) & PSN_MASK;

/** Signed distance from `from` to `to` on the 24-bit PSN circle. */
export const psnDistance = (from: Psn, to: Psn): number => ((to - from) << 8) >> 8;

/** How many packets, and so PSNs, a message takes. An empty one takes one. */
export const packetCount = (length: number, mtu: number): number => (length === 0 ? 1 : (((length - 1) / mtu) | 0) + 1);

/** The open PSNs of a flow of SRD lie within this many from the oldest. */
export const FLOW_PSNS = 256;

export const slotOf = (psn: Psn): number => psn & (FLOW_PSNS - 1);
