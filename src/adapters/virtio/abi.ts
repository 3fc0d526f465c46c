/** The control commands of virtio-rdma. All is little-endian, and padded as C pads it on x86-64. */
import { bytes, Struct, u8, u16, u32, u64 } from '../../os/struct.js';

const NOTHING = new Struct('', {});
const GID = bytes(16, 8);

const ROUTE = new Struct('virtio_rdma_global_route', {
  dgid: GID, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
});
export const ADDRESS = new Struct('virtio_rdma_ah_attr', {
  grh: ROUTE, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, port_num: u8,
});
const CAPACITY = new Struct('virtio_rdma_qp_cap', {
  max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
});
export const QP_ATTRIBUTES = new Struct('virtio_rdma_qp_attr', {
  qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
  dest_qp_num: u32, qp_access_flags: u32, pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8,
  sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
  retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, rate_limit: u32, cap: CAPACITY, ah_attr: ADDRESS,
  alt_ah_attr: ADDRESS,
});

/** `struct ibv_device_attr`, from its third field on. */
const DEVICE = new Struct('virtio_rdma_device_attr', {
  sys_image_guid: bytes(8, 8), max_mr_size: u64, page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32,
  max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32,
  max_mr: u32, max_pd: u32, max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32,
  max_ee_init_rd_atom: u32, atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32,
  max_raw_ethy_qp: u32, max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32, max_ah: u32,
  max_fmr: u32, max_map_per_fmr: u32, max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16,
  local_ca_ack_delay: u8, phys_port_cnt: u8,
});
const PORT = new Struct('virtio_rdma_port_attr', {
  state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, ip_gids: u32, port_cap_flags: u32, max_msg_sz: u32,
  bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16, sm_lid: u32, lid: u32, lmc: u8, max_vl_num: u8, sm_sl: u8,
  subnet_timeout: u8, init_type_reply: u8, active_width: u8, active_speed: u8, phys_state: u8, port_cap_flags2: u16,
});

const CONTEXT = new Struct('', { ctx_handle: u32 });
const PD = new Struct('', { pdn: u32 });
const CQ = new Struct('', { cqn: u32 });
const QP = new Struct('', { qpn: u32 });
const SRQ = new Struct('', { srq_handle: u32 });
const AH = new Struct('', { ahn: u32 });
const KEYS = new Struct('', { mrn: u32, lkey: u32, rkey: u32 });
const PAGE_COUNT = new Struct('', { npages: u32 });
const NEW_MR = new Struct('', { pdn: u32, access_flags: u32, max_num_sg: u32 });
const MEMBERSHIP = new Struct('', { gid: GID, qpn: u32 });

const mapping = { mrn: u32, start: u64, npages: u32, pages: u64 };
const userRegion = { pdn: u32, access_flags: u32, start: u64, length: u64, pages: u64, npages: u32 };
const newQp = {
  pdn: u32, qp_type: u8, max_send_wr: u32, max_send_sge: u32, send_cqn: u32, max_recv_wr: u32, max_recv_sge: u32,
  recv_cqn: u32, is_srq: u8, srq_handle: u32,
};

export const TEXT_BYTES = 512;
export const COUNTER_SLOTS = 64;

const command = <Request, Response>(code: number, request: Request, response: Response) => ({ code, request, response });

export const FIRST_EXTENSION = 64;

export const COMMANDS = {
  QUERY_DEVICE: command(10, NOTHING, DEVICE),
  QUERY_PORT: command(11, new Struct('', { port: u8 }), PORT),
  CREATE_CQ: command(12, new Struct('', { cqe: u32 }), CQ),
  DESTROY_CQ: command(13, CQ, NOTHING),
  CREATE_PD: command(14, CONTEXT, PD),
  DESTROY_PD: command(15, PD, NOTHING),
  GET_DMA_MR: command(16, NEW_MR, KEYS),
  CREATE_MR: command(17, NEW_MR, KEYS),
  MAP_MR_SG: command(18, new Struct('', mapping), PAGE_COUNT),
  REG_USER_MR: command(19, new Struct('', userRegion), KEYS),
  DEREG_MR: command(20, new Struct('', { mrn: u32, is_user_mr: u8 }), NOTHING),
  CREATE_QP: command(21, new Struct('', newQp), QP),
  MODIFY_QP: command(22, new Struct('', { qpn: u32, attr_mask: u32, attr: QP_ATTRIBUTES }), NOTHING),
  QUERY_QP: command(23, new Struct('', { qpn: u32, attr_mask: u32 }), QP_ATTRIBUTES),
  DESTROY_QP: command(24, QP, NOTHING),
  QUERY_GID: command(25, new Struct('', { port: u8, index: u32 }), new Struct('', { gid: GID })),
  CREATE_UC: command(26, new Struct('', { pfn: u64 }), CONTEXT),
  DEALLOC_UC: command(27, CONTEXT, NOTHING),
  QUERY_PKEY: command(28, new Struct('', { port: u8, index: u16 }), new Struct('', { pkey: u16 })),

  QUERY_EXTENSIONS: command(64, NOTHING, new Struct('', { commands: u64, max_inline_data: u32, max_num_sg: u32 })),
  QUERY_ERROR: command(65, NOTHING, new Struct('', { errno: u32, text: bytes(TEXT_BYTES) })),
  GET_EVENT: command(66, NOTHING, new Struct('', { type: u32, handle: u32 })),
  REQ_NOTIFY_CQ: command(67, new Struct('', { cqn: u32, solicited_only: u8 }), NOTHING),
  RESIZE_CQ: command(68, new Struct('', { cqn: u32, cqe: u32 }), NOTHING),
  CREATE_QP_EX: command(69, new Struct('', { ...newQp, max_inline_data: u32, sq_sig_all: u8 }), QP),
  MAP_MR_SG_EX: command(70, new Struct('', { ...mapping, length: u64 }), PAGE_COUNT),
  REG_USER_MR_EX: command(71, new Struct('', { ...userRegion, iova: u64 }), KEYS),
  CREATE_AH: command(72, new Struct('', { pdn: u32, attr: ADDRESS }), AH),
  DESTROY_AH: command(73, AH, NOTHING),
  CREATE_SRQ: command(74, new Struct('', { pdn: u32, max_wr: u32, max_sge: u32 }), SRQ),
  MODIFY_SRQ: command(75, new Struct('', { srq_handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32 }), NOTHING),
  QUERY_SRQ: command(76, SRQ, new Struct('', { max_wr: u32, max_sge: u32, srq_limit: u32 })),
  DESTROY_SRQ: command(77, SRQ, NOTHING),
  ALLOC_MW: command(78, new Struct('', { pdn: u32, type: u8 }), new Struct('', { mwn: u32, rkey: u32 })),
  DEALLOC_MW: command(79, new Struct('', { mwn: u32 }), NOTHING),
  ATTACH_MCAST: command(80, MEMBERSHIP, NOTHING),
  DETACH_MCAST: command(81, MEMBERSHIP, NOTHING),
  QUERY_QP_CAUSE: command(82, QP, new Struct('', { text: bytes(TEXT_BYTES) })),
  QUERY_COUNTERS: command(83, NOTHING, new Struct('', { counters: bytes(8 * COUNTER_SLOTS, 8) })),
};
