// Two RC queue pairs of one process that are connected to each other, and a way to choose a scenario by its name.
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s (errno: %m)\n", __func__, __LINE__, #condition), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { HALF = 20000, ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

struct loop {
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_comp_channel *channel;
  struct ibv_cq *cq;
  struct ibv_qp *qps[2];
  struct ibv_mr *mr;
  unsigned char *memory, round;
};

static inline void say(const char *text) { puts(text), fflush(stdout); }

static inline struct ibv_context *open_context(void) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  MUST(devices && devices[0]);
  struct ibv_context *context = ibv_open_device(devices[0]);
  MUST(context);
  ibv_free_device_list(devices);
  return context;
}

static inline void connect_qp(struct ibv_qp *qp, uint32_t peer) {
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024,
                          .dest_qp_num = peer, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .timeout = 14, .retry_cnt = 7,
                          .rnr_retry = 7, .min_rnr_timer = 1, .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}}};
  MUST(ibv_query_gid(qp->context, 1, 1, &a.ah_attr.grh.dgid) == 0);
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  a.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
  a.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                 IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static inline struct loop open_loop(struct ibv_context *context) {
  struct loop l = {.context = context, .pd = ibv_alloc_pd(context), .memory = calloc(2, HALF)};
  MUST(l.pd && (l.channel = ibv_create_comp_channel(context)) && (l.cq = ibv_create_cq(context, 16, NULL, l.channel, 0)));
  MUST(l.mr = ibv_reg_mr(l.pd, l.memory, 2 * HALF, ALL_ACCESS));
  struct ibv_qp_init_attr init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 2, 2, 64}, .sq_sig_all = 1};
  if (strstr(context->device->name, "mana")) init.cap.max_inline_data = 0;
  for (int i = 0; i < 2; i++) MUST(l.qps[i] = ibv_create_qp(l.pd, &init));
  for (int i = 0; i < 2; i++) connect_qp(l.qps[i], l.qps[!i]->qp_num);
  return l;
}

static inline void close_loop(struct loop *l) {
  MUST(ibv_destroy_qp(l->qps[0]) == 0 && ibv_destroy_qp(l->qps[1]) == 0 && ibv_destroy_cq(l->cq) == 0);
  MUST(ibv_destroy_comp_channel(l->channel) == 0 && ibv_dereg_mr(l->mr) == 0 && ibv_dealloc_pd(l->pd) == 0);
  free(l->memory);
}

static inline enum ibv_wc_status next_status(struct loop *l) {
  struct ibv_wc wc;
  while (ibv_poll_cq(l->cq, 1, &wc) == 0) sched_yield();
  return wc.status;
}

static inline int post_receive(struct loop *l) {
  struct ibv_sge sge = {(uintptr_t)l->memory + HALF, HALF, l->mr->lkey};
  struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
  return ibv_post_recv(l->qps[1], &wr, &bad);
}

static inline int post_send(struct loop *l, struct ibv_mr *source) {
  struct ibv_sge sge = {(uintptr_t)source->addr, HALF, source->lkey};
  struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  return ibv_post_send(l->qps[0], &wr, &bad);
}

// Sends the first half of the memory to the second, and compares them.
static inline void transfer(struct loop *l) {
  l->round++;
  for (int i = 0; i < HALF; i++) l->memory[i] = i % 251 + l->round;
  MUST(post_receive(l) == 0 && post_send(l, l->mr) == 0);
  MUST(next_status(l) == IBV_WC_SUCCESS && next_status(l) == IBV_WC_SUCCESS);
  MUST(memcmp(l->memory, l->memory + HALF, HALF) == 0);
}

struct scenario {
  const char *name;
  void (*run)(char **arguments);
};

#define SCENARIO(name) {#name, name}

#define MAIN(...)                                                      \
  int main(int count, char **words) {                                  \
    const struct scenario scenarios[] = {__VA_ARGS__};                 \
    size_t i = 0;                                                      \
    MUST(count > 1);                                                   \
    while (strcmp(scenarios[i].name, words[1])) MUST(++i < COUNT(scenarios)); \
    scenarios[i].run(words + 2);                                       \
    return 0;                                                          \
  }
