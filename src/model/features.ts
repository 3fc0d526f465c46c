/** What a device may lack, each with the words for it in a message. Every device sends and receives. */
const DESCRIPTIONS = {
  rc: 'RC queue pairs',
  uc: 'UC queue pairs',
  ud: 'UD queue pairs',
  immediate: 'immediate data',
  read: 'reads',
  atomic: 'compare-and-swap or fetch-and-add',
  atomic_write: 'atomic writes',
  invalidate: 'invalidation of keys',
  window_type_1: 'memory windows of type 1',
  window_type_2: 'memory windows of type 2',
  zero_based: 'zero-based regions',
  indirect_keys: 'indirect keys',
  inline: 'inline data',
  solicited: 'waiting for solicited completions alone',
  srq: 'shared receive queues',
  srq_limit: 'limits on shared receive queues',
  srq_resize: 'resizing of shared receive queues',
  cq_resize: 'resizing of completion queues',
  multicast: 'multicast',
  query: 'querying of queue pairs',
  drain: 'draining of send queues',
  events: 'asynchronous events',
  counters: 'counters',
  connections: 'connection manager',
} as const;

export type Feature = keyof typeof DESCRIPTIONS;

/** The software NIC has them all. */
export const FEATURES = Object.keys(DESCRIPTIONS) as readonly Feature[];

export const describeLack = (device: string, feature: Feature): string =>
  `the device ${device} has no ${DESCRIPTIONS[feature]}`;
