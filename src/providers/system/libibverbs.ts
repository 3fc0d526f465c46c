import { CONTEXT, CONTEXT_EXTENSION } from './abi.js';
import { bindTable, type Calls, loadLibrary, type Pointer, structAt } from './foreign.js';

const FUNCTIONS = {
  ibv_get_device_list: ['pointer', 'pointer'],
  ibv_free_device_list: ['void', 'pointer'],
  ibv_open_device: ['pointer', 'pointer'],
  ibv_close_device: ['int', 'pointer'],
  ibv_query_port: ['int', 'pointer', 'int', 'pointer'],
  _ibv_query_gid_ex: ['int', 'pointer', 'uint32', 'uint32', 'pointer', 'uint32', 'uint64'],
  ibv_get_async_event: ['int', 'pointer', 'pointer'],
  ibv_ack_async_event: ['void', 'pointer'],
  ibv_alloc_pd: ['pointer', 'pointer'],
  ibv_dealloc_pd: ['int', 'pointer'],
  ibv_reg_mr_iova2: ['pointer', 'pointer', 'pointer', 'uint64', 'uint64', 'uint32'],
  ibv_dereg_mr: ['int', 'pointer'],
  ibv_create_ah: ['pointer', 'pointer', 'pointer'],
  ibv_destroy_ah: ['int', 'pointer'],
  ibv_create_comp_channel: ['pointer', 'pointer'],
  ibv_destroy_comp_channel: ['int', 'pointer'],
  ibv_create_cq: ['pointer', 'pointer', 'int', 'pointer', 'pointer', 'int'],
  ibv_resize_cq: ['int', 'pointer', 'int'],
  ibv_destroy_cq: ['int', 'pointer'],
  ibv_get_cq_event: ['int', 'pointer', 'pointer', 'pointer'],
  ibv_ack_cq_events: ['void', 'pointer', 'uint32'],
  ibv_create_srq: ['pointer', 'pointer', 'pointer'],
  ibv_modify_srq: ['int', 'pointer', 'pointer', 'int'],
  ibv_query_srq: ['int', 'pointer', 'pointer'],
  ibv_destroy_srq: ['int', 'pointer'],
  ibv_create_qp: ['pointer', 'pointer', 'pointer'],
  ibv_modify_qp: ['int', 'pointer', 'pointer', 'int'],
  ibv_query_qp: ['int', 'pointer', 'pointer', 'int', 'pointer'],
  ibv_destroy_qp: ['int', 'pointer'],
  ibv_attach_mcast: ['int', 'pointer', 'pointer', 'int'],
  ibv_detach_mcast: ['int', 'pointer', 'pointer', 'int'],
} as const;

const POST = ['int', 'pointer', 'pointer', 'pointer'] as const;

const OPERATIONS = {
  alloc_mw: ['pointer', 'pointer', 'int'],
  bind_mw: ['int', 'pointer', 'pointer', 'pointer'],
  dealloc_mw: ['int', 'pointer'],
  poll_cq: ['int', 'pointer', 'int', 'pointer'],
  req_notify_cq: ['int', 'pointer', 'int'],
  post_srq_recv: POST,
  post_send: POST,
  post_recv: POST,
  query_device_ex: ['int', 'pointer', 'pointer', 'pointer', 'uint64'],
  create_qp_ex: ['pointer', 'pointer', 'pointer'],
} as const;

export type Libibverbs = Calls<typeof FUNCTIONS>;
export type Operations = Calls<typeof OPERATIONS>;

const PACKAGES = 'libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL), version 32 or later';

let library: Libibverbs | undefined;

export function libibverbs(): Libibverbs {
  library ??= loadLibrary('libibverbs.so.1', PACKAGES, FUNCTIONS);
  return library;
}

/** The inline verbs of an open device. libibverbs fills what a driver lacks with functions that refuse. */
export function operationsOf(context: Pointer): Operations {
  const extension = structAt(CONTEXT_EXTENSION, context - BigInt(CONTEXT_EXTENSION.size));
  return bindTable({ ...structAt(CONTEXT, context).ops, ...extension }, OPERATIONS);
}
