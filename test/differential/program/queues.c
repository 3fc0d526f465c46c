/* Completion queues, their channels, and shared receive queues. */
#include "verbs.h"

/* The devices' limits differ, so a size beyond one is logged by this name. */
static const char *size_name(int size, int limit)
{
	return size > limit ? "beyond" : text("%d", size);
}

void create_channel(void)
{
	int index = VACANT(channels);
	if (index < 0)
		return;
	log_step("create_comp_channel channel%d", index);
	if (log_pointer(channels[index] = ibv_create_comp_channel(context)))
		set_nonblocking(channels[index]->fd);
}

int create_cq(int size, int channel, int vector)
{
	int index = VACANT(cqs);
	if (index < 0)
		return -1;
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = size,
		.cq_context = &cqs[index],
		.channel = channel < 0 ? NULL : channels[channel],
		.comp_vector = vector,
	};
	bool is_extended = chance(30);
	log_step("create_cq%s cq%d size=%s channel%d vector=%s", is_extended ? "_ex" : "", index, size_name(size, limits.max_cqe),
		 channel, size_name(vector, context->num_comp_vectors - 1));
	struct ibv_cq *cq = is_extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &wanted)) :
					  ibv_create_cq(context, size, wanted.cq_context, wanted.channel, vector);
	if (!log_pointer(cq))
		return -1;
	log_more("size=%d", cq->cqe);
	cqs[index] = (struct cq){ .cq = cq };
	return index;
}

void create_roomy_cq(void)
{
	int channel = chance(80) ? ANY_LIVE(channels) : -1;
	create_cq(between(ROOMY_CQ, 130), channel, 0);
}

void create_odd_cq(void)
{
	int vector = chance(25) ? ONE_OF(-1, context->num_comp_vectors) : 0;
	int index = create_cq(ONE_OF(-1, 0, 1, 2, 3, 4, 64, limits.max_cqe + 1), -1, vector);
	if (index >= 0)
		destroy_cq(index);
}

static void resize_to(int index, int size)
{
	log_step("resize_cq cq%d size=%s", index, size_name(size, limits.max_cqe));
	log_errno(ibv_resize_cq(cqs[index].cq, size));
	log_more("size=%d", cqs[index].cq->cqe);
}

void resize_cq(void)
{
	int index = ANY_LIVE(cqs);
	if (index >= 0)
		resize_to(index, chance(30) ? ONE_OF(-1, 0, limits.max_cqe + 1) : between(ROOMY_CQ, 300));
}

static void arm(int index)
{
	bool is_for_solicited = chance(40);
	log_step("req_notify_cq cq%d%s", index, is_for_solicited ? " solicited" : "");
	if (log_errno(ibv_req_notify_cq(cqs[index].cq, is_for_solicited)) && cqs[index].armed != FOR_ANY)
		cqs[index].armed = is_for_solicited ? FOR_SOLICITED : FOR_ANY;
}

void arm_cq(void)
{
	int index = ANY_LIVE(cqs);
	if (index >= 0)
		arm(index);
}

/* Flushes receives into a small queue that nobody polls meanwhile. It may overrun, or be resized while it holds them. */
void fill_cq(void)
{
	int pd = ANY_LIVE(pds), index = VACANT(qps), count = between(1, 6);
	int cq = pd < 0 || index < 0 ? -1 : create_cq(between(1, 8), ANY_LIVE(channels), 0);
	if (cq < 0)
		return;
	struct ibv_qp_init_attr wanted = {
		.qp_context = &qps[index], .send_cq = cqs[cq].cq, .recv_cq = cqs[cq].cq, .cap = { 1, 7, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct qp *qp = &qps[index];
	*qp = (struct qp){ .qp = ibv_create_qp(pds[pd], &wanted) };
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	if (!qp->qp || ibv_modify_qp(qp->qp, &init, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY))
		die("no queue pair to fill a completion queue");
	refresh_qp(qp);
	if (chance(40))
		arm(cq);
	/* Soft-RoCE goes on using a queue that has overrun, so only the last receive may be too many. */
	if (count > cqs[cq].cq->cqe)
		count = cqs[cq].cq->cqe + 1;
	post_receives_to(qp, count);

	bool overruns = count > cqs[cq].cq->cqe;
	log_step("flush %d receives into cq%d%s", count, cq, overruns ? ", which overruns" : "");
	cqs[cq].is_held = true;
	force_state(qp, IBV_QPS_ERR);
	qp->open_receives = 0;
	log_outcome(NULL, qp, NULL);
	if (!overruns && chance(70))
		resize_to(cq, between(1, 9));
	if (chance(30))
		destroy_qp(index);
	log_step("poll_cq cq%d", cq);
	cqs[cq].is_held = false;
	log_outcome(NULL, NULL, NULL);
	if (qp->qp)
		destroy_qp(index);
	destroy_cq(cq);
}

static uint32_t log_srq(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;
	if (ibv_query_srq(srq, &attr))
		die("a shared receive queue cannot be queried");
	log_fact("now limit=%u", attr.srq_limit);
	log_fact("now size=%u max_sge=%u", attr.max_wr, attr.max_sge);
	return attr.max_wr;
}

void create_srq(void)
{
	int index = VACANT(srqs), pd = ANY_LIVE(pds);
	if (index < 0 || pd < 0)
		return;
	struct ibv_srq_init_attr wanted = { .srq_context = &srqs[index] };
	struct ibv_srq_attr *attr = &wanted.attr;
	attr->max_wr = chance(10) ? ONE_OF(0, limits.max_srq_wr + 1) : between(1, 15);
	attr->max_sge = chance(15) ? ONE_OF(0, limits.max_srq_sge + 1) : between(1, MOST_SGES);
	attr->srq_limit = chance(10) ? between(1, 20) : 0;
	log_step("create_srq srq%d pd%d size=%s max_sge=%s limit=%u", index, pd, size_name(attr->max_wr, limits.max_srq_wr),
		 size_name(attr->max_sge, limits.max_srq_sge), attr->srq_limit);
	uint32_t asked = attr->max_wr;
	struct ibv_srq *srq = ibv_create_srq(pds[pd], &wanted);
	if (!log_pointer(srq))
		return;
	uint32_t size = log_srq(srq);
	log_more("granted max_sge=%u", attr->max_sge);
	log_fact("granted %s", attr->max_wr == size ? "that" : attr->max_wr == asked ? "the depths asked for" : "something else");
	srqs[index] = (struct srq){ srq, attr->max_sge };
	/* Only Soft-RoCE takes a limit from here. */
	ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 0 }, IBV_SRQ_LIMIT);
}

void modify_srq(void)
{
	int index = ANY_LIVE(srqs), mask = ONE_OF(IBV_SRQ_LIMIT, IBV_SRQ_LIMIT, IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR, 3, 0, 4);
	if (index < 0)
		return;
	struct ibv_srq_attr attr = { .max_sge = 9 };
	attr.max_wr = chance(15) ? ONE_OF(0, limits.max_srq_wr + 1) : between(1, 20);
	attr.srq_limit = chance(15) ? between(7, 40) : below(5);
	log_step("modify_srq srq%d mask=%d size=%s limit=%u", index, mask, size_name(attr.max_wr, limits.max_srq_wr), attr.srq_limit);
	log_errno(ibv_modify_srq(srqs[index].srq, &attr, mask));
	log_srq(srqs[index].srq);
	log_outcome(NULL, NULL, NULL);
}
