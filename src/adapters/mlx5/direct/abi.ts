/** The structures of `verbs.h` and `mlx5dv.h` that raw Ethernet and the direct verbs add to the system provider's. */
import { bytes, i32, Struct, u8, u16, u32, u64 } from '../../../os/struct.js';

const pointers = (count: number) => bytes(8 * count, 8);

/** It grows at its start, so these are the fields that lie just before the context. */
export const RAW_EXTENSION = new Struct('verbs_context', {
  destroy_rwq_ind_table: u64, create_rwq_ind_table: u64, destroy_wq: u64, modify_wq: u64, create_wq: u64,
  _queries: pointers(4), ibv_destroy_flow: u64, _placeholder: pointers(1), ibv_create_flow: u64, _rest: pointers(8), sz: u64,
});

export const CQ_REQUEST = new Struct('ibv_cq_init_attr_ex', { cqe: u32, _rest: pointers(6) });

export const WQ_REQUEST = new Struct('ibv_wq_init_attr', {
  wq_context: u64, wq_type: i32, max_wr: u32, max_sge: u32, pd: u64, cq: u64, comp_mask: u32, create_flags: u32,
});
export const WQ_ATTRIBUTES = new Struct('ibv_wq_attr', { attr_mask: u32, wq_state: i32, curr_wq_state: i32, flags: u32, flags_mask: u32 });
export const WQ = new Struct('ibv_wq', { _owners: pointers(4), wq_num: u32, handle: u32, state: i32, wq_type: i32, post_recv: u64 });
export const TABLE_REQUEST = new Struct('ibv_rwq_ind_table_init_attr', { log_ind_tbl_size: u32, ind_tbl: u64, comp_mask: u32 });

export const HASH = new Struct('ibv_rx_hash_conf', { rx_hash_function: u8, rx_hash_key_len: u8, rx_hash_key: u64, rx_hash_fields_mask: u64 });
export const RSS_QP_REQUEST = new Struct('ibv_qp_init_attr_ex', {
  _queues: bytes(52, 8), qp_type: i32, sq_sig_all: i32, comp_mask: u32, pd: u64, _flags: pointers(2), rwq_ind_tbl: u64,
  rx_hash_conf: HASH, source_qpn: u32, send_ops_flags: u64,
});

export const FLOW = new Struct('ibv_flow_attr', {
  comp_mask: u32, type: i32, size: u16, priority: u16, num_of_specs: u8, port: u8, flags: u32,
});
export const ETHERNET_SPEC = new Struct('ibv_flow_spec_eth', { type: i32, size: u16, val: bytes(16, 2), mask: bytes(16, 2) });

export const DV_CONTEXT = new Struct('mlx5dv_context', {
  version: u8, flags: u64, comp_mask: u64, 'cqe_comp_caps.max_num': u32, 'cqe_comp_caps.supported_format': u32,
});
export const DV_CQ_REQUEST = new Struct('mlx5dv_cq_init_attr', { comp_mask: u64, cqe_comp_res_format: u8, flags: u32, cqe_size: u16 });
export const DV_OBJECTS = new Struct('mlx5dv_obj', {
  'qp.in': u64, 'qp.out': u64, 'cq.in': u64, 'cq.out': u64, 'srq.in': u64, 'srq.out': u64, 'rwq.in': u64, 'rwq.out': u64,
});
export const DV_QP = new Struct('mlx5dv_qp', {
  dbrec: u64, 'sq.buf': u64, 'sq.wqe_cnt': u32, 'sq.stride': u32, _rq: pointers(2), 'bf.reg': u64, 'bf.size': u32, comp_mask: u64,
});
export const DV_CQ = new Struct('mlx5dv_cq', { buf: u64, dbrec: u64, cqe_cnt: u32, cqe_size: u32, cq_uar: u64, cqn: u32, comp_mask: u64 });
export const DV_WQ = new Struct('mlx5dv_rwq', { buf: u64, dbrec: u64, wqe_cnt: u32, stride: u32, comp_mask: u64 });
