// A library for hand-written.js: a DC initiator and a target, made by the stock libraries.
#include <arpa/inet.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct ibv_cq *cqs[2];
static struct ibv_srq *srq;
static struct ibv_mr *region;

static void modify(struct ibv_qp *qp, struct ibv_qp_attr attributes, int mask) {
  attributes.port_num = 1;
  attributes.path_mtu = IBV_MTU_1024;
  attributes.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 64}};
  CHECK(!ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask));
}

static struct ibv_qp *create(struct ibv_pd *pd, enum mlx5dv_dc_type type, uint64_t key) {
  int is_target = type == MLX5DV_DCTYPE_DCT;
  struct ibv_qp_init_attr_ex request = {
      .qp_type = IBV_QPT_DRIVER, .send_cq = cqs[0], .recv_cq = cqs[1], .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
  if (is_target) request.srq = srq;
  else request.cap = (struct ibv_qp_cap){.max_send_wr = 8, .max_send_sge = 1};
  struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = type};
  if (is_target) dc.dc_init_attr.dct_access_key = key;
  struct ibv_qp *qp = mlx5dv_create_qp(pd->context, &request, &dc);
  CHECK(qp);
  return qp;
}

// Fills in: the initiator's number, ring, ring size, record and register; the target's number; lkey; rkey.
void open_ends(void *memory, int length, uint64_t key, uint8_t gid[16], uint64_t facts[8]) {
  struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
  struct ibv_pd *pd = ibv_alloc_pd(context);
  int remote = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  CHECK(region = ibv_reg_mr(pd, memory, length, IBV_ACCESS_LOCAL_WRITE | remote));
  for (int index = 0; index < 2; index++) CHECK(cqs[index] = ibv_create_cq(context, 64, NULL, NULL, 0));
  CHECK(srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 64, .max_sge = 1}}));
  CHECK(!ibv_query_gid(context, 1, 1, (union ibv_gid *)gid));

  struct ibv_qp *target = create(pd, MLX5DV_DCTYPE_DCT, key), *initiator = create(pd, MLX5DV_DCTYPE_DCI, 0);
  int of_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  modify(target, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .qp_access_flags = remote}, of_init | IBV_QP_ACCESS_FLAGS);
  modify(target, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR, .min_rnr_timer = 1},
         IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER);
  modify(initiator, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, of_init);
  modify(initiator, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_PATH_MTU);
  modify(initiator,
         (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1},
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);

  struct mlx5dv_qp rings = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {initiator, &rings}}, MLX5DV_OBJ_QP));
  uint64_t found[] = {initiator->qp_num,      (uintptr_t)rings.sq.buf, rings.sq.wqe_cnt * rings.sq.stride,
                      (uintptr_t)rings.dbrec, (uintptr_t)rings.bf.reg, target->qp_num,
                      region->lkey,           region->rkey};
  for (int index = 0; index < 8; index++) facts[index] = found[index];
}

void post_receive(void *into, int length) {
  struct ibv_sge element = {(uintptr_t)into, length, region->lkey};
  struct ibv_recv_wr work = {.sg_list = &element, .num_sge = 1}, *refused;
  CHECK(!ibv_post_srq_recv(srq, &work, &refused));
}

// Fills in the next completion's status, length and immediate data.
void await_completion(int is_receive, uint32_t facts[3]) {
  struct ibv_wc completion;
  while (ibv_poll_cq(cqs[is_receive], 1, &completion) == 0) usleep(50);
  facts[0] = completion.status;
  facts[1] = completion.byte_len;
  facts[2] = completion.wc_flags & IBV_WC_WITH_IMM ? ntohl(completion.imm_data) : 0;
}
