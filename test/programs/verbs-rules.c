// Corners of the verbs, each with the answer that Linux gives. It needs the headers of rdma-core 65.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <netinet/ip.h>
#include <poll.h>
#include <sys/mman.h>

#include "loop.h"

enum { PAGE = 4096, GRH = 40, QKEY = 7 };

#define REFUSED(code, made) MUST(!(made) && errno == (code))

static bool is(struct ibv_context *context, const char *family) { return strstr(context->device->name, family); }

static void *pages(size_t size, int protection) { return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static int move(struct ibv_qp *qp, enum ibv_qp_state state) {
  return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

static void allow(struct ibv_qp *qp, int access) {
  MUST(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .qp_access_flags = access}, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS) == 0);
}

// Between the loop's first 8 bytes and the start of `far`. An atomic adds 1.
static enum ibv_wc_status perform(struct loop *l, enum ibv_wr_opcode opcode, uint32_t lkey, struct ibv_mr *far, uint32_t rkey) {
  struct ibv_sge sge = {(uintptr_t)l->memory, 8, lkey};
  struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = {(uintptr_t)far->addr, rkey}};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) wr.wr.atomic.compare_add = 1, wr.wr.atomic.rkey = rkey;
  MUST(ibv_post_send(l->qps[0], &wr, &bad) == 0);
  return next_status(l);
}

static void stale_handles(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct ibv_pd *pd = ibv_alloc_pd(context), *stale = ibv_alloc_pd(context);
  stale->handle = pd->handle;
  MUST(ibv_dealloc_pd(pd) == 0 && ibv_dealloc_pd(stale) == ENOENT);
  REFUSED(ENOENT, ibv_reg_mr(stale, l.memory, 8, 0));
  l.mr->context = open_context();
  MUST(ibv_dereg_mr(l.mr) == ENOENT);
}

