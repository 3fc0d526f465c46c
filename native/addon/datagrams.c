// Batches of UDP datagrams, with segmentation and receive offload.
#include <netinet/in.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "addon.h"

#define MAX_BATCH 256
#define TRAFFIC_CLASS_SHIFT 20
// glibc lacks this name.
#define IPV6_FLOWINFO 11

// `address` is IPv6, or IPv4 mapped into it. A segment size of 0 means one plain datagram.
typedef struct {
  int32_t offset, length, segment_size, port;
  struct in6_addr address;
  int32_t flow_info, hop_limit;
} datagram_row;

typedef struct {
  union {
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  } name;
  struct iovec data;
  _Alignas(struct cmsghdr) char control[4 * CMSG_SPACE(sizeof(int))];
} envelope;

static struct mmsghdr describe(envelope *wrap, char *arena, const datagram_row *row) {
  wrap->data = (struct iovec){arena + row->offset, row->length};
  return (struct mmsghdr){.msg_hdr = {.msg_name = &wrap->name,
                                      .msg_namelen = sizeof wrap->name,
                                      .msg_iov = &wrap->data,
                                      .msg_iovlen = 1,
                                      .msg_control = wrap->control,
                                      .msg_controllen = sizeof wrap->control}};
}

static void add_option(struct msghdr *message, int level, int type, const void *value, size_t size) {
  struct cmsghdr *option = (void *)((char *)message->msg_control + message->msg_controllen);
  *option = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
  memcpy(CMSG_DATA(option), value, size);
  message->msg_controllen += CMSG_SPACE(size);
}

static void address_message(struct msghdr *message, envelope *wrap, const datagram_row *row) {
  int traffic_class = row->flow_info >> TRAFFIC_CLASS_SHIFT;
  message->msg_controllen = 0;
  if (IN6_IS_ADDR_V4MAPPED(&row->address)) {
    wrap->name.v4 = (struct sockaddr_in){AF_INET, htons(row->port), {row->address.s6_addr32[3]}, {0}};
    if (traffic_class) add_option(message, SOL_IP, IP_TOS, &traffic_class, sizeof(int));
    if (row->hop_limit) add_option(message, SOL_IP, IP_TTL, &row->hop_limit, sizeof(int));
  } else {
    wrap->name.v6 = (struct sockaddr_in6){AF_INET6, htons(row->port), 0, row->address, 0};
    if (row->flow_info) add_option(message, SOL_IPV6, IPV6_FLOWINFO, &(uint32_t){htonl(row->flow_info)}, sizeof(int));
    if (traffic_class) add_option(message, SOL_IPV6, IPV6_TCLASS, &traffic_class, sizeof(int));
    if (row->hop_limit) add_option(message, SOL_IPV6, IPV6_HOPLIMIT, &row->hop_limit, sizeof(int));
  }
  if (row->segment_size) add_option(message, SOL_UDP, UDP_SEGMENT, &(uint16_t){row->segment_size}, sizeof(uint16_t));
}

static void record_message(struct mmsghdr *message, const envelope *wrap, datagram_row *row) {
  row->length = message->msg_len;
  row->port = ntohs(wrap->name.v4.sin_port);
  row->address = wrap->name.v4.sin_family == AF_INET
                     ? (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), wrap->name.v4.sin_addr.s_addr}}
                     : wrap->name.v6.sin6_addr;
  row->segment_size = row->flow_info = row->hop_limit = 0;
  for (struct cmsghdr *option = CMSG_FIRSTHDR(&message->msg_hdr); option; option = CMSG_NXTHDR(&message->msg_hdr, option)) {
    int32_t value = 0, level = option->cmsg_level, type = option->cmsg_type;
    memcpy(&value, CMSG_DATA(option), sizeof value);
    if (level == SOL_UDP && type == UDP_GRO) row->segment_size = value;
    if (level == SOL_IP && type == IP_TOS) row->flow_info = *CMSG_DATA(option) << TRAFFIC_CLASS_SHIFT;
    if (level == SOL_IPV6 && type == IPV6_FLOWINFO) row->flow_info = ntohl(value);
    if (level == SOL_IP ? type == IP_TTL : level == SOL_IPV6 && type == IPV6_HOPLIMIT) row->hop_limit = value;
  }
}

// One plain datagram is what a waiting peer mostly gets, and the kernel's way for it is shorter.
static int send_some(int fd, struct mmsghdr *messages, int count) {
  const struct msghdr *first = &messages->msg_hdr;
  if (count > 1 || first->msg_controllen > 0) return sendmmsg(fd, messages, count, MSG_DONTWAIT);
  const struct iovec *data = first->msg_iov;
  return syscall(SYS_sendto, fd, data->iov_base, data->iov_len, MSG_DONTWAIT, first->msg_name, first->msg_namelen) < 0 ? -1 : 1;
}

static int receive_some(int fd, struct mmsghdr *messages, int count) {
  if (count > 1) return recvmmsg(fd, messages, count, MSG_DONTWAIT, NULL);
  long length = syscall(SYS_recvmsg, fd, &messages->msg_hdr, MSG_DONTWAIT);
  messages->msg_len = length;
  return length >= 0;
}

FUNCTION(send_datagrams) {
  ARGUMENTS(4);
  int fd = integer(env, argv[0]), count = integer(env, argv[3]), refused = 0;
  char *arena = elements(env, argv[1], NULL);
  datagram_row *rows = elements(env, argv[2], NULL);
  struct mmsghdr messages[MAX_BATCH];
  envelope wraps[MAX_BATCH];
  while (count > 0) {
    int batch = count < MAX_BATCH ? count : MAX_BATCH;
    for (int i = 0; i < batch; i++) {
      messages[i] = describe(&wraps[i], arena, &rows[i]);
      address_message(&messages[i].msg_hdr, &wraps[i], &rows[i]);
    }
    int done = send_some(fd, messages, batch);
    if (done <= 0) {
      rows->length = -errno;
      refused++;
      done = 1;
    }
    rows += done;
    count -= done;
  }
  return number(env, refused);
}

FUNCTION(receive_datagrams) {
  ARGUMENTS(4);
  size_t arena_size;
  char *arena = elements(env, argv[1], &arena_size);
  datagram_row *rows = elements(env, argv[2], NULL);
  int count = integer(env, argv[3]);
  struct mmsghdr messages[MAX_BATCH];
  envelope wraps[MAX_BATCH];
  if (count > MAX_BATCH) count = MAX_BATCH;
  for (int i = 0; i < count; i++) {
    rows[i].length = arena_size / count;
    rows[i].offset = i * rows[i].length;
    messages[i] = describe(&wraps[i], arena, &rows[i]);
  }
  int received = receive_some(integer(env, argv[0]), messages, count);
  for (int i = 0; i < received; i++) record_message(&messages[i], &wraps[i], &rows[i]);
  return number(env, received < 0 ? 0 : received);
}
