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

#ifdef __x86_64__
#define LARGEST_PAGE 4096
#else
#define LARGEST_PAGE 65536
#endif

// A child has other memory, so it makes a connection of its own when it needs one. The kernel clears this page in
// every child, also in one of `_Fork` or `clone`, for which no handler runs.
static struct __attribute__((aligned(LARGEST_PAGE))) {
  pthread_mutex_t lock;
  struct private_fd *connection, *waker;
  struct doorbell *_Atomic doorbell;
  struct call_log *_Atomic log;
} own;

static const struct request CATCH_UP = {.kind = REQUEST_CATCH_UP, .version = PROTOCOL_VERSION};

static sigset_t callers_signals;

static uint64_t run_id(void) { return strtoull(setting(RUN), NULL, 10); }

void say_no_device(const char *why) {
  static _Atomic bool has_said;
  int saved = errno;
  if (!atomic_exchange(&has_said, true)) dprintf(STDERR_FILENO, "verbwire: process %d has no RDMA device: %s\n", getpid(), why);
  errno = saved;
}

bool check_root(void) {
  if (syscall(SYS_faccessat, AT_FDCWD, setting(ROOT), X_OK) == 0) return true;
  say_no_device(errno == EACCES ? "its user cannot read the device's files; start the run with a TMPDIR that all users can enter"
                                : "the device's files have gone, as they do after the end of its run, or with the TMPDIR of the run "
                                  "that started the daemon; keep both until this process ends");
  return false;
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
  spin_for_reply(socket);
  ssize_t received;
  while ((received = receive_with_descriptors(socket, reply, sizeof *reply, fds)) < 0 && errno == EAGAIN)
    unblock_unhandled_signals();
  return received == sizeof *reply ? (int)reply->error : EIO;
}

// The socket among the device's files can be reached from another network namespace, and the abstract one from another
// file system. Returns the socket, or an errno negated.
static int dial(struct ucred *peer) {
  struct sockaddr_un path = {.sun_family = AF_UNIX}, abstract = path;
  if (strlen(setting(ROOT)) + sizeof "/socket" <= sizeof path.sun_path) strcpy(stpcpy(path.sun_path, setting(ROOT)), "/socket");
  size_t length = strnlen(setting(SOCKET), sizeof abstract.sun_path - 1);
  memcpy(abstract.sun_path + 1, setting(SOCKET), length);
  int fd = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), error = 0;
  if (fd < 0) return -errno;
  if ((!*path.sun_path || TEMP_FAILURE_RETRY(syscall(SYS_connect, fd, &path, sizeof path))) &&
      TEMP_FAILURE_RETRY(syscall(SYS_connect, fd, &abstract, offsetof(struct sockaddr_un, sun_path) + 1 + length)))
    error = ENODEV;
  else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) || (peer->uid != geteuid() && peer->uid != 0))
    error = EACCES;
  else
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
  return error ? (syscall(SYS_close, fd), -error) : fd;
}

// On a connection of its own, and with no greeting. It waits for the answer.
static void ask_once(struct request request, int *fds, size_t count) {
  int saved = errno, fd = dial(&(struct ucred){0});
  if (fd >= 0 && send_with_descriptors(fd, &request, sizeof request, fds, count) >= 0)
    TEMP_FAILURE_RETRY(syscall(SYS_read, fd, &request, sizeof request));
  if (fd >= 0) syscall(SYS_close, fd);
  errno = saved;
}

// The launcher hears of it before the run can end.
void report_obstacle(enum obstacle obstacle, int program, bool mentions_device) {
  ask_once((struct request){REQUEST_OBSTACLE, PROTOCOL_VERSION, run_id(), .length = obstacle, .identified = mentions_device}, &program, 1);
}

void refresh_live_files(void) { ask_once((struct request){REQUEST_REFRESH, PROTOCOL_VERSION, .file = run_id()}, NULL, 0); }

static int greet(int socket, struct ucred peer, int *fds) {
  if (peer.pid > 0) prctl(PR_SET_PTRACER, peer.pid, 0, 0, 0);
  // A process that has changed its user cannot open its own files in /proc.
  bool is_other_user = peer.uid != geteuid(), is_hidden = is_other_user && prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) != 1;
  if (is_hidden) prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
  // The daemon tries its access to our memory on the request itself, and falls back on /proc/self/mem.
  int maps = fds[0] = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  int memory = fds[1] = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  int error = memory < 0 && errno == EMFILE ? EMFILE : 0;
  if (is_hidden) prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
  struct request hello = {REQUEST_HELLO, PROTOCOL_VERSION, .file = run_id(), .address = (uintptr_t)&hello};
  struct reply reply;
  if (!error) error = exchange(socket, &hello, &reply, fds, maps < 0 ? 0 : memory < 0 ? 1 : 2);
  if (maps >= 0) close(maps);
  if (memory >= 0) close(memory);
  return error == EIO && is_other_user ? EACCES : error;
}

