// What real processes do while they have a device open. The first argument names the scenario.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "loop.h"

static void *use_context(void *context) {
  for (int i = 0; i < 10; i++) {
    struct loop l = open_loop(context);
    transfer(&l);
    close_loop(&l);
  }
  return NULL;
}

static void threads(char **arguments) {
  struct ibv_context *context = open_context();
  pthread_t all[8];
  for (size_t i = 0; i < COUNT(all); i++) MUST(pthread_create(&all[i], NULL, use_context, context) == 0);
  for (size_t i = 0; i < COUNT(all); i++) pthread_join(all[i], NULL);
}

static void *keep_calling(void *context) {
  while (ibv_query_device(context, &(struct ibv_device_attr){0}) == 0) continue;
  return NULL;
}

static void exits_in_call(char **arguments) {
  pthread_t caller;
  MUST(pthread_create(&caller, NULL, keep_calling, open_context()) == 0);
  usleep(2000);
}

static pthread_t main_thread;

static void *go_on_alone(void *loop) {
  pthread_join(main_thread, NULL);
  for (int i = 0; loop && i < 100; i++) transfer(loop);
  use_context(open_context());
  say("the last thread has used the device");
  return NULL;
}

// With an argument, it has opened the device by then.
static void main_thread_leaves(char **arguments) {
  static struct loop l;
  pthread_t other;
  if (arguments[0]) l = open_loop(open_context());
  main_thread = pthread_self();
  MUST(pthread_create(&other, NULL, go_on_alone, arguments[0] ? &l : NULL) == 0);
  pthread_exit(NULL);
}

static _Atomic bool is_done;

static void *query_until_done(void *context) {
  struct ibv_device_attr attributes;
  while (!is_done) MUST(ibv_query_device(context, &attributes) == 0);
  return NULL;
}

// The children come while another thread is in the middle of a call. Some use the parent's context, some their own.
static void forks(char **arguments) {
  struct loop l = open_loop(open_context());
  pthread_t busy;
  MUST(pthread_create(&busy, NULL, query_until_done, l.context) == 0);
  for (int i = 0, status; i < 6; i++) {
    pid_t child = fork();
    if (child == 0) {
      struct loop own = open_loop(open_context());
      transfer(&own);
      exit(0);
    }
    transfer(&l);
    MUST(waitpid(child, &status, 0) == child && status == 0);
    MUST(system("true") == 0);
    transfer(&l);
  }
  is_done = true;
  pthread_join(busy, NULL);
}

// As a server does that leaves its terminal: the context outlives the process that opened it.
static void inherits(char **arguments) {
  struct ibv_context *context = open_context();
  int parent_alive[2];
  char nothing;
  MUST(pipe(parent_alive) == 0);
  if (fork() != 0) return;
  close(parent_alive[1]);
  MUST(read(parent_alive[0], &nothing, 1) == 0);
  use_context(context);
  say("the child has used the context");
}

static void execs(char **arguments) {
  struct loop l = open_loop(open_context());
  transfer(&l);
  MUST(execvp(arguments[0], arguments) == 0);
}

static void dups(char **arguments) {
  struct loop l = open_loop(open_context());
  int first = l.context->cmd_fd, ends[2];
  transfer(&l);
  MUST(dup2(fcntl(dup(first), F_DUPFD_CLOEXEC, 100), 200) == 200 && pipe(ends) == 0 && dup2(ends[1], first) == first);
  l.context->cmd_fd = 200;
  transfer(&l);
  use_context(l.context);
  char text[32] = "the old number is a pipe again", echo[32];
  MUST(write(first, text, 32) == 32 && read(ends[0], echo, 32) == 32 && strcmp(text, echo) == 0);
}

static void closes_others(char **arguments) {
  struct loop l = open_loop(open_context());
  int first_other = l.channel->fd + 20;
  transfer(&l);
  for (int fd = first_other; fd < 2000; fd++) close(fd);
  transfer(&l);
  MUST(dup2(0, 1000) == 1000 && close_range(first_other, ~0u, 0) == 0 && fcntl(1000, F_GETFD) == -1);
  transfer(&l);
  MUST(dup2(0, 600) == 600);
  closefrom(first_other);
  MUST(fcntl(600, F_GETFD) == -1);
  transfer(&l);
  closefrom(3);
  use_context(open_context());
}

