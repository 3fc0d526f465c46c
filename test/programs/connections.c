// librdmacm's cases that the stock programs leave out. The first argument names the scenario, the second is the NIC's address.
#include <pthread.h>
#include <sys/syscall.h>

#include "cm.h"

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
  MUST(!listener->verbs && rdma_bind_addr(second, at(arguments[0], PORT)) == -1 && errno == EADDRNOTAVAIL);
  MUST(rdma_destroy_id(listener) == 0);
  expect(dial(arguments[0]), RDMA_CM_EVENT_REJECTED, NO_LISTENER, NULL);
  MUST(rdma_bind_addr(second, at(arguments[0], PORT)) == 0 && second->verbs);
  REFUSED(rdma_bind_addr(new_id(RDMA_PS_TCP), at(arguments[0], PORT)), EADDRINUSE);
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
  MUST(rdma_bind_addr(heir, at(arguments[0], PORT)) == -1 && errno == EADDRNOTAVAIL);
  MUST(pthread_cancel(waiter) == 0 && pthread_join(waiter, NULL) == 0);
  for (int tries = 0; rdma_bind_addr(heir, at(arguments[0], PORT)); usleep(1000)) MUST(++tries < 10000);
}

static void *resolve(void *ip) { return route(new_id(RDMA_PS_TCP), ip); }

// While the first thread probes for AF_IB, librdmacm has the others send the newer commands.
static void starting(char **arguments) {
  pthread_t threads[32];
  for (size_t i = 0; i < COUNT(threads); i++, usleep(150)) MUST(pthread_create(&threads[i], NULL, resolve, arguments[0]) == 0);
  for (size_t i = 0; i < COUNT(threads); i++) MUST(pthread_join(threads[i], NULL) == 0);
}

static _Atomic bool has_polled;

// As rping does, it reads a blocking channel after polling it. In between it gets next to no processor time.
static void *poll_and_read(void *id) {
  struct rdma_cm_event *event;
  MUST(has_event(id, 60000));
  struct rdma_event_channel *channel = ((struct rdma_cm_id *)id)->channel;
  has_polled = true;
  for (int turns = 0; turns < 40; turns++) sched_yield();
  MUST(rdma_get_cm_event(channel, &event) == 0 && rdma_ack_cm_event(event) == 0);
  return NULL;
}

static void *hog(void *nothing) {
  for (;;) pthread_testcancel();
  return nothing;
}

// A reader that has lost its event would block for ever.
static void destroying(char **arguments) {
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  MUST(sched_setaffinity(0, sizeof one, &one) == 0);
  pthread_t reader, busy;
  MUST(pthread_create(&busy, NULL, hog, NULL) == 0);
  for (int round = 0; round < 4; round++) {
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    has_polled = false;
    MUST(fcntl(id->channel->fd, F_SETFL, 0) == 0 && pthread_create(&reader, NULL, poll_and_read, id) == 0);
    MUST(rdma_resolve_addr(id, NULL, at(arguments[0], PORT), 1000) == 0);
    while (!has_polled) usleep(100);
    MUST(rdma_destroy_id(id) == 0 && pthread_join(reader, NULL) == 0);

    // Nobody reads this one, and the busy thread never rests.
    id = new_id(RDMA_PS_TCP);
    MUST(rdma_resolve_addr(id, NULL, at(arguments[0], PORT), 1000) == 0 && rdma_destroy_id(id) == 0);
  }
}

MAIN(SCENARIO(private_data), SCENARIO(ports), SCENARIO(polling), SCENARIO(closing), SCENARIO(starting), SCENARIO(destroying))
