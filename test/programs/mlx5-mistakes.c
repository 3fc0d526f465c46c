// Mistakes in a program's own mlx5 rings. Each must fail its queue, and leave a second pair of the same context working.
#include <sys/mman.h>

#include "mlx5-by-hand.h"

static struct loop l, bystander;

static void begin(void) {
  l = open_loop(open_context());
  bystander = open_loop(l.context);
}

static void reconnect(struct sender *s) {
  for (int i = 0; i < 2; i++) move_to(l.qps[i], IBV_QPS_RESET, 0);
  for (int i = 0; i < 2; i++) connect_qp(l.qps[i], l.qps[!i]->qp_num);
  if (s) s->posted = 0;
}

static enum ibv_qp_state state_of(struct ibv_qp *qp) {
  struct ibv_qp_attr attributes;
  MUST(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) == 0);
  return attributes.qp_state;
}

static void malformed_entries(char **arguments) {
  begin();
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  struct entry bare = {0}, remote = {0}, long_inline = {0}, inline_read = {0};
  add_remote(&remote, l.memory, l.mr->rkey);
  *(uint32_t *)add(&long_inline, SEGMENT) = htobe32(MLX5_INLINE_SEG | 13);
  add_remote(&inline_read, l.memory, l.mr->rkey), add_inline(&inline_read, "data", 4);
  const struct {
    struct entry *entry;
    uint8_t opcode, claimed;
  } cases[] = {
      {&bare, 0x7f, 1},                       // no such opcode
      {&remote, MLX5_OPCODE_TSO, 2},          // one that the device lacks
      {&bare, MLX5_OPCODE_SEND, 0},           // no segments
      {&bare, MLX5_OPCODE_SEND, 5},           // more than were posted
      {&bare, MLX5_OPCODE_SEND, 255},         // more than any entry has
      {&bare, MLX5_OPCODE_RDMA_WRITE, 1},     // no remote address
      {&remote, MLX5_OPCODE_ATOMIC_FA, 2},    // no operands
      {&long_inline, MLX5_OPCODE_SEND, 2},    // inline data past its end
      {&inline_read, MLX5_OPCODE_RDMA_READ, 3},
      {&remote, MLX5_OPCODE_UMR, 2},          // no key context
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
    uint16_t counter = post_claiming(&s, cases[i].entry, cases[i].opcode, cases[i].claimed);
    MUST(syndrome_of(next_cqe(&r)) == 0);
    struct mlx5_cqe64 cqe = next_cqe(&r);
    MUST(syndrome_of(cqe) == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR && be16toh(cqe.wqe_counter) == counter);
    post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
    MUST(syndrome_of(next_cqe(&r)) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR && state_of(l.qps[0]) == IBV_QPS_ERR);
    transfer(&bystander);
    reconnect(&s);
  }
}

// Real opcodes with random segments, in which real keys and small numbers are common.
static void random_entries(char **arguments) {
  begin();
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  const uint8_t opcodes[] = {MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ, MLX5_OPCODE_ATOMIC_CS, MLX5_OPCODE_UMR, MLX5_OPCODE_NOP};
  srand(1);
  for (int round = 0; round < 200; round++) {
    struct entry e = {0};
    size_t words = 4 * (rand() % 16);
    uint32_t *word = add(&e, 4 * words);
    for (size_t i = 0; i < words; i++) {
      uint32_t choices[] = {0, rand() % 64, MLX5_INLINE_SEG | rand() % 64, l.mr->lkey, (uint32_t)rand() * 2};
      word[i] = htobe32(choices[rand() % COUNT(choices)]);
    }
    uint16_t counter = post(&s, &e, opcodes[rand() % COUNT(opcodes)]);
    struct mlx5_cqe64 cqe = next_cqe(&r);
    MUST(be16toh(cqe.wqe_counter) == counter);
    if (syndrome_of(cqe)) reconnect(&s);
  }
  transfer(&bystander);
}

static void expect_fatal(struct ibv_qp *qp) {
  struct ibv_async_event event = next_event(l.context);
  MUST(event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == qp && state_of(qp) == IBV_QPS_ERR);
  transfer(&bystander);
  MUST(!is_readable(l.context->async_fd));
}

static void wild_send_record(char **arguments) {
  begin();
  struct sender s = sender_of(l.qps[0]);
  ring_with(&s, s.rings.sq.wqe_cnt + 1);
  expect_fatal(l.qps[0]);
  reconnect(NULL);
  transfer(&l);
}

static void wild_receive_record(char **arguments) {
  begin();
  sender_of(l.qps[1]).rings.dbrec[MLX5_RCV_DBR] = htobe32(0x7654);
  MUST(post_send(&l, l.mr) == 0);
  expect_fatal(l.qps[1]);
  MUST(next_status(&l) == IBV_WC_RETRY_EXC_ERR);
}

static void wild_shared_record(char **arguments) {
  begin();
  struct ibv_srq *srq = create_srq(&l);
  struct mlx5dv_srq ring = {0};
  MUST(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {srq, &ring}}, MLX5DV_OBJ_SRQ) == 0);
  *ring.dbrec = htobe32(0x7654);
  struct sender s = sender_of(create_dc(&l, l.cq, NULL, 0));
  struct entry e = {0};
  add_address(&e, 1, create_dc(&l, l.cq, srq, 1)->qp_num, own_gid(l.context));
  post(&s, &e, MLX5_OPCODE_SEND);
  struct ibv_async_event event = next_event(l.context);
  MUST(event.event_type == IBV_EVENT_SRQ_ERR && event.element.srq == srq);
  transfer(&bystander);
}

