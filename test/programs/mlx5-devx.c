// The objects of DEVX, used directly; and what came with them: streams, reserved numbers, imports and matchers.
#include <infiniband/tm_types.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "mlx5-devx.h"

static struct cq cq, far_cq;
static struct qp near, far;
static uint8_t *source, *target;

static void begin_with(struct ibv_pd *pd, unsigned type) {
  open_devx(pd);
  cq = create_cq(), far_cq = create_cq();
  near = create_qp(type, &cq, NULL), far = create_qp(type, &far_cq, NULL);
  start_qp(&near, far.object.number), start_qp(&far, near.object.number);
  source = d.memory + take(4 * PAGE), target = d.memory + take(4 * PAGE);
  fill(source, 4 * PAGE, 1);
}

static uint8_t outcome(struct qp *qp, struct entry *e, uint8_t opcode) {
  post(&qp->sender, e, opcode);
  return syndrome_of(next_cqe(&cq.reader));
}

static uint8_t rdma(uint8_t opcode, void *local, uint32_t length, uint64_t remote, uint32_t rkey) {
  struct entry e = {0};
  add_remote(&e, (void *)remote, rkey), add_pointer(&e, local, length, key_of(d.key));
  return outcome(&near, &e, opcode);
}

// Sends `length` bytes, to `qpn` if the transport needs an address.
static void deliver(struct qp *from, struct receiver *to, uint32_t length, uint64_t key, uint32_t qpn, size_t skip) {
  struct entry e = {0};
  memset(target, 0, 4 * PAGE);
  offer(to, target, 4 * PAGE, key_of(d.key));
  if (qpn) add_address(&e, key, qpn, own_gid(d.context));
  add_pointer(&e, source, length, key_of(d.key));
  MUST(outcome(from, &e, MLX5_OPCODE_SEND) == 0);
  struct mlx5_cqe64 cqe = next_cqe(&far_cq.reader);
  MUST(syndrome_of(cqe) == 0 && be32toh(cqe.byte_cnt) == skip + length && memcmp(source, target + skip, length) == 0);
  MUST(be16toh(cqe.wqe_counter) % RING == (to->posted - 1) % RING);
}

static void connected(char **arguments) {
  begin_with(NULL, RC);
  for (int round = 0; round < 3 * RING; round++) deliver(&near, &far.receiver, 3000, 0, 0, 0);
  MUST(rdma(MLX5_OPCODE_RDMA_READ, target, 9000, (uintptr_t)source + 5, key_of(d.key)) == 0 && memcmp(target, source + 5, 9000) == 0);
  struct entry e = {0};
  uint64_t *cell = (void *)target, *found = cell + 1;
  *cell = 40;
  add_remote(&e, cell, key_of(d.key));
  *(uint64_t *)add(&e, SEGMENT) = htobe64(2);
  add_pointer(&e, found, 8, key_of(d.key));
  MUST(outcome(&near, &e, MLX5_OPCODE_ATOMIC_FA) == 0 && *cell == 42 && *found == 40);

  MUST(query(near.object, 0x50b, QPC, 4) == 3 && get(&d.answer, QPC + 0xa8, 24) == far.object.number);
  MUST(get(&d.answer, QPC + 0x28, 24) == d.pd.number && get(&d.answer, QPC + 0x88, 24) == 0x777 && get(&d.answer, QPC + 0x3c8, 24) > 100);
  MUST(query(cq.object, 0x402, CONTEXT + 0x168, 24) == 3 * RING + 2 && get(&d.answer, CONTEXT + 0x148, 24) == 3 * RING + 2);
  MUST(query(d.key, 0x201, CONTEXT + 0xc0, 64) == MIB);

  // One right is taken away, and the others stay.
  struct box in = command(0x505, far.object.number);
  set(&in, 0x80, 32, 1 << 3);
  MUST(modify(far.object, in) == 0 && query(far.object, 0x50b, QPC + 0x490, 3) == 5);
  MUST(rdma(MLX5_OPCODE_RDMA_WRITE, source, 8, (uintptr_t)target, key_of(d.key)) != 0 && query(near.object, 0x50b, QPC, 4) == 6);

  MUST(mlx5dv_devx_obj_destroy(cq.object.handle) == EBUSY && mlx5dv_devx_umem_dereg(d.umem) == EBUSY);
  struct object all[] = {near.object, far.object, cq.object, far_cq.object, d.key, d.pd};
  for (size_t i = 0; i < COUNT(all); i++) MUST(mlx5dv_devx_obj_destroy(all[i].handle) == 0);
  MUST(mlx5dv_devx_umem_dereg(d.umem) == 0);
}

