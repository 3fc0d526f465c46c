// The port and its interface. Each scenario changes the network with `ip`, so it needs a namespace of its own, in which
// the NIC has 10.7.0.1 on `near`, and the other end of that veth pair is `far`.
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "loop.h"

static void ip(const char *words) {
  char command[200];
  snprintf(command, sizeof command, "ip %s", words);
  MUST(system(command) == 0);
}

static void expect_event(struct ibv_context *context, enum ibv_event_type type) {
  struct ibv_async_event event;
  MUST(ibv_get_async_event(context, &event) == 0);
  if (event.event_type != type) fprintf(stderr, "got: %s\n", ibv_event_type_str(event.event_type));
  MUST(event.event_type == type && (type == IBV_EVENT_DEVICE_FATAL || event.element.port_num == 1));
  ibv_ack_async_event(&event);
}

static struct ibv_port_attr port_of(struct ibv_context *context) {
  struct ibv_port_attr port;
  MUST(ibv_query_port(context, 1, &port) == 0);
  return port;
}

static union ibv_gid gid_of(const char *address) {
  union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
  MUST(inet_pton(AF_INET, address, gid.raw + 12) == 1 || inet_pton(AF_INET6, address, gid.raw) == 1);
  return gid;
}

static struct ibv_ah_attr path_to(const char *address) {
  return (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {.dgid = gid_of(address), .sgid_index = 1, .hop_limit = 1}};
}

// The errno of RTR. Making an address handle must end the same way, where the device has them.
static int try_path(struct loop *l, const char *address) {
  struct ibv_qp_init_attr init = {.send_cq = l->cq, .recv_cq = l->cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
  struct ibv_qp *qp = ibv_create_qp(l->pd, &init);
  struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_256, .dest_qp_num = 0x99, .ah_attr = path_to(address)};
  MUST(qp && ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  a.qp_state = IBV_QPS_RTR;
  int error = ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  MUST(ibv_destroy_qp(qp) == 0);
  if (strstr(l->context->device->name, "mana")) return error;
  struct ibv_ah *handle = ibv_create_ah(l->pd, &a.ah_attr);
  MUST(error ? !handle && errno == error : handle && ibv_destroy_ah(handle) == 0);
  return error;
}

static struct rdma_cm_id *new_id(void) {
  struct rdma_cm_id *id;
  MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) == 0);
  return id;
}

static int begin_resolving(struct rdma_cm_id *id, const char *address, int milliseconds) {
  struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(7471), .sin_addr = {inet_addr(address)}};
  return rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, milliseconds);
}

static void expect_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status) {
  struct rdma_cm_event *event;
  MUST(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type && event->status == status);
  rdma_ack_cm_event(event);
}

static void follows(char **words) {
  (void)words;
  struct ibv_context *context = open_context();
  bool is_rxe = strstr(context->device->name, "rxe");
  struct loop l = open_loop(context);
  struct ibv_gid_entry entry;

  ip("link set near down");
  MUST(port_of(context).state == IBV_PORT_DOWN && port_of(context).phys_state == 3);
  expect_event(context, IBV_EVENT_PORT_ERR);
  MUST(try_path(&l, "10.7.0.1") == ENETUNREACH);
  ip("link set near name renamed");
  ip("link set renamed up");
  expect_event(context, IBV_EVENT_PORT_ACTIVE);
  MUST(port_of(context).state == IBV_PORT_ACTIVE && port_of(context).phys_state == 5);
  transfer(&l);

  ip("link set far down");
  expect_event(context, IBV_EVENT_PORT_ERR);
  MUST(port_of(context).state == IBV_PORT_DOWN && port_of(context).phys_state == (is_rxe ? 2 : 3));
  transfer(&l);
  ip("link set far up");
  expect_event(context, IBV_EVENT_PORT_ACTIVE);

  MUST(port_of(context).active_mtu == IBV_MTU_1024);
  ip("link set renamed mtu 9000");
  MUST(port_of(context).active_mtu == IBV_MTU_4096);

  ip("address add 10.7.0.5/16 dev renamed");
  ip("address del 10.7.0.1/24 dev renamed");
  MUST(ibv_query_gid_ex(context, 1, 1, &entry, 0) == ENODATA && ibv_query_gid_ex(context, 1, 3, &entry, 0) == ENODATA);
  expect_event(context, IBV_EVENT_GID_CHANGE);
  MUST(try_path(&l, "10.7.0.5") == ENODATA);
  ip("address add 10.7.0.1/24 dev renamed");
  MUST(ibv_query_gid_ex(context, 1, 1, &entry, 0) == 0 && entry.gid.raw[15] == 1);
  expect_event(context, IBV_EVENT_GID_CHANGE);
  transfer(&l);

  ip("link set renamed address 02:00:00:00:00:07");
  expect_event(context, IBV_EVENT_GID_CHANGE);
  ip("link set renamed down");
  expect_event(context, IBV_EVENT_PORT_ERR);
  MUST(post_receive(&l) == 0 && post_send(&l, l.mr) == 0 && next_status(&l) == IBV_WC_RETRY_EXC_ERR);
}

