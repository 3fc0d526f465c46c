// What Linux's cma.c, cm.c and ucma.c answer. The first argument names the scenario, the second is the NIC's address.
#include <infiniband/ib.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include "cm.h"

#define SET(id, name, type, value) rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_##name, &(type){value}, sizeof(type))

// For ids without a queue pair of librdmacm's.
static struct rdma_conn_param *offering(uint32_t qpn) {
  static struct rdma_conn_param offer = {.responder_resources = 1, .initiator_depth = 1};
  offer.qp_num = qpn;
  return &offer;
}

static struct rdma_cm_id *request(struct rdma_cm_id *listener, struct rdma_cm_id *client, uint32_t qpn) {
  MUST(rdma_connect(client, offering(qpn)) == 0);
  return expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, NULL);
}

static void establish(struct rdma_cm_id *server, struct rdma_cm_id *client, uint32_t qpn) {
  MUST(rdma_accept(server, offering(qpn)) == 0 && rdma_establish(expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, NULL)) == 0);
  expect(server, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
}

static struct rdma_cm_id *new_client(const char *ip) { return route(new_id(RDMA_PS_TCP), ip); }

static struct ibv_qp_attr attributes;

static int ask_for(struct rdma_cm_id *id, enum ibv_qp_state state) {
  int mask;
  attributes.qp_state = state;
  return rdma_init_qp_attr(id, &attributes, &mask);
}

static void states(char **arguments) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *client = new_id(RDMA_PS_TCP);
  REFUSED(rdma_listen(listener, 4), EINVAL);
  REFUSED(rdma_bind_addr(listener, at("192.0.2.77", 0)), EINVAL);
  MUST(rdma_resolve_addr(client, NULL, at(arguments[0], PORT), 1000) == 0);
  REFUSED(rdma_resolve_route(expect(client, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL), 0), EINVAL);
  MUST(rdma_resolve_route(client, 1) == 0 && ask_for(expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL), IBV_QPS_RTS) == 0);
  REFUSED(rdma_disconnect(client), EINVAL);
  REFUSED(rdma_reject(client, NULL, 0), EINVAL);

  struct rdma_cm_id *server = request(listener, client, 100);
  REFUSED(ask_for(client, IBV_QPS_RTR), EINVAL);
  REFUSED(rdma_notify(server, IBV_EVENT_COMM_EST), EINVAL);
  MUST(rdma_accept(server, offering(101)) == 0 && rdma_disconnect(server) == 0 && rdma_notify(server, IBV_EVENT_COMM_EST) == 0);
  REFUSED(rdma_notify(expect(server, RDMA_CM_EVENT_ESTABLISHED, 0, NULL), IBV_EVENT_COMM_EST), EISCONN);
  MUST(rdma_establish(expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, NULL)) == 0);
  REFUSED(rdma_notify(client, IBV_EVENT_COMM_EST), EISCONN);
  REFUSED(rdma_notify(client, IBV_EVENT_QP_FATAL), EINVAL);
  REFUSED(rdma_reject(server, NULL, 0), EINVAL);
  MUST(rdma_disconnect(client) == 0);
  REFUSED(ask_for(expect(server, RDMA_CM_EVENT_DISCONNECTED, 0, NULL), IBV_QPS_INIT), EINVAL);
  REFUSED(rdma_bind_addr(new_id(RDMA_PS_IPOIB), at(arguments[0], 0)), EINVAL);
}

// The NIC must not be on loopback.
static void wildcards(char **arguments) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *listener = new_id(RDMA_PS_TCP);
  MUST(rdma_bind_addr(id, at("0.0.0.0", 7002)) == 0);
  route(id, arguments[0]);
  REFUSED(rdma_bind_addr(new_id(RDMA_PS_TCP), at(arguments[0], 7002)), EADDRINUSE);
  MUST(rdma_bind_addr(listener, at("127.0.0.1", PORT)) == 0 && rdma_listen(listener, 1) == 0);
  request(listener, id, 100);
}

