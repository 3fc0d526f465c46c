/** The calls that a rule can name. Each has the name of its function, without `ibv_` or `rdma_`. */

/** A device that has failed refuses these. */
export const NEEDING_DEVICE = [
  'alloc_pd',
  'reg_mr',
  'alloc_mw',
  'create_cq',
  'create_srq',
  'create_qp',
  'modify_qp',
  'create_ah',
  'attach_mcast',
  'create_id',
  'listen',
  'resolve_addr',
  'connect',
  'accept',
] as const;

/** A program can make these even on a device that has gone. */
export const DESTROYING = [
  'dealloc_pd',
  'dereg_mr',
  'dealloc_mw',
  'destroy_cq',
  'destroy_srq',
  'destroy_qp',
  'destroy_ah',
  'detach_mcast',
  'close_xrcd',
  'destroy_flow',
  'destroy_wq',
  'destroy_rwq_ind_table',
] as const;

/** Those that the NIC is asked for by a driver in its own thread too. */
export const OF_EVERY_DRIVER = [...NEEDING_DEVICE, 'bind_addr', 'resolve_route'] as const;

export const VERBS = [
  ...OF_EVERY_DRIVER,
  ...DESTROYING,
  'open_device',
  'query_device',
  'query_port',
  'query_gid',
  'query_srq',
  'query_qp',
  'rereg_mr',
  'advise_mr',
  'create_comp_channel',
  'resize_cq',
  'modify_srq',
  'open_xrcd',
  'open_qp',
  'create_flow',
  'modify_wq',
  'create_rwq_ind_table',
  // Any method of a family's own, which its direct verbs are made of.
  'vendor',
  'vendor_destroy',
  'create_event_channel',
  'get_cm_event',
  'set_option',
  'init_qp_attr',
  'reject',
  'disconnect',
  'notify',
  'join_multicast',
  'leave_multicast',
  'migrate_id',
  'destroy_id',
] as const;

export type Verb = (typeof VERBS)[number];

/** Those that concern a queue pair which exists. */
export const ON_QUEUE_PAIR = ['modify_qp', 'query_qp', 'destroy_qp', 'attach_mcast', 'detach_mcast'] as const;

export const isAmong = <Name extends string>(names: readonly Name[], name: string | undefined): name is Name =>
  names.includes(name as Name);
