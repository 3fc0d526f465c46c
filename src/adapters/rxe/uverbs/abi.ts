/** The structures of `rdma_user_rxe.h`. */
import { pointer, Struct, u32, u64 } from '../../../os/struct.js';

/** Where to map a ring. */
export const RXE_MAPPING = new Struct('mminfo', { offset: u64, size: u32, pad: u32 });
export const RXE_CREATED_QP = new Struct('rxe_create_qp_resp', { rq_mi: RXE_MAPPING, sq_mi: RXE_MAPPING });
export const RXE_CREATED_ADDRESS_HANDLE = new Struct('rxe_create_ah_resp', { ah_num: u32, reserved: u32 });
export const RXE_MODIFY_SRQ = new Struct('rxe_modify_srq_cmd', { mmap_info_addr: pointer });
