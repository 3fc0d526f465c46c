/* Posting, where the outcome does not depend on timing. */
#include "verbs.h"

void post_receives_to(struct qp *qp, int count)
{
	struct ibv_recv_wr chain[8], *bad = NULL;
	struct ibv_sge sges[COUNT(chain)][MOST_SGES + 1];
	struct ibv_srq *srq = qp->qp->srq;
	int max_sge = srq ? ((struct srq *)srq->srq_context)->max_sge : (int)qp->attr.cap.max_recv_sge;
	log_step("post_recv %s %s %s%s", qp_name(qp->qp->qp_num), type_name(qp->qp->qp_type), state_name(qp->attr.qp_state), srq ? " srq" : "");
	for (int i = 0; i < count; i++) {
		build_receive(&chain[i], sges[i], srq ? srq->pd : qp->qp->pd, max_sge, qp->qp->qp_type == IBV_QPT_UD);
		chain[i].next = i + 1 < count ? &chain[i + 1] : NULL;
		log_more("[%s]", works[chain[i].wr_id].name);
	}
	int error = srq ? ibv_post_srq_recv(srq, chain, &bad) : ibv_post_recv(qp->qp, chain, &bad);
	int posted = !error ? count : bad ? bad - chain : 0;
	if (!log_errno(error))
		log_more("after %d", posted);
	if (!srq)
		qp->open_receives += posted;
	if (qp->attr.qp_state == IBV_QPS_ERR) {
		/* A receive rings no doorbell, and Soft-RoCE looks only when it is told something else. */
		force_state(qp, IBV_QPS_ERR);
		log_outcome(NULL, qp, NULL);
	}
}

void post_receives(void)
{
	int index = ANY_LIVE(qps);
	/* In the error state a full queue would race with its flush. */
	if (index >= 0)
		post_receives_to(&qps[index], qps[index].attr.qp_state == IBV_QPS_ERR ? between(1, 2) : between(1, 6));
}

static bool is_receiving(const struct qp *qp)
{
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state <= IBV_QPS_SQD;
}

static bool is_deaf(const struct qp *peer)
{
	return !peer || peer->qp->qp_type != IBV_QPT_RC || !is_receiving(peer);
}

enum prospect {
	/* The outcome would depend on timers, or on packets from an earlier connection. */
	UNCERTAIN,
	REFUSED,
	COMPLETES,
	WAITS,
};

/* A short time-out may expire before a live peer has answered, so it is only used towards a deaf one. */
static enum prospect prospect_of(const struct qp *qp, const struct qp *peer)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	bool is_impatient = attr->timeout > 0 && attr->timeout < 20;
	if (attr->qp_state < IBV_QPS_RTS)
		return REFUSED;
	if (attr->qp_state == IBV_QPS_SQD)
		return WAITS;
	/* A failed receive would flush its own send, or not. */
	if (peer == qp)
		return UNCERTAIN;
	if (attr->qp_state == IBV_QPS_ERR || qp->qp->qp_type != IBV_QPT_RC)
		return COMPLETES;
	if (is_deaf(peer))
		return !is_impatient ? WAITS : qp->has_long_timer ? UNCERTAIN : COMPLETES;
	bool is_in_step = peer->attr.dest_qp_num == qp->qp->qp_num && peer->attr.rq_psn == attr->sq_psn;
	return is_in_step && !is_impatient && !qp->is_stuck && attr->retry_cnt >= 2 ? COMPLETES : UNCERTAIN;
}

static struct qp *peer_of(const struct qp *qp)
{
	if (qp->qp->qp_type != IBV_QPT_UD)
		return qp->set_mask & IBV_QP_DEST_QPN ? qp_of(qp->attr.dest_qp_num) : NULL;
	int index = ANY_LIVE(qps);
	for (int tries = 0; tries < 4 && (&qps[index] == qp || qps[index].attr.qp_state != IBV_QPS_RTS) && chance(90); tries++)
		index = ANY_LIVE(qps);
	return chance(95) ? &qps[index] : NULL;
}

