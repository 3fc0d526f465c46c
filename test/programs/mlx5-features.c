// What the mlx5 device has beyond plain verbs, through stock libmlx5. The first argument names a scenario.
#include <arpa/inet.h>
#include <fcntl.h>
#include <time.h>

#include "mlx5-by-hand.h"

#define KEY 0x1122334455667788
enum { MESSAGES = 150, HEADER = 100 };

static size_t length_of(int message) { return message * 131 % 5000; }

// Prints the number of a DC target, and checks what `dc_initiator` sends to it.
static void dc_target(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_srq *srq = create_srq(&l);
  printf("target %u\n", create_dc(&l, l.cq, srq, KEY)->qp_num), fflush(stdout);
  for (int message = 0; message < MESSAGES; message++) {
    post_shared(&l, srq, message);
    struct ibv_wc wc = next_wc(l.cq);
    fill(l.memory, length_of(message), message);
    MUST(wc.status == IBV_WC_SUCCESS && wc.wr_id == (uint64_t)message && wc.byte_len == length_of(message));
    MUST(memcmp(l.memory, l.memory + HALF, wc.byte_len) == 0);
  }
  say("received");
  getchar();
}

// Takes the target's IPv4 address and number. Its entries have from one to three blocks, so they wrap in every way.
static void dc_initiator(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_cq_init_attr_ex small = {.cqe = 3};
  struct mlx5dv_cq_init_attr wide = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 128};
  struct ibv_cq *cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(l.context, &small, &wide));
  struct sender s = sender_of(create_dc(&l, cq, NULL, 0));
  struct reader r = reader_of(cq);
  union ibv_gid gid = own_gid(l.context);
  MUST(r.ring.cqe_size == 128 && inet_pton(AF_INET, arguments[0], gid.raw + 12) == 1);
  for (int message = 0; message <= MESSAGES; message++) {
    size_t length = length_of(message), header = length < HEADER ? length : (size_t)message % HEADER;
    struct entry e = {0};
    fill(l.memory, length, message);
    add_address(&e, message < MESSAGES ? KEY : KEY + 1, atoi(arguments[1]), gid);
    if (header) add_inline(&e, l.memory, header);
    if (length > header) add_pointer(&e, l.memory + header, length - header, l.mr->lkey);
    uint16_t counter = post(&s, &e, MLX5_OPCODE_SEND);
    struct mlx5_cqe64 cqe = next_cqe(&r);
    MUST(be16toh(cqe.wqe_counter) == counter && be32toh(cqe.sop_drop_qpn) == (MLX5_OPCODE_SEND << 24 | s.qp->qp_num));
    MUST(syndrome_of(cqe) == (message < MESSAGES ? 0 : MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR));
  }
  MUST(s.posted > 4 * s.rings.sq.wqe_cnt);
}

// More than 2^16 blocks, so the counter wraps too.
static void counters_wrap(char **arguments) {
  struct loop l = open_loop(open_context());
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  while (r.consumed < 5000) {
    struct entry e = {0};
    fill(l.memory, 900, r.consumed);
    add_remote(&e, l.memory + HALF, l.mr->rkey);
    add_inline(&e, l.memory, 900);
    uint16_t counter = post(&s, &e, MLX5_OPCODE_RDMA_WRITE);
    struct mlx5_cqe64 cqe = next_cqe(&r);
    MUST(syndrome_of(cqe) == 0 && be16toh(cqe.wqe_counter) == counter && memcmp(l.memory, l.memory + HALF, 900) == 0);
  }
}

