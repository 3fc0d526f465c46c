/** The structures of `ib_user_verbs.h` and `rdma_user_ioctl_cmds.h`, under their fields' own names. */
import { bytes, i32, pointer, Struct, u8, u16, u32, u64 } from '../../os/struct.js';

const response = pointer;
const be64 = bytes(8, 8);
const gid = bytes(16);

export const HEADER = new Struct('ib_uverbs_cmd_hdr', { command: u32, in_words: u16, out_words: u16 });
export const EXTENDED_HEADER = new Struct('ib_uverbs_ex_cmd_hdr', {
  response, provider_in_words: u16, provider_out_words: u16, cmd_hdr_reserved: u32,
});
export const IOCTL_HEADER = new Struct('ib_uverbs_ioctl_hdr', {
  length: u16, object_id: u16, method_id: u16, num_attrs: u16, reserved1: u64, driver_id: u32, reserved2: u32,
});
export const IOCTL_ATTRIBUTE = new Struct('ib_uverbs_attr', { attr_id: u16, len: u16, flags: u16, attr_data: u16, data: be64 });

export const GET_CONTEXT_RESPONSE = new Struct('ib_uverbs_get_context_resp', { async_fd: u32, num_comp_vectors: u32 });
export const ASYNC_EVENT = new Struct('ib_uverbs_async_event_desc', { element: u64, event_type: u32, reserved: u32 });
export const COMPLETION_EVENT = new Struct('ib_uverbs_comp_event_desc', { cq_handle: u64 });

export const DEVICE = new Struct('ib_uverbs_query_device_resp', {
  fw_ver: u64, node_guid: be64, sys_image_guid: be64, max_mr_size: u64, page_size_cap: u64,
  vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32, device_cap_flags: u32,
  max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
  max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32,
  atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32,
  max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32, max_ah: u32,
  max_fmr: u32, max_map_per_fmr: u32, max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
  max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8, reserved: bytes(4),
});
export const ODP_CAPABILITIES = new Struct('ib_uverbs_odp_caps', {
  general_caps: u64, 'per_transport_caps.rc_odp_caps': u32, 'per_transport_caps.uc_odp_caps': u32,
  'per_transport_caps.ud_odp_caps': u32, reserved: u32,
});
export const RSS_CAPABILITIES = new Struct('ib_uverbs_rss_caps', {
  supported_qpts: u32, max_rwq_indirection_tables: u32, max_rwq_indirection_table_size: u32, reserved: u32,
});
export const EXTENDED_DEVICE = new Struct('ib_uverbs_ex_query_device_resp', {
  base: DEVICE, comp_mask: u32, response_length: u32, odp_caps: ODP_CAPABILITIES,
  timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64, rss_caps: RSS_CAPABILITIES, max_wq_type_rq: u32,
  raw_packet_caps: u32, tm_caps: bytes(24), cq_moderation_caps: bytes(8), max_dm_size: u64, xrc_odp_caps: u32, reserved: u32,
});

export const QUERY_PORT = new Struct('ib_uverbs_query_port', { response, port_num: u8 });
export const PORT = new Struct('ib_uverbs_query_port_resp', {
  port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, gid_tbl_len: u32,
  pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8, max_vl_num: u8,
  sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8, active_speed: u8, phys_state: u8,
  link_layer: u8, flags: u8, reserved: u8,
});
export const GID_ENTRY = new Struct('ib_uverbs_gid_entry', {
  gid: bytes(16, 8), gid_index: u32, port_num: u32, gid_type: u32, netdev_ifindex: u32,
});

/** Many commands and responses are just these, each with its own name for the handle. */
export const RESPONSE_ONLY = new Struct('ib_uverbs_alloc_pd', { response });
export const HANDLE = new Struct('ib_uverbs_dealloc_pd', { handle: u32 });
export const RESPONSE_AND_HANDLE = new Struct('ib_uverbs_destroy_qp', { response, handle: u32, reserved: u32 });
export const EVENTS_REPORTED = new Struct('ib_uverbs_destroy_qp_resp', { events_reported: u32 });

export const REGISTER_REGION = new Struct('ib_uverbs_reg_mr', {
  response, start: pointer, length: u64, hca_va: u64, pd_handle: u32, access_flags: u32,
});
export const REGISTERED_REGION = new Struct('ib_uverbs_reg_mr_resp', { mr_handle: u32, lkey: u32, rkey: u32 });
export const REREGISTER_REGION = new Struct('ib_uverbs_rereg_mr', {
  response, mr_handle: u32, flags: u32, start: pointer, length: u64, hca_va: u64, pd_handle: u32, access_flags: u32,
});
export const REREGISTERED_REGION = new Struct('ib_uverbs_rereg_mr_resp', { lkey: u32, rkey: u32 });
export const ALLOCATE_WINDOW = new Struct('ib_uverbs_alloc_mw', { response, pd_handle: u32, mw_type: u8 });
export const ALLOCATED_WINDOW = new Struct('ib_uverbs_alloc_mw_resp', { mw_handle: u32, rkey: u32 });
export const SCATTER_ELEMENT = new Struct('ib_uverbs_sge', { addr: u64, length: u32, lkey: i32 });

