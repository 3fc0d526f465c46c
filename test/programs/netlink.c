// What a program can ask over RDMA netlink, and objects for `rdma res` to list.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_netlink.h>

#include "loop.h"

#define COMMAND(name) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##name)

static void library(char **words) {
  struct ibv_context *context = open_context();
  MUST(strcmp(ibv_get_device_name(context->device), words[0]) == 0);
  MUST(ibv_get_device_index(context->device) == 0);
  MUST(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
  // Of the providers, only mlx5's asks the kernel. The header may be older than the library.
  int (*query_speed)(struct ibv_context *, uint32_t, uint64_t *) = dlsym(NULL, "ibv_query_port_speed");
  uint64_t speed = -1;
  if (strstr(words[0], "mlx5")) MUST(query_speed(context, 1, &speed) == 0 && speed == 400 && query_speed(context, 2, &speed) == EINVAL);
  say("found");
}

// Prints what it has made, and keeps it until standard input ends.
static void objects(char **words) {
  struct loop l = open_loop(open_context());
  struct ibv_srq *srq = ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
  struct ibv_qp_init_attr init = {.send_cq = l.cq, .recv_cq = l.cq, .srq = srq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
  struct ibv_qp *fresh = ibv_create_qp(l.pd, &init);
  struct rdma_event_channel *channel = rdma_create_event_channel();
  struct rdma_cm_id *listener, *idle;
  struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(atoi(words[0]))};
  MUST(fresh && channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) && !rdma_create_id(channel, &idle, NULL, RDMA_PS_TCP));
  MUST(!rdma_bind_addr(listener, (struct sockaddr *)&any) && !rdma_listen(listener, 1));
  printf("{\"pid\": %d, \"qpns\": [%u, %u, %u], \"cqe\": %d, \"rkey\": %u, \"hasSrq\": %d}\n", getpid(), l.qps[0]->qp_num,
         l.qps[1]->qp_num, fresh->qp_num, l.cq->cqe, l.mr->rkey, srq != NULL);
  fflush(stdout);
  while (getchar() != EOF) {}
}

struct message {
  struct nlmsghdr header;
  union {
    struct {
      struct nlattr attribute;
      uint32_t index;
    };
    struct nlmsgerr refusal;
    char page[4096];
  };
};

static struct message request(int type, int flags, uint32_t index) {
  static uint32_t sequence;
  return (struct message){{24, type, NLM_F_REQUEST | flags, ++sequence, 0}, .attribute = {8, RDMA_NLDEV_ATTR_DEV_INDEX}, .index = index};
}

static struct message answer;

// The socket never blocks, so this also shows that an answer is there once its request is sent.
static void expect(int fd, struct message *asked, int type, int error) {
  struct sockaddr_nl self;
  MUST(getsockname(fd, (struct sockaddr *)&self, &(socklen_t){sizeof self}) == 0 && self.nl_family == AF_NETLINK && self.nl_pid);
  MUST(read(fd, &answer, sizeof answer) == answer.header.nlmsg_len && answer.header.nlmsg_type == type);
  MUST(answer.header.nlmsg_seq == asked->header.nlmsg_seq && answer.header.nlmsg_pid == self.nl_pid);
  MUST(type >= NLMSG_MIN_TYPE || answer.refusal.error == -error);
}

static int open_socket(void) { return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_RDMA); }

static void calls(char **words) {
  (void)words;
  int fd = open_socket(), other = open_socket();
  struct sockaddr_nl kernel = {.nl_family = AF_NETLINK}, own = {.nl_family = AF_NETLINK, .nl_pid = getpid()}, from = own;
  struct pollfd readable = {fd, POLLIN, 0};
  struct message m = request(COMMAND(GET), NLM_F_ACK, 0);
  MUST(poll(&readable, 1, 0) == 0 && write(fd, &m, 24) == 24 && poll(&readable, 1, 0) == 1);
  MUST(bind(other, (struct sockaddr *)&own, sizeof own) == -1 && errno == EADDRINUSE);
  socklen_t size = sizeof from;
  ssize_t length = recvfrom(fd, NULL, 0, MSG_PEEK | MSG_TRUNC, (struct sockaddr *)&from, &size);
  MUST(size == sizeof from && from.nl_family == AF_NETLINK && from.nl_pid == 0);
  expect(fd, &m, COMMAND(GET), 0);
  MUST(length == answer.header.nlmsg_len);
  expect(fd, &m, NLMSG_ERROR, 0);

  m = request(COMMAND(GET), NLM_F_DUMP | NLM_F_ACK, 0);
  struct iovec parts[] = {{&m, 16}, {&m.attribute, 8}};
  MUST(sendmsg(other, &(struct msghdr){&kernel, sizeof kernel, parts, 2, NULL, 0, 0}, 0) == 24);
  expect(other, &m, COMMAND(GET), 0);
  expect(other, &m, NLMSG_DONE, 0);
  MUST(recv(other, &answer, sizeof answer, 0) == -1 && errno == EAGAIN);

  // Two in one call, of which the first fails alone.
  struct message bad = request(COMMAND(GET), 0, 7), good = request(COMMAND(SYS_GET), 0, 0);
  char both[48];
  memcpy(both, &bad, 24), memcpy(both + 24, &good, 24);
  MUST(connect(fd, (struct sockaddr *)&kernel, sizeof kernel) == 0 && send(fd, both, sizeof both, 0) == sizeof both);
  expect(fd, &bad, NLMSG_ERROR, EINVAL);
  MUST(answer.header.nlmsg_len == 16 + 4 + 24 && answer.refusal.msg.nlmsg_seq == bad.header.nlmsg_seq);
  expect(fd, &good, COMMAND(SYS_GET), 0);

  m = request(COMMAND(RES_QP_GET), NLM_F_DUMP, 7);
  MUST(sendto(fd, &m, 24, 0, (struct sockaddr *)&kernel, sizeof kernel) == 24);
  expect(fd, &m, NLMSG_DONE, EINVAL);
  MUST(send(fd, &m, 20, 0) == 20 && poll(&readable, 1, 0) == 0);
  m = request(0x7777, 0, 0);
  MUST(send(fd, &m, 24, 0) == 24);
  expect(fd, &m, NLMSG_ERROR, EINVAL);
}

MAIN(SCENARIO(library), SCENARIO(objects), SCENARIO(calls))
