// The peer of direct.js: drains a work queue with stock ibv_poll_cq. usage: direct-poll BACKLOG ROUNDS FILL_MS
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { BATCH = 256, BUFFER_BYTES = 128, FRAME_BYTES = 64 };

static long long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void listen_on(struct ibv_pd *pd, struct ibv_wq *wq) {
  uint8_t key[40] = {0};
  struct ibv_qp_init_attr_ex request = {
      .qp_type = IBV_QPT_RAW_PACKET,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
      .pd = pd,
      .rwq_ind_tbl = ibv_create_rwq_ind_table(pd->context, &(struct ibv_rwq_ind_table_init_attr){.ind_tbl = &wq}),
      .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key, IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4},
  };
  struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &request);
  CHECK(qp && ibv_create_flow(qp, &(struct ibv_flow_attr){.type = IBV_FLOW_ATTR_SNIFFER, .port = 1}));
}

int main(int argc, char **argv) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  CHECK(argc == 4 && devices && devices[0]);
  int backlog = atoi(argv[1]), rounds = atoi(argv[2]), fill_ms = atoi(argv[3]);
  struct ibv_context *context = ibv_open_device(devices[0]);
  CHECK(context);
  struct ibv_pd *pd = ibv_alloc_pd(context);
  char *buffers = calloc(backlog, BUFFER_BYTES);
  struct ibv_mr *region = ibv_reg_mr(pd, buffers, backlog * BUFFER_BYTES, IBV_ACCESS_LOCAL_WRITE);
  struct ibv_cq *cq = ibv_create_cq(context, backlog, NULL, NULL, 0);
  struct ibv_wq *wq =
      ibv_create_wq(context, &(struct ibv_wq_init_attr){.max_wr = backlog, .max_sge = 1, .pd = pd, .cq = cq});
  CHECK(region && wq);
  CHECK(!ibv_modify_wq(wq, &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY}));
  listen_on(pd, wq);

  while (rounds-- > 0) {
    for (int index = 0; index < backlog; index++) {
      struct ibv_sge element = {(uintptr_t)buffers + index * BUFFER_BYTES, BUFFER_BYTES, region->lkey};
      struct ibv_recv_wr work = {.sg_list = &element, .num_sge = 1}, *refused;
      CHECK(!ibv_post_wq_recv(wq, &work, &refused));
    }
    usleep(1000 * fill_ms);
    int polls = 0;
    long long start = nanoseconds();
    for (int bytes = 0; bytes < backlog * FRAME_BYTES; polls++) {
      struct ibv_wc completions[BATCH];
      int count = ibv_poll_cq(cq, BATCH, completions);
      for (int index = 0; index < count; index++) bytes += completions[index].byte_len;
    }
    long long elapsed = nanoseconds() - start;
    if (polls == backlog / BATCH) printf("%lld\n", elapsed);
  }
}
