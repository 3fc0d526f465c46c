// The shim's own descriptors. A kernel needs none, so a program may close or replace any number that it does not know.
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

// Programs expect the next low number for their own files.
#define FIRST_PRIVATE_FD 700
#define MAX_PRIVATE_FDS 256
#define LONGEST_WAIT_MS 1000

static struct private_fd table[MAX_PRIVATE_FDS];
// A child of vfork shares the table, but not the descriptors.
static pid_t owner;

#define EACH(entry) for (struct private_fd *entry = table; entry < table + MAX_PRIVATE_FDS && entry->inode; entry++)

static __typeof__(&close) next_close;
static __typeof__(&dup2) next_dup2;
static __typeof__(&dup3) next_dup3;

// A child of vfork must not call dlsym.
__attribute__((constructor)) static void find_functions(void) { next_close = NEXT(close), next_dup2 = NEXT(dup2), next_dup3 = NEXT(dup3); }

void own_private_fds(void) { owner = getpid(); }

static int duplicate(int fd) {
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD);
  struct rlimit limit;
  if (copy >= 0 || getrlimit(RLIMIT_NOFILE, &limit)) return copy;
  copy = fcntl(fd, F_DUPFD_CLOEXEC, limit.rlim_cur / 4 * 3);
  return copy >= 0 ? copy : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

struct private_fd *copy_privately(int fd) {
  int copy = duplicate(fd);
  for (struct private_fd *entry = table; copy >= 0 && entry < table + MAX_PRIVATE_FDS; entry++) {
    if (!atomic_compare_exchange_strong(&entry->fd, &(int){0}, copy)) continue;
    entry->inode = inode_of(copy);
    return entry;
  }
  if (copy >= 0) syscall(SYS_close, copy);
  return NULL;
}

// A program may have closed it by a bare system call, and reused the number.
bool is_intact(const struct private_fd *entry) { return entry && entry->fd && inode_of(entry->fd) == entry->inode; }

void close_private(struct private_fd *entry) {
  if (!entry) return;
  int saved = errno;
  bool was_intact = is_intact(entry);
  int fd = atomic_exchange(&entry->fd, 0);
  if (was_intact) syscall(SYS_close, fd);
  errno = saved;
}

void close_all_private(void) { EACH(entry) close_private(entry); }

int begin_use(struct private_fd *entry) {
  int fd;
  do entry->in_use = fd = entry->fd;
  while (entry->fd != fd);
  return fd;
}

void end_use(struct private_fd *entry) { atomic_store_explicit(&entry->in_use, 0, memory_order_release); }

// The lowest of ours in a range.
static struct private_fd *lowest_in(unsigned first, unsigned last) {
  struct private_fd *found = NULL;
  EACH(entry) {
    unsigned fd = entry->fd;
    if (fd >= first && fd <= last && is_intact(entry)) found = entry, last = fd;
  }
  return found;
}

// A program that closes all the descriptors that it does not know must not lose its registered memory with ours.
EXPORT int close(int fd) { return lowest_in(fd, fd) ? (errno = EBADF, -1) : (next_close ?: NEXT(close))(fd); }

#ifdef SYS_close_range
EXPORT int close_range(unsigned first, unsigned last, int flags) {
  for (struct private_fd *entry; (entry = lowest_in(first, last));) {
    unsigned kept = entry->fd;
    if (kept > first && syscall(SYS_close_range, first, kept - 1, flags)) return -1;
    if (kept == last) return 0;
    if (kept >= first) first = kept + 1;
  }
  return syscall(SYS_close_range, first, last, flags);
}

EXPORT void closefrom(int first) {
  if (close_range(first < 0 ? 0 : first, ~0u, 0)) NEXT(closefrom)(first);
}
#endif

// Moves ours to another number. The old one stays open, so that no other thread gets it before it is replaced.
static bool vacate(int fd) {
  struct private_fd *entry = lowest_in(fd, fd);
  int copy = entry && getpid() == owner ? duplicate(fd) : -1;
  if (copy < 0) return false;
  if (!atomic_compare_exchange_strong(&entry->fd, &(int){fd}, copy)) return syscall(SYS_close, copy), false;
  // The wait ends by itself, since the caller may be a signal handler that has interrupted the use.
  for (int waited = 0; entry->in_use == fd && waited < LONGEST_WAIT_MS; waited++) usleep(1000);
  return true;
}

static int after_vacating(bool has_vacated, int fd, int result) {
  int saved = errno;
  if (has_vacated && result < 0) syscall(SYS_close, fd);
  return errno = saved, result;
}

EXPORT int dup2(int from, int to) {
  bool has_vacated = from != to && vacate(to);
  return after_vacating(has_vacated, to, (next_dup2 ?: NEXT(dup2))(from, to));
}

EXPORT int dup3(int from, int to, int flags) {
  bool has_vacated = from != to && vacate(to);
  return after_vacating(has_vacated, to, (next_dup3 ?: NEXT(dup3))(from, to, flags));
}
