// Clients that take all that a NIC has of something, say "ready", and exit without freeing it when standard input ends.
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include "loop.h"

static void linger(void) {
  say("ready");
  while (getchar() != EOF) {}
}

static struct ibv_qp *qps[16384];

static int make_qps(int count) {
  struct loop l = open_loop(open_context());
  for (int i = 0; i < count; i++) {
    struct ibv_qp_init_attr init = {.send_cq = ibv_create_cq(l.context, 4, NULL, NULL, 0), .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
    MUST((init.recv_cq = init.send_cq) && (qps[i] = ibv_create_qp(l.pd, &init)));
  }
  return count;
}

static void queue_pairs(char **words) { make_qps(atoi(words[0])), linger(); }

static void connected(char **words) {
  for (int i = 0, count = make_qps(atoi(words[0])); i < count; i++) connect_qp(qps[i], qps[i ^ 1]->qp_num);
  linger();
}

static void regions(char **words) {
  struct loop l = open_loop(open_context());
  for (int left = atoi(words[0]); left > 0; left--) MUST(ibv_reg_mr(l.pd, l.memory, HALF, ALL_ACCESS));
  linger();
}

// One region over so many mappings.
static void mappings(char **words) {
  struct loop l = open_loop(open_context());
  size_t page = getpagesize(), pages = atoi(words[0]);
  char *memory = mmap(NULL, pages * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t i = 0; i < pages; i += 2) MUST(mprotect(memory + i * page, page, PROT_READ | PROT_WRITE) == 0);
  MUST(ibv_reg_mr(l.pd, memory, pages * page, 0));
  linger();
}

static void ids(char **words) {
  struct rdma_event_channel *channel = rdma_create_event_channel();
  struct rdma_cm_id *id;
  for (int left = atoi(words[0]); left > 0; left--) MUST(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
  linger();
}

static void channels(char **words) {
  struct ibv_context *context = open_context();
  for (int left = atoi(words[0]); left > 0; left--) MUST(ibv_create_comp_channel(context));
  linger();
}

MAIN(SCENARIO(queue_pairs), SCENARIO(connected), SCENARIO(regions), SCENARIO(mappings), SCENARIO(ids), SCENARIO(channels))