static void arms_by_hand(char **arguments) {
  struct loop l = open_loop(open_context());
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  for (uint32_t round = 0; round < 10; round++) {
    struct ibv_cq *cq;
    void *unused;
    // On odd rounds the completion is there already, and the arm lies behind it.
    uint32_t word = round % 4 << 28 | r.consumed;
    if (round % 2) post(&s, &(struct entry){0}, MLX5_OPCODE_NOP), next_cqe(&r);
    MUST(!is_readable(l.channel->fd));
    __atomic_store_n(&r.ring.dbrec[1], htobe32(word), __ATOMIC_SEQ_CST);
    __atomic_store_n((uint64_t *)((char *)r.ring.cq_uar + MLX5_CQ_DOORBELL), htobe64((uint64_t)word << 32 | r.ring.cqn), __ATOMIC_SEQ_CST);
    if (round % 2 == 0) post(&s, &(struct entry){0}, MLX5_OPCODE_NOP), next_cqe(&r);
    MUST(ibv_get_cq_event(l.channel, &cq, &unused) == 0 && cq == l.cq);
  }
}

static uint64_t time_of_day(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// The slack allows for the time of day being set meanwhile.
static void timestamps(char **arguments) {
  struct loop l = open_loop(open_context());
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  struct mlx5dv_clock_info clock;
  MUST(mlx5dv_get_clock_info(l.context, &clock) == 0);
  uint64_t before = time_of_day();
  post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
  uint64_t first = be64toh(next_cqe(&r).timestamp);
  post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
  uint64_t second = be64toh(next_cqe(&r).timestamp), after = time_of_day(), slack = 1000000000;
  MUST(first < second && before - slack < mlx5dv_ts_to_ns(&clock, first) && mlx5dv_ts_to_ns(&clock, second) < after + slack);
}

static struct ibv_wc request(struct loop *l, struct ibv_qp *qp, struct ibv_sge sge, struct ibv_send_wr wr) {
  struct ibv_send_wr *bad;
  wr.sg_list = &sge, wr.num_sge = 1, wr.send_flags = IBV_SEND_SIGNALED;
  MUST(ibv_post_send(qp, &wr, &bad) == 0);
  return next_wc(l->cq);
}

// Reads into the second half of the memory.
static enum ibv_wc_status read_from(struct loop *l, struct ibv_qp *qp, uint64_t address, uint32_t key, uint32_t length) {
  struct ibv_sge sge = {(uintptr_t)l->memory + HALF, length, l->mr->lkey};
  return request(l, qp, sge, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ, .wr.rdma = {address, key}}).status;
}

static void indirect_keys(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_qp_init_attr_ex init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 128}, .pd = l.pd,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_LOCAL_INV};
  struct mlx5dv_qp_init_attr more = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                     .send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED};
  struct ibv_qp *qp = mlx5dv_create_qp(l.context, &init, &more);
  struct mlx5dv_mkey *key = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){l.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4});
  MUST(qp && key);
  connect_qp(qp, qp->qp_num);
  struct ibv_qp_ex *requests = ibv_qp_to_qp_ex(qp);
  uintptr_t base = (uintptr_t)l.memory;
  const char *expected[] = {"uvwcd", "abkeflijm"};
  strcpy((char *)l.memory, "abcdefghijklmnopqrstuvwxyz");
  for (int round = 0; round < 2; round++) {
    struct ibv_sge list[] = {{base + 20, 3, l.mr->lkey}, {base + 2, 2, l.mr->lkey}};
    struct mlx5dv_mr_interleaved strides[] = {{base, 2, 2, l.mr->lkey}, {base + 10, 1, 0, l.mr->lkey}};
    ibv_wr_start(requests);
    requests->wr_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    if (round == 0) mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(requests), key, IBV_ACCESS_REMOTE_READ, 2, list);
    else mlx5dv_wr_mr_interleaved(mlx5dv_qp_ex_from_ibv_qp_ex(requests), key, IBV_ACCESS_REMOTE_READ, 3, 2, strides);
    MUST(ibv_wr_complete(requests) == 0 && next_status(&l) == IBV_WC_SUCCESS);
    MUST(read_from(&l, l.qps[0], 0, key->rkey, strlen(expected[round])) == IBV_WC_SUCCESS);
    MUST(strcmp((char *)l.memory + HALF, expected[round]) == 0);
    ibv_wr_start(requests);
    ibv_wr_local_inv(requests, key->rkey);
    MUST(ibv_wr_complete(requests) == 0 && next_status(&l) == IBV_WC_SUCCESS);
  }
  MUST(read_from(&l, l.qps[0], 0, key->rkey, 1) == IBV_WC_REM_ACCESS_ERR && mlx5dv_destroy_mkey(key) == 0);
}

