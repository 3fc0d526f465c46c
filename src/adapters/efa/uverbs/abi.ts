/** The provider's parts of commands, as in `<rdma/efa-abi.h>`. */
import { Struct, u8, u16, u32, u64 } from '../../../os/struct.js';

export const EFA_CONTEXT = new Struct('efa_ibv_alloc_ucontext_resp', {
  comp_mask: u32,
  cmds_supp_udata_mask: u32,
  sub_cqs_per_cq: u16,
  inline_buf_size: u16,
  max_llq_size: u32,
  max_tx_batch: u16,
  min_sq_wr: u16,
  inline_buf_size_ex: u16,
});

/** The query of the device, and the making of an address handle, have a provider's part. */
export const DESCRIBES_DEVICE_AND_HANDLES = 3;

export const EFA_PD = new Struct('efa_ibv_alloc_pd_resp', { comp_mask: u32, pdn: u16 });

export const EFA_CREATE_CQ = new Struct('efa_ibv_create_cq', {
  comp_mask: u32,
  cq_entry_size: u32,
  num_sub_cqs: u16,
  flags: u8,
  _: u32,
});

export const enum CqFlag {
  Channel = 1,
  Source = 2,
}

export const EFA_CREATED_CQ = new Struct('efa_ibv_create_cq_resp', {
  comp_mask: u32,
  q_mmap_key: u64,
  q_mmap_size: u64,
  cq_idx: u16,
  db_off: u32,
  db_mmap_key: u64,
});

export const HAS_DOORBELL = 1;

export const EFA_CREATE_QP = new Struct('efa_ibv_create_qp', {
  comp_mask: u32,
  rq_ring_size: u32,
  sq_ring_size: u32,
  driver_qp_type: u32,
  flags: u16,
  sl: u8,
  _: u32,
});

/** `IBV_QPT_DRIVER`, and the driver's one type. */
export const [DRIVER_QP_TYPE, SRD] = [0xff, 0];
export const UNSOLICITED_WRITES = 1;

export const EFA_CREATED_QP = new Struct('efa_ibv_create_qp_resp', {
  comp_mask: u32,
  rq_db_offset: u32,
  sq_db_offset: u32,
  llq_desc_offset: u32,
  rq_mmap_key: u64,
  rq_mmap_size: u64,
  rq_db_mmap_key: u64,
  sq_db_mmap_key: u64,
  llq_desc_mmap_key: u64,
  send_sub_cq_idx: u16,
  recv_sub_cq_idx: u16,
});

export const EFA_ADDRESS_HANDLE = new Struct('efa_ibv_create_ah_resp', { comp_mask: u32, efa_address_handle: u16 });

export const EFA_DEVICE = new Struct('efa_ibv_ex_query_device_resp', {
  comp_mask: u32,
  max_sq_wr: u32,
  max_rq_wr: u32,
  max_sq_sge: u16,
  max_rq_sge: u16,
  max_rdma_size: u32,
  device_caps: u32,
});

/** The method of `efadv_query_mr`, and its attributes. */
export const QUERY_REGION = 0x1000;
export const enum QueryRegionAttribute {
  Handle = 0x1000,
  Validity,
  ReceiveInterconnect,
  ReadInterconnect,
  WriteInterconnect,
}