// For a daemon under `ulimit -f`: the room of a destroyed queue is used again, and no other ring is touched.
static void runs_out_of_rings(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_cq *cqs[256];
  size_t count = 0;
  while ((cqs[count] = ibv_create_cq(l.context, 255, NULL, NULL, 0))) MUST(++count < COUNT(cqs));
  MUST(errno == ENOMEM && count > 4);
  for (size_t i = 0; i < count; i += 2) MUST(ibv_destroy_cq(cqs[i]) == 0);
  for (size_t round = 0; round < count; round++) {
    struct loop other = open_loop(l.context);
    transfer(&other);
    transfer(&l);
    close_loop(&other);
  }
}

static void runs_out_of_channels(char **arguments) {
  struct loop l = open_loop(open_context());
  while (ibv_create_comp_channel(l.context)) {}
  MUST(errno == EMFILE);
  transfer(&l);
  say("full");
  getchar();
}

static void must_succeed(pid_t child) {
  int status;
  MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static int use_own_context(void *unused) { return use_context(open_context()) != NULL; }

// No handler of pthread_atfork runs for these children.
static void forks_barely(char **arguments) {
  static char stack[1 << 20] __attribute__((aligned(16)));
  struct loop l = open_loop(open_context());
  for (int way = 0; way < 4; way++) {
    int flags = way == 3 ? CLONE_VM | CLONE_VFORK | SIGCHLD : SIGCHLD;
    pid_t child = way == 0 ? _Fork() : way == 1 ? syscall(SYS_clone, flags, 0, 0, 0, 0) : clone(use_own_context, stack + sizeof stack, flags, NULL);
    if (child == 0) _exit(use_own_context(NULL));
    must_succeed(child);
    transfer(&l);
  }
}

static void *await_event(void *channel) {
  struct rdma_cm_event *event;
  MUST(rdma_get_cm_event(channel, &event) == 0 && event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
  return NULL;
}

// Puts its own file at every number from the argument on, while a thread waits in a call.
static void replaces_others(char **arguments) {
  struct loop l = open_loop(open_context());
  struct rdma_event_channel *channel = rdma_create_event_channel();
  struct rdma_cm_id *id;
  pthread_t waiter;
  int file = memfd_create("own", 0), first = atoi(arguments[0]);
  MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 && pthread_create(&waiter, NULL, await_event, channel) == 0);
  transfer(&l);
  // A child of vfork has descriptors of its own.
  pid_t child = vfork();
  if (child == 0) _exit(dup2(0, first) < 0 || dup2(0, first + 1) < 0);
  must_succeed(child);
  for (int fd = first; fd < first + 8; fd++) {
    MUST((fd % 2 ? dup2(file, fd) : dup3(file, fd, O_CLOEXEC)) == fd);
    // The daemon falls asleep, so that the doorbell has to wake it.
    usleep(20000);
    transfer(&l);
  }
  struct sockaddr_in peer = {.sin_family = AF_INET, .sin_addr = {inet_addr(arguments[1])}};
  MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000) == 0 && pthread_join(waiter, NULL) == 0);
  for (int fd = first; fd < first + 8; fd++) MUST(lseek(fd, 0, SEEK_END) == 0 && close(fd) == 0);
}

static void changes_user(char **arguments) {
  MUST(setgid(65534) == 0 && setuid(65534) == 0);
  use_context(open_context());
  MUST(prctl(PR_GET_DUMPABLE) != 1);
}

// Whoever starts it has given it `OWN`, and nothing else.
static void is_started(char **arguments) {
  MUST(getenv("OWN") && strcmp(getenv("OWN"), "it's") == 0 && !getenv("PATH"));
  open_context();
}

