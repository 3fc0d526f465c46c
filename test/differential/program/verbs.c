/* A seed that calls verbs: a working set of objects, random moves on them, and their destruction. */
#include "verbs.h"

#define MOVES 40

struct ibv_pd *pds[3];
struct ibv_comp_channel *channels[2];
struct mr mrs[4];
struct mw mws[3];
struct cq cqs[5];
struct srq srqs[2];
struct ibv_ah *ahs[3];
struct qp qps[6];
struct work works[1000];
int work_count;

static enum ibv_qp_type usual_type;

static void create_qp(void)
{
	create_qp_of(chance(70) ? (int)usual_type : ONE_OF(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD));
}

static void connect_any(void)
{
	int a = ANY_LIVE(qps), b = ANY_LIVE(qps);
	for (int tries = 0; a >= 0 && tries < 3 && (b == a || qps[b].qp->qp_type != qps[a].qp->qp_type); tries++)
		b = ANY_LIVE(qps);
	if (a >= 0)
		connect_qps(a, b);
}

/* Most failures end a connection, so one is made where none is left. */
static void post_sends(void)
{
	int index = ANY_LIVE(qps);
	for (int tries = 0; index >= 0 && tries < 4 && qps[index].attr.qp_state != IBV_QPS_RTS && chance(90); tries++)
		index = ANY_LIVE(qps);
	if (index < 0)
		create_qp();
	else if (!mrs[0].mr && chance(80))
		register_region(USUAL(pds), ALL_ACCESS);
	else if ((qps[index].attr.qp_state != IBV_QPS_RTS && chance(70)) || !post_sends_from(&qps[index]))
		connect_any();
}

static void set_up(bool with_windows)
{
	alloc_pd();
	create_channel();
	create_roomy_cq();
	if (chance(50))
		create_roomy_cq();
	register_region(0, ALL_ACCESS);
	if (chance(10))
		alloc_pd();
	if (chance(30))
		create_srq();
	if (usual_type == IBV_QPT_UD)
		create_ah();
	for (int i = 0; with_windows && i < 2; i++)
		alloc_mw();
	int a = create_qp_of(usual_type), b = create_qp_of(usual_type);
	if (a >= 0 && b >= 0)
		connect_qps(a, b);
}

void run_verbs_seed(void)
{
	/* Each seed dwells on one subject. */
	enum { OBJECTS, STATES, TRAFFIC, WINDOWS } subject = ONE_OF(OBJECTS, STATES, TRAFFIC, TRAFFIC, TRAFFIC, WINDOWS);
	int objects = subject == OBJECTS ? 5 : 1, states = subject == STATES ? 20 : 1, windows = subject == WINDOWS ? 15 : 1;
	const struct move moves[] = {
		{ alloc_pd, objects },
		{ register_any_region, 3 * objects },
		{ register_odd_region, 2 * objects },
		{ alloc_mw, objects },
		{ create_channel, objects },
		{ create_roomy_cq, objects },
		{ create_odd_cq, objects },
		{ resize_cq, objects },
		{ fill_cq, objects },
		{ arm_cq, 10 },
		{ create_srq, objects },
		{ modify_srq, 3 * objects },
		{ create_ah, 2 * objects },
		{ change_membership, 2 * objects },
		{ query_port, objects },
		{ create_qp, 2 * objects },
		{ create_odd_qp, objects },
		{ destroy_any, 4 * objects },
		{ use_stale_handle, objects },
		{ modify_qp, 6 * states },
		{ query_qp, 3 },
		{ connect_any, 2 },
		{ post_receives, 10 },
		{ post_sends, subject >= TRAFFIC ? 90 : 20 },
		{ change_keys, 3 * windows },
	};
	usual_type = subject == WINDOWS ? ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC) :
					  ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
	work_count = 0;
	stale_key = 0;
	fill_memory();
	set_up(subject == WINDOWS);
	for (int i = 0; i < MOVES; i++)
		make_move(moves, COUNT(moves));
	destroy_all();
}
