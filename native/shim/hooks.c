// Wraps functions of a provider that makes no system call to post, poll or arm. The daemon says which, and to what effect.
#include <errno.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

#define MAX_LATCH_FD 65536
#define LOGGED (HOOK_LOG_SENDS | HOOK_LOG_RECEIVES | HOOK_LOG_POLL | HOOK_LOG_CURRENT)

// The beginnings of libibverbs' structures, which its ABI fixes.
struct context {
  void *device, *operations[32];
  int device_fd;
};

struct cq {
  struct context *context;
  void *others[2];
  uint32_t handle;
};

struct qp {
  struct context *context;
  void *others[5];
  uint32_t handle;
};

// The place of `wr_complete` in `struct ibv_qp_ex`.
#define COMPLETE_REQUESTS_AT 328

// Every function that is wrapped takes an object and at most two more words.
typedef int operation(void *object, uintptr_t second, uintptr_t third);

struct wrapped {
  operation *original;
  struct hook hook;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct latch *latches[MAX_LATCH_FD];

_Static_assert(sizeof(pthread_mutex_t) <= sizeof latches[0]->lock, "the latch has no room for its lock");

static int call_latched(const struct wrapped *wrapped, struct qp *qp, uintptr_t second, uintptr_t third) {
  struct latch *latch = latches[qp->context->device_fd];
  const struct hook *hook = &wrapped->hook;
  _Atomic uint64_t *row = &latch->words[qp->handle % DOORBELL_SLOTS][hook->latch_first];
  pthread_mutex_lock((pthread_mutex_t *)latch->lock);
  int result = wrapped->original(qp, second, third);
  // The daemon reads the first word first, and must then find the others at least as new.
  for (int index = hook->latch_count - 1; index >= 0; index--) {
    uint64_t word = atomic_exchange(&latch->page[index * hook->latch_stride / sizeof word], 0);
    if (word) atomic_store_explicit(&row[index], word, memory_order_release);
  }
  pthread_mutex_unlock((pthread_mutex_t *)latch->lock);
  return result;
}

static int arm(const struct cq *cq, int solicited_only) {
  struct {
    struct ib_uverbs_cmd_hdr header;
    struct ib_uverbs_req_notify_cq body;
  } command = {{IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, sizeof command / 4, 0}, {cq->handle, solicited_only != 0}};
  return write(cq->context->device_fd, &command, sizeof command) < 0 ? errno : 0;
}

// Every object begins with its context.
static void report(struct context **object, struct report body) {
  struct {
    struct ib_uverbs_cmd_hdr header;
    struct report body;
  } command = {{REPORT_COMMAND, sizeof command / 4, 0}, body};
  int saved = errno;
  (void)!write((*object)->device_fd, &command, sizeof command);
  errno = saved;
}

static void ring_on_completing(struct qp *qp, uint32_t effects);

static int call_original(const void *row, void *object, uintptr_t second, uintptr_t third) {
  const struct wrapped *wrapped = row;
  return wrapped->hook.effects & HOOK_LATCH ? call_latched(wrapped, object, second, third) : wrapped->original(object, second, third);
}

// One copy for all wrappers, or the compiler takes long.
__attribute__((noinline)) static int call(const struct wrapped *wrapped, void *object, uintptr_t second, uintptr_t third) {
  uint32_t effects = wrapped->hook.effects;
  if (effects & HOOK_ARM_SOLICITED_FIRST && (int)second) arm(object, 1);
  struct call_log *log = effects & LOGGED && !(effects & HOOK_START_REQUESTS) ? own_call_log() : NULL;
  int result = log ? call_logged(log, effects, call_original, wrapped, object, second, third) : call_original(wrapped, object, second, third);
  if (effects & (HOOK_POLL | HOOK_START_POLL)) {
    after_poll(object, result == (effects & HOOK_POLL ? 0 : ENOENT));
    return result;
  }
  // Also after a failure, since the requests before the bad one were posted.
  if (effects & HOOK_RING) ring_doorbell(((struct qp *)object)->handle);
  if (effects & HOOK_START_REQUESTS) ring_on_completing(object, effects & ~HOOK_START_REQUESTS);
  else if (effects & HOOK_REPORT && result) report(object, (struct report){(uintptr_t)object, second, third, effects, result});
  if (effects & HOOK_ARM && result == 0) return arm(object, (int)second);
  return result;
}

// C has no closures, so there is a wrapper for each row of a table. Objects that have the same function share a row.
#define EIGHT(each, high) \
  each(high##0) each(high##1) each(high##2) each(high##3) each(high##4) each(high##5) each(high##6) each(high##7)
#define ALL_ROWS(each) \
  EIGHT(each, 00) EIGHT(each, 01) EIGHT(each, 02) EIGHT(each, 03) EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)
#define ROWS 0100

static struct wrapped table[ROWS];

#define DEFINE_WRAPPER(row) \
  static int wrapper_##row(void *object, uintptr_t second, uintptr_t third) { return call(&table[row], object, second, third); }
#define NAME_WRAPPER(row) wrapper_##row,

ALL_ROWS(DEFINE_WRAPPER)
static operation *const wrappers[ROWS] = {ALL_ROWS(NAME_WRAPPER)};

// A latch that is there belongs to a context that was closed, or to this one before its first use.
static int map_latch(int device) {
  if (device >= MAX_LATCH_FD) return EMFILE;
  void *latch = map_device(device, sizeof(struct latch));
  if (latch == MAP_FAILED) return errno;
  if (latches[device]) munmap(latches[device], sizeof(struct latch));
  latches[device] = latch;
  return 0;
}

static bool is_wrapper(operation *function) {
  for (size_t row = 0; row < ROWS; row++)
    if (function == wrappers[row]) return true;
  return false;
}

static int install(int device, struct hook hook) {
  operation *_Atomic *pointer = (void *)(uintptr_t)hook.pointer;
  // Objects share a row whatever their addresses.
  hook.pointer = 0;
  operation *original = *pointer;
  if (!original || is_wrapper(original)) return 0;
  size_t row = 0;
  while (row < ROWS && table[row].original && (table[row].original != original || memcmp(&table[row].hook, &hook, sizeof hook))) row++;
  if (row == ROWS) return ENOMEM;
  int error = hook.effects & HOOK_LATCH ? map_latch(device) : 0;
  if (error) return error;
  table[row] = (struct wrapped){original, hook};
  *pointer = wrappers[row];
  return 0;
}

static void ring_on_completing(struct qp *qp, uint32_t effects) {
  operation *_Atomic *pointer = (void *)((char *)qp + COMPLETE_REQUESTS_AT);
  if (is_wrapper(*pointer)) return;
  pthread_mutex_lock(&lock);
  install(qp->context->device_fd, (struct hook){.pointer = (uintptr_t)pointer, .effects = effects | HOOK_RING});
  pthread_mutex_unlock(&lock);
}

int install_hooks(int device, const struct reply *reply) {
  if (!reply->hooks[0].pointer) return 0;
  int error = 0;
  pthread_mutex_lock(&lock);
  for (const struct hook *hook = reply->hooks; !error && hook < reply->hooks + MAX_HOOKS && hook->pointer; hook++)
    error = install(device, *hook);
  pthread_mutex_unlock(&lock);
  return error;
}

static void unlock_in_child(void) { pthread_mutex_init(&lock, NULL); }

__attribute__((constructor)) static void prepare_for_fork(void) { pthread_atfork(NULL, NULL, unlock_in_child); }