static void begin_post(const struct qp *qp, const struct qp *peer)
{
	log_step("post_send %s %s %s", qp_name(qp->qp->qp_num), type_name(qp->qp->qp_type), state_name(qp->attr.qp_state));
	if (!peer) {
		log_more("to nobody");
		return;
	}
	const struct ibv_srq *srq = peer->qp->srq;
	log_more("to %s %s %s", qp_name(peer->qp->qp_num), type_name(peer->qp->qp_type), state_name(peer->attr.qp_state));
	if (has_other_mtu(qp, peer))
		log_more("other-mtu");
	if (peer->had_cut_write)
		log_more("cut-write");
	if (srq)
		log_more(srq->pd == peer->qp->pd ? "srq" : "srq:other-domain");
}

/* Returns how many requests were taken. */
static int post(struct qp *qp, struct request *chain, int count, bool may_extend)
{
	struct ibv_send_wr *first = &chain->wr, *bad = NULL;
	for (int i = 0; i < count; i++) {
		chain[i].wr.next = i + 1 < count ? &chain[i + 1].wr : NULL;
		log_more("[%s%s%s]", works[chain[i].wr.wr_id].name, chain[i].wr.send_flags & IBV_SEND_FENCE ? " fenced" : "",
			 chain[i].wr.send_flags & IBV_SEND_SIGNALED ? "" : " unsignalled");
	}
	int error;
	if (first->opcode == IBV_WR_BIND_MW && first->bind_mw.mw->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { first->wr_id, first->send_flags, first->bind_mw.bind_info };
		error = ibv_bind_mw(qp->qp, first->bind_mw.mw, &bind);
	} else if (may_extend && qp->is_extended && count <= (int)qp->attr.cap.max_send_wr && !qp->is_stuck) {
		log_more("extended");
		error = post_extended(qp->qp, first);
	} else {
		error = ibv_post_send(qp->qp, first, &bad);
	}
	int posted = !error ? count : bad ? (struct request *)bad - chain : 0;
	if (!log_errno(error))
		log_more("after %d", posted);
	return posted;
}

static void conclude(struct qp *qp, struct qp *peer, enum prospect prospect, struct request *chain, int posted)
{
	/* Soft-RoCE's library leaves a refused request in the ring. */
	if (prospect == REFUSED) {
		force_state(qp, IBV_QPS_RESET);
		refresh_qp(qp);
	}
	/* Soft-RoCE can overlook what is posted in the error state, until it enters that again. */
	if (qp->attr.qp_state == IBV_QPS_ERR)
		force_state(qp, IBV_QPS_ERR);
	/* Which PSN a UC receiver expects after a message that it dropped has no effect. */
	if (peer && peer->qp->qp_type == IBV_QPT_UC)
		peer->set_mask &= ~IBV_QP_RQ_PSN;
	qp->has_long_timer |= qp->attr.timeout >= 20;
	if (prospect == WAITS && posted > 0)
		qp->is_stuck = true;
	log_outcome(prospect == COMPLETES && posted > 0 ? &works[chain[posted - 1].wr.wr_id] : NULL, qp, peer);
}

