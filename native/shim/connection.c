// This process's connection to the daemon, and its doorbell page.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "../descriptors.h"
#include "shim.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un daemon_name = {.sun_family = AF_UNIX};
static uint64_t run;
static int connection = -1, wake_fd = -1;
static uint64_t connection_inode;
static struct doorbell *_Atomic doorbell;
static sigset_t callers_signals;

static int make_private(int fd) {
  int moved = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD);
  if (moved < 0) return fd;
  close(fd);
  return moved;
}

// A daemon that is stopped must not make this process deaf to Ctrl-C. Handlers still wait for the end of the call.
static void unblock_unhandled_signals(void) {
  sigset_t mask = callers_signals;
  struct sigaction action;
  for (int number = 1; number < NSIG; number++)
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL) sigaddset(&mask, number);
  sigprocmask(SIG_SETMASK, &mask, NULL);
}

// Sends the first `count` of `fds`, and replaces them by those of the reply.
static int exchange(int socket, const struct request *request, struct reply *reply, int *fds, size_t count) {
  if (send_with_descriptors(socket, request, sizeof *request, fds, count) < 0) return EIO;
  ssize_t received;
  while ((received = receive_with_descriptors(socket, reply, sizeof *reply, fds)) < 0 && errno == EAGAIN)
    unblock_unhandled_signals();
  return received == sizeof *reply ? (int)reply->error : EIO;
}

static int greet(int socket, int *fds) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  socklen_t name_size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(daemon_name.sun_path + 1);
  if (TEMP_FAILURE_RETRY(connect(socket, (struct sockaddr *)&daemon_name, name_size))) return ENODEV;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid()) return EACCES;
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
  if (peer.pid > 0) prctl(PR_SET_PTRACER, peer.pid, 0, 0, 0);

  // The daemon tries its access to our memory on the request itself, and falls back on /proc/self/mem.
  int maps = fds[0] = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  int memory = fds[1] = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  struct request hello = {REQUEST_HELLO, PROTOCOL_VERSION, .file = run, .address = (uintptr_t)&hello};
  struct reply reply;
  int error = exchange(socket, &hello, &reply, fds, maps < 0 ? 0 : memory < 0 ? 1 : 2);
  if (maps >= 0) close(maps);
  if (memory >= 0) close(memory);
  return error;
}

static int connect_to_daemon(void) {
  connection = wake_fd = -1;
  int fds[MAX_DESCRIPTORS], fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  int error = greet(fd, fds);
  if (!error) {
    void *page = mmap(NULL, sizeof *doorbell, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
    close(fds[0]);
    wake_fd = make_private(fds[1]);
    doorbell = page == MAP_FAILED || wake_fd < 0 ? NULL : page;
    connection = make_private(fd);
    connection_inode = inode_of(connection);
    return 0;
  }
  close(fd);
  dprintf(STDERR_FILENO, "verbwire: process %d cannot use the NIC's daemon: %s\n", getpid(), strerror(error));
  return error;
}

// A program may have closed ours by a bare system call, and reused the number.
static bool is_connected(void) { return connection >= 0 && inode_of(connection) == connection_inode; }

// The lowest of our descriptors in a range, or -1.
static int private_fd_in(unsigned first, unsigned last) {
  int found = -1;
  if (connection >= 0 && (unsigned)connection >= first && (unsigned)connection <= last) last = found = connection;
  if (wake_fd >= 0 && (unsigned)wake_fd >= first && (unsigned)wake_fd <= last) found = wake_fd;
  return found >= 0 && is_connected() ? found : -1;
}

// A program that closes all the descriptors that it does not know must not lose its registered memory with ours.
EXPORT int close(int fd) { return private_fd_in(fd, fd) < 0 ? NEXT(close)(fd) : (errno = EBADF, -1); }

#ifdef SYS_close_range
EXPORT int close_range(unsigned first, unsigned last, int flags) {
  for (int kept; (kept = private_fd_in(first, last)) >= 0; first = kept + 1) {
    if ((unsigned)kept > first && syscall(SYS_close_range, first, kept - 1, flags)) return -1;
    if ((unsigned)kept == last) return 0;
  }
  return syscall(SYS_close_range, first, last, flags);
}

EXPORT void closefrom(int first) {
  if (close_range(first < 0 ? 0 : first, ~0u, 0)) NEXT(closefrom)(first);
}
#endif

// As with a system call, no signal handler runs in the middle of it: one that cleans up would wait for its own lock.
int ask_daemon(const struct request *request, struct reply *reply, int *fd) {
  int fds[MAX_DESCRIPTORS] = {-1}, cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  sigset_t all, mask;
  sigfillset(&all);
  // On Linux this is pthread_sigmask, without the need for glibc 2.32.
  sigprocmask(SIG_BLOCK, &all, &mask);
  pthread_mutex_lock(&lock);
  callers_signals = mask;
  int error = is_connected() ? 0 : connect_to_daemon();
  if (!error) error = exchange(connection, request, reply, fds, 0);
  pthread_mutex_unlock(&lock);
  sigprocmask(SIG_SETMASK, &mask, NULL);
  pthread_setcancelstate(cancel_state, NULL);
  *fd = fds[0];
  return error;
}

bool is_awaiting_daemon(long call, uintptr_t argument) {
  return (call == SYS_futex && argument == (uintptr_t)&lock) || (call == SYS_recvmsg && (int)argument == connection);
}

bool ring_doorbell(uint32_t slot) {
  struct doorbell *page = doorbell;
  if (!page || slot >= DOORBELL_SLOTS || !(page->allowed[slot / 32] & 1u << slot % 32)) return false;
  page->rung[slot / 32] |= 1u << slot % 32;
  page->rung_middle[slot / 1024] |= 1u << slot / 32 % 32;
  page->rung_top |= 1u << slot / 1024;
  if (page->sleeping && atomic_exchange(&page->sleeping, 0)) {
    eventfd_write(wake_fd, 1);
    // Unless the engine has run meanwhile, the caller is about to spin, perhaps on the core that the engine needs.
    if (page->rung_top) sched_yield();
  }
  return true;
}

// The daemon cannot reach our memory by our process id once the main thread has left. A second greeting says so.
EXPORT void pthread_exit(void *result) {
  struct request hello = {REQUEST_HELLO, PROTOCOL_VERSION, .file = run};
  struct reply reply;
  int none;
  if (syscall(SYS_gettid) == getpid()) ask_daemon(&hello, &reply, &none);
  NEXT(pthread_exit)(result);
  __builtin_unreachable();
}

// A child has other memory, so it makes a connection of its own when it needs one.
static void forget_parent_connection(void) {
  pthread_mutex_init(&lock, NULL);
  if (is_connected()) {
    syscall(SYS_close, connection);
    syscall(SYS_close, wake_fd);
  }
  if (doorbell) munmap(doorbell, sizeof *doorbell);
  doorbell = NULL;
  connection = wake_fd = -1;
}

__attribute__((constructor)) static void start(void) {
  const char *name = getenv("VERBWIRE_SOCKET"), *id = getenv("VERBWIRE_RUN"), *launcher = getenv("VERBWIRE_LAUNCHER");
  if (name) strncpy(daemon_name.sun_path + 1, name, sizeof daemon_name.sun_path - 2);
  if (id) run = strtoull(id, NULL, 10);
  // SIGKILL is the one signal that the launcher cannot pass on.
  if (launcher && atoi(launcher) == getppid()) prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
  pthread_atfork(NULL, NULL, forget_parent_connection);
}
