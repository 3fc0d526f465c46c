// What a thread does when it has polled in vain: it gives its core away, on the terms that the daemon has set.
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

// A round is the polls from one of `queue` to the next, so that a thread sleeps only after it has tried all its queues.
static __thread __attribute__((tls_model("initial-exec"))) struct {
  const void *queue;
  uint32_t progress, rounds, polls, polls_in_round, longest_round, pauses;
  uint64_t began, slept;
} idle;

static bool ends_round(const void *queue) {
  if (queue != idle.queue && idle.polls_in_round++ < idle.longest_round) return false;
  // The thread may have stopped polling the queue that marks the rounds.
  if (queue != idle.queue) idle.queue = queue, idle.rounds = 0, idle.longest_round = 2 * idle.longest_round + 1;
  idle.polls_in_round = 0;
  return true;
}

static void pause_once(struct waiting *waiting) {
  if (idle.pauses++ < waiting->yields || idle.slept >= waiting->sleep_nanoseconds) {
    sched_yield();
    return;
  }
  uint64_t length = waiting->first_sleep_nanoseconds + idle.slept / 4;
  if (length > waiting->longest_sleep_nanoseconds) length = waiting->longest_sleep_nanoseconds;
  idle.slept += length;
  int saved = errno;
  waiting->sleepers++;
  waiting->asleep = 1;
  syscall(SYS_futex, &waiting->progress, FUTEX_WAIT, idle.progress, &(struct timespec){.tv_nsec = length});
  waiting->sleepers--;
  errno = saved;
}

void spin_for_reply(int socket) {
  struct doorbell *page = own_doorbell();
  if (!page || !page->waiting.reply_nanoseconds) return;
  struct pollfd readable = {socket, POLLIN, 0};
  for (uint64_t end = nanoseconds() + page->waiting.reply_nanoseconds; nanoseconds() < end; sched_yield())
    if (syscall(SYS_ppoll, &readable, 1, &(struct timespec){0}, NULL, 0)) return;
}

void after_poll(const void *queue, bool was_empty) {
  struct doorbell *page = own_doorbell();
  if (!page) return;
  struct waiting *waiting = &page->waiting;
  take_copy_offer(&page->offer);
  if (!waiting->has_polled) waiting->has_polled = 1;
  uint32_t rounds = waiting->rounds;
  if (rounds == 0) return;
  uint32_t progress = waiting->progress;
  if (!was_empty || progress != idle.progress) idle = (__typeof__(idle)){.progress = progress};
  idle.polls++;
  if (!was_empty || !ends_round(queue)) return;
  if (idle.rounds++ == 0) idle.polls = 0, idle.began = nanoseconds();
  // Pauses grow rare in a long wait, since some programs count their polls to tell the time.
  if (idle.rounds <= rounds << (idle.pauses < 160 ? idle.pauses / 16 : 10)) return;
  idle.rounds = 0;
  if (nanoseconds() - idle.began < (uint64_t)idle.polls * waiting->work_nanoseconds) pause_once(waiting);
}
