/* What a step has led to: completions, states, events and changes of memory. */
#include "verbs.h"
#include <netinet/ip.h>

enum { STATE_RANK = 100, EVENT_RANK = 200, NOTICE_RANK = 1000 };

static void log_routing_header(int rank, const char *subject, int slot)
{
	uint8_t *grh = memory + slot * SLOT_BYTES;
	struct iphdr ip;
	memcpy(&ip, grh + 20, sizeof ip);
	log_later(rank, "header %s: version=%d class=%#x length=%d hops=%d protocol=%d addresses=%s", subject, ip.version, ip.tos,
		  ntohs(ip.tot_len), ip.ttl, ip.protocol, ip.saddr == ip.daddr && memcmp(&ip.saddr, own_gid.raw + 12, 4) == 0 ? "own" : "other");
	/* The rest is undefined, or differs from packet to packet. */
	memset(grh, 0, sizeof(struct ibv_grh));
}

static bool is_registered(uint32_t lkey)
{
	for (int i = 0; i < COUNT(mrs); i++)
		if (mrs[i].mr && mrs[i].mr->lkey == lkey)
			return true;
	return false;
}

static void log_completion(const struct ibv_wc *wc)
{
	if (wc->wr_id >= (uint64_t)work_count)
		die("a completion has an unknown wr_id");
	struct work *work = &works[wc->wr_id];
	struct qp *qp = qp_of(wc->qp_num);
	int rank = 2 * (qp ? qp - qps : COUNT(qps)) + work->is_receive;
	const char *subject = text("%s %s [%s]", qp_name(wc->qp_num), qp ? type_name(qp->qp->qp_type) : "gone", work->name);
	work->is_complete = true;
	work->status = wc->status;
	if (qp && work->is_receive && qp->open_receives > 0)
		qp->open_receives--;
	if (wc->status != IBV_WC_SUCCESS) {
		bool is_late = wc->status != IBV_WC_WR_FLUSH_ERR && work->is_receive && !is_registered(work->lkey);
		log_later(rank, "wc %s%s: %s", subject, is_late ? " [!lkey:gone]" : "", status_name(wc->status));
		if (work->slot && wc->status != IBV_WC_WR_FLUSH_ERR)
			forget_slot(work->slot);
		return;
	}
	bool is_datagram = work->is_receive && qp && qp->qp->qp_type == IBV_QPT_UD;
	log_later(rank, "wc %s: success opcode=%d length=%u flags=%#x%s%s", subject, wc->opcode, wc->byte_len, wc->wc_flags,
		  work->is_receive && wc->wc_flags & IBV_WC_WITH_IMM ? text(" immediate=%08x", wc->imm_data) : "",
		  is_datagram ? text(" from %s", qp_name(wc->src_qp)) : "");
	if (is_datagram && wc->opcode == IBV_WC_RECV)
		log_routing_header(rank, subject, work->slot);
}

/* Marks the queues that had a failed completion. */
static void poll_all(bool *has_failure)
{
	for (int i = 0; i < COUNT(cqs); i++) {
		struct ibv_wc wc;
		while (cqs[i].cq && !cqs[i].is_held && ibv_poll_cq(cqs[i].cq, 1, &wc) == 1) {
			log_completion(&wc);
			has_failure[i] |= wc.status != IBV_WC_SUCCESS;
		}
	}
}

static void log_events(void)
{
	struct ibv_async_event event;
	while (is_readable(context->async_fd) && ibv_get_async_event(context, &event) == 0) {
		enum ibv_event_type type = event.event_type;
		const char *kind = type == IBV_EVENT_CQ_ERR ? "cq" : type == IBV_EVENT_SRQ_LIMIT_REACHED || type == IBV_EVENT_SRQ_ERR ? "srq" : "qp";
		if (type > IBV_EVENT_PATH_MIG_ERR && *kind == 'q' && type != IBV_EVENT_QP_LAST_WQE_REACHED)
			die("the event %s is of no object", ibv_event_type_str(type));
		int index = *kind == 'c' ? (struct cq *)event.element.cq->cq_context - cqs :
			    *kind == 's' ? (struct srq *)event.element.srq->srq_context - srqs :
					   (struct qp *)event.element.qp->qp_context - qps;
		log_later(EVENT_RANK + 32 * index + type, "event %s%d: %s", kind, index, ibv_event_type_str(type));
		ibv_ack_async_event(&event);
	}
}

static void log_notices(void)
{
	for (int i = 0; i < COUNT(channels); i++) {
		struct ibv_cq *cq;
		void *entry;
		while (channels[i] && is_readable(channels[i]->fd) && ibv_get_cq_event(channels[i], &cq, &entry) == 0) {
			int index = (struct cq *)entry - cqs;
			log_later(NOTICE_RANK + index, "notice cq%d on channel%d, armed for %s", index, i,
				  cqs[index].armed == FOR_ANY ? "any" : cqs[index].armed == FOR_SOLICITED ? "solicited" : "nothing");
			cqs[index].armed = UNARMED;
			ibv_ack_cq_events(cq, 1);
		}
	}
}

static void log_state(struct qp *qp)
{
	enum ibv_qp_state before = qp->attr.qp_state;
	int index = qp - qps;
	refresh_qp(qp);
	/* Soft-RoCE has no SQE. */
	if (qp->attr.qp_state == IBV_QPS_SQE) {
		log_later(STATE_RANK + index, "state qp%d: sqe", index);
		force_state(qp, IBV_QPS_ERR);
		refresh_qp(qp);
		barrier();
	}
	if (qp->attr.qp_state != before)
		log_later(STATE_RANK + index, "state qp%d: %s", index, state_name(qp->attr.qp_state));
}

static bool owes_flush(const struct qp *qp)
{
	return qp && qp->attr.qp_state == IBV_QPS_ERR && qp->open_receives > 0;
}

void log_outcome(struct work *awaited, struct qp *first, struct qp *second)
{
	bool has_failure[COUNT(cqs)] = {}, was_for_solicited[COUNT(cqs)];
	barrier();
	poll_all(has_failure);
	if (awaited && !awaited->is_complete) {
		for (; !awaited->is_complete; poll_all(has_failure))
			pause_for_timer();
		barrier();
	}
	if (first)
		log_state(first);
	if (second && second != first)
		log_state(second);
	poll_all(has_failure);
	if (owes_flush(first)) {
		for (; owes_flush(first); poll_all(has_failure))
			pause_for_timer();
		barrier();
	}
	for (int i = 0; i < COUNT(cqs); i++)
		was_for_solicited[i] = cqs[i].armed == FOR_SOLICITED;
	log_events();
	log_notices();
	log_sorted();
	log_memory();

	/* Soft-RoCE takes few failures for solicited, and stays armed. */
	for (int i = 0; i < COUNT(cqs); i++)
		if (has_failure[i] && was_for_solicited[i] && ibv_req_notify_cq(cqs[i].cq, 1) == 0)
			cqs[i].armed = FOR_SOLICITED;
}
