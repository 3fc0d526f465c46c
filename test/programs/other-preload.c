// A user's own preloaded library, which wraps a call that the shim wraps too.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  __typeof__(&mmap) next = dlsym(RTLD_NEXT, "mmap");
  if (fd >= 0) dprintf(2, "%s has mapped a file through the other library\n", program_invocation_short_name);
  return next(address, length, protection, flags, fd, offset);
}
