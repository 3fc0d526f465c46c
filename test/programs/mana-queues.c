// Drives stock libmana on queue pairs that are connected to themselves, and looks into its queues. Link with -rdynamic.
//   mana-queues series FILE   posts what its input lists, and after each batch appends the queues' bytes to FILE
//   mana-queues malformed | failure | full | overrun | idle
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define FIRST_PSN 0xffff00
#define MAX_BATCH 16
#define MAX_SGE 7

struct queue {
  unsigned char *bytes;
  size_t size;
};

// In the order in which the provider makes them, after its two shadows.
enum { SENDS = 2, READS = 4, RECEIVES = 5, MOST_QUEUES = 8 };

static struct queue queues[MOST_QUEUES];
static int queue_count;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static char memory[65536];

// The provider calls this for each buffer that it maps, which tells us where they are.
int ibv_dontfork_range(void *base, size_t size) {
  if (queue_count < MOST_QUEUES) queues[queue_count++] = (struct queue){base, size};
  return 0;
}

static void connect_to_itself(struct ibv_qp *qp) {
  struct ibv_qp_attr a = {.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
                          .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN,
                          .max_dest_rd_atomic = 16, .max_rd_atomic = 16, .min_rnr_timer = 12, .timeout = 14,
                          .retry_cnt = 7, .rnr_retry = 7, .ah_attr = {.is_global = 1, .port_num = 1, .grh.sgid_index = 1}};
  const int masks[] = {
      [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
      [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
  MUST(!ibv_query_gid(pd->context, 1, 1, &a.ah_attr.grh.dgid));
  for (a.qp_state = IBV_QPS_RESET; a.qp_state <= IBV_QPS_RTS; a.qp_state++) MUST(!ibv_modify_qp(qp, &a, IBV_QP_STATE | masks[a.qp_state]));
}

static struct ibv_qp *make_qp(unsigned depth) {
  struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {depth, depth, MAX_SGE, MAX_SGE, 0}};
  queue_count = 0;
  struct ibv_qp *qp = ibv_create_qp(pd, &init);
  MUST(qp);
  connect_to_itself(qp);
  return qp;
}

static struct ibv_wc next_completion(void) {
  struct ibv_wc wc;
  int found;
  while ((found = ibv_poll_cq(cq, 1, &wc)) == 0) {}
  MUST(found == 1);
  return wc;
}

static void print_completions(int count) {
  while (count-- > 0) {
    struct ibv_wc wc = next_completion();
    printf("%lu: %s\n", wc.wr_id, ibv_wc_status_str(wc.status));
  }
}

// Every element is the 8 bytes at `offset`. A write or read uses the start of the region as its remote end.
static int post(struct ibv_qp *qp, uint64_t id, enum ibv_wr_opcode opcode, unsigned flags, uint32_t rkey, int count, int offset) {
  struct ibv_sge list[MAX_SGE];
  for (int i = 0; i < count; i++) list[i] = (struct ibv_sge){(uintptr_t)memory + offset, 8, mr->lkey};
  struct ibv_send_wr *bad, wr = {.wr_id = id, .sg_list = list, .num_sge = count, .opcode = opcode, .send_flags = flags,
                                 .wr.rdma = {(uintptr_t)memory, rkey}};
  return ibv_post_send(qp, &wr, &bad);
}

static void post_write(struct ibv_qp *qp, uint64_t id) { MUST(!post(qp, id, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, mr->rkey, 1, 64)); }

static void post_receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge *list, int count) {
  struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = list, .num_sge = count};
  MUST(!ibv_post_recv(qp, &wr, &bad));
}

static unsigned read_number(void) {
  unsigned number;
  MUST(scanf("%u", &number) == 1);
  return number;
}

static int read_list(struct ibv_sge *list) {
  int count = read_number();
  for (int i = 0; i < count; i++) {
    list[i] = (struct ibv_sge){(uintptr_t)memory + read_number(), 0, mr->lkey};
    list[i].length = read_number();
  }
  return count;
}

// A batch is a count of receives and their lists, then a count of requests, each with its opcode, flags, immediate
// data, remote offset and list. A list is a count, then offsets and lengths.
static void post_series(const char *path) {
  FILE *out = fopen(path, "w");
  struct ibv_qp *qp = make_qp(MAX_BATCH);
  printf("{\"address\": %lu, \"lkey\": %u, \"rkey\": %u}\n", (uintptr_t)memory, mr->lkey, mr->rkey);
  for (int awaited; scanf("%d", &awaited) == 1;) {
    struct ibv_sge lists[MAX_BATCH][MAX_SGE];
    struct ibv_send_wr *bad, chain[MAX_BATCH];
    for (int i = 0; i < awaited; i++) post_receive(qp, 0, lists[0], read_list(lists[0]));
    for (int i = 0, count = read_number(); i < count; i++) {
      chain[i] = (struct ibv_send_wr){.next = i + 1 < count ? &chain[i + 1] : NULL, .sg_list = lists[i], .opcode = read_number()};
      chain[i].send_flags = read_number();
      chain[i].imm_data = htobe32(read_number());
      chain[i].wr.rdma.remote_addr = (uintptr_t)memory + read_number();
      chain[i].wr.rdma.rkey = mr->rkey;
      chain[i].num_sge = read_list(lists[i]);
      awaited += (chain[i].send_flags & IBV_SEND_SIGNALED) != 0;
    }
    MUST(!ibv_post_send(qp, chain, &bad));
    const int shown[] = {SENDS, READS, RECEIVES};
    for (int i = 0; i < 3; i++) MUST(fwrite(queues[shown[i]].bytes, queues[shown[i]].size, 1, out) == 1);
    while (awaited-- > 0) MUST(next_completion().status == IBV_WC_SUCCESS);
  }
  MUST(!fclose(out));
}