static void options(char **arguments) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  REFUSED(rdma_set_option(id, RDMA_OPTION_ID, 99, &(int){1}, sizeof(int)), ENOSYS);
  REFUSED(rdma_set_option(id, RDMA_OPTION_IB, 0, &(int){1}, sizeof(int)), ENOSYS);
  REFUSED(rdma_set_option(id, 2, 0, &(int){1}, sizeof(int)), ENOSYS);
  REFUSED(SET(id, TOS, int, 1), EINVAL);
  REFUSED(SET(new_id(RDMA_PS_UDP), ACK_TIMEOUT, uint8_t, 14), EINVAL);
  MUST(SET(id, ACK_TIMEOUT, uint8_t, 40) == 0 && SET(id, REUSEADDR, int, 0) == 0 && rdma_bind_addr(id, at(arguments[0], PORT)) == 0);
  REFUSED(SET(id, REUSEADDR, int, 0), EINVAL);
  MUST(SET(id, REUSEADDR, int, 1) == 0 && SET(id, AFONLY, int, 1) == 0 && rdma_listen(id, 1) == 0);
  REFUSED(SET(id, REUSEADDR, int, 1), EINVAL);
  REFUSED(SET(id, AFONLY, int, 1), EINVAL);
}

static void failing(char **arguments) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *client = new_client(arguments[0]);
  struct rdma_conn_param too_much = {.private_data = (char[200]){0}, .private_data_len = 200};
  struct rdma_cm_id *server = request(listener, client, 100);
  REFUSED(rdma_accept(server, &too_much), EINVAL);
  expect(client, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, NULL);

  server = request(listener, client = new_client(arguments[0]), 100);
  MUST(rdma_reject(client, NULL, 0) == 0 && rdma_accept(server, offering(101)) == 0);
  expect(server, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, NULL);
  MUST(!has_event(client, 0));

  listener = listen_anywhere(RDMA_PS_UDP);
  server = request(listener, client = route(new_id(RDMA_PS_UDP), arguments[0]), 100);
  REFUSED(rdma_accept(server, &too_much), EINVAL);
  expect(client, RDMA_CM_EVENT_UNREACHABLE, 2, NULL);
  MUST(rdma_disconnect(client) == 0);
}

static void stale(char **arguments) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *first = new_client(arguments[0]), *second = new_client(arguments[0]);
  struct rdma_cm_id *server = request(listener, first, 100);
  establish(server, first, 101);
  MUST(rdma_connect(second, offering(100)) == 0);
  expect(second, RDMA_CM_EVENT_REJECTED, STALE, NULL);
  MUST(rdma_disconnect(expect(first, RDMA_CM_EVENT_DISCONNECTED, 0, NULL)) == 0);
  MUST(rdma_destroy_id(expect(server, RDMA_CM_EVENT_DISCONNECTED, 0, NULL)) == 0);

  first = new_client(arguments[0]);
  establish(request(listener, first, 100), first, 101);
  server = request(listener, new_client(arguments[0]), 102);
  MUST(rdma_accept(server, offering(101)) == 0);
  expect(server, RDMA_CM_EVENT_REJECTED, STALE, NULL);
}

static void expect_path(struct rdma_cm_id *id, int traffic_class, int timeout, struct ibv_ece theirs) {
  struct ibv_ece ece;
  MUST(rdma_get_remote_ece(id, &ece) == 0 && ece.vendor_id == theirs.vendor_id && ece.options == theirs.options);
  MUST(id->route.num_paths == 1 && id->route.path_rec->traffic_class == traffic_class);
  MUST(ask_for(id, IBV_QPS_RTR) == 0 && attributes.ah_attr.grh.traffic_class == traffic_class);
  MUST(attributes.ah_attr.grh.flow_label == ntohl(id->route.path_rec->flow_label));
  MUST(ask_for(id, IBV_QPS_RTS) == 0 && attributes.timeout == timeout);
}