static void unreliable(char **arguments) {
  begin_with(NULL, UC);
  deliver(&near, &far.receiver, 3000, 0, 0, 0);
  near = create_qp(UD, &cq, NULL), far = create_qp(UD, &far_cq, NULL);
  start_qp(&near, 0), start_qp(&far, 0);
  deliver(&near, &far.receiver, 1000, 7ull << 32, far.object.number, 40);
}

struct event {
  uint64_t cookie;
  struct box entry;
};

static struct mlx5dv_devx_event_channel *subscribed(struct object o, uint16_t type, bool omits_data) {
  struct mlx5dv_devx_event_channel *channel = mlx5dv_devx_create_event_channel(d.context, omits_data);
  MUST(channel && mlx5dv_devx_subscribe_devx_event(channel, o.handle, sizeof type, &type, 1000 + type) == 0);
  return channel;
}

static void expect_event(struct mlx5dv_devx_event_channel *channel, unsigned type, uint32_t number) {
  struct event event;
  MUST(mlx5dv_devx_get_event(channel, (void *)&event, sizeof event) == 72 && event.cookie == 1000 + type);
  MUST(get(&event.entry, 8, 8) == type && get(&event.entry, 0x1c0, 32) == number);
}

static void shared_receives(char **arguments) {
  begin_with(NULL, RC);
  for (int form = 0; form < 3; form++) {
    struct rmp rmp = create_rmp(form > 0, form > 1);
    near = create_qp(RC, &cq, NULL), far = create_qp(RC, &far_cq, &rmp);
    start_qp(&near, far.object.number), start_qp(&far, near.object.number);
    for (int round = 0; round < RING + 3; round++) deliver(&near, &rmp.receiver, 2000, 0, 0, 0);

    struct mlx5dv_devx_event_channel *limits = subscribed(rmp.object, 0x14, false), *ends = subscribed(far.object, 0x13, false);
    struct box in = command(0x90d, rmp.object.number);
    set(&in, 0xbf, 1, 1), set(&in, RMPC + 8, 4, 1), set(&in, WQ + 0x30, 16, 2);
    MUST(modify(rmp.object, in) == 0 && query(rmp.object, 0x90f, WQ + 0x30, 16) == 2);
    deliver(&near, &rmp.receiver, 1, 0, 0, 0);
    expect_event(limits, 0x14, rmp.object.number);
    MUST(modify(far.object, command(0x507, far.object.number)) == 0);
    expect_event(ends, 0x13, far.object.number);
    MUST(!is_readable(d.context->async_fd));
  }
}

static void events(char **arguments) {
  begin_with(NULL, RC);
  struct mlx5dv_devx_event_channel *whole = subscribed(far_cq.object, 0, false), *brief = subscribed(far_cq.object, 0, true);
  int counter = eventfd(0, 0);
  MUST(mlx5dv_devx_subscribe_devx_event_fd(brief, counter, far_cq.object.handle, 0) == 0);
  MUST(mlx5dv_devx_subscribe_devx_event_fd(brief, 1, cq.object.handle, 0) == EINVAL && mlx5dv_devx_subscribe_devx_event_fd(brief, 999, cq.object.handle, 0) == EBADF);
  for (int round = 0; round < 3; round++) {
    eventfd_t count;
    arm(&far_cq, round);
    deliver(&near, &far.receiver, 8, 0, 0, 0);
    MUST(eventfd_read(counter, &count) == 0 && count == 1);
  }
  // Each read gives one event, however many wait.
  for (int round = 0; round < 3; round++) {
    struct event event;
    expect_event(whole, 0, far_cq.object.number);
    MUST(mlx5dv_devx_get_event(brief, (void *)&event, sizeof event) == 8 && event.cookie == 1000);
  }
  deliver(&near, &far.receiver, 8, 0, 0, 0);

  struct mlx5dv_devx_cmd_comp *answers = mlx5dv_devx_create_cmd_comp(d.context);
  struct box in = command(0x50b, near.object.number);
  struct event answer;
  MUST(answers && mlx5dv_devx_obj_query_async(near.object.handle, &in, 16, sizeof in, 77, answers) == 0);
  MUST(mlx5dv_devx_get_async_cmd_comp(answers, (void *)&answer, sizeof answer) == 0 && answer.cookie == 77);
  MUST(get(&answer.entry, QPC + 0xa8, 24) == far.object.number && !is_readable(whole->fd));
}

