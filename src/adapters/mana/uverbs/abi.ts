/** The provider's parts of commands, as in `<rdma/mana-abi.h>`. */
import { pointer, Struct, u16, u32 } from '../../../os/struct.js';

export const MANA_CREATE_CQ = new Struct('mana_ib_create_cq', { buf_addr: pointer, flags: u16, _: u16, __: u32 });

/** Without it, the queue is for raw Ethernet. */
export const RDMA_CQ_FLAG = 1;

export const MANA_CREATED_CQ = new Struct('mana_ib_create_cq_resp', { cqid: u32, _: u32 });

export const MANA_CREATE_RC_QP = new Struct('mana_ib_create_rc_qp', {
  'queue_buf[0]': pointer,
  'queue_buf[1]': pointer,
  'queue_buf[2]': pointer,
  'queue_buf[3]': pointer,
  'queue_size[0]': u32,
  'queue_size[1]': u32,
  'queue_size[2]': u32,
  'queue_size[3]': u32,
});

export const MANA_CREATE_UC_QP = new Struct('mana_ib_create_uc_qp', {
  'queue_buf[0]': pointer,
  'queue_buf[1]': pointer,
  'queue_buf[2]': pointer,
  'queue_size[0]': u32,
  'queue_size[1]': u32,
  'queue_size[2]': u32,
});
