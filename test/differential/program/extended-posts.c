/* The same requests through ibv_wr_*, for which the provider fills the ring with other code. */
#include "verbs.h"

static void begin_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add);
	case IBV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_rkey);
	case IBV_WR_BIND_MW:
		return ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	default:
		die("opcode %d has no builder", wr->opcode);
	}
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	uint8_t bytes[LONGEST_MESSAGE];
	size_t length = 0;
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	for (int i = 0; i < wr->num_sge; length += wr->sg_list[i++].length)
		memcpy(bytes + length, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
	ibv_wr_set_inline_data(qp, bytes, length);
}

int post_extended(struct ibv_qp *plain, struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);
	ibv_wr_start(qp);
	for (; wr; wr = wr->next) {
		qp->wr_id = wr->wr_id;
		qp->wr_flags = wr->send_flags;
		begin_request(qp, wr);
		if (plain->qp_type == IBV_QPT_UD)
			ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
		if (wr->opcode != IBV_WR_BIND_MW && wr->opcode != IBV_WR_LOCAL_INV)
			set_data(qp, wr);
	}
	return ibv_wr_complete(qp);
}