static uint8_t write_on_stream(struct qp *dci, struct object dct, uint16_t stream, uint32_t rkey) {
  struct entry e = {0};
  add_address(&e, 99, dct.number, own_gid(d.context)), add_remote(&e, target, rkey), add_pointer(&e, source, 3000, key_of(d.key));
  e.bytes[9] = stream >> 8, e.bytes[10] = stream;
  return outcome(dci, &e, MLX5_OPCODE_RDMA_WRITE);
}

static void dc_with_streams(char **arguments) {
  begin_with(NULL, RC);
  struct rmp rmp = create_rmp(false, false);
  struct object dct = create_dct(&far_cq, &rmp, 99, false);
  struct box in = qp_command(DCI, &cq, NULL, take(PAGE));
  set(&in, QPC + 0x3e3, 5, 2), set(&in, QPC + 0x403, 5, 1);
  struct qp dci = qp_from(in);
  start_qp(&dci, 0);
  deliver(&dci, &rmp.receiver, 5000, 99, dct.number, 0);
  MUST(query(dct, 0x713, CONTEXT + 0x100, 64) == 99 && get(&d.answer, CONTEXT + 4, 4) == 0);

  uint32_t good = key_of(d.key), bad = good ^ 1;
  MUST(write_on_stream(&dci, dct, 1, bad) == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR && query(dci.object, 0x50b, QPC, 4) == 3);
  MUST(write_on_stream(&dci, dct, 1, good) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR && write_on_stream(&dci, dct, 2, good) == 0);
  in = command(0x505, dci.object.number);
  set(&in, 0x40, 1, 1), set(&in, 0x840, 64, 1), set(&in, 0x890, 16, 1);
  MUST(modify(dci.object, in) == 0 && modify(dci.object, in) == EREMOTEIO && write_on_stream(&dci, dct, 1, good) == 0);
  MUST(write_on_stream(&dci, dct, 2, bad) != 0 && write_on_stream(&dci, dct, 3, bad) != 0 && query(dci.object, 0x50b, QPC, 4) == 6);

  struct mlx5dv_devx_event_channel *channel = subscribed(dct, 0x1c, false);
  MUST(modify(dct, command(0x712, dct.number)) == 0 && query(dct, 0x713, CONTEXT + 4, 4) == 2);
  expect_event(channel, 0x1c, dct.number);
}

enum { APPEND = 1, CONSUMED = 1, DATA_ARRIVED = 2, UNEXPECTED = 3, APPENDED = 5, CONSUMED_WITH_DATA = 0xa, CANCELLED = 0xc };

// A list operation is an entry of any queue pair of the XRQ. `next` is the place for the append after it.
static uint8_t operate(struct qp *qp, uint8_t operation, uint16_t next, uint64_t tag, unsigned segments) {
  struct entry e = {0};
  *(struct mlx5_wqe_tm_seg *)add(&e, 2 * SEGMENT) = (struct mlx5_wqe_tm_seg){operation << 4, 0x80, htobe16(next), .append_tag = htobe64(tag), -1};
  add_pointer(&e, target, 4 * PAGE, key_of(d.key));
  e.segments = segments;
  return outcome(qp, &e, MLX5_OPCODE_TAG_MATCHING);
}

static struct mlx5_cqe64 expect_tag_event(uint8_t event) {
  struct mlx5_cqe64 cqe = next_cqe(&far_cq.reader);
  MUST(syndrome_of(cqe) == 0 && cqe.app == 1 && cqe.app_op == event);
  return cqe;
}

