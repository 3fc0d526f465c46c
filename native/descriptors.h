// Messages that carry file descriptors over a local socket. The addon and the shim both use these.
#pragma once
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_DESCRIPTORS 8

typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
} descriptor_space;

static inline ssize_t send_with_descriptors(int socket, const void *data, size_t size, const int *fds, size_t count) {
  descriptor_space control = {0};
  struct iovec part = {(void *)data, size};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
  if (count > MAX_DESCRIPTORS) return errno = EINVAL, -1;
  if (count > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
  }
  ssize_t sent;
  while ((sent = sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 && errno == EINTR) {}
  return sent;
}

// Fills `fds` with what came, and with -1 after that.
static inline ssize_t receive_with_descriptors(int socket, void *data, size_t size, int fds[MAX_DESCRIPTORS]) {
  descriptor_space control;
  struct iovec part = {data, size};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t received;
  while ((received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {}
  memset(fds, -1, MAX_DESCRIPTORS * sizeof(int));
  struct cmsghdr *header = received < 0 ? NULL : CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_type == SCM_RIGHTS) memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  return received;
}
