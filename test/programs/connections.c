// librdmacm's cases that the stock programs leave out. The first argument names the scenario, the second is the NIC's address.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/syscall.h>

#include "loop.h"

enum { PORT = 7000, NO_LISTENER = 8, REFUSED_BY_PROGRAM = 28 };

static struct sockaddr *at(const char *ip, int port) {
  static struct sockaddr_in address = {.sin_family = AF_INET};
  address.sin_addr.s_addr = inet_addr(ip);
  address.sin_port = htons(port);
  return (struct sockaddr *)&address;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space) {
  struct rdma_cm_id *id;
  struct rdma_event_channel *channel = rdma_create_event_channel();
  MUST(channel && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0 && rdma_create_id(channel, &id, NULL, space) == 0);
  return id;
}

static bool has_event(struct rdma_cm_id *id, int milliseconds) {
  return poll(&(struct pollfd){id->channel->fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static struct rdma_cm_id *expect(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status, const char *private_data) {
  struct rdma_cm_event *event;
  MUST(has_event(id, 60000) && rdma_get_cm_event(id->channel, &event) == 0);
  MUST(event->event == type && event->status == status);
  MUST(!private_data || strcmp(event->param.conn.private_data, private_data) == 0);
  id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

static struct rdma_conn_param saying(const char *text) {
  return (struct rdma_conn_param){.private_data = text, .private_data_len = strlen(text) + 1};
}

static void add_qp(struct rdma_cm_id *id) {
  MUST(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}}) == 0);
}

static struct rdma_cm_id *routed_to(const char *ip) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  MUST(rdma_resolve_addr(id, NULL, at(ip, PORT), 1000) == 0);
  MUST(rdma_resolve_route(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL), 1000) == 0);
  add_qp(expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL));
  return id;
}

static struct rdma_cm_id *dial(const char *ip) {
  struct rdma_cm_id *id = routed_to(ip);
  struct rdma_conn_param hello = saying("hello");
  MUST(rdma_connect(id, &hello) == 0);
  return id;
}

static struct rdma_cm_id *listen_anywhere(enum rdma_port_space space) {
  struct rdma_cm_id *id = new_id(space);
  MUST(rdma_bind_addr(id, at("0.0.0.0", PORT)) == 0 && rdma_listen(id, 4) == 0);
  return id;
}

static void private_data(char **arguments) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *client = dial(arguments[0]);
  MUST(rdma_reject(expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, "hello"), "go away", 8) == 0);
  expect(client, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, "go away");

  client = dial(arguments[0]);
  struct rdma_cm_id *server = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, "hello");
  struct rdma_conn_param welcome = saying("welcome");
  add_qp(server);
  MUST(rdma_get_dst_port(server) == rdma_get_src_port(client) && rdma_accept(server, &welcome) == 0);
  expect(client, RDMA_CM_EVENT_ESTABLISHED, 0, "welcome");
  MUST(rdma_disconnect(expect(server, RDMA_CM_EVENT_ESTABLISHED, 0, NULL)) == 0);
  MUST(rdma_disconnect(expect(client, RDMA_CM_EVENT_DISCONNECTED, 0, NULL)) == 0);
  expect(server, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);

  struct rdma_conn_param too_much = {.private_data = (char[57]){0}, .private_data_len = 57};
  MUST(rdma_connect(routed_to(arguments[0]), &too_much) == -1 && errno == EINVAL);
}

static void ports(char **arguments) {
  listen_anywhere(RDMA_PS_UDP);
  expect(dial(arguments[0]), RDMA_CM_EVENT_REJECTED, NO_LISTENER, NULL);
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
  MUST(!listener->verbs && rdma_bind_addr(second, at(arguments[0], PORT)) == -1 && errno == EADDRINUSE);
  MUST(rdma_destroy_id(listener) == 0);
  expect(dial(arguments[0]), RDMA_CM_EVENT_REJECTED, NO_LISTENER, NULL);
  MUST(rdma_bind_addr(second, at(arguments[0], PORT)) == 0 && second->verbs);
  MUST(rdma_bind_addr(new_id(RDMA_PS_TCP), at("127.0.0.99", PORT + 1)) == -1 && errno == EADDRNOTAVAIL);
}

static void polling(char **arguments) {
  struct rdma_cm_event *event;
  struct rdma_cm_id *id = routed_to(arguments[0]);
  MUST(!has_event(id, 0) && rdma_get_cm_event(id->channel, &event) == -1 && errno == EAGAIN);
  struct rdma_cm_id *other, *listener = listen_anywhere(RDMA_PS_TCP), *client = dial(arguments[0]);
  MUST(has_event(listener, 60000) && rdma_create_id(listener->channel, &other, NULL, RDMA_PS_TCP) == 0);
  MUST(rdma_destroy_id(listener) == 0 && !has_event(other, 0));
  expect(client, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, NULL);
}

static _Atomic pid_t waiter_id;

static void *next_event(void *channel) {
  struct rdma_cm_event *event;
  waiter_id = gettid();
  MUST(rdma_get_cm_event(channel, &event) == 0);
  return event;
}

static bool is_in_read(pid_t thread) {
  char path[64];
  int call = -1;
  sprintf(path, "/proc/self/task/%d/syscall", thread);
  FILE *file = fopen(path, "r");
  MUST(file);
  bool is_blocked = fscanf(file, "%d", &call) == 1;
  fclose(file);
  return is_blocked && call == SYS_read;
}

// Leaves a thread that waits on the id's channel, whose descriptor is closed.
static pthread_t close_under_waiter(struct rdma_cm_id *id) {
  pthread_t thread;
  waiter_id = 0;
  MUST(fcntl(id->channel->fd, F_SETFL, 0) == 0 && pthread_create(&thread, NULL, next_event, id->channel) == 0);
  while (!waiter_id || !is_in_read(waiter_id)) usleep(1000);
  MUST(close(id->channel->fd) == 0);
  return thread;
}

static void closing(char **arguments) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *heir = new_id(RDMA_PS_TCP), *client = dial(arguments[0]);
  struct rdma_cm_id *request = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, "hello");
  struct rdma_cm_event *event;
  pthread_t waiter = close_under_waiter(client);
  MUST(rdma_reject(request, NULL, 0) == 0 && pthread_join(waiter, (void **)&event) == 0);
  MUST(event->event == RDMA_CM_EVENT_REJECTED);

  waiter = close_under_waiter(listener);
  MUST(rdma_bind_addr(heir, at(arguments[0], PORT)) == -1 && errno == EADDRINUSE);
  MUST(pthread_cancel(waiter) == 0 && pthread_join(waiter, NULL) == 0);
  for (int tries = 0; rdma_bind_addr(heir, at(arguments[0], PORT)); usleep(1000)) MUST(++tries < 10000);
}

MAIN(SCENARIO(private_data), SCENARIO(ports), SCENARIO(polling), SCENARIO(closing))