export const CREATED_CHANNEL = new Struct('ib_uverbs_create_comp_channel_resp', { fd: u32 });
const cqFields = { user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32 };
export const CREATE_CQ = new Struct('ib_uverbs_create_cq', { response, ...cqFields, reserved: u32 });
export const CREATE_EXTENDED_CQ = new Struct('ib_uverbs_ex_create_cq', { ...cqFields, comp_mask: u32, flags: u32, reserved: u32 });
export const CREATED_CQ = new Struct('ib_uverbs_create_cq_resp', { cq_handle: u32, cqe: u32 });
export const CREATED_EXTENDED_CQ = new Struct('ib_uverbs_ex_create_cq_resp', { base: CREATED_CQ, comp_mask: u32, response_length: u32 });
export const RESIZE_CQ = new Struct('ib_uverbs_resize_cq', { response, cq_handle: u32, cqe: u32 });
export const RESIZED_CQ = new Struct('ib_uverbs_resize_cq_resp', { cqe: u32, reserved: u32 });
export const ARM_CQ = new Struct('ib_uverbs_req_notify_cq', { cq_handle: u32, solicited_only: u32 });
export const DESTROYED_CQ = new Struct('ib_uverbs_destroy_cq_resp', { comp_events_reported: u32, async_events_reported: u32 });

export const GLOBAL_ROUTE = new Struct('ib_uverbs_global_route', {
  dgid: gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, reserved: u8,
});
export const ADDRESS = new Struct('ib_uverbs_ah_attr', {
  grh: GLOBAL_ROUTE, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8, reserved: u8,
});
export const CREATE_ADDRESS_HANDLE = new Struct('ib_uverbs_create_ah', {
  response, user_handle: u64, pd_handle: u32, reserved: u32, attr: ADDRESS,
});
export const MULTICAST = new Struct('ib_uverbs_attach_mcast', { gid: bytes(16, 8), qp_handle: u32, mlid: u16, reserved: u16 });

const capacity = { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 };
const qpFields = {
  user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32, srq_handle: u32, ...capacity,
  sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
};
export const CREATE_QP = new Struct('ib_uverbs_create_qp', { response, ...qpFields });
export const CREATE_EXTENDED_QP = new Struct('ib_uverbs_ex_create_qp', {
  ...qpFields, comp_mask: u32, create_flags: u32, rwq_ind_tbl_handle: u32, source_qpn: u32,
});
export const CREATED_QP = new Struct('ib_uverbs_create_qp_resp', { qp_handle: u32, qpn: u32, ...capacity, reserved: u32 });
export const CREATED_EXTENDED_QP = new Struct('ib_uverbs_ex_create_qp_resp', { base: CREATED_QP, comp_mask: u32, response_length: u32 });

export const DESTINATION = new Struct('ib_uverbs_qp_dest', {
  dgid: gid, flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8, traffic_class: u8,
  sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
});
const destinations = { dest: DESTINATION, alt_dest: DESTINATION };
const numbers = { qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32 };
const pkeys = { pkey_index: u16, alt_pkey_index: u16 };
const states = { qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8 };
const reliability = {
  max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8,
  rnr_retry: u8, alt_port_num: u8, alt_timeout: u8,
};
export const MODIFY_QP = new Struct('ib_uverbs_modify_qp', {
  ...destinations, qp_handle: u32, attr_mask: u32, ...numbers, ...pkeys, ...states, en_sqd_async_notify: u8,
  ...reliability, reserved: bytes(2),
});
export const MODIFIED_QP = new Struct('ib_uverbs_ex_modify_qp_resp', { comp_mask: u32, response_length: u32 });
export const QUERIED_QP = new Struct('ib_uverbs_query_qp_resp', {
  ...destinations, ...capacity, ...numbers, ...pkeys, ...states, sq_draining: u8, ...reliability, sq_sig_all: u8,
  reserved: bytes(5),
});
export const QP_ATTRIBUTES = new Struct('ib_uverbs_qp_attr', {
  qp_attr_mask: u32, qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, ...numbers,
  ah_attr: ADDRESS, alt_ah_attr: ADDRESS, ...capacity, ...pkeys, en_sqd_async_notify: u8, sq_draining: u8,
  ...reliability, reserved: bytes(5),
});
export const POST_SEND = new Struct('ib_uverbs_post_send', { response, qp_handle: u32, wr_count: u32, sge_count: u32, wqe_size: u32 });

export const OPEN_XRC_DOMAIN = new Struct('ib_uverbs_open_xrcd', { response, fd: i32, oflags: u32 });
export const OPEN_QP = new Struct('ib_uverbs_open_qp', { response, user_handle: u64, pd_handle: u32, qpn: u32, qp_type: u8, reserved: bytes(7) });

const srqSize = { max_wr: u32, max_sge: u32, srq_limit: u32 };
export const CREATE_SRQ = new Struct('ib_uverbs_create_srq', { response, user_handle: u64, pd_handle: u32, ...srqSize });
export const CREATE_TYPED_SRQ = new Struct('ib_uverbs_create_xsrq', {
  response, user_handle: u64, srq_type: u32, pd_handle: u32, ...srqSize, max_num_tags: u32, xrcd_handle: u32, cq_handle: u32,
});
export const CREATED_SRQ = new Struct('ib_uverbs_create_srq_resp', { srq_handle: u32, max_wr: u32, max_sge: u32, srqn: u32 });
export const MODIFY_SRQ = new Struct('ib_uverbs_modify_srq', { srq_handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32 });
export const QUERIED_SRQ = new Struct('ib_uverbs_query_srq_resp', { ...srqSize, reserved: u32 });
