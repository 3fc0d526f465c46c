// System calls that Node does not offer.
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../descriptors.h"
#include "addon.h"

// Headers before Linux 5.3 lack it. It is the same on every processor.
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#define CALL(name) {#name, SYS_##name}

napi_value syscall_numbers(napi_env env) {
  static const struct {
    const char *name;
    long number;
  } calls[] = {
      CALL(accept4), CALL(bind), CALL(close), CALL(connect), CALL(eventfd2), CALL(fallocate), CALL(fcntl),
      CALL(getsockname), CALL(getsockopt), CALL(getxattr), CALL(ioctl), CALL(listen), CALL(madvise), CALL(memfd_create), CALL(mlock),
      CALL(prctl), CALL(tgkill),
      CALL(pidfd_open), CALL(pipe2), CALL(ppoll), CALL(prlimit64), CALL(read), CALL(sched_yield), CALL(setpgid),
      CALL(setsockopt), CALL(socket), CALL(socketpair), CALL(timerfd_create), CALL(timerfd_settime), CALL(waitid),
      CALL(write), CALL(exit_group), CALL(setns), CALL(futex), CALL(getpeername),
  };
  napi_value table;
  napi_create_object(env, &table);
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
    napi_set_named_property(env, table, calls[i].name, number(env, calls[i].number));
  return table;
}

FUNCTION(system_call) {
  ARGUMENTS(7);
  long words[7] = {0};
  for (size_t i = 0; i < argc && i < 7; i++) {
    bool is_array;
    napi_is_typedarray(env, argv[i], &is_array);
    words[i] = is_array ? (long)elements(env, argv[i], NULL) : integer(env, argv[i]);
  }
  return outcome(env, syscall(words[0], words[1], words[2], words[3], words[4], words[5], words[6]));
}

FUNCTION(send_message) {
  ARGUMENTS(3);
  size_t size, count;
  void *data = elements(env, argv[1], &size);
  int *fds = elements(env, argv[2], &count);
  return outcome(env, send_with_descriptors(integer(env, argv[0]), data, size, fds, count));
}

FUNCTION(receive_message) {
  ARGUMENTS(3);
  size_t size;
  void *data = elements(env, argv[1], &size);
  return outcome(env, receive_with_descriptors(integer(env, argv[0]), data, size, elements(env, argv[2], NULL)));
}

FUNCTION(read_clock) {
  ARGUMENTS(1);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *(double *)elements(env, argv[0], NULL) = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  return NULL;
}

// Signals are held while there is no target.
static _Atomic int signal_target;
static _Atomic uint64_t held_signals;

static void release_signals(void) {
  if (signal_target <= 0) return;
  for (uint64_t held = atomic_exchange(&held_signals, 0); held; held &= held - 1) kill(signal_target, __builtin_ctzll(held) + 1);
}

// The terminal signals the whole process group, so the target already has what the kernel sent.
static void pass_signal_on(int signal, siginfo_t *origin, void *context) {
  (void)context;
  int saved = errno;
  if (origin->si_code != SI_KERNEL || signal == SIGHUP || signal_target < 0) held_signals |= 1ull << (signal - 1);
  release_signals();
  errno = saved;
}

FUNCTION(forward_signals) {
  ARGUMENTS(2);
  size_t count;
  int *signals = elements(env, argv[1], &count);
  struct sigaction action = {.sa_sigaction = pass_signal_on, .sa_flags = SA_SIGINFO | SA_RESTART};
  signal_target = integer(env, argv[0]);
  if (signal_target == 0) action = (struct sigaction){.sa_handler = SIG_DFL};
  for (size_t i = 0; i < count; i++) sigaction(signals[i], &action, NULL);
  release_signals();
  return NULL;
}
