/* Making queue pairs, and moving them from state to state. */
#include "verbs.h"

#define QKEY 0x11111111
#define ALL_SEND_OPERATIONS 0x3ff

struct qp *qp_of(uint32_t qpn)
{
	for (int i = 0; i < COUNT(qps); i++)
		if (qps[i].qp && qps[i].qp->qp_num == qpn)
			return &qps[i];
	return NULL;
}

const char *qp_name(uint32_t qpn)
{
	return qp_of(qpn) ? text("qp%d", (int)(qp_of(qpn) - qps)) : "nobody";
}

void refresh_qp(struct qp *qp)
{
	struct ibv_qp_init_attr made;
	if (ibv_query_qp(qp->qp, &qp->attr, (IBV_QP_DEST_QPN << 1) - 1, &made))
		die("a queue pair cannot be queried");
	if (qp->attr.qp_state == IBV_QPS_RESET)
		qp->set_mask = qp->open_receives = qp->had_cut_write = 0;
	if (!(qp->set_mask & IBV_QP_TIMEOUT))
		qp->attr.timeout = 0;
	if (qp->attr.qp_state == IBV_QPS_RESET || qp->attr.qp_state == IBV_QPS_ERR)
		qp->is_stuck = false;
}

bool has_other_mtu(const struct qp *qp, const struct qp *peer)
{
	return peer && qp->set_mask & peer->set_mask & IBV_QP_PATH_MTU && qp->attr.path_mtu != peer->attr.path_mtu;
}

