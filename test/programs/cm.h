// Short ways to make and connect ids of librdmacm, each on a channel of its own.
#pragma once
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "loop.h"

enum { PORT = 7000, NO_LISTENER = 8, STALE = 10, REFUSED_BY_PROGRAM = 28 };

#define REFUSED(call, code) MUST((call) == -1 && errno == (code))

static inline struct sockaddr *at(const char *ip, int port) {
  static _Thread_local struct sockaddr_in address = {.sin_family = AF_INET};
  address.sin_addr.s_addr = inet_addr(ip);
  address.sin_port = htons(port);
  return (struct sockaddr *)&address;
}

static inline struct rdma_cm_id *new_id(enum rdma_port_space space) {
  struct rdma_cm_id *id;
  struct rdma_event_channel *channel = rdma_create_event_channel();
  MUST(channel && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0 && rdma_create_id(channel, &id, NULL, space) == 0);
  return id;
}

static inline bool has_event(struct rdma_cm_id *id, int milliseconds) {
  return poll(&(struct pollfd){id->channel->fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static inline struct rdma_cm_id *expect(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status, const char *private_data) {
  struct rdma_cm_event *event;
  MUST(has_event(id, 60000) && rdma_get_cm_event(id->channel, &event) == 0);
  MUST(event->event == type && event->status == status);
  MUST(!private_data || strcmp(event->param.conn.private_data, private_data) == 0);
  id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

static inline struct rdma_conn_param saying(const char *text) {
  return (struct rdma_conn_param){.private_data = text, .private_data_len = strlen(text) + 1};
}

static inline void add_qp(struct rdma_cm_id *id) {
  MUST(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}}) == 0);
}

static inline struct rdma_cm_id *route(struct rdma_cm_id *id, const char *ip) {
  MUST(rdma_resolve_addr(id, NULL, at(ip, PORT), 1000) == 0);
  MUST(rdma_resolve_route(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL), 1000) == 0);
  return expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
}

static inline struct rdma_cm_id *routed_to(const char *ip) {
  struct rdma_cm_id *id = route(new_id(RDMA_PS_TCP), ip);
  add_qp(id);
  return id;
}

static inline struct rdma_cm_id *dial(const char *ip) {
  struct rdma_cm_id *id = routed_to(ip);
  struct rdma_conn_param hello = saying("hello");
  MUST(rdma_connect(id, &hello) == 0);
  return id;
}

static inline struct rdma_cm_id *listen_anywhere(enum rdma_port_space space) {
  struct rdma_cm_id *id = new_id(space);
  MUST(rdma_bind_addr(id, at("0.0.0.0", PORT)) == 0 && rdma_listen(id, 4) == 0);
  return id;
}