// A receive is read only when a message needs it, so there is time to spoil it.
static void spoil_receive(void) {
  struct ibv_qp *bystander = make_qp(4), *qp = make_qp(4);
  post_receive(qp, 1, NULL, 0);
  post_receive(qp, 2, NULL, 0);
  memset(queues[RECEIVES].bytes, 0xff, 32);
  MUST(!post(qp, 3, IBV_WR_SEND, IBV_SEND_SIGNALED, 0, 0, 0));
  print_completions(3);
  post_write(bystander, 4);
  print_completions(1);
}

static void fail_and_reconnect(void) {
  struct ibv_qp *qp = make_qp(8);
  for (int round = 0; round < 2; round++) {
    post_receive(qp, 5, NULL, 0);
    post_receive(qp, 6, NULL, 0);
    MUST(!post(qp, 1, IBV_WR_RDMA_WRITE, 0, mr->rkey, 1, 64));
    post_write(qp, 2);
    MUST(!post(qp, 3, IBV_WR_RDMA_READ, 0, mr->rkey, 1, sizeof memory));
    post_write(qp, 4);
    print_completions(5);
    connect_to_itself(qp);
  }
}

// With more requests than it asked room for, a read finds the send queue full after its list has been posted.
static void retry_refused_read(void) {
  struct ibv_qp *qp = make_qp(24);
  for (int i = 0; i < 25; i++) MUST(!post(qp, 0, IBV_WR_RDMA_WRITE, 0, mr->rkey, MAX_SGE, 64));
  post_write(qp, 1);
  MUST(post(qp, 2, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, mr->rkey, 1, 1000));
  print_completions(1);
  strcpy(memory, "wanted");
  MUST(!post(qp, 3, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, mr->rkey, 1, 2000));
  print_completions(1);
  printf("refused read: \"%s\", second read: \"%s\"\n", memory + 1000, memory + 2000);
}

static void overrun(void) {
  queue_count = 0;
  cq = ibv_create_cq(pd->context, 64, NULL, NULL, 0);
  volatile unsigned char *last_of_first_entry = queues[0].bytes + 63;
  struct ibv_qp *qp = make_qp(128);
  for (int i = 0; i < 65; i++) post_write(qp, i);
  while (*last_of_first_entry >> 5 != 2) {}
  struct ibv_wc wc;
  printf("poll gives %d\n", ibv_poll_cq(cq, 1, &wc));
}

// Leaves a receive posted until the device fails. What is posted then to another queue pair must fail too.
static void poll_idly(void) {
  struct ibv_qp *qp = make_qp(4), *other = make_qp(4);
  // The queues and the completion queue wrap.
  for (int round = 0; round < 200; round++) post_write(other, 0), next_completion();
  struct ibv_sge element = {(uintptr_t)memory, 777, mr->lkey};
  post_write(qp, 1);
  post_receive(qp, 2, &element, 1);
  print_completions(1);
  fflush(stdout);
  struct ibv_async_event event;
  print_completions(1);
  MUST(!ibv_get_async_event(pd->context, &event));
  printf("%s\n", ibv_event_type_str(event.event_type));
  struct ibv_send_wr *bad, second = {.wr_id = 4, .opcode = IBV_WR_SEND}, first = {.wr_id = 3, .next = &second, .opcode = IBV_WR_SEND};
  MUST(!ibv_post_send(other, &first, &bad));
  print_completions(2);
  struct ibv_wc wc;
  MUST(ibv_poll_cq(cq, 1, &wc) == 0);
}

int main(int count, char **words) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  MUST(count > 1 && devices && devices[0]);
  struct ibv_context *context = ibv_open_device(devices[0]);
  MUST(context && (pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 64, NULL, NULL, 0)));
  MUST(mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
  if (!strcmp(words[1], "series")) post_series(words[2]);
  else if (!strcmp(words[1], "malformed")) spoil_receive();
  else if (!strcmp(words[1], "failure")) fail_and_reconnect();
  else if (!strcmp(words[1], "full")) retry_refused_read();
  else if (!strcmp(words[1], "overrun")) overrun();
  else poll_idly();
}