/* Brings both devices to one state, whatever they have made of the step. */
void force_state(struct qp *qp, enum ibv_qp_state state)
{
	ibv_modify_qp(qp->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

static void log_capacity(const struct ibv_qp_cap *asked, const struct ibv_qp_cap *granted, const struct ibv_qp_cap *queried)
{
	struct ibv_qp_cap unrounded = *queried;
	unrounded.max_send_wr = asked->max_send_wr;
	unrounded.max_recv_wr = asked->max_recv_wr;
	log_fact("now sends=%u receives=%u send_sges=%u receive_sges=%u inline=%u", queried->max_send_wr, queried->max_recv_wr,
		 queried->max_send_sge, queried->max_recv_sge, queried->max_inline_data);
	log_fact("granted %s", !memcmp(granted, queried, sizeof *granted)    ? "that" :
			       !memcmp(granted, &unrounded, sizeof *granted) ? "the depths asked for" :
									       "something else");
}

static bool choose_parts(struct ibv_qp_init_attr_ex *wanted, int index, enum ibv_qp_type type)
{
	int pd = USUAL(pds), send_cq = ANY_LIVE(cqs), receive_cq = ANY_LIVE(cqs), srq = chance(50) ? ANY_LIVE(srqs) : -1;
	if (index < 0 || pd < 0 || send_cq < 0)
		return false;
	*wanted = (struct ibv_qp_init_attr_ex){
		.qp_context = &qps[index],
		.send_cq = cqs[send_cq].cq,
		.recv_cq = cqs[receive_cq].cq,
		.srq = srq < 0 ? NULL : srqs[srq].srq,
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pds[pd],
	};
	wanted->sq_sig_all = chance(20);
	wanted->cap.max_send_wr = between(2, 9);
	wanted->cap.max_recv_wr = between(2, 15);
	wanted->cap.max_send_sge = between(1, MOST_SGES);
	wanted->cap.max_recv_sge = between(1, MOST_SGES);
	wanted->cap.max_inline_data = ONE_OF(0, 0, 16, 40, 64);
	log_step("create_qp qp%d %s pd%d cq%d cq%d srq%d signal_all=%d", index, type_name(type), pd, send_cq, receive_cq, srq,
		 wanted->sq_sig_all);
	return true;
}

static bool create(int index, struct ibv_qp_init_attr_ex *wanted)
{
	struct qp *qp = &qps[index];
	if (wanted->srq)
		wanted->cap.max_recv_wr = wanted->cap.max_recv_sge = 0;
	struct ibv_qp_cap asked = wanted->cap;
	*qp = (struct qp){ .qp = ibv_create_qp_ex(context, wanted), .is_extended = wanted->send_ops_flags != 0 };
	if (!log_pointer(qp->qp))
		return false;
	refresh_qp(qp);
	log_capacity(&asked, &wanted->cap, &qp->attr.cap);
	return true;
}

int create_qp_of(enum ibv_qp_type type)
{
	int index = VACANT(qps);
	struct ibv_qp_init_attr_ex wanted;
	if (!choose_parts(&wanted, index, type))
		return -1;
	const struct ibv_qp_cap *cap = &wanted.cap;
	log_more("cap=%u,%u,%u,%u,%u", cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data);
	if (chance(25)) {
		int sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
		int writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
		wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		wanted.send_ops_flags = type == IBV_QPT_RC ? ALL_SEND_OPERATIONS : type == IBV_QPT_UC ? sends | writes : sends;
		log_more("extended");
	}
	return create(index, &wanted) ? index : -1;
}

void create_odd_qp(void)
{
	int index = VACANT(qps), which = below(7);
	int type = which == 0 ? ONE_OF(0, 1, 5, IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, 11, IBV_QPT_DRIVER) : between(IBV_QPT_RC, IBV_QPT_UD);
	struct ibv_qp_init_attr_ex wanted;
	if (!choose_parts(&wanted, index, type))
		return;
	struct ibv_qp_cap *cap = &wanted.cap;
	const struct {
		const char *name;
		uint32_t *field;
		uint32_t beyond;
	} sizes[] = {
		{ "sends", &cap->max_send_wr, limits.max_qp_wr + 1 },	   { "receives", &cap->max_recv_wr, limits.max_qp_wr + 1 },
		{ "send_sges", &cap->max_send_sge, limits.max_sge + 1 }, { "receive_sges", &cap->max_recv_sge, limits.max_sge + 1 },
		{ "inline", &cap->max_inline_data, 513 },
	};
	if (which > 0) {
		int size = below(COUNT(sizes));
		*sizes[size].field = which < 5 ? 0 : which == 5 ? sizes[size].beyond : UINT32_MAX;
		log_more("%s=%s", sizes[size].name, which < 5 ? "0" : "beyond");
	}
	if (create(index, &wanted) && ibv_destroy_qp(qps[index].qp))
		log_fact("it cannot be destroyed");
	qps[index].qp = NULL;
}

#define FIELDS(X) \
	X(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify) X(ACCESS_FLAGS, qp_access_flags) X(PKEY_INDEX, pkey_index) X(PORT, port_num) \
	X(QKEY, qkey) X(PATH_MTU, path_mtu) X(TIMEOUT, timeout) X(RETRY_CNT, retry_cnt) X(RNR_RETRY, rnr_retry) X(RQ_PSN, rq_psn) \
	X(MAX_QP_RD_ATOMIC, max_rd_atomic) X(MIN_RNR_TIMER, min_rnr_timer) X(SQ_PSN, sq_psn) \
	X(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic) X(PATH_MIG_STATE, path_mig_state)

/* Adds the fields to the line, or gives each a line of its own. */
static void log_fields(const struct ibv_qp_attr *attr, int mask, void (*log)(const char *, ...))
{
#define LOG_FIELD(bit, field) \
	if (mask & IBV_QP_##bit) \
		log(#field "=%u", attr->field);
	FIELDS(LOG_FIELD)
	if (mask & IBV_QP_DEST_QPN)
		log("dest=%s", qp_name(attr->dest_qp_num));
}

void query_qp(void)
{
	int index = ANY_LIVE(qps);
	if (index < 0)
		return;
	struct qp *qp = &qps[index];
	const struct ibv_ah_attr *path = &qp->attr.ah_attr;
	refresh_qp(qp);
	log_step("query_qp qp%d %s", index, type_name(qp->qp->qp_type));
	log_fact("state=%s", state_name(qp->attr.qp_state));
	/* In the error state all else is undefined. */
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	log_fact("draining=%d", qp->attr.sq_draining);
	/* How many requests a device sends ahead of an answer is its own affair. */
	log_fields(&qp->attr, qp->set_mask & ~(qp->is_stuck ? IBV_QP_SQ_PSN : 0), log_fact);
	if (qp->set_mask & IBV_QP_AV)
		log_fact("path to=%s global=%d port=%d sgid_index=%d hops=%d class=%#x flow=%#x", gid_name(&path->grh.dgid), path->is_global,
			 path->port_num, path->grh.sgid_index, path->grh.hop_limit, path->grh.traffic_class, path->grh.flow_label);
}

static int required_for(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	int connected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (from == IBV_QPS_INIT && to == IBV_QPS_RTR && type != IBV_QPT_UD)
		return connected | (type == IBV_QPT_RC ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (from == IBV_QPS_RTR && to == IBV_QPS_RTS)
		return IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? retries : 0);
	return 0;
}

static uint32_t choose_psn(void)
{
	return chance(20) ? 0xffffff - below(8) : below(1 << 24);
}

/* Values that any device takes. Time-outs are either too long to expire, or short: see `prospect_of`. */
static void choose_values(struct ibv_qp_attr *attr, const struct qp *qp)
{
	int peer = ANY_LIVE(qps);
	bool is_impatient = chance(4);
	*attr = (struct ibv_qp_attr){ .cur_qp_state = qp->attr.qp_state, .port_num = 1, .alt_port_num = 1, .cap = qp->attr.cap };
	attr->en_sqd_async_notify = chance(70);
	attr->qp_access_flags = chance(90) ? ALL_REMOTE : below(16);
	attr->qkey = chance(90) ? QKEY : QKEY + 1;
	attr->path_mtu = between(IBV_MTU_256, IBV_MTU_4096);
	attr->timeout = is_impatient ? between(1, 10) : ONE_OF(0, 26, 31);
	attr->retry_cnt = is_impatient ? below(3) : between(2, 7);
	attr->rnr_retry = ONE_OF(0, 0, 1, 2);
	attr->min_rnr_timer = between(1, 12);
	attr->max_rd_atomic = ONE_OF(1, 1, 2, 3, 16, 128);
	attr->max_dest_rd_atomic = chance(4) ? 0 : ONE_OF(4, 5, 16, 128);
	attr->path_mig_state = below(3);
	attr->rq_psn = choose_psn();
	attr->sq_psn = choose_psn();
	attr->dest_qp_num = chance(80) ? qps[peer].qp->qp_num : ABSENT_QPN;
	choose_path(&attr->alt_ah_attr, false);
}

/* Gives one of the attributes in `mask` a value at or beyond its limit. Returns its description, or NULL. */
static const char *choose_odd_value(struct ibv_qp_attr *attr, int mask)
{
#define ODD(bit, field, ...) \
	case IBV_QP_##bit: \
		attr->field = ONE_OF(__VA_ARGS__); \
		return text(#field "=%u", attr->field);
	for (int tries = 0; tries < 60; tries++)
		switch (mask & 1 << below(21)) {
			ODD(STATE, qp_state, 7, 200)
			ODD(CUR_STATE, cur_qp_state, (attr->cur_qp_state + between(1, 6)) % 7, 9)
			ODD(ACCESS_FLAGS, qp_access_flags, IBV_ACCESS_MW_BIND, 1 << 12, -1)
			ODD(PKEY_INDEX, pkey_index, 1, 0xffff)
			ODD(PORT, port_num, 0, 2)
			ODD(QKEY, qkey, 0, INT32_MIN)
			ODD(PATH_MTU, path_mtu, 0, 6)
			ODD(TIMEOUT, timeout, 32, 255)
			ODD(RETRY_CNT, retry_cnt, 8, 255)
			ODD(RNR_RETRY, rnr_retry, 7, 8, 255)
			ODD(RQ_PSN, rq_psn, 1 << 24, -1)
			ODD(SQ_PSN, sq_psn, 1 << 24, -1)
			ODD(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, 129, 255)
			ODD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 129, 255)
			ODD(MIN_RNR_TIMER, min_rnr_timer, 0, 31, 32, 255)
			ODD(PATH_MIG_STATE, path_mig_state, 3)
			ODD(DEST_QPN, dest_qp_num, 0, 1, 0xffffff, 1 << 24)
		case IBV_QP_AV:
			return text("path:%s", choose_path(&attr->ah_attr, true));
		}
	return NULL;
}

static void begin_modify(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	log_step("modify_qp %s %s %s%s to %s mask=%#x", qp_name(qp->qp->qp_num), type_name(qp->qp->qp_type),
		 state_name(qp->attr.qp_state), qp->attr.sq_draining ? ",draining" : "",
		 mask & IBV_QP_STATE ? state_name(attr->qp_state) : "same", mask);
}

static void modify(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	const char *path = choose_path(&attr->ah_attr, false);
	begin_modify(qp, attr, mask);
	log_fields(attr, mask, log_more);
	if (mask & IBV_QP_AV)
		log_more("path:%s", path);
	if (log_errno(ibv_modify_qp(qp->qp, attr, mask)))
		qp->set_mask |= mask;
}

static void reset(struct qp *qp)
{
	/* Soft-RoCE does not reset a queue pair that is draining. */
	force_state(qp, IBV_QPS_ERR);
	log_outcome(NULL, qp, NULL);
	force_state(qp, IBV_QPS_RESET);
	refresh_qp(qp);
}

/* A device that takes an odd value may act on it in any way, so the queue pair is reset afterwards. */
static void modify_oddly(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	choose_path(&attr->ah_attr, false);
	const char *oddity = choose_odd_value(attr, mask);
	if (!oddity)
		return;
	/* Soft-RoCE always tells of a drained queue. */
	attr->en_sqd_async_notify = 1;
	begin_modify(qp, attr, mask);
	log_more("odd %s", oddity);
	log_errno(ibv_modify_qp(qp->qp, attr, mask));
	barrier();
	if (qp->attr.qp_state == IBV_QPS_RESET)
		force_state(qp, IBV_QPS_RESET);
	else
		reset(qp);
	refresh_qp(qp);
}

void modify_qp(void)
{
	static const enum ibv_qp_state NEXT[] = { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_RTS, IBV_QPS_RESET };
	int index = ANY_LIVE(qps);
	if (index < 0)
		return;
	struct qp *qp = &qps[index];
	struct ibv_qp_attr attr;
	enum ibv_qp_state from = qp->attr.qp_state;
	choose_values(&attr, qp);
	attr.qp_state = chance(60) ? NEXT[from] : chance(50) ? from : (enum ibv_qp_state)below(7);
	/* Soft-RoCE does not start what SQD has held, and a new time-out would apply to waiting sends at no certain time. */
	if (qp->is_stuck && from == IBV_QPS_SQD && !qp->attr.sq_draining)
		attr.qp_state = IBV_QPS_ERR;
	if (qp->is_stuck)
		attr.timeout = 0;

	int mask = IBV_QP_STATE | required_for(qp->qp->qp_type, from, attr.qp_state);
	if (from == IBV_QPS_RTS && attr.qp_state == IBV_QPS_SQD && chance(70))
		mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
	for (int flips = attr.qp_state == from ? between(1, 2) : ONE_OF(0, 0, 0, 1, 1, 2); flips > 0; flips--)
		mask ^= chance(3) ? ONE_OF(1 << 21, IBV_QP_RATE_LIMIT, 1 << 28) : 1 << below(21);
	if (attr.qp_state == from && chance(30))
		mask &= ~IBV_QP_STATE;
	if (chance(20)) {
		modify_oddly(qp, &attr, mask);
	} else {
		modify(qp, &attr, mask);
		log_outcome(NULL, qp, NULL);
	}
}

void connect_qps(int a, int b)
{
	struct qp *ends[] = { &qps[a], &qps[b] };
	struct ibv_qp_attr attrs[2];
	int count = a == b ? 1 : 2;
	for (int i = 0; i < count; i++)
		choose_values(&attrs[i], ends[i]);
	if (chance(98))
		attrs[count - 1].path_mtu = attrs[0].path_mtu;
	for (int i = 0; i < count; i++) {
		struct qp *qp = ends[i];
		struct ibv_qp_attr *attr = &attrs[i];
		attr->dest_qp_num = ends[1 - i]->qp->qp_num;
		attr->rq_psn = attrs[count - 1 - i].sq_psn;
		if (qp->attr.qp_state != IBV_QPS_RESET) {
			log_step("reset %s", qp_name(qp->qp->qp_num));
			reset(qp);
		}
		enum ibv_qp_state last = i == 1 && chance(8) ? between(IBV_QPS_INIT, IBV_QPS_RTR) : IBV_QPS_RTS;
		for (attr->qp_state = IBV_QPS_INIT; attr->qp_state <= last; attr->qp_state++) {
			modify(qp, attr, IBV_QP_STATE | required_for(qp->qp->qp_type, qp->attr.qp_state, attr->qp_state));
			qp->attr.qp_state = attr->qp_state;
		}
		refresh_qp(qp);
	}
}