static void regions(struct ibv_context *context) {
  struct ibv_pd *pd = ibv_alloc_pd(context);
  char *memory = pages(PAGE, PROT_READ | PROT_WRITE);
  if (is(context, "rxe")) MUST(ibv_reg_mr(pd, memory + 8, 0, ALL_ACCESS));
  else REFUSED(EINVAL, ibv_reg_mr(pd, memory + 8, 0, ALL_ACCESS));
  REFUSED(EINVAL, ibv_reg_mr(pd, memory, 0, 0));
  REFUSED(EINVAL, ibv_reg_mr(pd, memory, 1ull << 45, 0));
  REFUSED(EFAULT, ibv_reg_mr(pd, (void *)(0xffffull << 48), PAGE, 0));
  REFUSED(EFAULT, ibv_reg_mr(pd, pages(PAGE, PROT_NONE), PAGE, 0));
  MUST(ibv_reg_mr(pd, pages(PAGE, PROT_WRITE), PAGE, IBV_ACCESS_LOCAL_WRITE));

  int file = memfd_create("short", 0);
  MUST(ftruncate(file, PAGE) == 0);
  char *mapped = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  MUST(ibv_reg_mr(pd, mapped, PAGE, ALL_ACCESS));
  REFUSED(EFAULT, ibv_reg_mr(pd, mapped, PAGE + 1, ALL_ACCESS));

  if (!is(context, "rxe")) REFUSED(EOPNOTSUPP, ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_FLUSH_GLOBAL));
  if (!is(context, "mana")) return;
  REFUSED(EINVAL, ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC));
  REFUSED(EINVAL, ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_MW_BIND));
  REFUSED(EOPNOTSUPP, ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
  MUST(ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
}

static void protected_pages(struct ibv_context *context) {
  struct loop l = open_loop(context);
  char *memory = pages(PAGE, PROT_READ | PROT_WRITE);
  struct ibv_mr *mr = ibv_reg_mr(l.pd, memory, PAGE, ALL_ACCESS);
  strcpy((char *)l.memory, "pinned");
  MUST(mprotect(memory, PAGE, PROT_READ) == 0);
  MUST(perform(&l, IBV_WR_RDMA_WRITE, l.mr->lkey, mr, mr->rkey) == IBV_WC_SUCCESS && !strcmp(memory, "pinned"));
  MUST(mprotect(memory, PAGE, PROT_NONE) == 0);
  l.memory[0] = 0;
  MUST(perform(&l, IBV_WR_RDMA_READ, l.mr->lkey, mr, mr->rkey) == IBV_WC_SUCCESS && l.memory[0] == 'p');
  if (is(context, "mana")) return;
  MUST(mprotect(memory, PAGE, PROT_READ) == 0 && (mr = ibv_reg_mr(l.pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND)));
  MUST(perform(&l, IBV_WR_RDMA_READ, l.mr->lkey, mr, mr->rkey) == IBV_WC_SUCCESS);
  MUST(perform(&l, IBV_WR_RDMA_WRITE, l.mr->lkey, mr, mr->rkey) == IBV_WC_REM_ACCESS_ERR);
}

static void bad_lkeys(struct ibv_context *context) {
  int access = ALL_ACCESS | (is(context, "mana") ? 0 : IBV_ACCESS_REMOTE_ATOMIC);
  for (int is_atomic = 0; is_atomic < 1 + (access != ALL_ACCESS); is_atomic++)
    for (int bad_rkey = 0; bad_rkey < 2; bad_rkey++) {
      struct loop l = open_loop(context);
      uint64_t *word = calloc(1, 8);
      struct ibv_mr *far = ibv_reg_mr(l.pd, word, 8, access);
      allow(l.qps[1], access);
      enum ibv_wr_opcode opcode = is_atomic ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ;
      MUST(perform(&l, opcode, l.mr->lkey ^ 1, far, far->rkey ^ bad_rkey) == (bad_rkey ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR));
      MUST(*word == (is_atomic && !bad_rkey));
    }
}

static void attributes(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct ibv_qp *qp = l.qps[0];
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = l.qps[1]->qp_num,
                          .timeout = 14, .retry_cnt = 10, .rnr_retry = 15, .min_rnr_timer = 33, .path_mig_state = IBV_MIG_REARM,
                          .ah_attr = {.is_global = 1, .port_num = 1, .grh.sgid_index = 1}};
  MUST(ibv_query_gid(context, 1, 1, &a.ah_attr.grh.dgid) == 0);
  MUST(move(qp, IBV_QPS_RESET) == 0 && move(qp, IBV_QPS_ERR) == EINVAL);
  int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  MUST(ibv_modify_qp(qp, &a, mask | IBV_QP_PATH_MIG_STATE) == EINVAL && ibv_modify_qp(qp, &a, mask | IBV_QP_CAP) == EINVAL);
  MUST(ibv_modify_qp(qp, &a, mask) == 0);
  a.qp_state = IBV_QPS_RTR;
  mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  MUST(ibv_modify_qp(qp, &a, mask | IBV_QP_ALT_PATH) == EINVAL && ibv_modify_qp(qp, &a, mask) == 0);
  a.qp_state = IBV_QPS_RTS;
  mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  MUST(ibv_modify_qp(qp, &a, mask | IBV_QP_PATH_MIG_STATE) == 0);
  transfer(&l);
  if (is(context, "mana")) return;
  MUST(ibv_query_qp(qp, &a, IBV_QP_RETRY_CNT | IBV_QP_PATH_MIG_STATE, &(struct ibv_qp_init_attr){0}) == 0);
  MUST(a.retry_cnt == (is(context, "rxe") ? 10 : 2) && a.path_mig_state == IBV_MIG_REARM);
}

static struct ibv_qp *datagram_qp(struct loop *l, struct ibv_srq *srq) {
  struct ibv_qp_init_attr init = {.send_cq = l->cq, .recv_cq = l->cq, .srq = srq, .qp_type = IBV_QPT_UD, .cap = {8, 8, 1, 1, 0}};
  struct ibv_qp *qp = ibv_create_qp(l->pd, &init);
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};
  MUST(qp && ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0 && move(qp, IBV_QPS_RTR) == 0);
  a.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
  return qp;
}

static void await_datagram(struct loop *l, struct ibv_qp *qp, uint32_t room) {
  struct ibv_sge sge = {(uintptr_t)l->memory + HALF, GRH + room, l->mr->lkey};
  struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
  MUST((qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)) == 0);
}

static void send_datagram(struct loop *l, struct ibv_qp *qp, struct ibv_global_route route, uint32_t qpn, uint32_t length) {
  struct ibv_ah *ah = ibv_create_ah(l->pd, &(struct ibv_ah_attr){.grh = route, .is_global = 1, .port_num = 1});
  struct ibv_sge sge = {(uintptr_t)l->memory, length, l->mr->lkey};
  struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = {ah, qpn, QKEY}};
  MUST(ah && ibv_post_send(qp, &wr, &bad) == 0);
}

static void long_datagrams(struct ibv_context *context) {
  for (int is_shared = 0; is_shared < 2; is_shared++) {
    struct loop l = open_loop(context);
    struct ibv_qp *qp = datagram_qp(&l, is_shared ? ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}) : NULL);
    struct ibv_global_route route = {.sgid_index = 1};
    MUST(ibv_query_gid(context, 1, 1, &route.dgid) == 0);
    for (int i = 0; i <= is_shared; i++) await_datagram(&l, qp, 100);
    send_datagram(&l, qp, route, qp->qp_num, 101);
    send_datagram(&l, qp, route, qp->qp_num, 100);
    if (!is(context, "rxe")) MUST(next_status(&l) == IBV_WC_LOC_LEN_ERR);
    else MUST((!is_shared || next_status(&l) == IBV_WC_REM_INV_REQ_ERR) && next_status(&l) == IBV_WC_SUCCESS);
  }
}

