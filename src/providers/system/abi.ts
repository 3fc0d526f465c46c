/** The structures of `verbs.h` and `rdma_cma.h`, as far as we use them. A union is stated once for each of its arms. */
import { bytes, i32, Struct, u8, u16, u32, u64 } from '../../os/struct.js';

const pointers = (count: number) => bytes(8 * count, 8);
const ints = (count: number) => bytes(4 * count, 4);

export const DEVICE = new Struct('ibv_device', {
  _operations: pointers(2),
  node_type: i32,
  transport_type: i32,
  name: bytes(64),
  dev_name: bytes(64),
  dev_path: bytes(256),
  ibdev_path: bytes(256),
});

/** The verbs that the header defines inline are calls through this table. */
export const OPERATIONS = new Struct('ibv_context_ops', {
  _beforeWindows: pointers(7),
  alloc_mw: u64,
  bind_mw: u64,
  dealloc_mw: u64,
  _createCq: pointers(1),
  poll_cq: u64,
  req_notify_cq: u64,
  _beforeSrq: pointers(7),
  post_srq_recv: u64,
  _beforePosts: pointers(4),
  post_send: u64,
  post_recv: u64,
  _rest: pointers(5),
});

export const CONTEXT = new Struct('ibv_context', { device: u64, ops: OPERATIONS, cmd_fd: i32, async_fd: i32 });

/** It grows at its start, so these are the fields that lie just before the context. */
export const CONTEXT_EXTENSION = new Struct('verbs_context', {
  query_device_ex: u64,
  _flows: pointers(5),
  create_qp_ex: u64,
  _xrc: pointers(5),
  sz: u64,
});

export const DEVICE_ATTRIBUTES = new Struct('ibv_device_attr', {
  _identity: bytes(108, 8),
  max_qp: i32,
  max_qp_wr: i32,
  device_cap_flags: u32,
  max_sge: i32,
  max_sge_rd: i32,
  max_cq: i32,
  max_cqe: i32,
  max_mr: i32,
  max_pd: i32,
  max_qp_rd_atom: i32,
  _responders: ints(2),
  max_qp_init_rd_atom: i32,
  _endToEnd: ints(1),
  atomic_cap: i32,
  _reliableDatagrams: ints(2),
  max_mw: i32,
  _raw: ints(2),
  max_mcast_grp: i32,
  max_mcast_qp_attach: i32,
  _attachments: ints(1),
  max_ah: i32,
  _fastRegions: ints(2),
  max_srq: i32,
  max_srq_wr: i32,
  max_srq_sge: i32,
  _rest: ints(1),
});

export const EXTENDED_ATTRIBUTES = new Struct('ibv_device_attr_ex', {
  orig_attr: DEVICE_ATTRIBUTES,
  _between: pointers(6),
  device_cap_flags_ex: u64,
});

export const PORT_ATTRIBUTES = new Struct('ibv_port_attr', {
  state: i32,
  max_mtu: i32,
  active_mtu: i32,
  gid_tbl_len: i32,
  port_cap_flags: u32,
  max_msg_sz: u32,
  _infiniband: bytes(22),
  link_layer: u8,
  flags: u8,
});

export const GID_ENTRY = new Struct('ibv_gid_entry', {
  gid: bytes(16, 8),
  gid_index: u32,
  port_num: u32,
  gid_type: u32,
  ndev_ifindex: u32,
});

export const ASYNC_EVENT = new Struct('ibv_async_event', { element: u64, event_type: i32 });
export const COMPLETION_CHANNEL = new Struct('ibv_comp_channel', { context: u64, fd: i32 });
export const CQ = new Struct('ibv_cq', { _owners: pointers(3), handle: u32, cqe: i32 });
export const REGION = new Struct('ibv_mr', { _range: pointers(4), handle: u32, lkey: i32, rkey: i32 });
export const WINDOW = new Struct('ibv_mw', { _owners: pointers(2), rkey: i32 });
export const QP = new Struct('ibv_qp', { _owners: pointers(6), handle: u32, qp_num: u32 });

export const ADDRESS = new Struct('ibv_ah_attr', {
  grh: new Struct('ibv_global_route', {
    dgid: bytes(16, 8),
    flow_label: u32,
    sgid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
  }),
  dlid: u16,
  sl: u8,
  src_path_bits: u8,
  static_rate: u8,
  is_global: u8,
  port_num: u8,
});

export const SRQ_ATTRIBUTES = new Struct('ibv_srq_attr', { max_wr: u32, max_sge: u32, srq_limit: u32 });
export const SRQ_REQUEST = new Struct('ibv_srq_init_attr', { srq_context: u64, attr: SRQ_ATTRIBUTES });

