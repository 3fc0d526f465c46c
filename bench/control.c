// usage: control open|register|queue-pair|connection COUNT ADDRESS
// Prints the mean microseconds for making one such thing and destroying it again.
#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(x) ((x) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #x, errno), exit(1)))

static struct ibv_device *device;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC, .cap = {16, 16, 1, 1, 0}};
static struct rdma_event_channel *servers, *clients;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void open_device(void) {
  struct ibv_context *opened = ibv_open_device(device);
  CHECK(opened && !ibv_close_device(opened));
}

static void register_memory(void) {
  static char buffer[65536];
  struct ibv_mr *region = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
  CHECK(region && !ibv_dereg_mr(region));
}

static void connect_queue_pair(void) {
  static struct ibv_qp_attr to = {.port_num = 1, .path_mtu = IBV_MTU_1024, .timeout = 14, .retry_cnt = 7,
                                  .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}}};
  static struct ibv_qp *peer;
  if (!peer) CHECK((peer = ibv_create_qp(pd, &shape)) && !ibv_query_gid(context, 1, 1, &to.ah_attr.grh.dgid));
  struct ibv_qp *qp = ibv_create_qp(pd, &shape);
  CHECK(qp);
  to.dest_qp_num = peer->qp_num;
  to.qp_state = IBV_QPS_INIT;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  to.qp_state = IBV_QPS_RTR;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  to.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                    IBV_QP_MAX_QP_RD_ATOMIC));
  CHECK(!ibv_destroy_qp(qp));
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
  struct rdma_cm_event *event;
  CHECK(!rdma_get_cm_event(channel, &event) && event->event == type);
  struct rdma_cm_id *id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

static void make_connection(void) {
  struct rdma_cm_id *client;
  CHECK(!rdma_create_id(clients, &client, NULL, RDMA_PS_TCP));
  CHECK(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 1000) && await(clients, RDMA_CM_EVENT_ADDR_RESOLVED));
  CHECK(!rdma_resolve_route(client, 1000) && await(clients, RDMA_CM_EVENT_ROUTE_RESOLVED));
  CHECK(!rdma_create_qp(client, pd, &shape) && !rdma_connect(client, NULL));
  struct rdma_cm_id *server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(!rdma_create_qp(server, pd, &shape) && !rdma_accept(server, NULL));
  CHECK(await(clients, RDMA_CM_EVENT_ESTABLISHED) && await(servers, RDMA_CM_EVENT_ESTABLISHED));
  CHECK(!rdma_disconnect(client) && await(servers, RDMA_CM_EVENT_DISCONNECTED));
  CHECK(!rdma_disconnect(server) && await(clients, RDMA_CM_EVENT_DISCONNECTED));
  rdma_destroy_qp(client);
  rdma_destroy_qp(server);
  CHECK(!rdma_destroy_id(client) && !rdma_destroy_id(server));
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **words) {
  const struct { const char *name; void (*take)(void); } steps[] = {
      {"open", open_device}, {"register", register_memory}, {"queue-pair", connect_queue_pair}, {"connection", make_connection}};
  struct rdma_cm_id *listener;
  CHECK(count == 4 && inet_pton(AF_INET, words[3], &address.sin_addr));
  CHECK((servers = rdma_create_event_channel()) && (clients = rdma_create_event_channel()));
  CHECK(!rdma_create_id(servers, &listener, NULL, RDMA_PS_TCP) && !rdma_bind_addr(listener, (struct sockaddr *)&address));
  CHECK(!rdma_listen(listener, 1) && (context = listener->verbs) && (pd = ibv_alloc_pd(context)));
  CHECK(shape.send_cq = shape.recv_cq = ibv_create_cq(context, 64, NULL, NULL, 0));
  address.sin_port = rdma_get_src_port(listener);
  device = context->device;
  // The first queue pair of a new daemon waits for its warm-up, which is no cost of any step.
  connect_queue_pair();
  for (size_t index = 0; index < sizeof steps / sizeof *steps; index++) {
    if (strcmp(steps[index].name, words[1])) continue;
    double start = microseconds();
    for (int left = atoi(words[2]); left > 0; left--) steps[index].take();
    return printf("%.1f\n", (microseconds() - start) / atoi(words[2])) < 0;
  }
  return 2;
}
