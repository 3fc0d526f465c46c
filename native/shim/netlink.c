// Any answer from RDMA netlink, even an empty list, would make libibverbs ignore sysfs. So that socket is refused, unless
// the device can be found in no other way. Then it is a netlink socket with no kernel side and a mode of its own: all
// works on it but sending to the kernel, and only such a refused call is looked at here.
#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim.h"

#define NETLINK_MARK "/sys/class/infiniband_netlink"
#define LONGEST_ANSWER 4096

EXPORT int socket(int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) return NEXT(socket)(domain, type, protocol);
  if (access(NETLINK_MARK, F_OK)) return errno = EPROTONOSUPPORT, -1;
  int fd = NEXT(socket)(domain, type, NETLINK_USERSOCK);
  if (fd >= 0) fchmod(fd, DEVICE_MODE);
  return fd;
}

static bool was_refused_by_us(int fd, ssize_t result) {
  return result < 0 && errno == ECONNREFUSED && mode_of(fd) == (S_IFSOCK | DEVICE_MODE);
}

// Sends the daemon's answer to the socket itself.
static ssize_t answer(int fd, const void *data, size_t size) {
  char text[LONGEST_ANSWER];
  struct request request = {REQUEST_NETLINK, PROTOCOL_VERSION, (uintptr_t)text, (uintptr_t)data, size, 0};
  struct reply reply;
  int none, error = ask_daemon(&request, &reply, &none);
  if (error) return errno = error, -1;
  struct sockaddr_nl self;
  socklen_t self_size = sizeof self;
  if (getsockname(fd, (struct sockaddr *)&self, &self_size)) return -1;
  return NEXT(sendto)(fd, text, reply.value, 0, (struct sockaddr *)&self, self_size) < 0 ? -1 : (ssize_t)size;
}

EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_size) {
  ssize_t sent = NEXT(sendto)(fd, data, size, flags, to, to_size);
  return was_refused_by_us(fd, sent) ? answer(fd, data, size) : sent;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
  ssize_t sent = NEXT(sendmsg)(fd, message, flags);
  if (!was_refused_by_us(fd, sent) || message->msg_iovlen != 1) return sent;
  return answer(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
}
