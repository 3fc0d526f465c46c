/** The events that a rule can raise, by what they concern. */

export const OF_DEVICE = [
  'port_active',
  'port_err',
  'lid_change',
  'pkey_change',
  'sm_change',
  'client_reregister',
  'gid_change',
  'device_fatal',
] as const;

/** They move their queue pair to the error state. */
export const FAILING_QUEUE_PAIR = ['qp_fatal', 'qp_req_err', 'qp_access_err'] as const;

/** Those of a completion queue or a shared receive queue reach it through a queue pair that uses it. */
export const OF_QUEUES = [
  ...FAILING_QUEUE_PAIR,
  'comm_est',
  'sq_drained',
  'path_mig',
  'path_mig_err',
  'qp_last_wqe_reached',
  'cq_err',
  'srq_err',
  'srq_limit_reached',
] as const;

/** Of the connection manager, for ids that exist. */
export const OF_IDS = ['disconnected', 'addr_change', 'timewait_exit', 'device_removal'] as const;

/** Of the connection manager. Each answers a call, in the place of its usual event. */
export const ANSWERING = {
  addr_error: 'resolve_addr',
  route_error: 'resolve_route',
  connect_error: 'connect',
  unreachable: 'connect',
  rejected: 'connect',
} as const;

export type Answer = keyof typeof ANSWERING;

export const isAnswer = (name: string | undefined): name is Answer => Object.hasOwn(ANSWERING, name ?? '');

export const EVENT_NAMES = [...OF_DEVICE, ...OF_QUEUES, ...OF_IDS, ...(Object.keys(ANSWERING) as Answer[])];

export type EventName = (typeof EVENT_NAMES)[number];
