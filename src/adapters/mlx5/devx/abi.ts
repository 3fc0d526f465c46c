/** The firmware's structures, with the names of `mlx5_ifc.h`. Only the fields that the device uses are stated. */
import { KEY_HAS_SIGNATURES, KEY_IS_FREE, KeyAccess, KeyContextAt } from '../layout.js';
import { at, type Field } from './mailbox.js';

export const COMMAND = { opcode: [0, 16], op_mod: [0x30, 16] } as const;
/** Every answer begins so. One that makes an object has its number. */
export const ANSWER = { status: [0, 8], syndrome: [0x20, 32], number: [0x40, 32], _end: [0x60, 32] } as const;
export const GENERAL_OBJECT = { obj_type: [0x30, 16], log_obj_range: [0x63, 5] } as const;

export const GENERAL_CAPABILITIES = at(0x80, {
  hca_cap_2: [0x20, 1], log_max_srq_sz: [0x80, 8], log_max_qp_sz: [0x88, 8], log_max_qp: [0x9b, 5], log_max_srq: [0xab, 5],
  log_max_cq_sz: [0xc8, 8], log_max_cq: [0xdb, 5], log_max_mkey: [0xea, 6], max_indirection: [0x100, 8],
  fixed_buffer_size: [0x108, 1], log_max_mrw_sz: [0x109, 7], log_max_klm_list_size: [0x11a, 6], qpc_extension: [0x122, 1],
  log_max_ra_req_dc: [0x12a, 6], log_max_ra_res_dc: [0x13a, 6], log_max_ra_req_qp: [0x14a, 6], log_max_ra_res_qp: [0x15a, 6],
  local_ca_ack_delay: [0x1ab, 5], port_type: [0x1b6, 2], num_ports: [0x1b8, 8], log_max_msg: [0x1c3, 5],
  cqe_version: [0x1fc, 4], dct: [0x21a, 1], roce: [0x21d, 1], atomic: [0x21e, 1], cq_oi: [0x220, 1], pg: [0x227, 1],
  block_lb_mc: [0x228, 1], ud: [0x23d, 1], uc: [0x23e, 1], rc: [0x23f, 1], log_pg_sz: [0x258, 8], bf: [0x260, 1],
  log_bf_reg_size: [0x26b, 5], max_wqe_sz_sq: [0x290, 16], max_wqe_sz_rq: [0x2b0, 16], max_wqe_sz_sq_dc: [0x2d0, 16],
  log_max_pd: [0x32b, 5], basic_cyclic_rcv_wqe: [0x380, 1], log_max_rmp: [0x383, 5], log_max_wq_sz: [0x3db, 5],
  general_obj_types: [0x400, 64], device_frequency_mhz: [0x4c0, 32], device_frequency_khz: [0x4e0, 32],
  log_dma_mmo_max_size: [0x6b, 5], sig_crc32c: [0x148, 1], dma_mmo_sq: [0x153, 1], sig_block_4048: [0x1f0, 1],
  drain_sigerr: [0x20f, 1], sigerr_cqe: [0x212, 1], sho: [0x217, 1], sigerr_domain_and_sig_type: [0x480, 1],
  tag_matching: [0x5f0, 1], rndv_offload_rc: [0x5f1, 1], rndv_offload_dc: [0x5f2, 1], log_tag_matching_list_sz: [0x5f3, 5],
  log_max_xrq: [0x5fb, 5],
  log_max_dci_stream_channels: [0x58b, 5], log_max_dci_errored_streams: [0x593, 5],
});
export const GENERAL_CAPABILITIES_2 = at(0x80, { log_max_num_reserved_qpn: [0x8b, 5] });
export const ATOMIC_CAPABILITIES = at(0x80, {
  atomic_req_8B_endianness_mode: [0x40, 2], supported_atomic_req_8B_endianness_mode_1: [0x46, 1],
  atomic_operations: [0x90, 16], atomic_size_qp: [0xb0, 16], atomic_size_dc: [0xd0, 16],
});
/** Each has a bit for send, receive, write, read, atomic and shared receive, from the top. */
export const ODP_CAPABILITIES = at(0x80, {
  rc_odp_caps: [0x80, 6], uc_odp_caps: [0xa0, 6], ud_odp_caps: [0xc0, 6], xrc_odp_caps: [0xe0, 6], dc_odp_caps: [0x100, 6],
});
export const ROCE_CAPABILITIES = at(0x80, {
  l3_type: [0x8c, 4], roce_version: [0x98, 8], r_roce_dest_udp_port: [0xb0, 16], roce_address_table_size: [0xf0, 16],
});

