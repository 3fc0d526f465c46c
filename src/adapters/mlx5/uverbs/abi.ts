/** The structures of `mlx5-abi.h`. */
import { bytes, pointer, Struct, u8, u16, u32, u64 } from '../../../os/struct.js';

const rings = { buf_addr: pointer, db_addr: pointer };

export const MLX5_GET_CONTEXT = new Struct('mlx5_ib_alloc_ucontext_req_v2', {
  total_num_bfregs: u32, num_low_latency_bfregs: u32, flags: u32, comp_mask: u32, max_cqe_version: u8,
  reserved0: u8, reserved1: u16, reserved2: u32, lib_caps: u64,
});
export const MLX5_CONTEXT = new Struct('mlx5_ib_alloc_ucontext_resp', {
  qp_tab_size: u32, bf_reg_size: u32, tot_bfregs: u32, cache_line_size: u32, max_sq_desc_sz: u16, max_rq_desc_sz: u16,
  max_send_wqebb: u32, max_recv_wr: u32, max_srq_recv_wr: u32, num_ports: u16, flow_action_flags: u16, comp_mask: u32,
  response_length: u32, cqe_version: u8, cmds_supp_uhw: u8, eth_min_inline: u8, clock_info_versions: u8,
  hca_core_clock_offset: u64, log_uar_size: u32, num_uars_per_page: u32, num_dyn_bfregs: u32, dump_fill_mkey: u32,
});
export const MLX5_CLOCK = new Struct('mlx5_ib_clock_info', {
  sign: u32, resv: u32, nsec: u64, cycles: u64, frac: u64, mult: u32, shift: u32, mask: u64, overflow_period: u64,
});

export const MLX5_RSS_CAPABILITIES = new Struct('mlx5_ib_rss_caps', { rx_hash_fields_mask: u64, rx_hash_function: u8, reserved: bytes(7) });
export const MLX5_COMPRESSION_CAPABILITIES = new Struct('mlx5_ib_cqe_comp_caps', { max_num: u32, supported_format: u32 });
export const MLX5_DEVICE = new Struct('mlx5_ib_query_device_resp', {
  comp_mask: u32, response_length: u32, tso_caps: bytes(8), rss_caps: MLX5_RSS_CAPABILITIES,
  cqe_comp_caps: MLX5_COMPRESSION_CAPABILITIES, packet_pacing_caps: bytes(16), mlx5_ib_support_multi_pkt_send_wqes: u32,
  flags: u32, sw_parsing_caps: bytes(8), striding_rq_caps: bytes(24), tunnel_offloads_caps: u32,
  dci_streams_caps: bytes(2), reserved: u16,
});

/** The responses to creating a domain, a completion queue and a shared receive queue all begin with its number. */
export const MLX5_NUMBER = new Struct('mlx5_ib_alloc_pd_resp', { pdn: u32 });

export const MLX5_CREATE_CQ = new Struct('mlx5_ib_create_cq', {
  ...rings, cqe_size: u32, cqe_comp_en: u8, cqe_comp_res_format: u8, flags: u16, uar_page_index: u16,
  reserved0: u16, reserved1: u32,
});
export const MLX5_RESIZE_CQ = new Struct('mlx5_ib_resize_cq', { buf_addr: pointer, cqe_size: u16, reserved0: u16, reserved1: u32 });
export const MLX5_CREATE_SRQ = new Struct('mlx5_ib_create_srq', { ...rings, flags: u32, reserved0: u32, uidx: u32, reserved1: u32 });

/** `access_key` shares its place with `sq_buf_addr`. */
export const MLX5_CREATE_QP = new Struct('mlx5_ib_create_qp', {
  ...rings, sq_wqe_count: u32, rq_wqe_count: u32, rq_wqe_shift: u32, flags: u32, uidx: u32, bfreg_index: u32,
  access_key: u64, ece_options: u32, dci_streams: bytes(2), reserved: u16,
});
export const MLX5_CREATED_QP = new Struct('mlx5_ib_create_qp_resp', {
  bfreg_index: u32, ece_options: u32, comp_mask: u32, tirn: u32, tisn: u32, rqn: u32, sqn: u32, reserved1: u32,
  tir_icm_addr: u64,
});
export const MLX5_MODIFIED_QP = new Struct('mlx5_ib_modify_qp_resp', { response_length: u32, dctn: u32, ece_options: u32, reserved: u32 });
export const MLX5_CREATED_ADDRESS_HANDLE = new Struct('mlx5_ib_create_ah_resp', { response_length: u32, dmac: bytes(6), reserved: bytes(6) });

export const enum QpFlag {
  Signature = 1 << 0,
  ScatterToCqe = 1 << 1,
  TunnelOffloads = 1 << 2,
  OwnRegister = 1 << 3,
  DcTarget = 1 << 4,
  DcInitiator = 1 << 5,
  UnicastLoopback = 1 << 6,
  MulticastLoopback = 1 << 7,
  AllowScatterToCqe = 1 << 8,
  OwnUar = 1 << 10,
  DcStreams = 1 << 11,
}