export const QP_CAPACITY = new Struct('ibv_qp_cap', {
  max_send_wr: u32,
  max_recv_wr: u32,
  max_send_sge: u32,
  max_recv_sge: u32,
  max_inline_data: u32,
});

/** It starts with a whole `ibv_qp_init_attr`. */
export const QP_REQUEST = new Struct('ibv_qp_init_attr_ex', {
  qp_context: u64,
  send_cq: u64,
  recv_cq: u64,
  srq: u64,
  cap: QP_CAPACITY,
  qp_type: i32,
  sq_sig_all: i32,
  comp_mask: u32,
  pd: u64,
  _between: pointers(7),
  send_ops_flags: u64,
});

export const QP_ATTRIBUTES = new Struct('ibv_qp_attr', {
  qp_state: i32,
  cur_qp_state: i32,
  path_mtu: i32,
  path_mig_state: i32,
  qkey: u32,
  rq_psn: u32,
  sq_psn: u32,
  dest_qp_num: u32,
  qp_access_flags: u32,
  cap: QP_CAPACITY,
  ah_attr: ADDRESS,
  alt_ah_attr: ADDRESS,
  pkey_index: u16,
  alt_pkey_index: u16,
  en_sqd_async_notify: u8,
  sq_draining: u8,
  max_rd_atomic: u8,
  max_dest_rd_atomic: u8,
  min_rnr_timer: u8,
  port_num: u8,
  timeout: u8,
  retry_cnt: u8,
  rnr_retry: u8,
  alt_port_num: u8,
  alt_timeout: u8,
  rate_limit: u32,
});

/** What `ibv_qp_ex` has after its `ibv_qp`, whose size depends on that of a mutex. */
export const EXTENDED_QP = new Struct('ibv_qp_ex', {
  _base: bytes(process.arch === 'arm64' ? 168 : 160, 8),
  comp_mask: u64,
  wr_id: u64,
  wr_flags: u32,
  _builders: pointers(17),
  wr_start: u64,
  wr_complete: u64,
  wr_abort: u64,
  wr_atomic_write: u64,
});

export const ELEMENT = new Struct('ibv_sge', { addr: u64, length: u32, lkey: u32 });

const REQUEST = { wr_id: u64, next: u64, sg_list: u64, num_sge: i32 };
export const RECEIVE = new Struct('ibv_recv_wr', REQUEST);

const BIND_RANGE = new Struct('ibv_mw_bind_info', { mr: u64, addr: u64, length: u64, mw_access_flags: u32 });
export const TYPE_1_BIND = new Struct('ibv_mw_bind', { wr_id: u64, send_flags: u32, bind_info: BIND_RANGE });

const SEND_HEAD = { ...REQUEST, opcode: i32, send_flags: u32, imm_data: u32 };

export const SEND = new Struct('ibv_send_wr', {
  ...SEND_HEAD,
  'wr.rdma.remote_addr': u64,
  'wr.rdma.rkey': u32,
  _between: pointers(3),
  'bind_mw.mw': u64,
  'bind_mw.rkey': u32,
  'bind_mw.bind_info': BIND_RANGE,
});

export const ATOMIC_SEND = new Struct('ibv_send_wr', {
  ...SEND_HEAD,
  'wr.atomic.remote_addr': u64,
  'wr.atomic.compare_add': u64,
  'wr.atomic.swap': u64,
  'wr.atomic.rkey': u32,
});

export const DATAGRAM_SEND = new Struct('ibv_send_wr', {
  ...SEND_HEAD,
  'wr.ud.ah': u64,
  'wr.ud.remote_qpn': u32,
  'wr.ud.remote_qkey': u32,
});

export const EVENT_CHANNEL = new Struct('rdma_event_channel', { fd: i32 });

export const CM_ID = new Struct('rdma_cm_id', {
  verbs: u64,
  _between: pointers(3),
  'route.addr.src_storage': bytes(128, 8),
  'route.addr.dst_storage': bytes(128, 8),
});

export const CM_PARAMETERS = new Struct('rdma_conn_param', {
  private_data: u64,
  private_data_len: u8,
  responder_resources: u8,
  initiator_depth: u8,
  flow_control: u8,
  retry_count: u8,
  rnr_retry_count: u8,
  srq: u8,
  qp_num: u32,
});

export const CM_EVENT = new Struct('rdma_cm_event', {
  id: u64,
  listen_id: u64,
  event: i32,
  status: i32,
  'param.conn': CM_PARAMETERS,
});
