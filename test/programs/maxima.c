// What a device advertises can be made, and mlx5 has a ConnectX's values.
#include "loop.h"

static struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type, struct ibv_qp_cap cap) {
  struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = cap});
  if (!qp) fprintf(stderr, "type %d: %u sends of %u, %u receives of %u\n", type, cap.max_send_wr, cap.max_send_sge, cap.max_recv_wr, cap.max_recv_sge);
  MUST(qp);
  return qp;
}

static void expect_in_order(struct ibv_cq *cq, uint32_t count) {
  struct ibv_wc wc;
  for (uint32_t next = 0; next < count;)
    if (ibv_poll_cq(cq, 1, &wc) == 0) sched_yield();
    else MUST(wc.status == IBV_WC_SUCCESS && wc.wr_id == next++);
}

// Fills the send queue with one call, several times, so that every counter wraps.
static void fill(struct ibv_qp *qp, uint32_t depth, struct ibv_send_wr model) {
  struct ibv_send_wr *bad, *chain = calloc(depth, sizeof *chain);
  for (uint32_t i = 0; i < depth; i++) chain[i] = model, chain[i].wr_id = i, chain[i].next = i + 1 < depth ? &chain[i + 1] : NULL;
  for (int round = 0; round < 3; round++) {
    MUST(ibv_post_send(qp, chain, &bad) == 0);
    expect_in_order(qp->send_cq, depth);
  }
  free(chain);
}

static void maxima(char **words) {
  (void)words;
  struct loop l = open_loop(open_context());
  struct ibv_device_attr device;
  MUST(ibv_query_device(l.context, &device) == 0 && l.context->num_comp_vectors == sysconf(_SC_NPROCESSORS_ONLN));
  struct ibv_cq *cq = ibv_create_cq(l.context, device.max_cqe, NULL, NULL, l.context->num_comp_vectors - 1);
  MUST(cq && !ibv_create_cq(l.context, 1, NULL, NULL, l.context->num_comp_vectors) && errno == EINVAL);
  uint32_t depth = device.max_qp_wr, elements = device.max_sge;
  bool is_mlx5 = device.vendor_id == 0x02c9;
  MUST(depth >= 16384);
  for (int type = IBV_QPT_RC; type <= (device.max_ah ? IBV_QPT_UD : IBV_QPT_UC); type++) {
    MUST(ibv_destroy_qp(make_qp(l.pd, cq, type, (struct ibv_qp_cap){depth, depth, is_mlx5 ? 4 : elements, elements, 0})) == 0);
    MUST(ibv_destroy_qp(make_qp(l.pd, cq, type, (struct ibv_qp_cap){4096, is_mlx5 ? 32768 : depth, elements, elements, 0})) == 0);
  }
  if (device.max_srq) MUST(ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {device.max_srq_wr, device.max_srq_sge, 0}}));

  struct ibv_qp *qp = make_qp(l.pd, cq, IBV_QPT_RC, (struct ibv_qp_cap){depth, 1, 1, 1, 0});
  connect_qp(qp, qp->qp_num);
  struct ibv_sge sge = {(uintptr_t)l.memory, 8, l.mr->lkey};
  fill(qp, depth, (struct ibv_send_wr){.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
                                       .wr.rdma = {(uintptr_t)l.memory + HALF, l.mr->rkey}});
}

static void expect_error(struct loop *l, enum ibv_wc_status status, uint32_t vendor) {
  struct ibv_wc wc;
  while (ibv_poll_cq(l->cq, 1, &wc) == 0) sched_yield();
  MUST(wc.status == status && wc.vendor_err == vendor);
}

static void connectx(char **words) {
  (void)words;
  struct loop l = open_loop(open_context());
  struct ibv_device_attr device;
  struct ibv_gid_entry first, third;
  MUST(ibv_query_device(l.context, &device) == 0 && strncmp(device.fw_ver, "16.", 3) == 0);
  MUST(ibv_query_gid_ex(l.context, 1, 1, &first, 0) == 0 && ibv_query_gid_ex(l.context, 1, 3, &third, 0) == 0);
  MUST(third.gid_type == IBV_GID_TYPE_ROCE_V2 && memcmp(&first.gid, &third.gid, 16) == 0);

  // These entries have two blocks, so they fill the largest ring to its last byte, and leave its 16-bit record as it was.
  struct ibv_qp *qp = make_qp(l.pd, ibv_create_cq(l.context, 32768, NULL, NULL, 0), IBV_QPT_UD, (struct ibv_qp_cap){32768, 1, 1, 1, 0});
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1};
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0);
  a.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE) == 0);
  a.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
  struct ibv_ah *handle = ibv_create_ah(l.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {.dgid = third.gid, .sgid_index = 3}});
  struct ibv_sge sge = {(uintptr_t)l.memory, 8, l.mr->lkey};
  MUST(handle);
  fill(qp, 32768, (struct ibv_send_wr){.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
                                       .wr.ud = {handle, qp->qp_num, 0}});

  struct ibv_send_wr *bad, write = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {8, l.mr->rkey}};
  MUST(ibv_post_send(l.qps[0], &write, &bad) == 0 && ibv_post_send(l.qps[0], &write, &bad) == 0);
  expect_error(&l, IBV_WC_REM_ACCESS_ERR, 0x88);
  expect_error(&l, IBV_WC_WR_FLUSH_ERR, 0xf9);
}

MAIN(SCENARIO(maxima), SCENARIO(connectx))
