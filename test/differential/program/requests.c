/* Work requests. Each gets a name that says what is wrong with it, and its completions repeat that name. */
#include "verbs.h"

/* The gap between the elements of a list. */
#define GAP 8
#define ONE_PACKET 256
#define GRH_BYTES 40
#define WRONG_BIT 0x40

static struct work *work;

static uint64_t begin_work(const char *kind)
{
	if (work_count == COUNT(works))
		die("too many requests");
	work = &works[work_count];
	*work = (struct work){};
	snprintf(work->name, sizeof work->name, "#%d %s", work_count, kind);
	return work_count++;
}

static void describe(const char *more)
{
	size_t length = strlen(work->name);
	snprintf(work->name + length, sizeof work->name - length, " %s", more);
}

/* Mostly one that serves. */
static struct mr *choose_region(struct ibv_pd *pd, int access)
{
	int index = ANY_LIVE(mrs);
	for (int tries = 0; index >= 0 && tries < 8 && (mrs[index].mr->pd != pd || access & ~mrs[index].access) && chance(95); tries++)
		index = ANY_LIVE(mrs);
	return index < 0 ? NULL : &mrs[index];
}

static int choose_length(int most)
{
	int length = chance(50) ? ONE_OF(0, 1, 8, 255, 256, 257, 512, 1024, 1025) : below(most + 1);
	return length > most ? most : length;
}

/* Cuts `length` bytes of a slot into `count` elements, of which the first has `least` bytes if there are so many. */
static void cut(struct ibv_sge *sges, int count, uint64_t address, int length, int least, uint32_t key)
{
	for (int i = 0; i < count; i++) {
		int piece = i == count - 1 || length <= least ? length : between(least, length);
		sges[i] = (struct ibv_sge){ address, piece, key };
		address += piece + GAP;
		length -= piece;
		least = 0;
	}
}

static void build_list(struct ibv_sge *sges, int count, struct ibv_pd *pd, int access, int slot, int length, int least, bool is_flawed)
{
	struct mr *mr = choose_region(pd, access);
	cut(sges, count, (mr ? mr->base : 0) + slot * SLOT_BYTES, length, least, mr ? mr->mr->lkey : stale_key);
	describe(text("%dB/%d", length, count));
	work->lkey = mr ? mr->mr->lkey : 0;
	if (!mr || mr->mr->pd != pd || access & ~mr->access) {
		describe(!mr ? "!lkey:stale" : mr->mr->pd != pd ? "!lkey:domain" : "!lkey:access");
	} else if (is_flawed && count > 0) {
		struct ibv_sge *sge = &sges[least ? 0 : below(count)];
		int which = below(4);
		if (which < 2)
			sge->lkey = which == 0 ? sge->lkey ^ WRONG_BIT : stale_key;
		else
			sge->addr = mr->base + (which == 2 || least ? REGION_START - 1 : REGION_END - sge->length + 1);
		describe(which == 0 ? "!lkey:wrong" : which == 1 ? "!lkey:stale" : "!lkey:range");
	}
}

void build_receive(struct ibv_recv_wr *wr, struct ibv_sge *sges, struct ibv_pd *pd, int max_sge, bool is_datagram)
{
	*wr = (struct ibv_recv_wr){ .wr_id = begin_work("recv"), .sg_list = sges };
	work->is_receive = true;
	work->slot = RECEIVE_SLOT + wr->wr_id % RECEIVE_SLOTS;
	wr->num_sge = chance(2) ? max_sge + 1 : max_sge == 0 || below(200) == 0 ? 0 : between(1, max_sge);
	int length = wr->num_sge == 0 ? 0 : chance(is_datagram ? 1 : 4) ? choose_length(600) : LONGEST_MESSAGE + GRH_BYTES;
	build_list(sges, wr->num_sge, pd, IBV_ACCESS_LOCAL_WRITE, work->slot, length, GRH_BYTES, chance(3));
}