static void deleted(char **words) {
  (void)words;
  struct ibv_context *context = open_context();
  struct loop l = open_loop(context);
  struct rdma_cm_id *id = new_id();
  MUST(begin_resolving(id, "10.7.0.1", 1000) == 0 && post_receive(&l) == 0);
  expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
  ip("link del near");
  expect_event(context, IBV_EVENT_PORT_ERR);
  expect_event(context, IBV_EVENT_GID_CHANGE);
  expect_event(context, IBV_EVENT_DEVICE_FATAL);
  expect_cm_event(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
  MUST(next_status(&l) == IBV_WC_WR_FLUSH_ERR && !ibv_alloc_pd(context) && errno == EIO);
  close_loop(&l);
  while (access(context->device->ibdev_path, F_OK) == 0) usleep(1000);
  int count;
  MUST(ibv_get_device_list(&count) && count == 0);
  MUST(rdma_destroy_id(id) == 0);
}

static void starts_down(char **words) {
  (void)words;
  struct ibv_context *context = open_context();
  MUST(port_of(context).state == IBV_PORT_DOWN);
  ip("link set near up");
  expect_event(context, IBV_EVENT_PORT_ACTIVE);
  struct loop l = open_loop(context);
  transfer(&l);
}

static atomic_bool has_timed_out;

static void *time_out(void *l) {
  MUST(try_path(l, "10.7.0.9") == ETIMEDOUT);
  has_timed_out = true;
  return NULL;
}

// `far` is in another namespace, with 10.7.0.2.
static void resolves(char **words) {
  (void)words;
  struct loop l = open_loop(open_context());
  struct rdma_cm_id *id = new_id(), *late = new_id(), *dropped = new_id();
  MUST(try_path(&l, "10.7.0.2") == 0 && try_path(&l, "127.1.2.3") == 0 && try_path(&l, "10.8.0.1") == ENETUNREACH);
  MUST(begin_resolving(id, "10.8.0.1", 100) == -1 && errno == ENETUNREACH);
  ip("route add 10.8.0.0/24 via 10.7.0.2");
  MUST(try_path(&l, "10.8.0.1") == 0);
  ip("route replace blackhole 10.8.0.0/24");
  MUST(try_path(&l, "10.8.0.1") == ENETUNREACH);

  MUST(begin_resolving(late, "10.7.0.8", 60000) == 0 && begin_resolving(late, "10.7.0.8", 60000) == -1);
  MUST(begin_resolving(dropped, "10.7.0.8", 10) == 0 && rdma_destroy_id(dropped) == 0);
  MUST(begin_resolving(id, "10.7.0.9", 100) == 0);
  pthread_t thread;
  int transfers = 0;
  MUST(pthread_create(&thread, NULL, time_out, &l) == 0);
  for (; !has_timed_out; transfers++) transfer(&l), port_of(l.context), usleep(10000);
  MUST(transfers > 3);
  expect_cm_event(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  MUST(begin_resolving(id, "10.7.0.2", 60000) == 0);
  expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
  ip("neighbour replace 10.7.0.8 lladdr 02:00:00:00:00:08 dev near");
  expect_cm_event(late, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static void reaches(char **words) {
  struct loop l = open_loop(open_context());
  for (; *words; words++) printf("%s\n", strerrorname_np(try_path(&l, *words)));
}

MAIN(SCENARIO(follows), SCENARIO(deleted), SCENARIO(starts_down), SCENARIO(resolves), SCENARIO(reaches))