static struct private_fd *make_private(int fd) {
  struct private_fd *copy = copy_privately(fd);
  close(fd);
  return copy;
}

static void begin_logging(int socket, int file) {
  struct call_log *log = mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (log == MAP_FAILED) return;
  madvise(log, sizeof *log, MADV_DONTFORK);
  describe_checkers(log);
  own.log = log;
  watch_signals(log);
  // Valgrind does not know the system call, and would say so at length.
  if (!log->wants_page_events || log->is_under_valgrind) return;
  int events = open_page_events();
  struct request request = {REQUEST_PAGE_EVENTS, PROTOCOL_VERSION, .length = events < 0 ? errno : 0};
  exchange(socket, &request, &(struct reply){0}, (int[MAX_DESCRIPTORS]){events}, events >= 0);
  if (events >= 0) close(events);
}

static int connect_to_daemon(void) {
  struct ucred peer;
  int fds[MAX_DESCRIPTORS], fd = dial(&peer);
  if (fd < 0) return -fd;
  int error = greet(fd, peer, fds);
  if (error) return close(fd), error;
  madvise(&own, sizeof own, MADV_WIPEONFORK);
  own_private_fds();
  own.doorbell = NULL;
  own.log = NULL;
  close_private(own.connection);
  close_private(own.waker);
  void *page = mmap(NULL, sizeof *own.doorbell, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
  close(fds[0]);
  own.waker = make_private(fds[1]);
  if (fds[2] >= 0) begin_logging(fd, fds[2]);
  own.connection = own.waker && page != MAP_FAILED ? copy_privately(fd) : NULL;
  close(fd);
  if (!own.connection) return own.waker && page == MAP_FAILED ? ENOMEM : EMFILE;
  madvise(page, sizeof *own.doorbell, MADV_DONTFORK);
  own.doorbell = page;
  return 0;
}

static const char *reason_for(int error) {
  if (error == ENODEV) return "the NIC's daemon is out of reach; start this process under a `verbwire run` of its own";
  if (error == EACCES) return "the NIC's daemon may not serve it; another user has the device only while a run of root's lasts";
  return error == EMFILE ? "too many files are open; raise `ulimit -n`" : strerror(error);
}

// Each reply brings as many ranges as there is room for.
static void take_delivered(struct call_log *log, int socket) {
  for (define_delivered(log); log->delivered_count == DELIVERED_RANGES; define_delivered(log))
    if (exchange(socket, &CATCH_UP, &(struct reply){0}, (int[MAX_DESCRIPTORS]){-1}, 0)) return;
}

// As with a system call, no signal handler runs in the middle of it: one that cleans up would wait for its own lock.
// With no request it only connects.
static int ask(const struct request *request, int lent, const struct call_stack *stack, struct reply *reply, int *fd, bool is_quiet) {
  int fds[MAX_DESCRIPTORS] = {-1}, cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  sigset_t all, mask;
  sigfillset(&all);
  // On Linux this is pthread_sigmask, without the need for glibc 2.32.
  sigprocmask(SIG_BLOCK, &all, &mask);
  pthread_mutex_lock(&own.lock);
  callers_signals = mask;
  int error = is_intact(own.connection) ? 0 : connect_to_daemon();
  if (!error && request) {
    if (own.log) own.log->command = stack ? *stack : (struct call_stack){0};
    int socket = begin_use(own.connection);
    fds[0] = lent;
    error = exchange(socket, request, reply, fds, lent >= 0);
    if (own.log) take_delivered(own.log, socket);
    end_use(own.connection);
  } else if (error && !is_quiet && check_root()) {
    say_no_device(reason_for(error));
  }
  pthread_mutex_unlock(&own.lock);
  sigprocmask(SIG_SETMASK, &mask, NULL);
  pthread_setcancelstate(cancel_state, NULL);
  *fd = fds[0];
  return error;
}

bool is_awaiting_daemon(long call, uintptr_t argument) {
  return (call == SYS_futex && argument == (uintptr_t)&own.lock) || (call == SYS_recvmsg && own.connection && (int)argument == own.connection->in_use);
}

int ask_daemon_lending(const struct request *request, int lent, struct reply *reply, int *fd) {
  // Only the answer to the greeting tells whether stacks are wanted.
  int error = own.doorbell ? 0 : ask(NULL, -1, NULL, reply, fd, false);
  if (error) return error;
  struct call_stack stack, *walked = own.log ? &stack : NULL;
  if (walked) walk_stack(walked, false);
  return ask(request, lent, walked, reply, fd, false);
}

int ask_daemon(const struct request *request, struct reply *reply, int *fd) { return ask_daemon_lending(request, -1, reply, fd); }

// A broken stack can kill its walk, so the signal is first told without.
void report_signal(int number) {
  const struct request request = {REQUEST_SIGNAL, PROTOCOL_VERSION, .address = syscall(SYS_gettid), .length = number};
  struct call_stack stack;
  if (ask(&request, -1, NULL, &(struct reply){0}, &(int){0}, true) || !number) return;
  walk_stack(&stack, false);
  ask(&request, -1, &stack, &(struct reply){0}, &(int){0}, true);
}

void report_exit(int status) {
  const struct request request = {REQUEST_EXIT, PROTOCOL_VERSION, .length = (unsigned)status};
  if (own.log) ask(&request, -1, NULL, &(struct reply){0}, &(int){0}, true);
}

struct call_log *own_call_log(void) { return own.log; }

bool catch_up(void) {
  if (own.log && ask(&CATCH_UP, -1, NULL, &(struct reply){0}, &(int){0}, true)) own.log = NULL;
  return own.log;
}

bool give_up_page_events(void) {
  int saved = errno;
  const struct request request = {.kind = REQUEST_PAGE_EVENTS, .version = PROTOCOL_VERSION};
  bool has_asked = own.log && own.log->wants_page_events && ask(&request, -1, NULL, &(struct reply){0}, &(int){0}, true) == 0;
  errno = saved;
  return has_asked;
}

__attribute__((destructor)) static void report_unload(void) {
  if (!own.log || !own.log->wants_page_events) return;
  struct call_stack stack;
  walk_stack(&stack, false);
  ask(&(struct request){REQUEST_UNLOAD, PROTOCOL_VERSION, .address = (uintptr_t)&stack}, -1, &stack, &(struct reply){0}, &(int){0}, true);
}

static bool wakes_engine(struct doorbell *page) {
  if (!page->sleeping || !atomic_exchange(&page->sleeping, 0)) return false;
  eventfd_write(begin_use(own.waker), 1);
  end_use(own.waker);
  return true;
}

void wake_engine(void) {
  struct doorbell *page = own.doorbell;
  if (page) wakes_engine(page);
}

struct doorbell *own_doorbell(void) { return own.doorbell; }

bool ring_doorbell(uint32_t slot) {
  struct doorbell *page = own.doorbell;
  if (!page || slot >= DOORBELL_SLOTS || !(page->allowed[slot / 32] & 1u << slot % 32)) return false;
  page->rung[slot / 32] |= 1u << slot % 32;
  page->rung_middle[slot / 1024] |= 1u << slot / 32 % 32;
  page->rung_top |= 1u << slot / 1024;
  // Unless the engine has run meanwhile, the caller is about to spin, perhaps on the core that the engine needs.
  // One whose calls are logged is about to wait for the engine instead.
  if (wakes_engine(page) && page->rung_top && !own.log && page->waiting.yields_at_doorbell) sched_yield();
  return true;
}

// The daemon cannot reach our memory by our process id once the main thread has left. A second greeting says so.
EXPORT void pthread_exit(void *result) {
  struct request hello = {REQUEST_HELLO, PROTOCOL_VERSION, .file = run_id()};
  struct reply reply;
  int none;
  if (syscall(SYS_gettid) == getpid()) ask(&hello, -1, NULL, &reply, &none, true);
  NEXT(pthread_exit)(result);
  __builtin_unreachable();
}

// The daemon learns of a process's end when its connection closes, so a child must not keep that open.
static void forget_parent_connection(void) {
  close_all_private();
  memset(&own, 0, sizeof own);
}

__attribute__((constructor)) static void prepare_for_fork(void) { pthread_atfork(NULL, NULL, forget_parent_connection); }