static void marked_datagrams(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct ibv_qp *qp = datagram_qp(&l, NULL);
  struct ibv_global_route route = {.sgid_index = 1, .traffic_class = 0xfc, .hop_limit = 5};
  MUST(ibv_query_gid(context, 1, 1, &route.dgid) == 0);
  await_datagram(&l, qp, 8);
  send_datagram(&l, qp, route, qp->qp_num, 8);
  MUST(next_status(&l) == IBV_WC_SUCCESS);
  const struct iphdr *ip = (void *)(l.memory + HALF + GRH - sizeof *ip);
  MUST(ip->tos == 0xfc && ip->ttl == (is(context, "rxe") ? 64 : 5));
}

static void group_lids(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct ibv_qp *qp = datagram_qp(&l, NULL);
  union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
  MUST(ibv_attach_mcast(qp, &group, 0) == 0 && ibv_detach_mcast(qp, &group, 1) == EINVAL && ibv_detach_mcast(qp, &group, 0) == 0);
}

// The send finds no receive, so it stays under way.
static void draining(struct ibv_context *context) {
  struct loop l = open_loop(context);
  MUST(post_send(&l, l.mr) == 0 && move(l.qps[0], IBV_QPS_SQD) == 0);
  MUST(move(l.qps[0], IBV_QPS_RTS) == EINVAL && move(l.qps[0], IBV_QPS_SQD) == EINVAL);
}

static void armed_twice(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct pollfd channel = {l.channel->fd, POLLIN, 0};
  MUST(ibv_req_notify_cq(l.cq, 0) == 0 && ibv_req_notify_cq(l.cq, 1) == 0);
  transfer(&l);
  MUST(poll(&channel, 1, 30000) == 1 && ibv_get_cq_event(l.channel, &l.cq, &(void *){0}) == 0 && ibv_req_notify_cq(l.cq, 1) == 0);
  transfer(&l);
  MUST(ibv_alloc_pd(context) && poll(&channel, 1, 0) == 0);
}

static enum ibv_wc_status flush(struct ibv_context *context, uint32_t wrong, int offset, size_t length, int type, int level) {
  struct loop l = open_loop(context);
  struct ibv_qp_init_attr_ex init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1, .pd = l.pd,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_FLUSH};
  struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
  struct ibv_mr *mr = ibv_reg_mr(l.pd, l.memory, 100, IBV_ACCESS_FLUSH_GLOBAL);
  MUST(qp && mr);
  MUST(move(l.qps[1], IBV_QPS_RESET) == 0);
  connect_qp(qp, l.qps[1]->qp_num);
  connect_qp(l.qps[1], qp->qp_num);
  allow(l.qps[1], IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT);
  struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(ex);
  ibv_wr_flush(ex, mr->rkey ^ wrong, (uintptr_t)l.memory + offset, length, type, level);
  MUST(ibv_wr_complete(ex) == 0);
  return next_status(&l);
}

static void flushes(struct ibv_context *context) {
  MUST(flush(context, 0, 0, 100, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE) == IBV_WC_SUCCESS);
  MUST(flush(context, 0, 500, 101, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR) == IBV_WC_SUCCESS);
  MUST(flush(context, 1, 0, 100, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE) == IBV_WC_REM_ACCESS_ERR);
  MUST(flush(context, 1, 0, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE) == IBV_WC_REM_ACCESS_ERR);
  MUST(flush(context, 1, 0, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR) == IBV_WC_REM_ACCESS_ERR);
  MUST(flush(context, 0, 0, 101, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE) == IBV_WC_REM_ACCESS_ERR);
  MUST(flush(context, 0, 0, 1u << 31, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE) == IBV_WC_REM_ACCESS_ERR);
  MUST(flush(context, 0, 0, 100, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE) == IBV_WC_REM_ACCESS_ERR);
}

static void corners(char **arguments) {
  struct ibv_context *context = open_context();
  stale_handles(context);
  regions(context);
  protected_pages(context);
  bad_lkeys(context);
  attributes(context);
  if (is(context, "mana")) return;
  long_datagrams(context);
  marked_datagrams(context);
  armed_twice(context);
  group_lids(context);
  draining(context);
  if (is(context, "rxe")) flushes(context);
}

MAIN(SCENARIO(corners))