static void device_memory(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_device_attr_ex device;
  MUST(ibv_query_device_ex(l.context, NULL, &device) == 0);
  // More rounds than there are indices in the low byte of a mapping's offset.
  for (int round = 0; round < 300; round++) {
    struct ibv_dm *memory = ibv_alloc_dm(l.context, &(struct ibv_alloc_dm_attr){.length = device.max_dm_size});
    MUST(memory && !ibv_alloc_dm(l.context, &(struct ibv_alloc_dm_attr){.length = 4}));
    struct ibv_mr *region = ibv_reg_dm_mr(l.pd, memory, 70000, 64, IBV_ACCESS_ZERO_BASED | IBV_ACCESS_REMOTE_READ);
    fill(l.memory, 64, round);
    MUST(region && ibv_memcpy_to_dm(memory, 70000, l.memory, 64) == 0);
    MUST(read_from(&l, l.qps[0], 4, region->rkey, 60) == IBV_WC_SUCCESS && memcmp(l.memory + 4, l.memory + HALF, 60) == 0);
    MUST(ibv_free_dm(memory) == EBUSY && ibv_dereg_mr(region) == 0 && ibv_free_dm(memory) == 0);
  }
}

static struct ibv_xrcd *open_domain(struct ibv_context *context, int fd, int flags) {
  return ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags});
}

// One context makes the target and leaves. The other has opened it, and goes on receiving through it.
static void xrc_is_shared(char **arguments) {
  struct ibv_context *maker = open_context();
  struct loop l = open_loop(open_context());
  int file = fileno(tmpfile());
  MUST(!open_domain(maker, file, 0));
  struct ibv_xrcd *made = open_domain(maker, file, O_CREAT), *opened = open_domain(l.context, file, 0);
  MUST(made && opened && !open_domain(l.context, file, O_CREAT | O_EXCL));
  struct ibv_qp *target = ibv_create_qp_ex(maker, &(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = made});
  struct ibv_qp *initiator = ibv_create_qp(l.pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_XRC_SEND, .send_cq = l.cq, .cap = {4, 0, 1}});
  MUST(target && initiator);
  connect_qp(target, initiator->qp_num), connect_qp(initiator, target->qp_num);
  struct ibv_qp_open_attr naming = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, target->qp_num, opened, NULL, IBV_QPT_XRC_RECV};
  struct ibv_qp *shared = ibv_open_qp(l.context, &naming);
  MUST(shared && ibv_close_xrcd(made) == EBUSY && ibv_close_device(maker) == 0);

  struct ibv_srq_init_attr_ex init = {.attr = {4, 1}, .srq_type = IBV_SRQT_XRC, .pd = l.pd, .xrcd = opened, .cq = l.cq,
                                      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ};
  struct ibv_srq *srq = ibv_create_srq_ex(l.context, &init);
  struct ibv_send_wr wr = {.opcode = IBV_WR_SEND};
  MUST(srq && ibv_get_srq_num(srq, &wr.qp_type.xrc.remote_srqn) == 0);
  fill(l.memory, HALF, 1);
  post_shared(&l, srq, 9);
  struct ibv_wc wc = request(&l, initiator, (struct ibv_sge){(uintptr_t)l.memory, HALF, l.mr->lkey}, wr);
  MUST(wc.status == IBV_WC_SUCCESS && wc.wr_id == 9 && next_status(&l) == IBV_WC_SUCCESS && memcmp(l.memory, l.memory + HALF, HALF) == 0);
  naming.qp_num = initiator->qp_num;
  MUST(!ibv_open_qp(l.context, &naming));

  // libmlx5 crashes in destroying a queue pair that it has only opened, so the whole context goes. The domain follows.
  struct ibv_context *third = open_context();
  MUST(ibv_close_device(l.context) == 0);
  while ((opened = open_domain(third, file, 0))) MUST(ibv_close_xrcd(opened) == 0);
}

