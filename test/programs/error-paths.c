// Programs whose error paths have a crash, a hang and a leak, for a sweep to find.
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fputs("gave up on " #condition "\n", stderr), exit(1)))

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char **volatile names_of_requests;
static char memory[64];

// A second try forgets the first one's domain.
static void leaky_set_up(void) {
  for (int tries = 0; tries < 2 && !cq; tries++) {
    CHECK(pd = ibv_alloc_pd(context));
    cq = ibv_create_cq(context, 8, NULL, NULL, 0);
  }
  CHECK(cq);
}

// It keeps the lock if it fails.
static struct ibv_mr *locked_register(void) {
  pthread_mutex_lock(&lock);
  struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
  if (mr) pthread_mutex_unlock(&lock);
  return mr;
}

static void careless_poll(void) {
  struct ibv_wc wc;
  while (ibv_poll_cq(cq, 1, &wc) == 0) usleep(1000);
  if (wc.status == IBV_WC_GENERAL_ERR) puts(*names_of_requests); // The crash.
  CHECK(wc.status == IBV_WC_SUCCESS);
}

static void connect_to_itself(struct ibv_qp *qp) {
  struct ibv_qp_attr to = {.port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 14, .rnr_retry = 7,
                           .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}}};
  const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
  CHECK(ibv_query_gid(context, 1, 1, &to.ah_attr.grh.dgid) == 0);
  for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; to.qp_state++)
    CHECK(ibv_modify_qp(qp, &to, IBV_QP_STATE | masks[to.qp_state - IBV_QPS_INIT]) == 0);
}

static void alone(void) {
  leaky_set_up();
  struct ibv_mr *mr = locked_register() ?: locked_register();
  struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {2, 2, 1, 1, 0}, .sq_sig_all = 1});
  CHECK(mr && qp);
  connect_to_itself(qp);
  struct ibv_sge whole = {(uintptr_t)memory, sizeof memory, mr->lkey};
  for (int round = 0; round < 2; round++) {
    CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &whole, .num_sge = 1}, &(struct ibv_recv_wr *){0}) == 0);
    CHECK(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &(struct ibv_send_wr *){0}) == 0);
    careless_poll();
    careless_poll();
  }
  ibv_destroy_qp(qp);
}

// Only the sanitizer sees that the flushed receives do not fit.
static void overrun(void) {
  CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 1, NULL, NULL, 0)));
  struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, 64, 1, 1, 0}});
  connect_to_itself(qp);
  for (int i = 0; i < 64; i++) ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0});
  ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
  ibv_destroy_qp(qp);
  exit(1);
}

static void tidy(void) {
  if (!(pd = ibv_alloc_pd(context))) overrun();
  CHECK(cq = ibv_create_cq(context, 1, NULL, NULL, 0));
  ibv_destroy_cq(cq);
  ibv_dealloc_pd(pd);
}

static void on_crash(int number) { _exit(number); }

// As many servers do, it handles its crashes itself.
static void serve(int fd, struct sockaddr *address) {
  CHECK(bind(fd, address, sizeof(struct sockaddr_in)) == 0 && listen(fd, 1) == 0);
  printf("domain %u\n", ibv_alloc_pd(context)->handle);
  fflush(stdout);
  CHECK(accept(fd, NULL, NULL) >= 0);
}

static int overflow(int depth) { return depth < 0 ? 0 : overflow(depth + 1) + 1; }

// As a virtual machine does, it takes a SIGSEGV and goes on.
static char *volatile guard;
static void on_guard(int number) {
  if (!guard || mprotect(guard, 1, PROT_WRITE)) _exit(number);
  guard = NULL;
}

static void call(int fd, struct sockaddr *address) {
  guard = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *guard = 1;
  if (!ibv_alloc_pd(context)) overflow(0);
  CHECK(connect(fd, address, sizeof(struct sockaddr_in)) == 0);
}

int main(int count, char **words) {
  const char *role = count > 1 ? words[1] : "";
  struct sockaddr_in address = {AF_INET, htons(7471), .sin_addr.s_addr = count > 2 ? inet_addr(words[2]) : htonl(INADDR_ANY)};
  if (strcmp(role, "serve") == 0) signal(SIGSEGV, on_crash);
  if (strcmp(role, "call") == 0) signal(SIGSEGV, on_guard);
  struct ibv_device **devices = ibv_get_device_list(NULL);
  CHECK(devices && *devices);
  if (strcmp(role, "serve") == 0) {
    CHECK(context = ibv_open_device(*devices));
    serve(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address);
  } else {
    CHECK(context = ibv_open_device(*devices));
    if (strcmp(role, "call") == 0) call(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address);
    if (strcmp(role, "tidy") == 0) tidy();
    if (strcmp(role, "alone") == 0) alone();
  }
}
