/** The structures of `ib_user_verbs.h` and `mlx5-abi.h` for raw Ethernet. */
import { bytes, pointer, Struct, u8, u16, u32, u64 } from '../../../../os/struct.js';

const responseHead = { comp_mask: u32, response_length: u32 };

export const CREATE_WQ = new Struct('ib_uverbs_ex_create_wq', {
  comp_mask: u32, wq_type: u32, user_handle: u64, pd_handle: u32, cq_handle: u32, max_wr: u32, max_sge: u32,
  create_flags: u32, reserved: u32,
});
export const CREATED_WQ = new Struct('ib_uverbs_ex_create_wq_resp', { ...responseHead, wq_handle: u32, max_wr: u32, max_sge: u32, wqn: u32 });
export const MODIFY_WQ = new Struct('ib_uverbs_ex_modify_wq', {
  attr_mask: u32, wq_handle: u32, wq_state: u32, curr_wq_state: u32, flags: u32, flags_mask: u32,
});
export const DESTROY_WQ = new Struct('ib_uverbs_ex_destroy_wq', { comp_mask: u32, wq_handle: u32 });
export const DESTROYED_WQ = new Struct('ib_uverbs_ex_destroy_wq_resp', { ...responseHead, events_reported: u32, reserved: u32 });

/** The handles of the work queues follow. */
export const CREATE_TABLE = new Struct('ib_uverbs_ex_create_rwq_ind_table', { comp_mask: u32, log_ind_tbl_size: u32 });
export const CREATED_TABLE = new Struct('ib_uverbs_ex_create_rwq_ind_table_resp', { ...responseHead, ind_tbl_handle: u32, ind_tbl_num: u32 });
export const DESTROY_TABLE = new Struct('ib_uverbs_ex_destroy_rwq_ind_table', { comp_mask: u32, ind_tbl_handle: u32 });

/** `size` bytes of specifications follow. Each is a header, and then a value and a mask of equal size, or an action. */
export const FLOW = new Struct('ib_uverbs_flow_attr', {
  type: u32, size: u16, priority: u16, num_of_specs: u8, reserved: bytes(2), port: u8, flags: u32,
});
export const FLOW_SPEC = new Struct('ib_uverbs_flow_spec_hdr', { type: u32, size: u16, reserved: u16 });
export const CREATE_FLOW = new Struct('ib_uverbs_create_flow', { comp_mask: u32, qp_handle: u32, flow_attr: FLOW });
export const CREATED_FLOW = new Struct('ib_uverbs_create_flow_resp', { comp_mask: u32, flow_handle: u32 });
export const DESTROY_FLOW = new Struct('ib_uverbs_destroy_flow', { comp_mask: u32, flow_handle: u32 });

export const MLX5_CREATE_WQ = new Struct('mlx5_ib_create_wq', {
  buf_addr: pointer, db_addr: pointer, rq_wqe_count: u32, rq_wqe_shift: u32, user_index: u32, flags: u32, comp_mask: u32,
  single_stride_log_num_of_bytes: u32, single_wqe_log_num_of_strides: u32, two_byte_shift_en: u32,
});
export const MLX5_CREATE_RSS_QP = new Struct('mlx5_ib_create_qp_rss', {
  rx_hash_fields_mask: u64, rx_hash_function: u8, rx_key_len: u8, reserved: bytes(6), rx_hash_key: bytes(128),
  comp_mask: u32, flags: u32,
});
