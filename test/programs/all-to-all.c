// usage: all-to-all FILE FIRST COUNT RANKS STEPS TIMEOUT RETRIES
// Runs COUNT of RANKS spinning ranks, which meet in FILE. In each step, every rank writes, reads, adds and sends to every
// other, up to 64 KiB at a time, and checks what it gets. With STEPS of 0 they go on until standard input ends at rank 0.
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "loop.h"

enum { MOST_RANKS = 32, BYTES = 65536, OPERATIONS = 4 };

struct slot {
  unsigned char source[BYTES], written[BYTES], read[BYTES], received[BYTES];
  uint64_t counter, fetched;
};

static struct {
  _Atomic int arrivals, last_step;
  struct {
    union ibv_gid gid;
    uint32_t qpns[MOST_RANKS], rkey;
    struct slot *slots;
  } ranks[MOST_RANKS];
} *shared;

static int ranks, me;
static struct slot slots[MOST_RANKS];
static struct ibv_qp *qps[MOST_RANKS];
static struct ibv_mr *mr;

static void barrier(void) {
  static int rounds;
  rounds++;
  for (shared->arrivals++; shared->arrivals < rounds * ranks;) usleep(200);
}

static void connect_to(int peer, int timeout, int retries) {
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC,
                          .path_mtu = IBV_MTU_1024, .dest_qp_num = shared->ranks[peer].qpns[me], .max_rd_atomic = 4,
                          .max_dest_rd_atomic = 4, .timeout = timeout, .retry_cnt = retries, .min_rnr_timer = 12,
                          .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = shared->ranks[peer].gid, .sgid_index = 1, .hop_limit = 1}}};
  MUST(ibv_modify_qp(qps[peer], &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  a.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(qps[peer], &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
  a.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(qps[peer], &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static unsigned char byte_of(int from, int to, int step) { return from * 37 + to * 11 + step; }

static void prepare(int peer, int step) {
  memset(slots[peer].source, byte_of(me, peer, step), BYTES);
  struct ibv_sge sge = {(uintptr_t)slots[peer].received, BYTES, mr->lkey};
  struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
  MUST(ibv_post_recv(qps[peer], &wr, &bad) == 0);
}

static void post(int peer, uint32_t length) {
  struct slot *own = &slots[peer], *far = &shared->ranks[peer].slots[me];
  uint32_t lkey = mr->lkey, rkey = shared->ranks[peer].rkey;
  struct ibv_sge source = {(uintptr_t)own->source, length, lkey}, read = {(uintptr_t)own->read, length, lkey},
                 fetched = {(uintptr_t)&own->fetched, 8, lkey};
  struct ibv_send_wr *bad, wrs[OPERATIONS] = {
      {.sg_list = &source, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)far->written, rkey}},
      {.sg_list = &read, .opcode = IBV_WR_RDMA_READ, .wr.rdma = {(uintptr_t)far->source, rkey}},
      {.sg_list = &fetched, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {(uintptr_t)&far->counter, 1, 0, rkey}},
      {.sg_list = &source, .opcode = IBV_WR_SEND}};
  for (int i = 0; i < OPERATIONS; i++) wrs[i].num_sge = 1, wrs[i].next = i + 1 < OPERATIONS ? &wrs[i + 1] : NULL;
  MUST(ibv_post_send(qps[peer], wrs, &bad) == 0);
}

static void check(int peer, int step, uint32_t length) {
  struct slot *own = &slots[peer];
  unsigned char byte = byte_of(peer, me, step);
  for (uint32_t i = 0; i < length; i++) MUST(own->written[i] == byte && own->read[i] == byte && own->received[i] == byte);
  MUST(own->fetched == (uint64_t)step - 1);
}

#define EACH_PEER(peer) for (int peer = 0; peer < ranks; peer++) if (peer != me)

static void run_rank(int steps, int timeout, int retries) {
  struct ibv_context *context = open_context();
  struct ibv_pd *pd = ibv_alloc_pd(context);
  struct ibv_cq *cq = ibv_create_cq(context, 256, NULL, NULL, 0);
  MUST(pd && cq && (mr = ibv_reg_mr(pd, slots, sizeof slots, ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC)));
  MUST(ibv_query_gid(context, 1, 1, &shared->ranks[me].gid) == 0);
  shared->ranks[me].rkey = mr->rkey;
  shared->ranks[me].slots = slots;
  EACH_PEER(peer) {
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {8, 8, 1, 1, 0}, .sq_sig_all = 1};
    MUST(qps[peer] = ibv_create_qp(pd, &init));
    shared->ranks[me].qpns[peer] = qps[peer]->qp_num;
  }
  barrier();
  EACH_PEER(peer) connect_to(peer, timeout, retries);
  for (int step = 1;; step++) {
    uint32_t length = BYTES >> (step - 1) % 4 * 4;
    EACH_PEER(peer) prepare(peer, step);
    if (me == 0 && (steps ? step == steps : poll(&(struct pollfd){.events = POLLIN}, 1, 0) > 0)) shared->last_step = step;
    barrier();
    EACH_PEER(peer) post(peer, length);
    for (int left = (OPERATIONS + 1) * (ranks - 1); left > 0; left--) {
      struct ibv_wc wc;
      while (ibv_poll_cq(cq, 1, &wc) == 0) {}
      if (wc.status) fprintf(stderr, "rank %d, step %d: %s\n", me, step, ibv_wc_status_str(wc.status)), exit(1);
    }
    barrier();
    EACH_PEER(peer) check(peer, step, length);
    if (me == 0 && step == 1) say("running");
    if (step == shared->last_step) return;
  }
}

int main(int count, char **words) {
  MUST(count == 8 && (ranks = atoi(words[4])) <= MOST_RANKS);
  int file = open(words[1], O_RDWR | O_CREAT, 0600), status;
  MUST(file >= 0 && ftruncate(file, sizeof *shared) == 0);
  MUST((shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) != MAP_FAILED);
  for (me = atoi(words[2]); me < atoi(words[2]) + atoi(words[3]); me++) {
    if (fork() > 0) continue;
    alarm(100);
    run_rank(atoi(words[5]), atoi(words[6]), atoi(words[7]));
    return 0;
  }
  while (wait(&status) > 0) MUST(status == 0);
}
