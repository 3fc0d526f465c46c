// Moves data between two processes on stock libibverbs, and compares every byte, also those around each buffer.
// Both sides take the same options. The client makes the requests; a TCP connection for each thread keeps the two in step.
#include <arpa/inet.h>
#include <errno.h>
#include <getopt.h>
#include <infiniband/verbs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: checked-transfer [options] [HOST]     with HOST, it is the client\n"
    "  --port N         of the TCP connections (18515)\n"
    "  --type T         rc, uc or ud (rc)\n"
    "  --gid N          the GID index (1)\n"
    "  --ops LIST       of send, send_imm, write, write_imm, read, fetch_add, compare_swap (send)\n"
    "  --sizes LIST     in bytes (0,1,1000,4097,65536; for ud 0,1,1000)\n"
    "  --iterations N   rounds for each operation and size (3); with 0, until the client's input ends\n"
    "  --depth N        requests of one round on each queue pair (4)\n"
    "  --sges N         elements of each scatter list (1)\n"
    "  --qps N          queue pairs (1)\n"
    "  --threads N      that share out the queue pairs (1)\n"
    "  --inline N       post sends and writes of up to N bytes inline (0)\n"
    "  --mtu N          in bytes (the port's)\n"
    "  --timeout N      the exponent of the acknowledgement time-out (14)\n"
    "  --events         sleep on a completion channel\n";

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define FAIL(...) (fprintf(stderr, "checked-transfer: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define MUST(condition) ((condition) ? (void)0 : FAIL("%s failed: %s", #condition, strerror(errno)))
#define MUST_BE_ZERO(call) MUST((errno = (call)) == 0)

enum { MAX_LIST = 32, GRH_BYTES = 40, GAP = 24, POISON = 0xa5, QKEY = 0x11111111, PATIENCE_SECONDS = 60 };

static const struct operation {
  const char *name;
  enum ibv_wr_opcode opcode;
  enum ibv_wc_opcode completes_as;
  int access;
  bool has_immediate;
} OPERATIONS[] = {
    {"send", IBV_WR_SEND, IBV_WC_SEND, 0, false},
    {"send_imm", IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, 0, true},
    {"write", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, false},
    {"write_imm", IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, true},
    {"read", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, IBV_ACCESS_REMOTE_READ, false},
    {"fetch_add", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, IBV_ACCESS_REMOTE_ATOMIC, false},
    {"compare_swap", IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, IBV_ACCESS_REMOTE_ATOMIC, false},
};

static bool is_send(const struct operation *op) { return op->access == 0; }
static bool is_read(const struct operation *op) { return op->access == IBV_ACCESS_REMOTE_READ; }
static bool is_atomic(const struct operation *op) { return op->access == IBV_ACCESS_REMOTE_ATOMIC; }
static bool takes_receive(const struct operation *op) { return is_send(op) || op->has_immediate; }

static const char *host, *port = "18515";
static enum ibv_qp_type type = IBV_QPT_RC;
static int gid_index = 1, iterations = 3, depth = 4, sges = 1, qps = 1, threads = 1, max_inline, mtu, timeout = 14, events;
static const struct operation *operations[MAX_LIST];
static uint32_t sizes[MAX_LIST];
static int operation_count, size_count, remote_access;
static size_t slot_bytes;

static struct ibv_context *context;
static struct ibv_pd *pd;
static _Atomic uint64_t messages_checked, bytes_checked;

struct endpoint {
  union ibv_gid gid;
  uint64_t address;
  uint32_t rkey, qpn, psn, mtu, read_depth, unused;
};

// A queue pair, with a slot of memory for each request of a round.
struct lane {
  struct ibv_comp_channel *channel;
  struct ibv_cq *cq;
  struct ibv_qp *qp;
  struct ibv_mr *mr;
  struct ibv_ah *ah;
  struct endpoint peer;
};

struct worker {
  pthread_t thread;
  int socket, number, lane_count;
  struct lane *lanes;
  uint8_t *stream, *image;
};

struct message {
  const struct operation *op;
  uint32_t size;
  uint64_t seed;
  struct lane *lane;
  int index;
  uint8_t *slot;
  struct ibv_sge list[MAX_LIST];
  int list_length;
  // The bytes of the slot up to the end of the gap behind the last element.
  size_t span;
};

static uint64_t mix(uint64_t x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
  return (x ^ x >> 29) * 0xd6e8feb86659fd93 + 1;
}

static uint32_t headroom(void) { return type == IBV_QPT_UD && !host ? GRH_BYTES : 0; }

// The two sides cut a message at different places. Remote memory and atomics have one piece.
static void lay_out(struct message *m) {
  bool is_whole = is_atomic(m->op) || (!host && !is_send(m->op));
  uint32_t left = m->size + headroom();
  m->span = is_atomic(m->op) ? GAP : GAP + m->index % 8;
  m->list_length = 0;
  for (int pieces = is_whole ? 1 : sges; left > 0; pieces--) {
    uint32_t length = pieces == 1 ? left : 1 + mix(m->seed + pieces + (host ? 0 : MAX_LIST)) % left;
    m->list[m->list_length++] = (struct ibv_sge){(uintptr_t)m->slot + m->span, length, m->lane->mr->lkey};
    m->span += length + GAP;
    left -= length;
  }
}

static uint64_t atomic_before(const struct message *m) { return mix(m->seed); }
static uint64_t atomic_operand(const struct message *m) { return mix(~m->seed); }
static bool swap_matches(const struct message *m) { return m->index % 2 == 0; }

static uint64_t atomic_after(const struct message *m) {
  if (m->op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return atomic_before(m) + atomic_operand(m);
  return swap_matches(m) ? atomic_operand(m) : atomic_before(m);
}

// Draws at `image` what the slot holds before or after the transfer.
static void draw(struct worker *w, const struct message *m, uint8_t *image, bool is_after) {
  memset(image, POISON, m->span);
  bool is_source = (is_read(m->op) || is_atomic(m->op)) == !host;
  if (!is_source && !is_after) return;
  for (size_t at = 0; at < m->size; at += 8) {
    uint64_t word = is_atomic(m->op) && is_after && !host ? atomic_after(m) : mix(m->seed + at);
    memcpy(w->stream + GRH_BYTES + at, &word, 8);
  }
  const uint8_t *from = w->stream + GRH_BYTES - headroom();
  uint32_t header_left = headroom();
  for (int i = 0; i < m->list_length; i++) {
    size_t offset = m->list[i].addr - (uintptr_t)m->slot;
    uint32_t length = m->list[i].length, header = length < header_left ? length : header_left;
    memcpy(image + offset, from, length);
    memmove(image + offset, m->slot + offset, header);
    header_left -= header;
    from += length;
  }
}

static void prepare(struct worker *w, struct message *m) {
  draw(w, m, m->slot, false);
  if (host || !takes_receive(m->op)) return;
  struct ibv_recv_wr *bad, wr = {.wr_id = m->seed, .sg_list = m->list, .num_sge = is_send(m->op) ? m->list_length : 0};
  MUST_BE_ZERO(ibv_post_recv(m->lane->qp, &wr, &bad));
}

static void post(struct worker *w, struct message *m) {
  (void)w;
  const struct endpoint *peer = &m->lane->peer;
  uint64_t remote = peer->address + m->index * slot_bytes + GAP;
  struct ibv_send_wr *bad, wr = {.wr_id = m->seed, .sg_list = m->list, .num_sge = m->list_length};
  wr.opcode = m->op->opcode;
  wr.send_flags = IBV_SEND_SIGNALED;
  if (m->op->has_immediate) wr.imm_data = htonl(m->seed);
  if (type == IBV_QPT_UD) {
    wr.wr.ud.ah = m->lane->ah, wr.wr.ud.remote_qpn = peer->qpn, wr.wr.ud.remote_qkey = QKEY;
  } else if (is_atomic(m->op)) {
    bool is_add = wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    wr.wr.atomic.remote_addr = remote, wr.wr.atomic.rkey = peer->rkey;
    wr.wr.atomic.compare_add = is_add ? atomic_operand(m) : atomic_before(m) + !swap_matches(m);
    wr.wr.atomic.swap = is_add ? 0 : atomic_operand(m);
  } else {
    wr.wr.rdma.remote_addr = remote + m->index % 8, wr.wr.rdma.rkey = peer->rkey;
  }
  if (max_inline > 0 && (int)m->size <= max_inline && !is_read(m->op) && !is_atomic(m->op)) wr.send_flags |= IBV_SEND_INLINE;
  MUST_BE_ZERO(ibv_post_send(m->lane->qp, &wr, &bad));
}

static void sleep_until_event(struct lane *lane) {
  struct ibv_cq *cq;
  void *unused;
  if (poll(&(struct pollfd){lane->channel->fd, POLLIN, 0}, 1, 1000 * PATIENCE_SECONDS) == 0) FAIL("no event came");
  MUST(ibv_get_cq_event(lane->channel, &cq, &unused) == 0);
  ibv_ack_cq_events(cq, 1);
  MUST_BE_ZERO(ibv_req_notify_cq(cq, 0));
}

static void complete(struct worker *w, struct message *m) {
  (void)w;
  if (!host && !takes_receive(m->op)) return;
  struct ibv_wc wc;
  int found;
  for (time_t start = time(NULL); (found = ibv_poll_cq(m->lane->cq, 1, &wc)) == 0;) {
    if (time(NULL) - start > PATIENCE_SECONDS) FAIL("a %s of %u bytes did not complete", m->op->name, m->size);
    if (events) sleep_until_event(m->lane);
    else sched_yield();
  }
  MUST(found == 1);
  if (wc.status) FAIL("a %s of %u bytes ended with: %s", m->op->name, m->size, ibv_wc_status_str(wc.status));
  MUST(wc.wr_id == m->seed && wc.qp_num == m->lane->qp->qp_num);
  MUST(wc.opcode == (host ? m->op->completes_as : is_send(m->op) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
  if (host) return;
  MUST(wc.byte_len == m->size + headroom());
  MUST(m->op->has_immediate == !!(wc.wc_flags & IBV_WC_WITH_IMM));
  MUST(!m->op->has_immediate || wc.imm_data == htonl(m->seed));
  MUST(type != IBV_QPT_UD || (wc.src_qp == m->lane->peer.qpn && wc.wc_flags & IBV_WC_GRH));
}

static void verify(struct worker *w, struct message *m) {
  draw(w, m, w->image, true);
  // Nothing tells when an unreliable write has arrived.
  bool may_be_late = !host && type == IBV_QPT_UC && !takes_receive(m->op);
  for (time_t start = time(NULL); memcmp(m->slot, w->image, m->span) != 0; sched_yield()) {
    if (may_be_late && time(NULL) - start < PATIENCE_SECONDS) continue;
    size_t at = 0;
    while (at + 1 < m->span && m->slot[at] == w->image[at]) at++;
    FAIL("after a %s of %u bytes, byte %zu of the slot is %#x and not %#x", m->op->name, m->size, at, m->slot[at], w->image[at]);
  }
  messages_checked++;
  bytes_checked += m->size;
}

static void swap_with_peer(int socket, const void *mine, void *theirs, size_t size) {
  if (send(socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size || recv(socket, theirs, size, MSG_WAITALL) != (ssize_t)size)
    FAIL("the peer has gone");
}

// A barrier, which also gives both sides the client's `word`.
static bool meet(struct worker *w, bool word) {
  bool theirs;
  swap_with_peer(w->socket, &word, &theirs, 1);
  return host ? word : theirs;
}

static void for_each_message(struct worker *w, struct message round, void (*step)(struct worker *, struct message *)) {
  for (int lane = 0; lane < w->lane_count; lane++) {
    for (int index = 0; index < depth; index++) {
      struct message m = {round.op, round.size, mix(round.seed + lane * depth + index), &w->lanes[lane], index, .span = 0};
      m.slot = (uint8_t *)m.lane->mr->addr + index * slot_bytes;
      lay_out(&m);
      step(w, &m);
    }
  }
}

static void run_round(struct worker *w, struct message round) {
  for_each_message(w, round, prepare);
  meet(w, true);
  if (host) for_each_message(w, round, post);
  for_each_message(w, round, complete);
  meet(w, true);
  for_each_message(w, round, verify);
}

static void connect_lane(struct lane *lane, int socket) {
  struct ibv_device_attr device;
  struct ibv_port_attr port_attributes;
  struct endpoint own = {.address = (uintptr_t)lane->mr->addr, .rkey = lane->mr->rkey, .qpn = lane->qp->qp_num};
  MUST_BE_ZERO(ibv_query_device(context, &device));
  MUST_BE_ZERO(ibv_query_port(context, 1, &port_attributes));
  MUST(ibv_query_gid(context, 1, gid_index, &own.gid) == 0);
  // The sequence numbers wrap around early on.
  own.psn = 0xffffff - own.qpn % 50;
  own.mtu = mtu ? (uint32_t)__builtin_ctz(mtu / 128) : port_attributes.active_mtu;
  own.read_depth = device.max_qp_rd_atom < 4 ? device.max_qp_rd_atom : 4;
  const struct endpoint *peer = &lane->peer;
  swap_with_peer(socket, &own, &lane->peer, sizeof own);

  uint8_t read_depth = own.read_depth < peer->read_depth ? own.read_depth : peer->read_depth;
  struct ibv_qp_attr a = {
      .port_num = 1, .qkey = QKEY, .qp_access_flags = remote_access, .path_mtu = own.mtu < peer->mtu ? own.mtu : peer->mtu,
      .dest_qp_num = peer->qpn, .rq_psn = peer->psn, .sq_psn = own.psn, .max_dest_rd_atomic = read_depth,
      .max_rd_atomic = read_depth, .min_rnr_timer = 12, .timeout = timeout, .retry_cnt = 7, .rnr_retry = 7,
      .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = peer->gid, .sgid_index = gid_index, .hop_limit = 64}}};
  bool is_ud = type == IBV_QPT_UD, is_rc = type == IBV_QPT_RC;
  const int masks[] = {
      [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
      [IBV_QPS_RTR] = (is_ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                      (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
      [IBV_QPS_RTS] = IBV_QP_SQ_PSN | (is_rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0)};
  for (a.qp_state = IBV_QPS_INIT; a.qp_state <= IBV_QPS_RTS; a.qp_state++)
    MUST_BE_ZERO(ibv_modify_qp(lane->qp, &a, IBV_QP_STATE | masks[a.qp_state]));
  if (is_ud) MUST(lane->ah = ibv_create_ah(pd, &a.ah_attr));
}

static void open_lane(struct lane *lane) {
  void *memory;
  MUST_BE_ZERO(posix_memalign(&memory, 4096, depth * slot_bytes));
  MUST(lane->mr = ibv_reg_mr(pd, memory, depth * slot_bytes, IBV_ACCESS_LOCAL_WRITE | remote_access));
  if (events) MUST(lane->channel = ibv_create_comp_channel(context));
  MUST(lane->cq = ibv_create_cq(context, 2 * depth, NULL, lane->channel, 0));
  if (events) MUST_BE_ZERO(ibv_req_notify_cq(lane->cq, 0));
  struct ibv_qp_init_attr init = {.send_cq = lane->cq, .recv_cq = lane->cq, .qp_type = type, .cap = {depth, depth, sges, sges, max_inline}};
  MUST(lane->qp = ibv_create_qp(pd, &init));
}

static void close_lane(struct lane *lane) {
  struct ibv_wc surplus;
  void *memory = lane->mr->addr;
  MUST(ibv_poll_cq(lane->cq, 1, &surplus) == 0);
  MUST_BE_ZERO(ibv_destroy_qp(lane->qp));
  if (lane->ah) MUST_BE_ZERO(ibv_destroy_ah(lane->ah));
  MUST_BE_ZERO(ibv_destroy_cq(lane->cq));
  if (lane->channel) MUST_BE_ZERO(ibv_destroy_comp_channel(lane->channel));
  MUST_BE_ZERO(ibv_dereg_mr(lane->mr));
  free(memory);
}

static bool input_has_ended(void) { return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0; }

static void *work(void *argument) {
  struct worker *w = argument;
  w->lane_count = (qps + threads - 1 - w->number) / threads;
  MUST((w->lanes = calloc(w->lane_count, sizeof *w->lanes)) && (w->stream = malloc(slot_bytes)) && (w->image = malloc(slot_bytes)));
  for (int i = 0; i < w->lane_count; i++) open_lane(&w->lanes[i]), connect_lane(&w->lanes[i], w->socket);
  if (w->number == 0) puts("connected"), fflush(stdout);
  uint64_t seed = w->number;
  // The last meeting keeps both sides there until the other has had all its acknowledgements.
  for (int i = 0; meet(w, iterations ? i < iterations : i == 0 || !input_has_ended()); i++)
    for (int o = 0; o < operation_count; o++)
      for (int s = 0; s < (is_atomic(operations[o]) ? 1 : size_count); s++)
        run_round(w, (struct message){operations[o], is_atomic(operations[o]) ? 8 : sizes[s], seed = mix(seed), .span = 0});
  for (int i = 0; i < w->lane_count; i++) close_lane(&w->lanes[i]);
  return NULL;
}

static int next_connection(void) {
  static int listener = -1;
  int fd, yes = 1;
  if (host) {
    struct addrinfo *found;
    if (getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found)) FAIL("cannot resolve %s", host);
    MUST((fd = socket(found->ai_family, SOCK_STREAM, 0)) >= 0 && connect(fd, found->ai_addr, found->ai_addrlen) == 0);
    freeaddrinfo(found);
  } else {
    if (listener < 0) {
      struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(atoi(port))};
      MUST((listener = socket(AF_INET6, SOCK_STREAM, 0)) >= 0);
      setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
      MUST(bind(listener, (struct sockaddr *)&any, sizeof any) == 0 && listen(listener, threads) == 0);
    }
    MUST((fd = accept(listener, NULL, NULL)) >= 0);
  }
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  return fd;
}

static void refuse_options(void) { fputs(USAGE, stderr), exit(2); }

static void parse_lists(char *names, char *numbers) {
  for (char *name; (name = strsep(&names, ","));) {
    int i = 0;
    while (i < COUNT(OPERATIONS) && strcmp(OPERATIONS[i].name, name)) i++;
    if (i == COUNT(OPERATIONS) || operation_count == MAX_LIST) refuse_options();
    operations[operation_count++] = &OPERATIONS[i];
    remote_access |= OPERATIONS[i].access;
  }
  size_t largest = 8;
  for (char *number; (number = strsep(&numbers, ",")); size_count++) {
    if (size_count == MAX_LIST) refuse_options();
    if ((sizes[size_count] = atol(number)) > largest) largest = sizes[size_count];
  }
  slot_bytes = (largest + GRH_BYTES + (sges + 2) * GAP + 63) & ~63ul;
}

static void parse_options(int count, char **words) {
  int *const numbers[] = {&gid_index, &iterations, &depth, &sges, &qps, &threads, &max_inline, &mtu, &timeout};
  const struct option options[] = {
      {"gid", 1, 0, 0},    {"iterations", 1, 0, 0}, {"depth", 1, 0, 0},   {"sges", 1, 0, 0},    {"qps", 1, 0, 0},
      {"threads", 1, 0, 0}, {"inline", 1, 0, 0},    {"mtu", 1, 0, 0},     {"timeout", 1, 0, 0}, {"port", 1, 0, 'p'},
      {"type", 1, 0, 't'}, {"ops", 1, 0, 'o'},      {"sizes", 1, 0, 's'}, {"events", 0, 0, 'e'}, {0}};
  char send[] = "send", usual[] = "0,1,1000,4097,65536", small[] = "0,1,1000", *names = send, *size_list = NULL;
  for (int letter, index; (letter = getopt_long(count, words, "", options, &index)) != -1;) {
    if (letter == 0) *numbers[index] = atoi(optarg);
    else if (letter == 'p') port = optarg;
    else if (letter == 'o') names = optarg;
    else if (letter == 's') size_list = optarg;
    else if (letter == 'e') events = true;
    else if (letter == 't' && !strcmp(optarg, "rc")) type = IBV_QPT_RC;
    else if (letter == 't' && !strcmp(optarg, "uc")) type = IBV_QPT_UC;
    else if (letter == 't' && !strcmp(optarg, "ud")) type = IBV_QPT_UD;
    else refuse_options();
  }
  if (sges < 1 || sges > MAX_LIST || depth < 1 || threads < 1 || threads > qps) refuse_options();
  host = words[optind];
  parse_lists(names, size_list ? size_list : type == IBV_QPT_UD ? small : usual);
}

int main(int count, char **words) {
  parse_options(count, words);
  struct ibv_device **devices = ibv_get_device_list(NULL);
  if (!devices || !devices[0]) FAIL("there is no RDMA device");
  MUST((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
  struct worker workers[threads];
  for (int i = 0; i < threads; i++) workers[i] = (struct worker){.socket = next_connection(), .number = i};
  for (int i = 0; i < threads; i++) MUST_BE_ZERO(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
  for (int i = 0; i < threads; i++) pthread_join(workers[i].thread, NULL);
  MUST_BE_ZERO(ibv_dealloc_pd(pd));
  MUST(ibv_close_device(context) == 0);
  ibv_free_device_list(devices);
  printf("checked %lu messages, %lu bytes\n", messages_checked, bytes_checked);
  return 0;
}