static void aim_at_memory(uint64_t *address, uint32_t *key, struct qp *peer, int access, int place, int length, bool is_flawed)
{
	int at = (REMOTE_SLOT + place) * SLOT_BYTES + (access == IBV_ACCESS_REMOTE_ATOMIC ? 8 * below(20) : below(100));
	int window = chance(50) ? ANY_LIVE(mws) : -1, start = REGION_START, end = REGION_END;
	struct mr *mr = choose_region(peer ? peer->qp->pd : NULL, access);
	uint64_t base = mr ? mr->base : 0;
	*key = mr ? mr->mr->rkey : stale_key;
	bool is_open = window >= 0 && mws[window].is_bound && (mws[window].mw->type == IBV_MW_TYPE_1 || mws[window].binder == peer);
	if (is_open || (window >= 0 && chance(10))) {
		const struct mw *mw = &mws[window];
		base = mw->base, start = mw->start, end = mw->end;
		*key = mw->mw->rkey;
		describe(text("mw%d", window));
	} else {
		describe(mr ? text("mr%d", (int)(mr - mrs)) : "!rkey:stale");
	}
	int step = access == IBV_ACCESS_REMOTE_ATOMIC ? 8 : 1;
	switch (is_flawed ? below(5) : -1) {
	case 0:
		*key ^= WRONG_BIT;
		describe("!rkey:wrong");
		break;
	case 1:
		*key = stale_key;
		describe("!rkey:stale");
		break;
	case 2:
	case 3:
		at = chance(50) ? start - step : end - length + step;
		describe("!rkey:range");
		break;
	case 4:
		at = end - length;
		describe("at-the-end");
	}
	*address = base + at;
}

static void aim_datagram(struct ibv_send_wr *wr, struct qp *qp, struct qp *peer, bool is_flawed)
{
	int ah = USUAL(ahs);
	wr->wr.ud.ah = ahs[ah];
	wr->wr.ud.remote_qpn = peer ? peer->qp->qp_num : ABSENT_QPN;
	wr->wr.ud.remote_qkey = peer ? peer->attr.qkey : 0;
	if (ahs[ah]->pd != qp->qp->pd)
		describe("!ah:domain");
	if (is_flawed) {
		wr->wr.ud.remote_qkey ^= 0x100;
		describe("!qkey");
	}
}

static const char *const OPCODE_NAMES[] = {
	"write", "write_imm", "send", "send_imm", "read", "cmp_swap", "fetch_add", "local_inv", "bind", "send_inv", "tso",
};

static void begin_send(struct request *request, enum ibv_wr_opcode opcode)
{
	request->wr = (struct ibv_send_wr){ .wr_id = begin_work(OPCODE_NAMES[opcode]), .opcode = opcode, .sg_list = request->sges };
	for (int flag = IBV_SEND_FENCE; flag <= IBV_SEND_SOLICITED; flag <<= 1)
		if (chance(flag == IBV_SEND_SIGNALED ? 60 : 25))
			request->wr.send_flags |= flag;
}

void build_send(struct request *request, struct qp *qp, struct qp *peer, enum ibv_wr_opcode opcode, int place, enum flaw flaw)
{
	struct ibv_send_wr *wr = &request->wr;
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	bool is_atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	bool is_answered = is_atomic || opcode == IBV_WR_RDMA_READ, is_inline = !is_answered && flaw != LOCAL_FLAW && chance(20);
	int most_sges = cap->max_send_sge < MOST_SGES ? cap->max_send_sge : MOST_SGES;
	begin_send(request, opcode);
	work->slot = is_answered ? LOCAL_SLOT + place : 0;
	if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wr->imm_data = roll();

	wr->num_sge = !is_atomic && chance(4) ? 0 : between(1, most_sges);
	bool may_be_cut = peer && peer->qp->qp_type == IBV_QPT_UC && opcode == IBV_WR_RDMA_WRITE_WITH_IMM && peer->open_receives <= place;
	/* What ends the comparison of a seed is rare. Soft-RoCE never completes a long read across two MTUs. */
	bool is_short = ((flaw == LOCAL_FLAW || may_be_cut) && chance(80)) || (is_answered && has_other_mtu(qp, peer));
	int length = is_atomic ? 8 : choose_length(is_inline ? (int)cap->max_inline_data : is_short ? ONE_PACKET : LONGEST_MESSAGE);
	if (may_be_cut && length > ONE_PACKET)
		peer->had_cut_write = true;
	/* rdma-core 44 adds up the length of a list wrongly. */
	if (qp->is_extended && !is_inline && wr->num_sge > 1 && (place > 0 || is_answered || chance(95)))
		wr->num_sge = 1;
	if (wr->num_sge == 0)
		length = 0;
	if (flaw == TOO_MUCH && is_inline)
		wr->num_sge = 1, length = cap->max_inline_data + 1;
	else if (flaw == TOO_MUCH && is_atomic)
		length = ONE_OF(4, 16);
	else if (flaw == TOO_MUCH && qp->qp->qp_type == IBV_QPT_UD && chance(30))
		wr->num_sge = 1, length = 4097;
	else if (flaw == TOO_MUCH)
		wr->num_sge = most_sges + 1;
	if (is_inline) {
		wr->send_flags |= IBV_SEND_INLINE;
		cut(request->sges, wr->num_sge, (uintptr_t)memory + (LOCAL_SLOT + place) * SLOT_BYTES, length, 0, 0);
		describe(text("%dB/%d inline", length, wr->num_sge));
	} else {
		build_list(request->sges, wr->num_sge, qp->qp->pd, is_answered ? IBV_ACCESS_LOCAL_WRITE : 0, LOCAL_SLOT + place, length, 0,
			   flaw == LOCAL_FLAW);
	}

	if (qp->qp->qp_type == IBV_QPT_UD) {
		aim_datagram(wr, qp, peer, flaw == REMOTE_FLAW);
	} else if (is_atomic) {
		aim_at_memory(&wr->wr.atomic.remote_addr, &wr->wr.atomic.rkey, peer, IBV_ACCESS_REMOTE_ATOMIC, place, 8, flaw == REMOTE_FLAW);
		/* Every base is a multiple of the page, and the same bytes lie behind all. */
		int at = (REMOTE_SLOT + place) * SLOT_BYTES;
		at += (wr->wr.atomic.remote_addr - at) % 4096;
		memcpy(&wr->wr.atomic.compare_add, memory + at, 8);
		wr->wr.atomic.compare_add += below(2);
		wr->wr.atomic.swap = (uint64_t)roll() * 0x100000001;
	} else if (opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_RDMA_READ) {
		int access = opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
		aim_at_memory(&wr->wr.rdma.remote_addr, &wr->wr.rdma.rkey, peer, access, place, length, flaw == REMOTE_FLAW);
	}
	if (wr->send_flags & IBV_SEND_SOLICITED)
		describe("solicited");
}

