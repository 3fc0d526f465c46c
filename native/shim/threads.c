// Gives the other threads of this process a turn, measured by what they do, so that a busy machine does not shorten it.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

// The file has "running", or -1 in a page fault, or the number of the system call in which it sleeps and its arguments.
static bool is_busy(pid_t thread) {
  char path[64], text[64] = {0}, *rest;
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", thread);
  int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  long length = syscall(SYS_read, fd, text, sizeof text - 1);
  syscall(SYS_close, fd);
  if (length <= 0) return false;
  long call = strtol(text, &rest, 10);
  if (rest == text) return true;
  uintptr_t argument = strtoul(rest, NULL, 16);
  // A thread that has ended has no stack pointer, which stands first after -1.
  return call < 0 ? argument != 0 : is_awaiting_daemon(call, argument);
}

// Linux makes the clock of a thread's processor time from its id.
static uint64_t microseconds_used_by(pid_t thread) {
  struct timespec used;
  if (clock_gettime(~(unsigned)thread << 3 | 6, &used)) return UINT64_MAX;
  return used.tv_sec * 1000000ull + used.tv_nsec / 1000;
}

static void yield_to(pid_t thread, uint64_t microseconds) {
  uint64_t start = microseconds_used_by(thread);
  if (start == UINT64_MAX) return;
  while (is_busy(thread) && microseconds_used_by(thread) - start < microseconds) usleep(100);
}

void yield_to_threads(uint64_t microseconds) {
  int saved = errno, cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; threads && (entry = readdir(threads));) {
    pid_t thread = atoi(entry->d_name);
    if (thread > 0 && thread != syscall(SYS_gettid)) yield_to(thread, microseconds);
  }
  if (threads) closedir(threads);
  pthread_setcancelstate(cancel_state, NULL);
  errno = saved;
}
