// A sender on the first EFA device and a receiver on the last, in one process.
#pragma once
#include "loop.h"
#include <arpa/inet.h>
#include <infiniband/efadv.h>

enum { QKEY = 0x1234, DEPTH = 64, SLOT = 4096 + 40, MEMORY = 1 << 20, FOR_EVER = 7 };

struct options {
  bool is_ud, has_channel;
  int rnr_retry, max_inline, cq_size;
  uint64_t more_operations;
  struct efadv_qp_init_attr qp;
  struct efadv_cq_init_attr cq;
};

struct end {
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_comp_channel *channel;
  struct ibv_cq_ex *cq;
  struct ibv_qp *qp;
  struct ibv_qp_ex *wr;
  struct ibv_mr *mr;
  union ibv_gid gid;
  unsigned char *memory;
  // Where its requests go.
  struct ibv_ah *ah;
  uint32_t peer, qkey;
};

static inline struct ibv_ah *handle_for(struct end *e, union ibv_gid gid) {
  struct ibv_ah *ah = ibv_create_ah(e->pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.dgid = gid});
  MUST(ah);
  return ah;
}

static inline void make_ready(struct end *e, struct options o) {
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .rnr_retry = o.rnr_retry};
  MUST(ibv_modify_qp(e->qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0);
  a.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(e->qp, &a, IBV_QP_STATE) == 0);
  a.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(e->qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | (o.is_ud ? 0 : IBV_QP_RNR_RETRY)) == 0);
}

static inline struct end open_end(bool is_receiver, struct options o) {
  int count;
  struct ibv_device **devices = ibv_get_device_list(&count);
  MUST(devices && count > 0);
  struct end e = {.context = ibv_open_device(devices[is_receiver ? count - 1 : 0]), .memory = calloc(1, MEMORY), .qkey = QKEY};
  ibv_free_device_list(devices);
  MUST(e.context && (e.pd = ibv_alloc_pd(e.context)) && ibv_query_gid(e.context, 1, 0, &e.gid) == 0);
  MUST(e.mr = ibv_reg_mr(e.pd, e.memory, MEMORY, ALL_ACCESS));
  if (o.has_channel) MUST(e.channel = ibv_create_comp_channel(e.context));
  struct ibv_cq_init_attr_ex cq = {.cqe = o.cq_size ?: 2 * DEPTH, .channel = e.channel, .wc_flags = IBV_WC_STANDARD_FLAGS};
  MUST(e.cq = efadv_create_cq(e.context, &cq, &o.cq, sizeof o.cq));
  struct ibv_qp_init_attr_ex init = {
      .send_cq = ibv_cq_ex_to_cq(e.cq), .recv_cq = ibv_cq_ex_to_cq(e.cq), .cap = {DEPTH, DEPTH, 2, 2, o.max_inline ?: 32},
      .qp_type = o.is_ud ? IBV_QPT_UD : IBV_QPT_DRIVER, .sq_sig_all = 1, .pd = e.pd,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | (o.is_ud ? 0 : IBV_QP_EX_WITH_RDMA_READ) | o.more_operations};
  MUST(e.qp = o.is_ud ? ibv_create_qp_ex(e.context, &init) : efadv_create_qp_ex(e.context, &init, &o.qp, sizeof o.qp));
  e.wr = ibv_qp_to_qp_ex(e.qp);
  make_ready(&e, o);
  return e;
}

static inline void aim(struct end *e, const struct end *peer) {
  e->ah = handle_for(e, peer->gid);
  e->peer = peer->qp->qp_num;
}

static inline void open_ends(struct end *from, struct end *to, struct options o) {
  *from = open_end(false, o), *to = open_end(true, o);
  aim(from, to), aim(to, from);
}

static inline void close_end(struct end *e) {
  MUST(ibv_destroy_qp(e->qp) == 0 && ibv_destroy_cq(ibv_cq_ex_to_cq(e->cq)) == 0 && ibv_destroy_ah(e->ah) == 0);
  MUST(ibv_dereg_mr(e->mr) == 0 && ibv_dealloc_pd(e->pd) == 0 && ibv_close_device(e->context) == 0);
  free(e->memory);
}

static inline struct ibv_sge part_of(const struct end *e, size_t at, uint32_t length) {
  return (struct ibv_sge){(uintptr_t)e->memory + at, length, e->mr->lkey};
}

static inline void receive_into(struct end *e, uint64_t id, struct ibv_sge sge) {
  struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
  MUST(ibv_post_recv(e->qp, &wr, &bad) == 0);
}

static inline void begin_request(struct end *e, uint64_t id) {
  ibv_wr_start(e->wr);
  e->wr->wr_id = id;
}

static inline void end_request(struct end *e, struct ibv_sge sge) {
  ibv_wr_set_sge(e->wr, sge.lkey, sge.addr, sge.length);
  ibv_wr_set_ud_addr(e->wr, e->ah, e->peer, e->qkey);
  MUST(ibv_wr_complete(e->wr) == 0);
}

// The id is also the immediate data.
static inline void send_from(struct end *e, uint32_t id, struct ibv_sge sge) {
  begin_request(e, id);
  ibv_wr_send_imm(e->wr, htonl(id));
  end_request(e, sge);
}

static inline void read_into(struct end *e, struct ibv_sge sge, const void *address, uint32_t rkey) {
  begin_request(e, 0);
  ibv_wr_rdma_read(e->wr, rkey, (uintptr_t)address);
  end_request(e, sge);
}

static inline bool poll_once(struct end *e, struct ibv_wc *wc) {
  int count = ibv_poll_cq(ibv_cq_ex_to_cq(e->cq), 1, wc);
  MUST(count >= 0);
  return count;
}

static inline struct ibv_wc next_of(struct end *e) {
  struct ibv_wc wc;
  while (!poll_once(e, &wc)) sched_yield();
  return wc;
}

static inline void print_next(const char *what, struct end *e) {
  struct ibv_wc wc = next_of(e);
  printf("%s: status %d, vendor %d\n", what, wc.status, wc.vendor_err), fflush(stdout);
}

static inline void fill(unsigned char *bytes, size_t length, unsigned seed) {
  for (size_t i = 0; i < length; i++) bytes[i] = i % 251 + seed;
}

static inline bool is_filled(const unsigned char *bytes, size_t length, unsigned seed) {
  for (size_t i = 0; i < length; i++)
    if (bytes[i] != (unsigned char)(i % 251 + seed)) return false;
  return true;
}

// One checked send on SRD.
static inline void send_once(struct end *from, struct end *to) {
  static unsigned round;
  fill(from->memory, 1000, ++round);
  receive_into(to, 0, part_of(to, 0, SLOT));
  send_from(from, round, part_of(from, 0, 1000));
  struct ibv_wc wc = next_of(to);
  MUST(wc.status == IBV_WC_SUCCESS && wc.byte_len == 1000 && ntohl(wc.imm_data) == round && is_filled(to->memory, 1000, round));
  MUST(next_of(from).status == IBV_WC_SUCCESS);
}
