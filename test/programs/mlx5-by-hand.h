// Writes send entries and reads completions as UCX does: straight in the rings, with no call into the library.
#pragma once
#include <infiniband/mlx5dv.h>
#include <poll.h>

#include "loop.h"

enum { SIGNALED = MLX5_WQE_CTRL_CQ_UPDATE, SEGMENT = 16 };

struct sender {
  struct ibv_qp *qp;
  struct mlx5dv_qp rings;
  uint16_t posted;
};

struct reader {
  struct mlx5dv_cq ring;
  uint32_t consumed;
};

struct entry {
  _Alignas(16) uint8_t bytes[1024];
  unsigned segments;
  uint32_t immediate;
};

static inline struct sender sender_of(struct ibv_qp *qp) {
  struct sender s = {.qp = qp};
  MUST(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &s.rings}}, MLX5DV_OBJ_QP) == 0);
  return s;
}

static inline struct reader reader_of(struct ibv_cq *cq) {
  struct reader r = {0};
  MUST(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &r.ring}}, MLX5DV_OBJ_CQ) == 0);
  return r;
}

// The control segment is left for `post`.
static inline void *add(struct entry *e, size_t bytes) {
  if (e->segments == 0) e->segments = 1;
  void *start = e->bytes + SEGMENT * e->segments;
  e->segments += (bytes + SEGMENT - 1) / SEGMENT;
  return start;
}

static inline void add_inline(struct entry *e, const void *data, uint32_t length) {
  uint32_t *word = add(e, sizeof *word + length);
  *word = htobe32(MLX5_INLINE_SEG | length);
  memcpy(word + 1, data, length);
}

static inline void add_pointer(struct entry *e, const void *data, uint32_t length, uint32_t key) {
  mlx5dv_set_data_seg(add(e, SEGMENT), length, key, (uintptr_t)data);
}

static inline void add_remote(struct entry *e, const void *address, uint32_t key) {
  *(struct mlx5_wqe_raddr_seg *)add(e, SEGMENT) = (struct mlx5_wqe_raddr_seg){htobe64((uintptr_t)address), htobe32(key), 0};
}

static inline void add_address(struct entry *e, uint64_t key, uint32_t qpn, union ibv_gid gid) {
  uint8_t mac[6] = {0};
  mlx5dv_set_dgram_seg(add(e, sizeof(struct mlx5_wqe_av)), key, qpn, 1, 0, 0, 0, mac, 0, 64, 1 << 20, gid.raw);
}

static inline void ring_with(struct sender *s, uint16_t recorded) {
  __atomic_store_n(&s->rings.dbrec[MLX5_SND_DBR], htobe32(recorded), __ATOMIC_SEQ_CST);
  __atomic_store_n((uint64_t *)s->rings.bf.reg, htobe64(s->qp->qp_num << 8), __ATOMIC_SEQ_CST);
}

// Returns the entry's counter. `claimed` is the number of segments that it says it has.
static inline uint16_t post_claiming(struct sender *s, struct entry *e, uint8_t opcode, uint8_t claimed) {
  uint16_t counter = s->posted;
  add(e, 0);
  mlx5dv_set_ctrl_seg((void *)e->bytes, counter, opcode, 0, s->qp->qp_num, SIGNALED, claimed, 0, htobe32(e->immediate));
  for (unsigned done = 0; done < SEGMENT * e->segments; done += MLX5_SEND_WQE_BB)
    memcpy((char *)s->rings.sq.buf + s->posted++ % s->rings.sq.wqe_cnt * MLX5_SEND_WQE_BB, e->bytes + done, MLX5_SEND_WQE_BB);
  ring_with(s, s->posted);
  return counter;
}

static inline uint16_t post(struct sender *s, struct entry *e, uint8_t opcode) {
  add(e, 0);
  return post_claiming(s, e, opcode, e->segments);
}

static inline struct mlx5_cqe64 next_cqe(struct reader *r) {
  const struct mlx5dv_cq *ring = &r->ring;
  struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)((char *)ring->buf + (r->consumed % ring->cqe_cnt + 1) * ring->cqe_size) - 1;
  for (;; sched_yield()) {
    uint8_t last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
    if (last >> 4 != MLX5_CQE_INVALID && (last & 1) == !!(r->consumed & ring->cqe_cnt)) break;
  }
  struct mlx5_cqe64 copy = *cqe;
  __atomic_store_n(&ring->dbrec[0], htobe32(++r->consumed & 0xffffff), __ATOMIC_RELEASE);
  return copy;
}

// 0 for a success.
static inline uint8_t syndrome_of(struct mlx5_cqe64 cqe) {
  struct mlx5_err_cqe error;
  memcpy(&error, &cqe, sizeof error);
  return mlx5dv_get_cqe_opcode(&cqe) >= MLX5_CQE_REQ_ERR ? error.syndrome : 0;
}

static inline struct ibv_async_event next_event(struct ibv_context *context) {
  struct ibv_async_event event;
  MUST(ibv_get_async_event(context, &event) == 0);
  ibv_ack_async_event(&event);
  return event;
}

static inline bool is_readable(int fd) { return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1; }

static inline union ibv_gid own_gid(struct ibv_context *context) {
  union ibv_gid gid;
  MUST(ibv_query_gid(context, 1, 1, &gid) == 0);
  return gid;
}

static inline void move_to(struct ibv_qp *qp, enum ibv_qp_state state, int mask) {
  struct ibv_qp_attr a = {.qp_state = state, .port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024, .qkey = 7,
                          .max_rd_atomic = 1, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 1,
                          .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 64}}};
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | mask) == 0);
}

static inline struct ibv_qp *create_dc(struct loop *l, struct ibv_cq *cq, struct ibv_srq *srq, uint64_t key) {
  struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq, .srq = srq, .pd = l->pd,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD, .cap = {.max_send_wr = srq ? 0 : 4, .max_send_sge = !srq}};
  struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                   .dc_init_attr = {srq ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI, .dct_access_key = key}};
  struct ibv_qp *qp = mlx5dv_create_qp(l->context, &init, &dc);
  MUST(qp);
  move_to(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (srq ? IBV_QP_ACCESS_FLAGS : 0));
  move_to(qp, IBV_QPS_RTR, IBV_QP_PATH_MTU | (srq ? IBV_QP_AV | IBV_QP_MIN_RNR_TIMER : 0));
  if (!srq) move_to(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  return qp;
}

static inline struct ibv_srq *create_srq(struct loop *l) {
  struct ibv_srq *srq = ibv_create_srq(l->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}});
  MUST(srq);
  return srq;
}

// Offers the second half of the loop's memory.
static inline void post_shared(struct loop *l, struct ibv_srq *srq, uint64_t id) {
  struct ibv_sge sge = {(uintptr_t)l->memory + HALF, HALF, l->mr->lkey};
  struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
  MUST(ibv_post_srq_recv(srq, &wr, &bad) == 0);
}

static inline struct ibv_wc next_wc(struct ibv_cq *cq) {
  struct ibv_wc wc;
  int count;
  while ((count = ibv_poll_cq(cq, 1, &wc)) == 0) sched_yield();
  MUST(count == 1);
  return wc;
}

static inline void fill(uint8_t *bytes, size_t length, unsigned seed) {
  for (size_t i = 0; i < length; i++) bytes[i] = i % 251 + seed;
}
