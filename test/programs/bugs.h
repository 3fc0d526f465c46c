// Two queue pairs of one process that reach each other: RC, or SRD on EFA. Each posts and polls in the old way, or in
// the extended one if EXTENDED is set.
#pragma once
#include <infiniband/efadv.h>
#include <sys/mman.h>

#include "loop.h"

enum { SIZE = 3 * 4096, QKEY = 7, SIGNALED = IBV_SEND_SIGNALED };

struct setup {
  int cq_size, initiator_depth, responder_depth;
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_cq_ex *extended_cq;
static struct ibv_qp *qps[2];
static struct ibv_qp_cap capacity;
static struct ibv_ah *ah;
// Where the peer receives, and what it lets be read and written.
static struct ibv_mr *far;
static bool is_extended, is_efa;

static inline void *map(void *at, int flags, int fd) {
  void *memory = mmap(at, SIZE, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  MUST(memory != MAP_FAILED);
  return memory;
}

static __attribute__((noinline)) struct ibv_mr *register_memory(void *memory, size_t size) {
  struct ibv_mr *mr = ibv_reg_mr(pd, memory, size, is_efa ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ : ALL_ACCESS);
  MUST(mr);
  return mr;
}

static inline struct ibv_mr *new_region(void) { return register_memory(map(NULL, MAP_PRIVATE, -1), SIZE); }

static inline void make_ready(struct ibv_qp *qp, uint32_t peer, struct setup setup) {
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024, .qkey = QKEY,
                          .dest_qp_num = peer, .max_rd_atomic = setup.initiator_depth ?: 4, .max_dest_rd_atomic = setup.responder_depth ?: 4,
                          .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 1,
                          .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = !is_efa, .hop_limit = 1}}};
  MUST(ibv_query_gid(context, 1, !is_efa, &a.ah_attr.grh.dgid) == 0);
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_efa ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)) == 0);
  a.qp_state = IBV_QPS_RTR;
  int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | (is_efa ? 0 : path)) == 0);
  a.qp_state = IBV_QPS_RTS;
  int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_MAX_QP_RD_ATOMIC;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY | (is_efa ? 0 : retries)) == 0);
  if (is_efa) MUST(ah = ibv_create_ah(pd, &a.ah_attr));
}

static inline struct ibv_qp *create_qp(void) {
  struct ibv_qp_init_attr_ex init = {.send_cq = cq, .recv_cq = cq, .qp_type = is_efa ? IBV_QPT_DRIVER : IBV_QPT_RC, .pd = pd,
                                     .cap = {128, 256, 2, 2, strstr(context->device->name, "mana") ? 0 : 32},
                                     .comp_mask = IBV_QP_INIT_ATTR_PD | (is_extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
                                     .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | (is_efa ? 0 : IBV_QP_EX_WITH_RDMA_WRITE)};
  struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
  struct ibv_qp *qp = is_efa ? efadv_create_qp_ex(context, &init, &srd, sizeof srd) : ibv_create_qp_ex(context, &init);
  MUST(qp);
  capacity = init.cap;
  return qp;
}

static __attribute__((noinline)) void set_up(struct setup setup) {
  MUST((context = open_context()) && (pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
  is_efa = strstr(context->device->name, "efa");
  is_extended = is_efa || getenv("EXTENDED");
  struct ibv_cq_init_attr_ex init = {.cqe = setup.cq_size ?: 256, .channel = channel};
  if (getenv("EXTENDED")) MUST((extended_cq = ibv_create_cq_ex(context, &init)) && (cq = ibv_cq_ex_to_cq(extended_cq)));
  else MUST(cq = ibv_create_cq(context, init.cqe, NULL, channel, 0));
  for (int i = 0; i < 2; i++) qps[i] = create_qp();
  for (int i = 0; i < 2; i++) make_ready(qps[i], qps[!i]->qp_num, setup);
  far = new_region();
}

// The first `length` bytes of a region.
static inline struct ibv_sge part(struct ibv_mr *mr, uint32_t length) { return (struct ibv_sge){(uintptr_t)mr->addr, length, mr->lkey}; }

static __attribute__((noinline)) int try_post(int from, enum ibv_wr_opcode opcode, struct ibv_sge sge, struct ibv_mr *remote, int flags) {
  struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags,
                                 .wr.rdma = {(uintptr_t)remote->addr, remote->rkey}};
  if (!is_extended) return ibv_post_send(qps[from], &wr, &bad);
  struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(qps[from]);
  ibv_wr_start(qp);
  qp->wr_flags = flags & ~IBV_SEND_INLINE;
  if (opcode == IBV_WR_SEND) ibv_wr_send(qp);
  else (opcode == IBV_WR_RDMA_READ ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, remote->rkey, (uintptr_t)remote->addr);
  if (flags & IBV_SEND_INLINE) ibv_wr_set_inline_data(qp, (void *)sge.addr, sge.length);
  else ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
  if (is_efa) ibv_wr_set_ud_addr(qp, ah, qps[!from]->qp_num, QKEY);
  return ibv_wr_complete(qp);
}

static __attribute__((noinline)) void expect_message(struct ibv_sge sge) {
  struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
  MUST(ibv_post_recv(qps[1], &wr, &bad) == 0);
}

static inline void send_from(struct ibv_sge sge, int flags) {
  expect_message(part(far, SIZE));
  MUST(try_post(0, IBV_WR_SEND, sge, far, flags) == 0);
}

static inline void read_into(struct ibv_sge sge, struct ibv_mr *remote, int flags) { MUST(try_post(0, IBV_WR_RDMA_READ, sge, remote, flags) == 0); }

// Takes at least so many successful completions.
static __attribute__((noinline)) void await(int count) {
  for (struct ibv_wc wc; count > 0; sched_yield()) {
    if (!extended_cq) {
      if (ibv_poll_cq(cq, 1, &wc) > 0) MUST(wc.status == IBV_WC_SUCCESS), count--;
    } else if (ibv_start_poll(extended_cq, &(struct ibv_poll_cq_attr){0}) == 0) {
      do MUST(extended_cq->status == IBV_WC_SUCCESS);
      while (--count > 0 && ibv_next_poll(extended_cq) == 0);
      ibv_end_poll(extended_cq);
    }
  }
}
