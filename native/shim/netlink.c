#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "shim.h"

// Any answer from RDMA netlink, even an empty list, would make libibverbs ignore sysfs.
EXPORT int socket(int domain, int type, int protocol) {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA) return errno = EPROTONOSUPPORT, -1;
  return NEXT(socket)(domain, type, protocol);
}
