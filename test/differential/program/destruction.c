/* Destroying objects in any order, and naming one that does not exist. */
#include "verbs.h"

#define STALE_HANDLE 0x7654321

#define DESTROYER(name, call, object) \
	void name(int index) \
	{ \
		log_step(#call " %d", index); \
		if (log_errno(ibv_##call(object))) \
			object = NULL; \
	}

static DESTROYER(dealloc_pd, dealloc_pd, pds[index])
static DESTROYER(dealloc_mw, dealloc_mw, mws[index].mw)
static DESTROYER(destroy_ah, destroy_ah, ahs[index])
static DESTROYER(destroy_srq, destroy_srq, srqs[index].srq)
static DESTROYER(destroy_channel, destroy_comp_channel, channels[index])
static DESTROYER(deregister, dereg_mr, mrs[index].mr)
DESTROYER(destroy_cq, destroy_cq, cqs[index].cq)

void destroy_qp(int index)
{
	log_step("destroy_qp %d", index);
	for (int i = 0; i < COUNT(mws); i++)
		if (mws[i].mw && mws[i].mw->type == IBV_MW_TYPE_2 && mws[i].binder == &qps[index])
			log_more("with a window");
	if (log_errno(ibv_destroy_qp(qps[index].qp)))
		qps[index].qp = NULL;
}

static void dereg_mr(int index)
{
	uint32_t key = mrs[index].mr->lkey;
	deregister(index);
	if (!mrs[index].mr)
		stale_key = key;
}

#define KIND(table, destroy) { table, sizeof(table[0]), COUNT(table), destroy }

/* In an order in which nothing is in use any more. */
static const struct kind {
	const void *table;
	size_t stride;
	int count;
	void (*destroy)(int index);
} KINDS[] = {
	KIND(mws, dealloc_mw), KIND(qps, destroy_qp), KIND(ahs, destroy_ah),	       KIND(srqs, destroy_srq),
	KIND(mrs, dereg_mr),   KIND(cqs, destroy_cq), KIND(channels, destroy_channel), KIND(pds, dealloc_pd),
};

static int any_live(const struct kind *kind)
{
	return pick_slot(kind->table, kind->stride, kind->count, true, 0);
}

void destroy_any(void)
{
	const struct kind *kind = &KINDS[below(COUNT(KINDS))];
	int index = any_live(kind);
	if (index < 0)
		return;
	kind->destroy(index);
	log_outcome(NULL, NULL, NULL);
}

void destroy_all(void)
{
	for (int i = 0; i < 3; i++) {
		query_qp();
		destroy_any();
	}
	for (int i = 0; i < COUNT(qps); i++)
		for (int group = 0; qps[i].qp && qps[i].qp->qp_type == IBV_QPT_UD && group < GROUPS; group++) {
			union ibv_gid gid = group_gid(group);
			ibv_detach_mcast(qps[i].qp, &gid, GROUP_LID(group));
		}
	for (const struct kind *kind = KINDS; kind < KINDS + COUNT(KINDS); kind++)
		for (int index, left = kind->count; (index = any_live(kind)) >= 0; left--) {
			if (left == 0)
				die("an object cannot be destroyed");
			kind->destroy(index);
		}
}

#define WITH_STALE(table, member, call) \
	do { \
		int index = ANY_LIVE(table); \
		if (index < 0) \
			return; \
		__auto_type it = table[index] member; \
		uint32_t handle = it->handle; \
		it->handle = STALE_HANDLE; \
		log_step("stale handle in %.*s", (int)strcspn(#call, "("), #call); \
		log_errno(_Generic(call, int: call, default: (call) ? 0 : errno)); \
		it->handle = handle; \
		return; \
	} while (0)

void use_stale_handle(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	struct ibv_qp_init_attr made;
	struct ibv_srq_init_attr srq = { .attr = { 1, 1, 0 } };
	struct ibv_ah_attr path;
	union ibv_gid group = group_gid(0);
	choose_path(&path, false);
	switch (below(19)) {
	case 0: WITH_STALE(pds, , ibv_dealloc_pd(it));
	case 1: WITH_STALE(pds, , ibv_reg_mr(it, memory, 1, 0));
	case 2: WITH_STALE(pds, , ibv_alloc_mw(it, IBV_MW_TYPE_1));
	case 3: WITH_STALE(pds, , ibv_create_ah(it, &path));
	case 4: WITH_STALE(pds, , ibv_create_srq(it, &srq));
	case 5: WITH_STALE(mrs, .mr, ibv_dereg_mr(it));
	case 6: WITH_STALE(mws, .mw, ibv_dealloc_mw(it));
	case 7: WITH_STALE(ahs, , ibv_destroy_ah(it));
	case 8: WITH_STALE(cqs, .cq, ibv_destroy_cq(it));
	case 9: WITH_STALE(cqs, .cq, ibv_resize_cq(it, ROOMY_CQ));
	case 10: WITH_STALE(cqs, .cq, ibv_req_notify_cq(it, 0));
	case 11: WITH_STALE(srqs, .srq, ibv_destroy_srq(it));
	case 12: WITH_STALE(srqs, .srq, ibv_query_srq(it, &srq.attr));
	case 13: WITH_STALE(srqs, .srq, ibv_modify_srq(it, &srq.attr, IBV_SRQ_LIMIT));
	case 14: WITH_STALE(qps, .qp, ibv_destroy_qp(it));
	case 15: WITH_STALE(qps, .qp, ibv_modify_qp(it, &attr, IBV_QP_STATE));
	case 16: WITH_STALE(qps, .qp, ibv_query_qp(it, &attr, IBV_QP_STATE, &made));
	case 17: WITH_STALE(qps, .qp, ibv_attach_mcast(it, &group, 0));
	default: WITH_STALE(qps, .qp, ibv_detach_mcast(it, &group, 0));
	}
}