static void build_bind(struct ibv_send_wr *wr, struct mw *mw, struct mr *mr, struct mw *bound)
{
	struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	*bound = (struct mw){ mw->mw, true, mr->base, REMOTE_SLOT * SLOT_BYTES, RECEIVE_SLOT * SLOT_BYTES, NULL };
	info->mw_access_flags = chance(75) ? ALL_REMOTE : below(16) & ALL_REMOTE;
	switch (below(20)) {
	case 0:
		bound->end = REGION_END + 8;
		describe("!range");
		break;
	case 1:
		bound->end = bound->start;
		bound->is_bound = false;
		describe("empty");
		break;
	case 2:
	case 3:
		bound->start = REGION_START, bound->end = REGION_END;
		describe("whole");
		break;
	case 4:
	case 5:
		info->mw_access_flags |= IBV_ACCESS_ZERO_BASED;
		bound->base = -bound->start;
	}
	info->mr = mr->mr;
	info->addr = mr->base + bound->start;
	info->length = bound->end - bound->start;
	wr->bind_mw.mw = mw->mw;
	wr->bind_mw.rkey = ibv_inc_rkey(mw->mw->rkey);
	describe(text("mr%d access=%#x", (int)(mr - mrs), info->mw_access_flags));
}

/* A bind or an invalidation. Returns the window as it will be if that succeeds, or NULL if there is none to use. */
struct mw *build_key_change(struct request *request, struct qp *qp, struct qp *peer, enum ibv_wr_opcode opcode)
{
	static struct mw after;
	int index = ANY_LIVE(mws);
	struct mr *mr = choose_region(qp->qp->pd, IBV_ACCESS_MW_BIND);
	if (index < 0 || !mr)
		return NULL;
	struct mw *mw = &mws[index];
	struct ibv_send_wr *wr = &request->wr;
	bool is_type_2 = mw->mw->type == IBV_MW_TYPE_2;
	if (!(is_type_2 && mw->is_bound) && chance(92))
		opcode = IBV_WR_BIND_MW;
	bool is_from_stranger = opcode == IBV_WR_SEND_WITH_INV && mw->is_bound && is_type_2 && mw->binder != peer;
	if (is_from_stranger && chance(85))
		return NULL;
	begin_send(request, opcode);
	describe(text("mw%d type=%d", index, mw->mw->type));
	after = *mw;
	if (opcode == IBV_WR_BIND_MW) {
		build_bind(wr, mw, mr, &after);
		after.binder = qp;
		return &after;
	}
	wr->invalidate_rkey = mw->mw->rkey;
	/* Linux 6.1 crashes when it invalidates a window of type 2 that is free. */
	if ((is_type_2 && !mw->is_bound) || chance(6)) {
		bool is_region = chance(50);
		wr->invalidate_rkey = is_region ? mr->mr->lkey : mw->mw->rkey ^ WRONG_BIT;
		describe(is_region ? "!key:region" : "!key:wrong");
	} else if (is_type_2) {
		mw->is_bound = after.is_bound = false;
		after.binder = NULL;
		if (is_from_stranger || mw->mw->pd != (opcode == IBV_WR_LOCAL_INV || !peer ? qp : peer)->qp->pd)
			describe("!key:foreign");
	} else {
		describe("!key:type");
	}
	return &after;
}
