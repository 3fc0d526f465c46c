// Tells the daemon of posts and polls, which make no system call, and waits until it has dealt with them.
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

#define POLL_LOCKS 61

// After this long the shim asks by its socket, which tells whether the daemon lives.
#define SLEEP_NANOSECONDS 100000000

// What libibverbs' ABI fixes.
struct work_request {
  uint64_t id;
  const struct work_request *next;
};

struct completion {
  uint64_t id;
  uint32_t status, opcode, others[3], qpn, more[4];
};

struct extended_cq {
  char before[132];
  uint32_t status;
  uint64_t id, polling_functions[3];
  uint32_t (*read_opcode)(struct extended_cq *), (*others[3])(void), (*read_qpn)(struct extended_cq *);
};

static pthread_mutex_t lock, poll_locks[POLL_LOCKS];

static bool has_read(const struct call_log *log, uint32_t count) { return (int32_t)(log->read - count) >= 0; }

// False if the daemon has gone.
static bool await_read(struct call_log *log, uint32_t count) {
  wake_engine();
  for (uint64_t end = nanoseconds() + log->spin_nanoseconds; !has_read(log, count) && nanoseconds() < end;) {}
  for (uint32_t read; read = log->read, !has_read(log, count);) {
    log->asleep = 1;
    long result = syscall(SYS_futex, &log->read, FUTEX_WAIT, read, &(struct timespec){.tv_nsec = SLEEP_NANOSECONDS});
    if (result < 0 && errno == ETIMEDOUT && !catch_up()) return false;
  }
  return true;
}

// Returns how many records there are with this one.
static uint32_t append(struct call_log *log, const struct call_record *record) {
  pthread_mutex_lock(&lock);
  uint32_t written = log->written;
  if (has_read(log, written + 1 - LOG_RECORDS) || await_read(log, written + 1 - LOG_RECORDS)) {
    log->records[written % LOG_RECORDS] = *record;
    log->written = ++written;
  }
  pthread_mutex_unlock(&lock);
  return written;
}

// With no more than this, the daemon can tell which call posted each entry of a ring.
static uint32_t length_of(const struct work_request *request) {
  uint32_t length = 0;
  for (; request && length <= UINT16_MAX; request = request->next) length++;
  return length;
}

static void add_completion(struct call_record *record, struct polled completion) { record->completions[record->count++] = completion; }

static bool has_awaited_completion(const struct call_log *log, const struct call_record *record) {
  for (uint32_t index = 0; index < record->count; index++)
    if (record->completions[index].opcode - log->first_ignored_opcode >= log->ignored_opcodes) return true;
  return false;
}

// Returns what to wait for, or else `awaited`.
static int64_t append_polled(struct call_log *log, struct call_record *record, int64_t awaited) {
  if (has_awaited_completion(log, record)) {
    walk_stack(&record->stack, !log->is_under_valgrind);
    awaited = append(log, record);
  }
  record->count = 0;
  return awaited;
}

int call_logged(struct call_log *log, uint32_t effects, logged_function *function, const void *wrapped, void *object, uintptr_t second,
                uintptr_t third) {
  struct call_record record = {.object = (uintptr_t)object};
  int64_t awaited = -1;
  if (effects & (HOOK_LOG_SENDS | HOOK_LOG_RECEIVES)) {
    record.kind = RECORD_POSTING;
    if (effects & HOOK_LOG_RECEIVES) record.count = length_of((void *)second);
    walk_stack(&record.stack, !log->is_under_valgrind);
    append(log, &record);
  }
  // Threads that poll one queue must log its completions in the order in which they took them.
  pthread_mutex_t *poll_lock = effects & HOOK_LOG_POLL ? &poll_locks[(uintptr_t)object % POLL_LOCKS] : NULL;
  if (poll_lock) pthread_mutex_lock(poll_lock);
  int result = function(wrapped, object, second, third), saved = errno;
  bool has_polled = effects & HOOK_LOG_POLL ? result > 0 : effects & HOOK_LOG_CURRENT && result == 0;
  if (effects & HOOK_LOG_SENDS) {
    record.kind = RECORD_POSTED;
    record.count = result != 0;
    awaited = append(log, &record);
  } else if (effects & HOOK_LOG_RECEIVES && result) {
    record.kind = RECORD_REFUSED;
    if (third && *(void **)third) record.count = length_of(*(void **)third);
    append(log, &record);
  } else if (has_polled) {
    record.kind = RECORD_POLLED;
    struct extended_cq *cq = object;
    if (!poll_lock) add_completion(&record, (struct polled){cq->status, cq->status ? 0 : cq->read_opcode(cq), cq->read_qpn ? cq->read_qpn(cq) : 0});
    for (const struct completion *each = (void *)third; poll_lock && each < (struct completion *)third + result; each++) {
      add_completion(&record, (struct polled){each->status, each->status ? 0 : each->opcode, each->qpn});
      if (record.count == RECORD_COMPLETIONS) awaited = append_polled(log, &record, awaited);
    }
    awaited = append_polled(log, &record, awaited);
  }
  if (poll_lock) pthread_mutex_unlock(poll_lock);
  if (awaited >= 0) await_read(log, awaited);
  if (has_polled && log->is_under_valgrind) catch_up();
  errno = saved;
  return result;
}

static void unlock_in_child(void) {
  memset(&lock, 0, sizeof lock);
  memset(poll_locks, 0, sizeof poll_locks);
}

__attribute__((constructor)) static void prepare_for_fork(void) { pthread_atfork(NULL, NULL, unlock_in_child); }