static void paths(char **arguments) {
  struct ibv_ece asked = {0x123456, 0x89abcdef, 0}, granted = {0x123456, 0x01020304, 0}, none = {0};
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *client = new_id(RDMA_PS_TCP);
  MUST(SET(listener, TOS, uint8_t, 4) == 0 && SET(client, TOS, uint8_t, 0x60) == 0 && rdma_set_local_ece(client, &asked) == 0);
  MUST(SET(route(client, arguments[0]), TOS, uint8_t, 8) == 0);
  struct rdma_cm_id *server = request(listener, client, 100);
  MUST(rdma_set_local_ece(server, &granted) == 0);
  establish(server, client, 101);
  expect_path(server, 0x60, 17, asked);
  expect_path(client, 0x60, 17, granted);

  // The request adds the device's own delay to the time-out.
  MUST(SET(client = new_id(RDMA_PS_TCP), ACK_TIMEOUT, uint8_t, 14) == 0);
  establish(server = request(listener, route(client, arguments[0]), 102), client, 103);
  expect_path(server, 0, 16, none);
  expect_path(client, 0, 14, none);

  struct ibv_path_data own = {IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL, 0,
                              {.flowlabel_hoplimit = htonl(7 << 8 | 64), .tclass = 0x20, .mtu = IBV_MTU_512, .packetlifetime = 18}};
  MUST(rdma_resolve_addr(client = new_id(RDMA_PS_TCP), NULL, at(arguments[0], PORT), 1000) == 0);
  MUST(rdma_set_option(expect(client, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &own, sizeof own) == 0);
  server = request(listener, expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL), 104);
  expect_path(server, 0x20, 19, none);
  MUST(server->route.path_rec->mtu == IBV_MTU_512 && ntohl(server->route.path_rec->flow_label) == 7);
}

static void datagrams(char **arguments) {
  struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
  MUST(rdma_bind_addr(id, at(arguments[0], 0)) == 0);
  MUST(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_UD, .cap = {1, 1, 1, 1, 0}}) == 0);
  for (int i = 0; i < 2; i++) {
    MUST(rdma_join_multicast(id, at("239.1.2.3", 0), NULL) == 0);
    expect(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0, NULL);
  }
  for (int i = 0; i < 2; i++) MUST(rdma_leave_multicast(id, at("239.1.2.3", 0)) == 0);
  REFUSED(rdma_join_multicast(route(id, arguments[0]), at("239.1.2.3", 0), NULL), EINVAL);
  rdma_destroy_qp(id);
  MUST(rdma_destroy_id(id) == 0);
}

// The kernel's header clashes with librdmacm's, so the commands are stated here.
enum { CREATE_ID, RESOLVE_ROUTE = 4, GET_OPTION = 13, QUERY = 19, BIND, RESOLVE_ADDR, JOIN_MCAST };

static int command(int fd, uint32_t code, const void *fields, uint16_t in, uint16_t out) {
  struct { uint32_t code; uint16_t in, out; char fields[512]; } message = {code, in, out, {0}};
  memcpy(message.fields, fields, in);
  return write(fd, &message, 8 + in) < 0 ? -1 : 0;
}

static int query(int fd, uint32_t id, uint32_t option, void *response, uint16_t room) {
  struct { void *response; uint32_t id, option; } fields = {response, id, option};
  return command(fd, QUERY, &fields, sizeof fields, room);
}

