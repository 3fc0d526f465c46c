// Two ends in one process: on the first device and on the last, which may be the same.
#pragma once
#include "mlx5-by-hand.h"

enum { END_BYTES = 1 << 18 };

struct end {
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_cq_ex *cq;
  struct ibv_qp *qp;
  struct ibv_mr *mr;
  uint8_t *memory;
};

static struct end near, far;

static inline struct end open_end(struct ibv_device *device, uint64_t wc_flags) {
  struct end e = {mlx5dv_open_device(device, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX})};
  MUST(e.context && (e.pd = ibv_alloc_pd(e.context)));
  MUST(e.cq = ibv_create_cq_ex(e.context, &(struct ibv_cq_init_attr_ex){.cqe = 255, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | wc_flags}));
  MUST(e.mr = ibv_reg_mr(e.pd, e.memory = calloc(1, END_BYTES), END_BYTES, ALL_ACCESS));
  return e;
}

static inline void open_ends(uint64_t wc_flags) {
  int count;
  struct ibv_device **devices = ibv_get_device_list(&count);
  near = open_end(devices[0], wc_flags), far = open_end(devices[count - 1], wc_flags);
}

static inline void connect_ends(void) {
  for (int i = 0; i < 2; i++) {
    struct end *own = i ? &far : &near, *peer = i ? &near : &far;
    struct ibv_qp_attr a = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num, .max_dest_rd_atomic = 4,
                            .ah_attr = {.is_global = 1, .port_num = 1, .grh = {own_gid(peer->context), .sgid_index = 1, .hop_limit = 1}},
                            .min_rnr_timer = 1, .timeout = 10, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 4};
    move_to(own->qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    MUST(ibv_modify_qp(own->qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    a.qp_state = IBV_QPS_RTS;
    MUST(ibv_modify_qp(own->qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_MAX_QP_RD_ATOMIC) == 0);
  }
}

struct completion {
  enum ibv_wc_status status;
  uint64_t id;
  unsigned opcode, flags, length;
  struct ibv_wc_tm_info tag;
};

static inline bool poll_end(struct end *e, struct completion *c) {
  int error = ibv_start_poll(e->cq, &(struct ibv_poll_cq_attr){0});
  if (error == ENOENT) return false;
  MUST(error == 0);
  *c = (struct completion){e->cq->status, e->cq->wr_id, ibv_wc_read_opcode(e->cq), ibv_wc_read_wc_flags(e->cq), ibv_wc_read_byte_len(e->cq)};
  if (e->cq->read_tm_info) ibv_wc_read_tm_info(e->cq, &c->tag);
  ibv_end_poll(e->cq);
  return true;
}

static inline struct completion next(struct end *e) {
  struct completion c;
  while (!poll_end(e, &c)) sched_yield();
  return c;
}

static inline void offer_receive(struct end *e, void *address, uint32_t length, uint32_t key) {
  struct ibv_recv_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t)address, length, key}, .num_sge = 1};
  MUST(ibv_post_recv(e->qp, &wr, &bad) == 0);
}
