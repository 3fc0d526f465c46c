// An RDMA netlink socket is one end of a local socket pair whose other end is the daemon's, and has a mode of its own.
// Messages, peeking and polling thus need no help. Only its addresses and options are disguised here.
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

// Descriptors that were made as such sockets, so that sending on any other costs no second system call.
static _Atomic bool made_as_netlink[TRACKED_FDS];

static bool is_netlink(int fd) { return mode_of(fd) == (S_IFSOCK | DEVICE_MODE); }

EXPORT int socket(int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !*setting(ROOT)) return NEXT(socket)(domain, type, protocol);
  int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (kind != SOCK_RAW && kind != SOCK_DGRAM) return errno = ESOCKTNOSUPPORT, -1;
  struct request request = {.kind = REQUEST_NETLINK, .version = PROTOCOL_VERSION};
  struct reply reply;
  int fd, error = ask_daemon(&request, &reply, &fd);
  if (error || fd < 0) return errno = error ? error : EMFILE, -1;
  fcntl(fd, F_SETFD, type & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
  fcntl(fd, F_SETFL, type & SOCK_NONBLOCK ? O_NONBLOCK : 0);
  if (fd < TRACKED_FDS) made_as_netlink[fd] = true;
  return fd;
}

// The port id is kept in the socket's abstract name, so the kernel sees to it that no two have the same.
static uint32_t port_of(int fd) {
  struct sockaddr_un name = {0};
  NEXT(getsockname)(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name});
  return strtoul(name.sun_path + sizeof NETLINK_NAME, NULL, 10);
}

static int take_port(int fd, uint32_t port) {
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, NETLINK_NAME "%u", port);
  return NEXT(bind)(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static int take_any_port(int fd) {
  int saved = errno;
  if (port_of(fd) == 0 && take_port(fd, getpid())) take_port(fd, inode_of(fd) | 1u << 31);
  return errno = saved, 0;
}

static const struct sockaddr_nl *as_netlink(int fd, const struct sockaddr *address, socklen_t size) {
  bool is_ours = address && size >= sizeof(struct sockaddr_nl) && address->sa_family == AF_NETLINK && is_netlink(fd);
  return is_ours ? (const struct sockaddr_nl *)address : NULL;
}

static void give(void *to, socklen_t room, socklen_t *size, const void *value, socklen_t value_size) {
  memcpy(to, value, room < value_size ? room : value_size);
  *size = value_size;
}

static void give_address(void *to, socklen_t room, socklen_t *size, uint32_t port) {
  give(to, room, size, &(struct sockaddr_nl){.nl_family = AF_NETLINK, .nl_pid = port}, sizeof(struct sockaddr_nl));
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size) {
  const struct sockaddr_nl *name = as_netlink(fd, address.__sockaddr__, size);
  if (!name) return NEXT(bind)(fd, address, size);
  if (name->nl_pid == port_of(fd) || name->nl_pid == 0) return take_any_port(fd);
  return take_port(fd, name->nl_pid);
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size) {
  return as_netlink(fd, address.__sockaddr__, size) ? take_any_port(fd) : NEXT(connect)(fd, address, size);
}

EXPORT int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *size) {
  if (!size || !is_netlink(fd)) return NEXT(getsockname)(fd, address, size);
  return give_address(address.__sockaddr__, *size, size, port_of(fd)), 0;
}

// Netlink's options ask for notifications, of which there are none, or for forms of an answer that its flags announce.
EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
  return level == SOL_NETLINK && is_netlink(fd) ? 0 : NEXT(setsockopt)(fd, level, name, value, size);
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
  int result = NEXT(getsockopt)(fd, level, name, value, size);
  int disguise = name == SO_DOMAIN ? AF_NETLINK : name == SO_PROTOCOL ? NETLINK_RDMA : name == SO_TYPE ? SOCK_RAW : 0;
  if (result == 0 && level == SOL_SOCKET && disguise && is_netlink(fd)) give(value, *size, size, &disguise, sizeof disguise);
  return result;
}

// The daemon's end has no name, and the kernel's port is 0.
static ssize_t name_sender(ssize_t received, int fd, void *from, socklen_t room, socklen_t *size) {
  if (received >= 0 && from && *size == 0 && is_netlink(fd)) give_address(from, room, size, 0);
  return received;
}

EXPORT ssize_t recvfrom(int fd, void *data, size_t length, int flags, __SOCKADDR_ARG from, socklen_t *size) {
  socklen_t room = from.__sockaddr__ && size ? *size : 0;
  return name_sender(NEXT(recvfrom)(fd, data, length, flags, from, size), fd, from.__sockaddr__, room, size);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t limit, int flags, __SOCKADDR_ARG from, socklen_t *size);
ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t limit, int flags, __SOCKADDR_ARG from, socklen_t *size) {
  return length > limit ? NEXT(__recvfrom_chk)(fd, data, length, limit, flags, from, size) : recvfrom(fd, data, length, flags, from, size);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
  if (!message) return NEXT(recvmsg)(fd, message, flags);
  socklen_t room = message->msg_namelen;
  return name_sender(NEXT(recvmsg)(fd, message, flags), fd, message->msg_name, room, &message->msg_namelen);
}

bool begin_netlink_send(int fd) {
  if (fd < 0 || fd >= TRACKED_FDS || !made_as_netlink[fd]) return false;
  return is_netlink(fd) ? take_any_port(fd) == 0 : (made_as_netlink[fd] = false);
}

// The kernel has answered when a send returns, so a program need not wait for the answer.
ssize_t end_netlink_send(int fd, ssize_t sent) {
  struct request request = {REQUEST_AWAIT_NETLINK, PROTOCOL_VERSION, .file = inode_of(fd)};
  struct reply reply;
  int none;
  if (sent > 0) ask_daemon(&request, &reply, &none);
  return sent;
}

#define SENDER(name, parameters, arguments) \
  EXPORT ssize_t name parameters { return begin_netlink_send(fd) ? end_netlink_send(fd, NEXT(name) arguments) : NEXT(name) arguments; }

SENDER(send, (int fd, const void *data, size_t size, int flags), (fd, data, size, flags))
SENDER(sendto, (int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_size), (fd, data, size, flags, to, to_size))
SENDER(sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