// Starts itself, with an environment of its own making, in every way that libc has.
static void starts_children(char **arguments) {
  char *self = program_invocation_name, *words[] = {self, "is_started", NULL}, *own[] = {"OWN=it's", NULL}, *line;
  MUST(clearenv() == 0 && putenv(own[0]) == 0 && asprintf(&line, "env -u PATH '%s' is_started", self) > 0);
  int fd = open(self, O_RDONLY);
  pid_t child;
  size_t heap = mallinfo2().uordblks;
#define AFTER_VFORK(call) ((child = vfork()) ? must_succeed(child) : (call, _exit(1)))
  AFTER_VFORK(execve(self, words, own));
  AFTER_VFORK(execv(self, words));
  AFTER_VFORK(execvp(self, words));
  AFTER_VFORK(execvpe(self, words, own));
  AFTER_VFORK(execl(self, self, words[1], NULL));
  AFTER_VFORK(execlp("env", "env", self, words[1], NULL));
  AFTER_VFORK(execle(self, self, words[1], NULL, own));
  AFTER_VFORK(fexecve(fd, words, own));
  AFTER_VFORK(execveat(AT_FDCWD, self, words, own, 0));
  MUST(mallinfo2().uordblks == heap);
  MUST(posix_spawn(&child, self, NULL, NULL, words, own) == 0), must_succeed(child);
  MUST(posix_spawnp(&child, self, NULL, NULL, words, own) == 0), must_succeed(child);
  MUST(system(line) == 0 && pclose(popen(line, "r")) == 0);
  MUST(system(NULL) && WEXITSTATUS(system("exit 3")) == 3 && !getenv("LD_PRELOAD"));
  MUST(execve("/no/such/file", words, NULL) == -1 && errno == ENOENT);
  MUST(posix_spawnp(&child, "no-such-program", NULL, NULL, words, own) == ENOENT);
}

static struct ibv_context *context_of_handler;

static void alarm_soon(void) { MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL) == 0); }

static void on_signal(int number) {
  int saved = errno;
  MUST(ibv_query_device(context_of_handler, &(struct ibv_device_attr){0}) == 0);
  alarm_soon();
  errno = saved;
}

static void signals(char **arguments) {
  struct loop l = open_loop(context_of_handler = open_context());
  MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal}, NULL) == 0);
  alarm_soon();
  use_context(l.context);
  struct ibv_cq *cq;
  struct rdma_cm_event *event;
  void *unused;
  MUST(ibv_get_cq_event(l.channel, &cq, &unused) == -1 && errno == EINTR);
  MUST(rdma_get_cm_event(rdma_create_event_channel(), &event) == -1 && errno == EINTR);
}

static void call_and_say(int number) {
  MUST(ibv_query_device(context_of_handler, &(struct ibv_device_attr){0}) == 0);
  say(number == SIGUSR1 ? "the handler has made its call" : "the program has made its call");
}

// Its test stops the daemon, and then sends a line.
static void calls_when_told(char **arguments) {
  context_of_handler = open_context();
  MUST(signal(SIGUSR1, call_and_say) != SIG_ERR);
  printf("process %d is ", getpid());
  say("ready");
  getchar();
  call_and_say(0);
}

static void transfers(char **arguments) { use_context(open_context()); }

static void bad_memory(char **arguments) {
  struct loop l = open_loop(open_context());
  void *pages = mmap(NULL, HALF, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(!ibv_reg_mr(l.pd, pages, HALF, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
  struct ibv_mr *mr = ibv_reg_mr(l.pd, pages, HALF, 0);
  MUST(mr && munmap(pages, HALF) == 0);
  MUST(!ibv_reg_mr(l.pd, pages, HALF, 0) && errno == EFAULT);
  MUST(post_receive(&l) == 0 && post_send(&l, mr) == 0);
  enum ibv_wc_status status;
  while ((status = next_status(&l)) != IBV_WC_LOC_PROT_ERR) MUST(status != IBV_WC_SUCCESS);
}

static void hides_memory(char **arguments) {
  MUST(prctl(PR_SET_DUMPABLE, 0) == 0);
  open_context();
}

// Runs a command as a container's filter might, and as on a kernel that lacks the ioctl PROCMAP_QUERY.
static void forbids_process_vm(char **arguments) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xc0686611, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) == 0);
  MUST(syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == EPERM);
  MUST(execvp(arguments[0], arguments) == 0);
}

