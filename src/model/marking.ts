import type { Path } from './attributes.js';

/** What a path puts into the IP header of its packets, beside the addresses. */
export interface Marking {
  /** The traffic class, above the 20 bits of the flow label. IPv4 has no room for the label. */
  flowInfo: number;
  hopLimit: number;
}

export const DEFAULT_HOP_LIMIT = 64;
export const TRAFFIC_CLASS_SHIFT = 20;
export const UNMARKED: Readonly<Marking> = { flowInfo: 0, hopLimit: DEFAULT_HOP_LIMIT };

export const flowInfoOf = (trafficClass: number, flowLabel: number): number =>
  (trafficClass << TRAFFIC_CLASS_SHIFT) | (flowLabel & 0xfffff);

/** Linux sends nothing with a hop limit of 0, which programs give when they do not care. */
export const usableHopLimit = (hopLimit: number, isMulticast: boolean): number =>
  hopLimit || (isMulticast ? 1 : DEFAULT_HOP_LIMIT);

export const markingOf = ({ gid, trafficClass, flowLabel, hopLimit }: Path): Marking => ({
  flowInfo: flowInfoOf(trafficClass, flowLabel),
  hopLimit: usableHopLimit(hopLimit, gid.isMulticast),
});

export const isMarked = ({ flowInfo, hopLimit }: Marking): boolean => flowInfo !== 0 || hopLimit !== DEFAULT_HOP_LIMIT;

export function copyMarking(from: Readonly<Marking>, to: Marking): void {
  to.flowInfo = from.flowInfo;
  to.hopLimit = from.hopLimit;
}