export const NIC_VPORT = at(0x80, {
  roce_en: [0x1f, 1], system_image_guid: [0x140, 64], port_guid: [0x180, 64], node_guid: [0x1c0, 64],
  permanent_address: [0x7b0, 48],
});
export const QUERY_ROCE_ADDRESS = { roce_address_index: [0x40, 16] } as const;
export const ROCE_ADDRESS = at(0x80, {
  source_l3_address: [0, 128], source_mac: [0x90, 48], roce_l3_type: [0xd4, 4], roce_version: [0xd8, 8],
});

const flagOf = (byte: KeyContextAt, mask: number): Field => [8 * byte + Math.clz32(mask) - 24, 1];

/** A UMR entry has the same context. What that can change is stated with it. */
export const KEY = at(0x80, {
  free: flagOf(KeyContextAt.State, KEY_IS_FREE), bsf_en: flagOf(KeyContextAt.Domain, KEY_HAS_SIGNATURES),
  a: flagOf(KeyContextAt.Access, KeyAccess.RemoteAtomic), rw: flagOf(KeyContextAt.Access, KeyAccess.RemoteWrite),
  rr: flagOf(KeyContextAt.Access, KeyAccess.RemoteRead), lw: flagOf(KeyContextAt.Access, KeyAccess.LocalWrite),
  mkey_7_0: [8 * KeyContextAt.Tag, 8], start_addr: [8 * KeyContextAt.Start, 64], len: [8 * KeyContextAt.Length, 64],
  translations_octword_size: [8 * KeyContextAt.LayoutSegments, 32], access_mode_4_2: [3, 3], umr_en: [0x10, 1], lr: [0x15, 1],
  access_mode_1_0: [0x16, 2], qpn: [0x20, 24], length64: [0x60, 1], pd: [0x68, 24], log_entity_size: [0x1da, 6],
  crypto_en: [0x1e3, 2],
});
export const CREATE_KEY = {
  input_mkey_index: [0x48, 24], ...KEY, translations_octword_actual_size: [0x300, 32], mkey_umem_id: [0x320, 32],
  mkey_umem_offset: [0x340, 64],
} as const;
/** In bytes: where the command's list begins, which is made of data segments. */
export const KEY_LIST_AT = 0x110;
export const QUERY_KEY = { mkey_index: [0x48, 24] } as const;

export const CREATE_PSV = { num_psv: [0x40, 4], pd: [0x48, 24] } as const;
export const CREATED_PSV = { psv0_index: [0x88, 24] } as const;

export const CQ = at(0x80, {
  status: [0, 4], cqe_sz: [8, 3], cc: [0xb, 1], oi: [0xe, 1], cqe_comp_en: [0x11, 1], dbr_umem_id: [0x20, 32],
  log_cq_size: [0x63, 5], uar_page: [0x68, 24], c_eqn: [0xb8, 8], consumer_counter: [0x148, 24],
  producer_counter: [0x168, 24], dbr_addr: [0x1c0, 64],
});
export const CREATE_CQ = { ...CQ, cq_umem_offset: [0x280, 64], cq_umem_id: [0x2c0, 32] } as const;
export const QUERY_CQ = { cqn: [0x48, 24] } as const;

export const WORK_QUEUE = {
  wq_type: [0, 4], wq_signature: [4, 1], lwm: [0x30, 16], pd: [0x48, 24], dbr_addr: [0x80, 64], hw_counter: [0xc0, 32],
  log_wq_stride: [0x10c, 4], log_wq_sz: [0x11b, 5], dbr_umem_id: [0x140, 32], wq_umem_id: [0x160, 32], wq_umem_offset: [0x180, 64],
} as const;
export const RMP = at(0x100, { state: [8, 4], basic_cyclic_rcv_wqe: [0x20, 1], ...at(0x180, WORK_QUEUE) });
export const QUERY_RMP = { rmpn: [0x48, 24] } as const;
export const MODIFY_RMP = { ...QUERY_RMP, modify_lwm: [0xbf, 1], ...RMP } as const;

export const XRQ = at(0x80, {
  state: [0, 4], topology: [0x14, 4], offload: [0x1c, 4], cqn: [0x48, 24], log_matching_list_sz: [0x100, 4],
  append_next_index: [0x110, 16], sw_phase_cnt: [0x120, 16], hw_phase_cnt: [0x130, 16], ...at(0x400, WORK_QUEUE),
});
export const NAMED_XRQ = { xrqn: [0x48, 24] } as const;
export const XRQ_DC_PARAMETERS = { ...NAMED_XRQ, ack_timeout: [0x83, 5], mtu: [0x8d, 3], pkey_table_index: [0x90, 16] } as const;

