// Tells the daemon how a process ends, and where a thread stands when it gets one of the signals that the daemon names.
// No function is wrapped, so a handler that the program installs later takes the place of ours.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

#define STANDARD_SIGNALS 32
#define HANDLER_STACK_BYTES (1 << 20)

// UCX has a `sigaction` of its own, which lets nobody replace its handlers.
int __sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

static struct sigaction earlier[STANDARD_SIGNALS];

static void on_crash(int number, siginfo_t *information, void *context) {
  int saved = errno;
  struct sigaction now;
  report_signal(number);
  errno = saved;
  if (earlier[number].sa_handler == SIG_DFL) {
    __sigaction(number, &earlier[number], NULL);
    raise(number);
    return;
  }
  earlier[number].sa_sigaction(number, information, context);
  // A handler that returns and stays has dealt with the cause, as a virtual machine's does. `abort` goes on regardless.
  saved = errno;
  if (number != SIGABRT && __sigaction(number, NULL, &now) == 0 && now.sa_handler != SIG_DFL) report_signal(0);
  errno = saved;
}

// An interrupted call must not return, or the other threads would move on before they are asked.
static void on_halt(int number) {
  report_signal(number);
  for (;;) pause();
}

static void on_exiting(int status, void *unused) {
  (void)unused;
  report_exit(status);
}

// So that this thread at least can tell of an overflow.
static void add_handler_stack(void) {
  stack_t stack;
  if (sigaltstack(NULL, &stack) || !(stack.ss_flags & SS_DISABLE)) return;
  void *memory = mmap(NULL, HANDLER_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = HANDLER_STACK_BYTES}, NULL);
}

void watch_signals(const struct call_log *log) {
  static bool is_watching;
  if (is_watching || !log->halt_signal) return;
  is_watching = true;
  add_handler_stack();
  on_exit(on_exiting, NULL);
  for (int number = 1; number < STANDARD_SIGNALS; number++) {
    if (!(log->crash_signals & 1u << number) || __sigaction(number, NULL, &earlier[number])) continue;
    struct sigaction ours = earlier[number];
    ours.sa_sigaction = on_crash;
    ours.sa_flags |= SA_SIGINFO | SA_ONSTACK;
    if (earlier[number].sa_handler != SIG_IGN) __sigaction(number, &ours, NULL);
  }
  __sigaction(log->halt_signal, &(struct sigaction){.sa_handler = on_halt, .sa_flags = SA_ONSTACK}, NULL);
}
