/* The objects of a seed that calls verbs. The log names each by its place in its table. */
#pragma once
#include "program.h"

/* A queue pair uses only a completion queue of this size or more, so that none overruns by chance. */
#define ROOMY_CQ 100
#define LONGEST_CHAIN 4
#define MOST_SGES 4
#define ALL_REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | ALL_REMOTE | IBV_ACCESS_MW_BIND)
/* Neither device gets as far as this number. */
#define ABSENT_QPN 0xeeeeee
#define GROUPS 2
#define GROUP_LID(group) ((group) * 0xc001)

/*
 * Memory is cut into slots. Each request of a chain has a local and a remote one, since the order of their copies is
 * free. Regions cover all but the first and the last.
 */
#define SLOT_BYTES 1600
#define LONGEST_MESSAGE 1400
enum { LOCAL_SLOT = 1, REMOTE_SLOT = 5, RECEIVE_SLOT = 9, RECEIVE_SLOTS = 12, EDGE_SLOT = 21, SLOTS = 23 };
#define REGION_START SLOT_BYTES
#define REGION_END ((SLOTS - 1) * SLOT_BYTES)

struct mr {
	struct ibv_mr *mr;
	int access;
	/* The address by which its keys know the first byte of `memory`. */
	uint64_t base;
};

struct mw {
	struct ibv_mw *mw;
	/* Certain to be bound, as far as completions tell. */
	bool is_bound;
	uint64_t base;
	int start, end;
	const struct qp *binder;
};

struct cq {
	struct ibv_cq *cq;
	enum { UNARMED, FOR_SOLICITED, FOR_ANY } armed;
	bool is_held;
};

struct srq {
	struct ibv_srq *srq;
	int max_sge;
};

struct qp {
	struct ibv_qp *qp;
	bool is_extended;
	/* As last queried. */
	struct ibv_qp_attr attr;
	/* The attributes that were set since the last reset. The others are undefined. */
	int set_mask;
	/* It has sends that wait for good: their peer was deaf, or they were posted in SQD. */
	bool is_stuck;
	/* It has sent with a long time-out. Soft-RoCE keeps that timer through a reset, so a short one would not expire. */
	bool has_long_timer;
	/* A UC write of several packets may have found no receive for its last, since the last reset. */
	bool had_cut_write;
	int open_receives;
};

/* A work request. Its `wr_id` is its place in `works`. */
struct work {
	char name[100];
	bool is_receive, is_complete;
	enum ibv_wc_status status;
	/* Where the device writes for it, or 0. */
	int slot;
	uint32_t lkey;
};

extern struct ibv_pd *pds[3];
extern struct ibv_comp_channel *channels[2];
extern struct mr mrs[4];
extern struct mw mws[3];
extern struct cq cqs[5];
extern struct srq srqs[2];
extern struct ibv_ah *ahs[3];
extern struct qp qps[6];
extern struct work works[1000];
extern int work_count;
extern uint8_t memory[SLOTS * SLOT_BYTES];
/* The key of a region that has gone. */
extern uint32_t stale_key;

/* memory.c */
void fill_memory(void);
void forget_slot(int slot);
void log_memory(void);
void alloc_pd(void);
void register_region(int pd, int access);
void register_any_region(void);
void register_odd_region(void);
void alloc_mw(void);

/* queues.c */
void create_channel(void);
int create_cq(int size, int channel, int vector);
void create_roomy_cq(void);
void create_odd_cq(void);
void resize_cq(void);
void arm_cq(void);
void fill_cq(void);
void create_srq(void);
void modify_srq(void);

/* addresses.c */
const char *choose_path(struct ibv_ah_attr *path, bool is_odd);
union ibv_gid group_gid(int group);
void create_ah(void);
void change_membership(void);
void query_port(void);

/* queue-pairs.c */
int create_qp_of(enum ibv_qp_type type);
void create_odd_qp(void);
void connect_qps(int a, int b);
void modify_qp(void);
void query_qp(void);
void refresh_qp(struct qp *qp);
bool has_other_mtu(const struct qp *qp, const struct qp *peer);
void force_state(struct qp *qp, enum ibv_qp_state state);
struct qp *qp_of(uint32_t qpn);
const char *qp_name(uint32_t qpn);

/* requests.c */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sges[MOST_SGES + 1];
};
/* At most one thing is deliberately wrong in a chain. */
enum flaw { SOUND, LOCAL_FLAW, REMOTE_FLAW, WRONG_OPCODE, TOO_MUCH };
void build_send(struct request *request, struct qp *qp, struct qp *peer, enum ibv_wr_opcode opcode, int place, enum flaw flaw);
struct mw *build_key_change(struct request *request, struct qp *qp, struct qp *peer, enum ibv_wr_opcode opcode);
void build_receive(struct ibv_recv_wr *wr, struct ibv_sge *sges, struct ibv_pd *pd, int max_sge, bool is_datagram);

/* posts.c */
void post_receives_to(struct qp *qp, int count);
void post_receives(void);
bool post_sends_from(struct qp *qp);
void change_keys(void);

/* extended-posts.c */
int post_extended(struct ibv_qp *qp, struct ibv_send_wr *chain);

/* outcome.c */
/* Logs all that a step has led to, once `awaited` has completed. The queue pairs are those that it may have moved. */
void log_outcome(struct work *awaited, struct qp *first, struct qp *second);

/* destruction.c */
void destroy_any(void);
void use_stale_handle(void);
void destroy_cq(int index);
void destroy_qp(int index);
void destroy_all(void);
