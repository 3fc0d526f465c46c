// In sysfs, each read from a file's start gives a new value. Monitors count on that, and keep their files open.
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "overlay.h"

#define AT_POSITION (-1)

// Descriptors once seen to be live files, so that reading any other costs no system call.
static _Atomic bool known_live[TRACKED_FDS];

void keep_live(int fd) {
  if (fd < TRACKED_FDS) known_live[fd] = true;
}

static void before_reading(int fd, off_t offset) {
  if (fd < 0 || fd >= TRACKED_FDS || !atomic_load_explicit(&known_live[fd], memory_order_relaxed)) return;
  if (!is_live_file(mode_of(fd))) known_live[fd] = false;
  else if ((offset == AT_POSITION ? lseek(fd, 0, SEEK_CUR) : offset) == 0) refresh_live_files();
}

#define READER(name, offset, parameters, arguments) \
  DEFINE(ssize_t, name, parameters) {               \
    before_reading(fd, offset);                     \
    return NEXT(name) arguments;                    \
  }

// A stream reads by calls within libc, so the seek that comes before must do.
static void before_seeking(FILE *stream, off_t offset) {
  int saved = errno;
  if (offset == 0) before_reading(fileno(stream), 0);
  errno = saved;
}

#define SEEKER(name)                                              \
  DEFINE(int, name, (FILE *stream, off_t offset, int whence)) {   \
    before_seeking(stream, offset);                               \
    return NEXT(name)(stream, offset, whence);                    \
  }

#define FAMILY(S)                                                                                                               \
  READER(pread##S, offset, (int fd, void *out, size_t size, off_t offset), (fd, out, size, offset))                             \
  READER(__pread##S##_chk, offset, (int fd, void *out, size_t size, off_t offset, size_t room), (fd, out, size, offset, room))  \
  READER(preadv##S, offset, (int fd, const struct iovec *parts, int count, off_t offset), (fd, parts, count, offset))           \
  SEEKER(fseeko##S)

FAMILY()
FAMILY(64)
READER(read, AT_POSITION, (int fd, void *out, size_t size), (fd, out, size))
READER(__read_chk, AT_POSITION, (int fd, void *out, size_t size, size_t room), (fd, out, size, room))
SEEKER(fseek)

DEFINE(void, rewind, (FILE *stream)) {
  before_seeking(stream, 0);
  NEXT(rewind)(stream);
}