static void outlives_daemon(char **arguments) {
  struct loop l = open_loop(open_context());
  struct rdma_event_channel *channel = rdma_create_event_channel();
  struct rdma_cm_event *cm_event;
  struct ibv_async_event event;
  struct ibv_cq *cq;
  void *unused;
  transfer(&l);
  MUST(channel && post_receive(&l) == 0);
  say("ready");
  MUST(rdma_get_cm_event(channel, &cm_event) == -1);
  MUST(ibv_get_async_event(l.context, &event) == 0 && event.event_type == IBV_EVENT_DEVICE_FATAL);
  MUST(next_status(&l) == IBV_WC_WR_FLUSH_ERR);
  MUST(post_send(&l, l.mr) != 0 || next_status(&l) == IBV_WC_WR_FLUSH_ERR);
  MUST(ibv_get_cq_event(l.channel, &cq, &unused) == -1);
  MUST(!ibv_alloc_pd(l.context) && errno == EIO);
}

static void idles(char **arguments) {
  struct loop l = open_loop(open_context());
  transfer(&l);
  MUST(post_receive(&l) == 0);
  printf("queue pairs %u %u of process %d\n", l.qps[0]->qp_num, l.qps[1]->qp_num, getpid());
  say("ready");
  pause();
}

// Makes a step at a time, and reports each by a byte.
static void live_until_killed(int progress) {
#define STEP(action) action, MUST(write(progress, "", 1) == 1)
  struct sockaddr_in address = {.sin_family = AF_INET};
  struct rdma_cm_id *listener, *id;
  struct rdma_event_channel *channel;
  struct rdma_cm_event *event;
  struct loop l;
  STEP((void)0);
  STEP(l.context = open_context());
  STEP(l = open_loop(l.context));
  STEP(transfer(&l));
  STEP(MUST(channel = rdma_create_event_channel()));
  MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0 && rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
  STEP(MUST(rdma_bind_addr(listener, (struct sockaddr *)&address) == 0 && rdma_listen(listener, 1) == 0));
  MUST(rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 1000) == 0 && rdma_resolve_route(id, 1000) == 0);
  MUST(rdma_migrate_id(id, channel) == 0 && rdma_connect(id, &(struct rdma_conn_param){.qp_num = 99}) == 0);
  STEP(MUST(rdma_get_cm_event(channel, &event) == 0));
  for (;;) transfer(&l);
}

// Starts so many clients, one after the other, and kills each at a random point of its life.
static void kills_clients(char **arguments) {
  srand(atoi(arguments[0]));
  for (int left = atoi(arguments[0]), progress[2], status; left > 0; left--) {
    char step;
    MUST(pipe(progress) == 0);
    pid_t child = fork();
    if (child == 0) live_until_killed(progress[1]);
    close(progress[1]);
    for (int steps = 1 + rand() % 7; steps > 0; steps--) MUST(read(progress[0], &step, 1) == 1);
    usleep(rand() % 1000);
    MUST(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    close(progress[0]);
  }
}

MAIN(SCENARIO(threads), SCENARIO(main_thread_leaves), SCENARIO(forks), SCENARIO(inherits), SCENARIO(execs), SCENARIO(dups),
     SCENARIO(closes_others), SCENARIO(signals), SCENARIO(calls_when_told), SCENARIO(transfers), SCENARIO(bad_memory),
     SCENARIO(hides_memory), SCENARIO(forbids_process_vm), SCENARIO(outlives_daemon), SCENARIO(idles), SCENARIO(kills_clients),
     SCENARIO(exits_in_call), SCENARIO(forks_barely), SCENARIO(replaces_others), SCENARIO(changes_user), SCENARIO(is_started),
     SCENARIO(starts_children), SCENARIO(runs_out_of_rings), SCENARIO(runs_out_of_channels))