static void newer_commands(char **arguments) {
  struct rdma_cm_id *older = new_client(arguments[0]);
  int fd = rdma_create_event_channel()->fd;
  uint32_t id, group;
  struct { uint64_t uid; void *response; uint64_t space; } create = {1, &id, RDMA_PS_UDP};
  MUST(command(fd, CREATE_ID, &create, sizeof create, sizeof id) == 0);

  struct { uint32_t id; uint16_t size, reserved; struct sockaddr_storage address; } bind = {id, 28, 0, {0}};
  memcpy(&bind.address, at(arguments[0], 7001), 16);
  REFUSED(command(fd, BIND, &bind, sizeof bind, 0), EINVAL);
  bind.size = 16;
  REFUSED(command(older->channel->fd, BIND, &bind, sizeof bind, 0), EINVAL);
  MUST(command(fd, BIND, &bind, sizeof bind, 0) == 0);

  struct { void *response; uint64_t uid; uint32_t id; uint16_t size, flags; struct sockaddr_storage address; } join = {&group, 2, id, 16, 1, {0}};
  memcpy(&join.address, at("239.1.2.3", 0), 16);
  MUST(command(fd, JOIN_MCAST, &join, sizeof join, sizeof group) == 0);

  struct { uint32_t id, timeout; uint16_t sizes[2]; uint32_t reserved; struct sockaddr_storage ends[2]; } resolve = {id, 1, {0, 16}, 0, {{0}}};
  memcpy(&resolve.ends[1], at(arguments[0], PORT), 16);
  MUST(command(fd, RESOLVE_ADDR, &resolve, sizeof resolve, 0) == 0 && command(fd, RESOLVE_ROUTE, &resolve, 8, 0) == 0);

  struct { uint64_t guid; uint8_t port, reserved; uint16_t pkey, sizes[2]; struct sockaddr_storage ends[2]; uint32_t index; } answer;
  MUST(query(fd, id, 0, &answer, sizeof answer) == 0 && answer.guid == ibv_get_device_guid(older->verbs->device) && answer.port == 1);
  MUST((int)answer.index == ibv_get_device_index(older->verbs->device) && answer.sizes[0] == 16 && answer.sizes[1] == 16);
  MUST(!memcmp(&answer.ends[0], &bind.address, 16) && !memcmp(&answer.ends[1], &resolve.ends[1], 16));

  struct ibv_sa_path_rec *path = older->route.path_rec;
  struct sockaddr_ib *to = (struct sockaddr_ib *)&answer.ends[1];
  MUST(query(fd, id, 2, &answer, sizeof answer) == 0 && to->sib_family == AF_IB && !memcmp(&to->sib_addr, &path->dgid, 16));
  MUST(be64toh(to->sib_sid) == (RDMA_PS_UDP << 16 | PORT));

  struct { uint32_t count, reserved; struct ibv_path_data data; } list;
  MUST(query(fd, id, 1, &list, sizeof list) == 0 && list.count == 1 && !memcmp(&list.data.path.sgid, &path->sgid, 16));
  MUST((list.data.path.mtu & 0x3f) == path->mtu && (list.data.path.packetlifetime & 0x3f) == 16 && list.data.path.pkey == 0xffff);

  REFUSED(query(fd, id, 0, &answer, 8), ENOSPC);
  REFUSED(query(fd, id, 9, &answer, sizeof answer), ENOSYS);
  REFUSED(query(fd, ~0u, 0, &answer, sizeof answer), ENOENT);
  REFUSED(command(fd, GET_OPTION, &id, 4, 0), ENOSYS);
  REFUSED(command(fd, 99, &id, 4, 0), EINVAL);
}

static void low_ports(char **arguments) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct capabilities[2];
  MUST(syscall(SYS_capget, &header, capabilities) == 0);
  if (capabilities[0].effective >> CAP_NET_BIND_SERVICE & 1) MUST(rdma_bind_addr(new_id(RDMA_PS_TCP), at(arguments[0], 445)) == 0);
  capabilities[0].effective &= ~(1 << CAP_NET_BIND_SERVICE);
  MUST(syscall(SYS_capset, &header, capabilities) == 0);
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  REFUSED(rdma_bind_addr(id, at(arguments[0], 1023)), EACCES);
  MUST(rdma_bind_addr(id, at(arguments[0], 1024)) == 0);
}

MAIN(SCENARIO(states), SCENARIO(wildcards), SCENARIO(options), SCENARIO(failing), SCENARIO(stale), SCENARIO(paths), SCENARIO(datagrams),
     SCENARIO(newer_commands), SCENARIO(low_ports))