static struct qp started(unsigned type, struct rmp *rmp) {
  struct qp qp = create_qp(type, &cq, rmp);
  start_qp(&qp, qp.object.number);
  return qp;
}

// On DC, a rendezvous request names the target through which the sender's data can be read.
static void send_tag(struct qp *dci, struct object to, uint8_t operation, uint64_t tag, struct object own, uint64_t access_key) {
  struct entry e = {0};
  struct {
    struct ibv_tmh header;
    struct ibv_rvh data;
    uint32_t target, unused;
    uint64_t access_key;
  } message = {{operation, .tag = htobe64(tag)}, {htobe64((uintptr_t)source), htobe32(key_of(d.key)), htobe32(9000)}, htobe32(own.number), 0, htobe64(access_key)};
  add_address(&e, 99, to.number, own_gid(d.context)), add_inline(&e, &message, sizeof message);
  MUST(outcome(dci, &e, MLX5_OPCODE_SEND) == 0);
}

static void tags_on_dc(char **arguments) {
  begin_with(NULL, RC);
  struct cq notices = create_cq();
  struct rmp xrq = create_xrq(&far_cq), rmp = create_rmp(false, false);
  struct box in = command(0x726, xrq.object.number);
  set(&in, 0x83, 5, 14), set(&in, 0x8d, 3, IBV_MTU_1024);
  MUST(modify(xrq.object, in) == 0 && modify(xrq.object, in) == EREMOTEIO);
  struct object dct = create_dct(&far_cq, &xrq, 99, true), own = create_dct(&notices, &rmp, 55, false);
  struct qp dci = started(DCI, NULL), lists = started(RC, &xrq);
  for (int next = 1; next <= 3; next++) MUST(operate(&lists, APPEND, next, 100 + next, 4) == 0), expect_tag_event(APPENDED);

  send_tag(&dci, dct, IBV_TMH_EAGER, 102, own, 0);
  struct mlx5_cqe64 cqe = expect_tag_event(CONSUMED_WITH_DATA);
  MUST(be16toh(cqe.app_info) == 1 && be32toh(cqe.byte_cnt) == 32);

  // One sender that cannot be read does not keep the device from the next.
  send_tag(&dci, dct, IBV_TMH_RNDV, 101, own, 56);
  expect_tag_event(CONSUMED), expect_tag_event(CANCELLED);
  offer(&rmp.receiver, target + 3 * PAGE, 100, key_of(d.key));
  send_tag(&dci, dct, IBV_TMH_RNDV, 103, own, 55);
  expect_tag_event(CONSUMED);
  MUST(be32toh(expect_tag_event(DATA_ARRIVED).byte_cnt) == 9000 && memcmp(target, source, 9000) == 0);
  MUST(syndrome_of(next_cqe(&notices.reader)) == 0 && target[3 * PAGE] == IBV_TMH_FIN);

  offer(&xrq.receiver, target, 100, key_of(d.key));
  send_tag(&dci, dct, IBV_TMH_EAGER, 102, own, 0), expect_tag_event(UNEXPECTED);
  MUST(operate(&lists, APPEND, 0, 104, 4) == 0), expect_tag_event(APPENDED);
  MUST(query(xrq.object, 0x719, CONTEXT + 0x130, 16) == 1 && get(&d.answer, CONTEXT + 0x110, 32) == 0);

  // An index past the list, an unknown operation, an entry without its buffer, and a queue pair of no XRQ.
  struct qp wrong[] = {started(RC, &xrq), started(RC, &xrq), started(RC, &xrq), started(RC, NULL)};
  for (int i = 0; i < 4; i++) MUST(operate(&wrong[i], i == 1 ? 9 : APPEND, i ? 1 : 4, 0, i == 2 ? 3 : 4) == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  if (arguments[0]) say("ready"), getchar();
}

static void key_lists(char **arguments) {
  struct ibv_pd *pd = ibv_alloc_pd(open_context());
  begin_with(pd, RC);
  uint8_t *paged = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_mr *mr = ibv_reg_mr(pd, paged, 4 * PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
  MUST(mr);

  // Pages 3 and 1 of the region that is paged on demand, and then a page of the umem.
  struct box in = key_command(KSM, d.pd.number, 0x10000, 3 * PAGE);
  set(&in, CONTEXT + 0x1da, 6, 12);
  list(&in, 0, mr->lkey, (uintptr_t)paged + 3 * PAGE), list(&in, 0, mr->lkey, (uintptr_t)paged + PAGE), list(&in, 0, key_of(d.key), (uintptr_t)target);
  struct object pieces = create(in);
  MUST(rdma(MLX5_OPCODE_RDMA_WRITE, source, 3 * PAGE, 0x10000, key_of(pieces)) == 0);
  MUST(!memcmp(paged + 3 * PAGE, source, PAGE) && !memcmp(paged + PAGE, source + PAGE, PAGE) && !memcmp(target, source + 2 * PAGE, PAGE));

  // A list over that, which also serves as a local key.
  in = key_command(KLM, d.pd.number, 0, 300);
  list(&in, 200, key_of(pieces), 0x10000 + PAGE - 100), list(&in, 100, key_of(d.key), (uintptr_t)source + 7);
  struct object nested = create(in);
  struct entry e = {0};
  add_remote(&e, target + PAGE, key_of(d.key)), add_pointer(&e, NULL, 300, key_of(nested));
  MUST(outcome(&near, &e, MLX5_OPCODE_RDMA_WRITE) == 0);
  MUST(!memcmp(target + PAGE, source + PAGE - 100, 200) && !memcmp(target + PAGE + 200, source + 7, 100));

  // As UCX makes it: one piece that is far larger than its region. Only the region can be reached through it.
  in = key_command(KSM, d.pd.number, 0, 1u << 31);
  set(&in, CONTEXT + 0x1da, 6, 31), list(&in, 0, mr->lkey, (uintptr_t)paged - PAGE);
  struct object wide = create(in);
  MUST(rdma(MLX5_OPCODE_RDMA_READ, target, PAGE, 2 * PAGE, key_of(wide)) == 0 && !memcmp(target, source + PAGE, PAGE));
  MUST(rdma(MLX5_OPCODE_RDMA_READ, target, 8, PAGE - 4, key_of(wide)) == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);

  near = create_qp(RC, &cq, NULL), far = create_qp(RC, &far_cq, NULL);
  start_qp(&near, far.object.number), start_qp(&far, near.object.number);
  MUST(mlx5dv_devx_obj_destroy(pieces.handle) == 0);
  MUST(rdma(MLX5_OPCODE_RDMA_READ, target, 8, 0, key_of(nested)) != 0);
}

static bool is_refused(int error, unsigned status) { return error == EREMOTEIO && get(&d.answer, 0, 8) == status && get(&d.answer, 0x20, 32); }

static bool is_refused_with(struct box in, unsigned offset, unsigned width, uint64_t value, unsigned status) {
  set(&in, offset, width, value);
  return !try_create(in).handle && is_refused(errno, status);
}

static void refusals(char **arguments) {
  begin_with(NULL, RC);
  struct box of_cq = cq_command(take(PAGE)), of_qp = qp_command(RC, &cq, NULL, take(PAGE));
  MUST(is_refused_with(of_cq, CONTEXT + 0x63, 5, 31, BAD_PARAMETER) && get(&d.answer, 0x20, 32) == (0x400u << 16 | (CONTEXT + 0x63)));
  MUST(is_refused_with(of_cq, 0x280, 64, MIB - 64, BAD_PARAMETER) && is_refused_with(of_cq, 0x2c0, 32, 0, BAD_RESOURCE));
  MUST(is_refused_with(of_qp, QPC + 0x3e8, 24, 999, BAD_RESOURCE) && is_refused_with(of_qp, QPC + 0x68, 24, 999, BAD_RESOURCE));
  MUST(!mlx5dv_devx_obj_create(d.context, &of_qp, 32, &d.answer, 16) && is_refused(errno, BAD_INPUT_LENGTH));
  MUST(!try_create(command(0x900, 0)).handle && errno == EOPNOTSUPP && get(&d.answer, 0, 8) == BAD_OPERATION);

  struct qp fresh = qp_from(of_qp);
  MUST(is_refused(modify(fresh.object, transition(0x504, &fresh, 0)), BAD_QP_STATE));
  MUST(is_refused(modify(fresh.object, command(0x507, near.object.number)), BAD_PARAMETER));
  MUST(is_refused(modify(cq.object, command(0x507, near.object.number)), BAD_RESOURCE));

  // Another context's numbers mean nothing here.
  struct ibv_context *own = d.context;
  d.context = open_context();
  MUST(is_refused_with(key_command(MTT, d.pd.number, 0, 8), 0x320, 32, d.umem->umem_id, BAD_RESOURCE));
  d.context = own;
  deliver(&near, &far.receiver, 100, 0, 0, 0);
}

// Its first completion queue and its first request meet fault rules.
static void meets_faults(char **arguments) {
  open_devx(NULL);
  MUST(!try_create(cq_command(take(PAGE))).handle && errno == ENOMEM);
  begin_with(NULL, RC);
  MUST(rdma(MLX5_OPCODE_RDMA_WRITE, source, 8, (uintptr_t)target, key_of(d.key)) == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

static void waits_for_receive(char **arguments) {
  begin_with(NULL, RC);
  struct rmp rmp = create_rmp(true, false);
  far = create_qp(RC, &far_cq, &rmp);
  start_qp(&far, near.object.number);
  offer(&rmp.receiver, target, 8, key_of(d.key));
  printf("ready %u\n", far.object.number), fflush(stdout);
  MUST(syndrome_of(next_cqe(&far_cq.reader)) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

static void reserved_numbers(char **arguments) {
  struct loop l = open_loop(open_context());
  uint32_t numbers[2];
  for (int i = 0; i < 2; i++) MUST(mlx5dv_reserved_qpn_alloc(l.context, &numbers[i]) == 0);
  struct loop later = open_loop(l.context);
  MUST(numbers[0] != numbers[1]);
  for (int i = 0; i < 4; i++) MUST(numbers[i / 2] != l.qps[i % 2]->qp_num && numbers[i / 2] != later.qps[i % 2]->qp_num);
  MUST(mlx5dv_reserved_qpn_dealloc(l.context, numbers[0]) == 0);
}

// The child sends from its parent's region, on queues of its own, whose events it alone gets.
static void imports(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_dm *dm = ibv_alloc_dm(l.context, &(struct ibv_alloc_dm_attr){.length = 64});
  fill(l.memory, HALF, 9);
  MUST(dm && ibv_memcpy_to_dm(dm, 0, l.memory, 64) == 0);
  if (fork() == 0) {
    struct ibv_context *context = ibv_import_device(dup(l.context->cmd_fd));
    MUST(context);
    struct loop own = {.context = context, .pd = ibv_import_pd(context, l.pd->handle), .memory = calloc(2, HALF)};
    struct ibv_mr *shared = ibv_import_mr(own.pd, l.mr->handle);
    MUST(shared && shared->lkey == l.mr->lkey && shared->length == l.mr->length);
    MUST((own.cq = ibv_create_cq(context, 16, NULL, ibv_create_comp_channel(context), 0)) && (own.mr = ibv_reg_mr(own.pd, own.memory, 2 * HALF, ALL_ACCESS)));
    struct ibv_qp_init_attr init = {.send_cq = own.cq, .recv_cq = own.cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1}, .sq_sig_all = 1};
    MUST((own.qps[0] = ibv_create_qp(own.pd, &init)) && (init.srq = create_srq(&own)) && (own.qps[1] = ibv_create_qp(own.pd, &init)));
    for (int i = 0; i < 2; i++) connect_qp(own.qps[i], own.qps[!i]->qp_num);
    memset(l.memory, 0, HALF);
    shared->addr = l.memory;
    post_shared(&own, init.srq, 0);
    MUST(post_send(&own, shared) == 0 && next_status(&own) == IBV_WC_SUCCESS && next_status(&own) == IBV_WC_SUCCESS);
    fill(l.memory, HALF, 9);
    MUST(memcmp(own.memory + HALF, l.memory, HALF) == 0);
    MUST(ibv_memcpy_from_dm(own.memory, ibv_import_dm(context, dm->handle), 0, 64) == 0 && memcmp(own.memory, l.memory, 64) == 0);
    move_to(own.qps[1], IBV_QPS_ERR, 0);
    MUST(next_event(context).element.qp == own.qps[1]);
    MUST(ibv_destroy_qp(own.qps[0]) == 0 && ibv_destroy_qp(own.qps[1]) == 0);
    _exit(0);
  }
  int status;
  MUST(wait(&status) > 0 && status == 0 && !is_readable(l.context->async_fd));
  transfer(&l);
}

struct parameters {
  size_t size;
  struct box box;
};

// UDP over IPv4, by its destination port.
static struct mlx5dv_flow_match_parameters *udp_to(uint16_t ethertype, uint16_t port) {
  struct parameters *p = calloc(1, sizeof *p);
  p->size = 64;
  set(&p->box, 0x30, 16, ethertype), set(&p->box, 0xf0, 16, port);
  return (void *)p;
}

static void matchers(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_qp_init_attr init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RAW_PACKET, .cap = {4, 4, 1, 1}};
  for (int i = 0; i < 2; i++) {
    MUST(l.qps[i] = ibv_create_qp(l.pd, &init));
    move_to(l.qps[i], IBV_QPS_INIT, IBV_QP_PORT), move_to(l.qps[i], IBV_QPS_RTR, 0), move_to(l.qps[i], IBV_QPS_RTS, 0);
  }
  struct mlx5dv_flow_matcher_attr of_port = {.match_criteria_enable = 1, .match_mask = udp_to(0xffff, 0xffff)};
  struct mlx5dv_flow_matcher_attr of_range = {.priority = 1, .match_criteria_enable = 1, .match_mask = udp_to(0xffff, 0xff00)};
  struct mlx5dv_flow_matcher *port = mlx5dv_create_flow_matcher(l.context, &of_port), *range = mlx5dv_create_flow_matcher(l.context, &of_range);
  struct mlx5dv_flow_action_attr steer = {.type = MLX5DV_FLOW_ACTION_DEST_IBV_QP, .qp = l.qps[1]}, drop = {.type = MLX5DV_FLOW_ACTION_DROP};
  struct ibv_flow *dropping = mlx5dv_create_flow(port, udp_to(0x800, 0x101), 1, &drop);
  MUST(dropping && mlx5dv_create_flow(range, udp_to(0x800, 0x100), 1, &steer));
  MUST(!mlx5dv_create_flow(range, udp_to(0x800, 0x101), 1, &steer) && errno == EINVAL);

  // The first is dropped, and the second matches nothing.
  uint16_t ports[] = {0x101, 0x202, 0x102};
  MUST(post_receive(&l) == 0);
  for (int i = 0; i < 3; i++) {
    uint8_t frame[60] = {[12] = 8, [14] = 0x45, [17] = 46, [23] = 17, [36] = ports[i] >> 8, ports[i], [39] = 26};
    struct ibv_sge sge = {(uintptr_t)memcpy(l.memory + 64 * i, frame, sizeof frame), sizeof frame, l.mr->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    MUST(ibv_post_send(l.qps[0], &wr, &bad) == 0);
  }
  MUST(next_status(&l) == IBV_WC_SUCCESS && memcmp(l.memory + HALF, l.memory + 128, 60) == 0);
  MUST(mlx5dv_destroy_flow_matcher(port) == EBUSY && ibv_destroy_flow(dropping) == 0 && mlx5dv_destroy_flow_matcher(port) == 0);
  set(&((struct parameters *)of_port.match_mask)->box, 0x97, 9, 2);
  MUST(!mlx5dv_create_flow_matcher(l.context, &of_port) && errno == EOPNOTSUPP);
}

MAIN(SCENARIO(connected), SCENARIO(unreliable), SCENARIO(shared_receives), SCENARIO(events), SCENARIO(dc_with_streams),
     SCENARIO(tags_on_dc), SCENARIO(key_lists), SCENARIO(refusals), SCENARIO(meets_faults), SCENARIO(waits_for_receive), SCENARIO(reserved_numbers),
     SCENARIO(imports), SCENARIO(matchers))