const PATH = {
  pkey_index: [0x10, 16], ack_timeout: [0x40, 5], src_addr_index: [0x48, 8], hop_limit: [0x58, 8], tclass: [0x64, 8],
  flow_label: [0x6c, 20], rgid_rip: [0x80, 128], dscp: [0x10a, 6], eth_prio: [0x121, 3], vhca_port_num: [0x128, 8],
} as const;
export const QP = at(0xc0, {
  state: [0, 4], st: [8, 8], pm_state: [0x13, 2], offload_type: [0x18, 4], wq_signature: [0x20, 1], block_lb_mc: [0x21, 1],
  drain_sigerr: [0x25, 1],
  pd: [0x28, 24], mtu: [0x40, 3], log_msg_max: [0x43, 5], log_rq_size: [0x49, 4], log_rq_stride: [0x4d, 3], no_sq: [0x50, 1],
  log_sq_size: [0x51, 4], uar_page: [0x68, 24], send_dbr_mode: [0x80, 2], user_index: [0x88, 24], remote_qpn: [0xa8, 24],
  ...at(0xc0, PATH), log_sra_max: [0x388, 3], retry_count: [0x38d, 3], rnr_retry: [0x390, 3], next_send_psn: [0x3c8, 24],
  log_num_dci_stream_channels: [0x3e3, 5], cqn_snd: [0x3e8, 24], log_num_dci_errored_streams: [0x403, 5],
  log_rra_max: [0x488, 3], rre: [0x490, 1], rwe: [0x491, 1], rae: [0x492, 1], cd_slave_receive: [0x49d, 1],
  cd_slave_send: [0x49e, 1], cd_master: [0x49f, 1], min_rnr_nak: [0x4a3, 5], next_rcv_psn: [0x4a8, 24], cqn_rcv: [0x4e8, 24],
  dbr_addr: [0x500, 64], q_key: [0x540, 32], rq_type: [0x565, 3], srqn_rmpn_xrqn: [0x568, 24],
  hw_sq_wqebb_counter: [0x5a0, 16], sw_sq_wqebb_counter: [0x5b0, 16], hw_rq_counter: [0x5c0, 32], dbr_umem_id: [0x720, 32],
});
export const CREATE_QP = { input_qpn: [0x48, 24], ...QP, wq_umem_offset: [0x800, 64], wq_umem_id: [0x840, 32] } as const;
export const NAMED_QP = { qpn: [0x48, 24] } as const;
export const MODIFY_QP = { qpc_ext: [0x40, 1], ...NAMED_QP, opt_param_mask: [0x80, 32], ...QP, opt_param_mask_95_32: [0x840, 64] } as const;
export const QP_EXTENSION = at(0x880, { dci_stream_channel_id: [0x10, 16] });

export const DCT = at(0x80, {
  state: [4, 4], offload_type: [0x18, 4], user_index: [0x28, 24], cqn: [0x48, 24], rre: [0x6c, 1], rwe: [0x6d, 1], rae: [0x6e, 1],
  min_rnr_nak: [0x93, 5], srqn_xrqn: [0xa8, 24], pd: [0xc8, 24], tclass: [0xe0, 8], flow_label: [0xec, 20],
  dc_access_key: [0x100, 64], mtu: [0x145, 3], port: [0x148, 8], pkey_index: [0x150, 16], my_addr_index: [0x168, 8],
  hop_limit: [0x178, 8], eth_prio: [0x1b5, 3], dscp: [0x1ba, 6],
});
export const NAMED_DCT = { dctn: [0x48, 24] } as const;

/** An entry of an event queue. A completion queue's error has its number elsewhere than all other events. */
export const EVENT = {
  type: [8, 8], sub_type: [0x18, 8], failed_cqn: [0x100, 32], port: [0x140, 4], cq_syndrome: [0x158, 8], number: [0x1c0, 32],
  _end: [0x1e0, 32],
} as const;

/** What a flow matcher can match on, in the outer headers and again in those within a tunnel. */
export const HEADERS = {
  smac: [0, 48], ethertype: [0x30, 16], dmac: [0x40, 48], first_tci: [0x70, 16], ip_protocol: [0x80, 8], ip_tos: [0x88, 8],
  cvlan_tag: [0x90, 1], ip_version: [0x93, 4], tcp_sport: [0xa0, 16], tcp_dport: [0xb0, 16], ttl_hoplimit: [0xd8, 8],
  udp_sport: [0xe0, 16], udp_dport: [0xf0, 16], src_ipv6: [0x100, 128], src_ipv4: [0x160, 32], dst_ipv6: [0x180, 128],
  dst_ipv4: [0x1e0, 32],
} as const;
export const MISCELLANEOUS = { vxlan_vni: [0xa0, 24] } as const;