static void blocks_own_multicast(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_ah_attr group = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}};
  MUST(inet_pton(AF_INET6, "::ffff:239.1.2.3", group.grh.dgid.raw) == 1);
  for (int i = 0; i < 2; i++) {
    struct ibv_qp_init_attr_ex init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_UD, .cap = {4, 4, 1, 1, 0}, .pd = l.pd,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB};
    MUST(l.qps[1] = ibv_create_qp_ex(l.context, &init));
    move_to(l.qps[1], IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move_to(l.qps[1], IBV_QPS_RTR, 0), move_to(l.qps[1], IBV_QPS_RTS, IBV_QP_SQ_PSN);
    MUST(post_receive(&l) == 0 && ibv_attach_mcast(l.qps[1], &group.grh.dgid, 0) == 0);
    if (i == 0) l.qps[0] = l.qps[1];
  }
  struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(l.pd, &group), 0xffffff, 7}};
  for (int i = 0; i < 2; i++) {
    MUST(ibv_post_send(l.qps[i], &wr, &bad) == 0);
    struct ibv_wc wc = next_wc(l.cq);
    MUST(wc.status == IBV_WC_SUCCESS && wc.qp_num == l.qps[!i]->qp_num && wc.src_qp == l.qps[i]->qp_num);
  }
}

// The test kills the daemon. What was posted before, and what is posted by hand afterwards, must fail.
static void outlives_daemon(char **arguments) {
  struct loop l = open_loop(open_context()), direct = open_loop(l.context);
  struct ibv_srq *srq = create_srq(&l);
  struct sender s = sender_of(direct.qps[0]);
  struct reader r = reader_of(direct.cq);
  create_dc(&l, l.cq, srq, KEY);
  for (int round = 0; round < 40; round++) transfer(&l), post(&s, &(struct entry){0}, MLX5_OPCODE_NOP), next_cqe(&r);
  post_shared(&l, srq, 5);
  MUST(post_receive(&l) == 0);
  say("ready");
  MUST(next_event(l.context).event_type == IBV_EVENT_DEVICE_FATAL);
  struct ibv_wc first = next_wc(l.cq), second = next_wc(l.cq);
  MUST(first.status == IBV_WC_WR_FLUSH_ERR && second.status == IBV_WC_WR_FLUSH_ERR && first.wr_id + second.wr_id == 5);
  uint16_t counter = post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
  struct mlx5_cqe64 cqe = next_cqe(&r);
  MUST(syndrome_of(cqe) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR && be16toh(cqe.wqe_counter) == counter);
}

// The test loses all of a send but its first packet, and then kills the daemon. Any adapter will do.
static void outlives_daemon_in_message(char **arguments) {
  struct loop l = open_loop(open_context());
  l.memory[0] = 1;
  MUST(post_receive(&l) == 0 && post_send(&l, l.mr) == 0);
  MUST(next_status(&l) == IBV_WC_RETRY_EXC_ERR && l.memory[HALF] == 1);
  say("ready");
  struct ibv_wc wc = next_wc(l.cq);
  MUST(wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == l.qps[1]->qp_num && ibv_poll_cq(l.cq, 1, &wc) == 0);
}

MAIN(SCENARIO(dc_target), SCENARIO(dc_initiator), SCENARIO(counters_wrap), SCENARIO(arms_by_hand), SCENARIO(timestamps),
     SCENARIO(indirect_keys), SCENARIO(device_memory), SCENARIO(xrc_is_shared), SCENARIO(blocks_own_multicast),
     SCENARIO(outlives_daemon), SCENARIO(outlives_daemon_in_message))
