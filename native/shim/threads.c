// Gives the other threads of this process a turn, measured by what they do, so that a busy machine does not shorten it.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

// `task` is a thread's name in /proc/self/task. The text is empty if the thread has ended.
static void read_about(const char *task, const char *file, char *text, size_t size) {
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%.20s/%s", task, file);
  int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  long length = fd < 0 ? 0 : syscall(SYS_read, fd, text, size - 1);
  if (fd >= 0) syscall(SYS_close, fd);
  text[length < 0 ? 0 : length] = 0;
}

// /proc can belong to an outer PID namespace. The line has the thread's id in each, and ours comes last.
static pid_t id_of(const char *task) {
  char text[4096];
  read_about(task, "status", text, sizeof text);
  char *line = strstr(text, "\nNSpid:"), *end = line ? strchr(line + 1, '\n') : NULL;
  return atoi(end ? memrchr(line, '\t', end - line) : task);
}

// The file has "running", or -1 in a page fault, or the number of the system call in which it sleeps and its arguments.
static bool is_busy(const char *task) {
  char text[64], *rest;
  read_about(task, "syscall", text, sizeof text);
  if (!*text) return false;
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

static void yield_to(const char *task, uint64_t microseconds) {
  pid_t thread = id_of(task);
  uint64_t start = microseconds_used_by(thread);
  if (thread == syscall(SYS_gettid) || start == UINT64_MAX) return;
  while (is_busy(task) && microseconds_used_by(thread) - start < microseconds) usleep(100);
}

void yield_to_threads(uint64_t microseconds) {
  int saved = errno, cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; threads && (entry = readdir(threads));)
    if (*entry->d_name != '.') yield_to(entry->d_name, microseconds);
  if (threads) closedir(threads);
  pthread_setcancelstate(cancel_state, NULL);
  errno = saved;
}