static enum ibv_wr_opcode choose_opcode(enum ibv_qp_type type, bool is_wrong)
{
	int answered = ONE_OF(IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD);
	int write = ONE_OF(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM), send = ONE_OF(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
	if (type == IBV_QPT_RC)
		return is_wrong ? IBV_WR_TSO : ONE_OF(send, write, answered);
	if (type == IBV_QPT_UC)
		return is_wrong ? answered : ONE_OF(send, write);
	return is_wrong ? ONE_OF(write, IBV_WR_RDMA_READ) : send;
}

static void supply_receives(struct qp *peer, int count)
{
	if (peer && is_receiving(peer) && peer->open_receives < count && chance(90))
		post_receives_to(peer, count);
}

static bool is_answered_at_once(const struct qp *qp, const struct qp *peer, int count)
{
	return !is_deaf(peer) && (qp->attr.rnr_retry == 0 || peer->open_receives >= count);
}

/* When Soft-RoCE sends again, a fence waits for ever for the reads and atomics from there on. */
static void drop_dangerous_fences(struct request *chain, int count)
{
	while (count > 0 && chain[count - 1].wr.opcode < IBV_WR_RDMA_READ)
		count--;
	for (int i = 0; i < count; i++)
		chain[i].wr.send_flags &= ~IBV_SEND_FENCE;
}

/* False if the queue pair is in no position to send. */
bool post_sends_from(struct qp *qp)
{
	struct qp *peer = peer_of(qp);
	enum prospect prospect = prospect_of(qp, peer);
	enum ibv_qp_type type = qp->qp->qp_type;
	if (prospect == UNCERTAIN || (prospect == WAITS && chance(50)))
		return false;
	if (type == IBV_QPT_UD && USUAL(ahs) < 0) {
		create_ah();
		return true;
	}
	struct request chain[LONGEST_CHAIN];
	int count = ONE_OF(1, 1, 2, 3, LONGEST_CHAIN);
	enum flaw flaw = chance(80) ? SOUND : ONE_OF(LOCAL_FLAW, LOCAL_FLAW, REMOTE_FLAW, REMOTE_FLAW, REMOTE_FLAW, WRONG_OPCODE, TOO_MUCH);
	int flawed = flaw == TOO_MUCH ? count - 1 : below(count);
	supply_receives(peer, count);
	bool may_queue = type == IBV_QPT_RC && qp->attr.qp_state == IBV_QPS_RTS && !is_answered_at_once(qp, peer, count);
	for (int i = 0; i < count; i++) {
		build_send(&chain[i], qp, peer, choose_opcode(type, i == flawed && flaw == WRONG_OPCODE), i, i == flawed ? flaw : SOUND);
		const struct work *work = &works[chain[i].wr.wr_id];
		bool fails_locally = strstr(work->name, "!lkey") || (i == flawed && flaw == WRONG_OPCODE);
		/* Soft-RoCE never completes a request that waits if a later one fails meanwhile. */
		if (fails_locally && may_queue && (i > 0 || qp->is_stuck))
			count = i;
		/* A response fails it, and the requests behind it may have been sent by then. */
		else if (fails_locally && work->slot)
			count = i + 1;
	}
	if (count == 0)
		return true;
	/* The last request that is taken tells when all have ended. */
	for (int i = 0; i < count; i++)
		if (i == count - 1 || i + 1 == (int)qp->attr.cap.max_send_wr || (flaw == TOO_MUCH && i + 1 == flawed))
			chain[i].wr.send_flags |= IBV_SEND_SIGNALED;
	begin_post(qp, peer);
	if (may_queue)
		drop_dangerous_fences(chain, count);
	conclude(qp, peer, prospect, chain, post(qp, chain, count, flaw != WRONG_OPCODE && flaw != TOO_MUCH));
	return true;
}

/* A change of keys is posted alone, since a device may make it before earlier requests have ended. */
void change_keys(void)
{
	int index = ANY_LIVE(qps);
	if (index < 0 || qps[index].qp->qp_type == IBV_QPT_UD)
		return;
	struct qp *qp = &qps[index], *peer = peer_of(qp);
	bool is_reliable = qp->qp->qp_type == IBV_QPT_RC;
	enum ibv_wr_opcode opcode = chance(is_reliable ? 20 : 85) ? IBV_WR_BIND_MW : is_reliable && chance(50) ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV;
	struct request request;
	if (prospect_of(qp, peer) != COMPLETES)
		return;
	if (opcode == IBV_WR_SEND_WITH_INV)
		supply_receives(peer, 1);
	struct mw *after = build_key_change(&request, qp, peer, opcode);
	if (!after)
		return;
	uint32_t key = after->mw->rkey;
	request.wr.send_flags |= IBV_SEND_SIGNALED;
	begin_post(qp, peer);
	conclude(qp, peer, COMPLETES, &request, post(qp, &request, 1, is_reliable));

	const struct work *work = &works[request.wr.wr_id];
	bool has_succeeded = work->is_complete && work->status == IBV_WC_SUCCESS;
	if (request.wr.opcode == IBV_WR_BIND_MW)
		after->mw->rkey = has_succeeded ? request.wr.bind_mw.rkey : key;
	for (int i = 0; has_succeeded && i < COUNT(mws); i++)
		if (mws[i].mw == after->mw)
			mws[i] = *after;
}