// The device does not believe it, and so finds the queue full.
static void wild_completion_record(char **arguments) {
  begin();
  struct sender s = sender_of(l.qps[0]);
  struct reader r = reader_of(l.cq);
  uint32_t *record = r.ring.dbrec, elsewhere;
  *record = 0x12345678;
  r.ring.dbrec = &elsewhere;
  while (r.consumed < r.ring.cqe_cnt) post(&s, &(struct entry){0}, MLX5_OPCODE_NOP), next_cqe(&r);
  post(&s, &(struct entry){0}, MLX5_OPCODE_NOP);
  struct ibv_async_event event = next_event(l.context);
  MUST(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == l.cq);
  expect_fatal(l.qps[0]);
}

static void unreadable_ring(char **arguments) {
  begin();
  // It is large enough to have a whole page to lose.
  struct ibv_qp_init_attr init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {1024, 0, 1, 0, 0}};
  MUST(l.qps[0] = ibv_create_qp(l.pd, &init));
  connect_qp(l.qps[0], l.qps[1]->qp_num);
  struct sender s = sender_of(l.qps[0]);
  MUST(munmap(s.rings.sq.buf, getpagesize()) == 0);
  ring_with(&s, 1);
  expect_fatal(l.qps[0]);
}

static void unreachable_address(char **arguments) {
  begin();
  struct sender s = sender_of(create_dc(&l, l.cq, NULL, 0));
  struct reader r = reader_of(l.cq);
  struct entry e = {0};
  add_address(&e, 1, 1, (union ibv_gid){0});
  post(&s, &e, MLX5_OPCODE_SEND);
  MUST(syndrome_of(next_cqe(&r)) == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  transfer(&bystander);
}

// Changes those of a key's rights that are in `named`, and gives it the loop's memory if there is a region.
static uint8_t change_key(struct sender *s, struct reader *r, uint32_t key, uint64_t named, uint8_t rights, struct ibv_mr *region) {
  struct entry e = {0};
  *(struct mlx5_wqe_umr_ctrl_seg *)add(&e, sizeof(struct mlx5_wqe_umr_ctrl_seg)) =
      (struct mlx5_wqe_umr_ctrl_seg){.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE, .klm_octowords = htobe16(!!region), .mkey_mask = htobe64(named)};
  ((struct mlx5_wqe_mkey_context_seg *)add(&e, sizeof(struct mlx5_wqe_mkey_context_seg)))->access_flags = rights;
  if (region) add_pointer(&e, region->addr, region->length, region->lkey);
  e.immediate = key;
  post(s, &e, MLX5_OPCODE_UMR);
  return syndrome_of(next_cqe(r));
}

static uint8_t access_key(struct sender *s, struct reader *r, uint8_t opcode, uint32_t key) {
  struct entry e = {0};
  add_remote(&e, NULL, key), add_pointer(&e, bystander.memory + HALF, 8, bystander.mr->lkey);
  post(s, &e, opcode);
  return syndrome_of(next_cqe(r));
}

// A key keeps the rights that an entry does not name, so one from another domain must leave no trace in it.
static void foreign_key(char **arguments) {
  begin();
  struct sender s = sender_of(l.qps[0]), owner = sender_of(bystander.qps[0]);
  struct reader r = reader_of(l.cq), owned = reader_of(bystander.cq);
  struct mlx5dv_mkey *key = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){bystander.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4});
  uint64_t reading = MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ;
  uint64_t writing = MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE;
  MUST(key && change_key(&s, &r, key->rkey, writing, 0xff, NULL) == MLX5_CQE_SYNDROME_MW_BIND_ERR);
  MUST(change_key(&owner, &owned, key->rkey, reading, 0xff, bystander.mr) == 0);
  MUST(access_key(&owner, &owned, MLX5_OPCODE_RDMA_READ, key->rkey) == 0);
  MUST(access_key(&owner, &owned, MLX5_OPCODE_RDMA_WRITE, key->rkey) == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
}

static bool is_unsupported(const void *made) { return !made && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT); }

static void unsupported_commands(char **arguments) {
  begin();
  uint32_t in[64] = {0}, out[16];
  struct mlx5dv_mkey_init_attr encrypting = {l.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO, 4};
  MUST(is_unsupported(mlx5dv_devx_obj_create(l.context, in, sizeof in, out, sizeof out)));
  MUST(is_unsupported(mlx5dv_create_mkey(&encrypting)));
  MUST(is_unsupported(mlx5dv_alloc_var(l.context, 0)));
  MUST(is_unsupported(ibv_create_counters(l.context, &(struct ibv_counters_init_attr){0})));
  MUST(is_unsupported(ibv_alloc_null_mr(l.pd)));
  transfer(&bystander);
}

MAIN(SCENARIO(malformed_entries), SCENARIO(random_entries), SCENARIO(wild_send_record), SCENARIO(wild_receive_record),
     SCENARIO(wild_shared_record), SCENARIO(wild_completion_record), SCENARIO(unreadable_ring),
     SCENARIO(unreachable_address), SCENARIO(foreign_key), SCENARIO(unsupported_commands))
