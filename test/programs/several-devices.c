// A run with several devices. The arguments are their addresses, in order, unless a scenario says otherwise.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "cm.h"

static int index_of(struct ibv_context *context) {
  const char *name = context->device->name;
  return name[strlen(name) - 1] - '0';
}

static void open_loops(struct loop *loops, int count) {
  int found;
  struct ibv_device **devices = ibv_get_device_list(&found);
  MUST(found == count);
  for (int i = 0; i < count; i++) {
    struct ibv_context *context = ibv_open_device(devices[i]);
    MUST(context && index_of(context) == i);
    for (int j = 0; j < i; j++) MUST(ibv_get_device_guid(devices[i]) != ibv_get_device_guid(devices[j]));
    loops[i] = open_loop(context);
  }
}

static struct rdma_cm_id *beside(struct rdma_cm_id *other) {
  struct rdma_cm_id *id;
  MUST(rdma_create_id(other->channel, &id, NULL, RDMA_PS_TCP) == 0);
  return id;
}

static void complete(struct ibv_cq *cq) {
  struct ibv_wc wc;
  while (ibv_poll_cq(cq, 1, &wc) == 0) sched_yield();
  MUST(wc.status == IBV_WC_SUCCESS);
}

static void send_between(struct rdma_cm_id *from, struct rdma_cm_id *to) {
  char sent[3000], received[sizeof sent] = {0};
  for (size_t i = 0; i < sizeof sent; i++) sent[i] = i % 251 + from->qp->qp_num;
  struct ibv_mr *source = ibv_reg_mr(from->pd, sent, sizeof sent, 0), *sink = ibv_reg_mr(to->pd, received, sizeof sent, ALL_ACCESS);
  MUST(source && sink);
  struct ibv_sge out = {(uintptr_t)sent, sizeof sent, source->lkey}, in = {(uintptr_t)received, sizeof sent, sink->lkey};
  struct ibv_recv_wr *bad_receive, receive = {.sg_list = &in, .num_sge = 1};
  struct ibv_send_wr *bad_send, send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  MUST(ibv_post_recv(to->qp, &receive, &bad_receive) == 0 && ibv_post_send(from->qp, &send, &bad_send) == 0);
  complete(from->send_cq);
  complete(to->recv_cq);
  MUST(memcmp(sent, received, sizeof sent) == 0);
}

// One wildcard listener and one event channel serve a connection from each device to each other.
static void talk(char **addresses) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP);
  struct rdma_conn_param parameters = {.retry_count = 7};
  MUST(!listener->verbs);
  for (int from = 0; addresses[from]; from++)
    for (int to = 0; addresses[to]; to++) {
      if (from == to) continue;
      struct rdma_cm_id *id = beside(listener), *child;
      MUST(rdma_bind_addr(id, at(addresses[from], 0)) == 0 && index_of(id->verbs) == from);
      add_qp(route(id, addresses[to]));
      MUST(index_of(id->verbs) == from && rdma_connect(id, &parameters) == 0);
      add_qp(child = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, NULL));
      MUST(index_of(child->verbs) == to && rdma_accept(child, NULL) == 0);
      MUST(expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0, NULL) == id);
      MUST(expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0, NULL) == child);
      send_between(id, child);
    }
}

// Each device has its own ports, and a wildcard takes its port on all.
static void ports(char **addresses) {
  struct rdma_cm_id *second = new_id(RDMA_PS_TCP), *first = beside(second), *any = beside(second);
  MUST(rdma_bind_addr(second, at(addresses[1], PORT)) == 0 && rdma_listen(second, 1) == 0);
  REFUSED(rdma_bind_addr(any, at("0.0.0.0", PORT)), EADDRNOTAVAIL);
  REFUSED(rdma_bind_addr(any, at(addresses[1], PORT)), EADDRINUSE);
  REFUSED(rdma_bind_addr(any, at("127.0.0.9", PORT)), EADDRNOTAVAIL);
  expect(dial(addresses[0]), RDMA_CM_EVENT_REJECTED, NO_LISTENER, NULL);
  MUST(rdma_bind_addr(first, at(addresses[0], PORT)) == 0);
  MUST(rdma_destroy_id(first) == 0 && rdma_bind_addr(any, at("0.0.0.0", PORT + 1)) == 0);
  REFUSED(rdma_bind_addr(first = beside(any), at(addresses[1], PORT + 1)), EADDRNOTAVAIL);
  MUST(rdma_destroy_id(any) == 0 && rdma_bind_addr(first, at(addresses[1], PORT + 1)) == 0);
}

// Prints the device and the source address that lead to each destination.
static void routes(char **destinations) {
  for (; *destinations; destinations++) {
    struct rdma_cm_id *id = route(new_id(RDMA_PS_TCP), *destinations);
    printf("%s %s\n", id->verbs->device->name, inet_ntoa(id->route.addr.src_sin.sin_addr));
  }
}

static void outlive_daemon(char **arguments) {
  struct loop loops[2];
  struct ibv_async_event event;
  open_loops(loops, 2);
  for (int i = 0; i < 2; i++) transfer(&loops[i]), MUST(post_receive(&loops[i]) == 0);
  say("ready");
  for (int i = 0; i < 2; i++) {
    MUST(ibv_get_async_event(loops[i].context, &event) == 0 && event.event_type == IBV_EVENT_DEVICE_FATAL);
    MUST(next_status(&loops[i]) == IBV_WC_WR_FLUSH_ERR && !ibv_alloc_pd(loops[i].context) && errno == EIO);
  }
}

MAIN(SCENARIO(talk), SCENARIO(ports), SCENARIO(routes), SCENARIO(outlive_daemon))
