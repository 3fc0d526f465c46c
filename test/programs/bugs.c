// Bugs that a card punishes. `bugs buggy NAME…` makes each mistake, and `bugs correct NAME…` runs its correct twin.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "bugs.h"

#define CASE(name) static __attribute__((noinline)) void name(void)

enum { MESSAGE = 4000 };

static bool is_buggy;

static void begin(void) { set_up((struct setup){0}); }

static void exchange(struct ibv_mr *mr) { send_from(part(mr, MESSAGE), SIGNALED), await(2); }

CASE(remapped) {
  begin();
  struct ibv_mr *mr = new_region();
  exchange(mr);
  MUST(munmap(mr->addr, SIZE) == 0);
  map(mr->addr, MAP_PRIVATE, -1);
  if (!is_buggy) mr = register_memory(mr->addr, SIZE);
  for (int i = 0; i < 5; i++) exchange(mr);
}

// glibc unmaps a large block without calling `munmap`, and gives the next one the same address.
CASE(cached_registration) {
  begin();
  char *block = malloc(64 << 20);
  struct ibv_mr *mr = register_memory(block, SIZE);
  if (is_buggy) free(block), block = malloc(64 << 20);
  MUST(block == mr->addr);
  exchange(mr);
}

// The twin drops a page that the peer does not read.
CASE(dropped_under_peer) {
  begin();
  MUST(madvise(far->addr + (is_buggy ? 4096 : 8192), 4096, MADV_DONTNEED) == 0);
  read_into(part(new_region(), 8192), far, SIGNALED);
  await(1);
}

// The twin maps the same file again, which has kept its pages.
CASE(other_file) {
  begin();
  int files[] = {memfd_create("one", 0), memfd_create("two", 0)};
  MUST(ftruncate(files[0], SIZE) == 0 && ftruncate(files[1], SIZE) == 0);
  struct ibv_mr *mr = register_memory(map(NULL, MAP_SHARED, files[0]), SIZE);
  map(mr->addr, MAP_SHARED, files[0]);
  exchange(mr);
  map(mr->addr, MAP_SHARED, files[is_buggy]);
  expect_message(part(mr, SIZE));
  MUST(try_post(0, IBV_WR_SEND, part(far, MESSAGE), far, SIGNALED) == 0);
  await(2);
}

// The twin changes the byte beside the buffer.
CASE(changed) {
  begin();
  struct ibv_mr *mr = new_region();
  for (int i = 0; i < 5; i++) {
    send_from(part(mr, MESSAGE), SIGNALED);
    ((char *)mr->addr)[is_buggy ? MESSAGE - 1 : MESSAGE]++;
    await(2);
  }
}

// The twin waits for the later completion, which covers it.
CASE(changed_unsignaled) {
  begin();
  struct ibv_mr *mr = new_region();
  send_from(part(mr, MESSAGE), 0);
  await(1);
  if (is_buggy) ++*(char *)mr->addr;
  exchange(new_region());
  ++*(char *)mr->addr;
}

CASE(changed_unless_inline) {
  begin();
  struct ibv_mr *mr = new_region();
  send_from(part(mr, 16), SIGNALED | (is_buggy ? 0 : IBV_SEND_INLINE));
  ++*(char *)mr->addr;
  await(2);
}

// The peer's message lands in the start of the buffer. That excuses no change of its end.
CASE(changed_beside_receive) {
  begin();
  struct ibv_mr *mr = new_region(), *other = new_region();
  memset(other->addr, 1, SIZE);
  send_from(part(mr, MESSAGE), SIGNALED);
  expect_message(part(mr, 100));
  MUST(try_post(0, IBV_WR_SEND, part(other, 100), far, SIGNALED) == 0);
  while (!*(volatile char *)mr->addr) sched_yield();
  if (is_buggy) ((char *)mr->addr)[MESSAGE - 1]++;
  await(4);
}

// No completion ever covers it. The twin changes it once the queue pair has gone.
CASE(changed_before_destruction) {
  begin();
  struct ibv_mr *mr = new_region();
  send_from(part(mr, MESSAGE), SIGNALED);
  if (is_buggy) ++*(char *)mr->addr;
  MUST(ibv_destroy_qp(qps[0]) == 0);
  ++*(char *)mr->addr;
}

// The twin's buffer is on the stack, which `exit` overwrites.
CASE(changed_before_exit) {
  char on_stack[MESSAGE] = {0};
  begin();
  struct ibv_mr *mr = is_buggy ? new_region() : register_memory(on_stack, MESSAGE);
  send_from(part(mr, MESSAGE), 0);
  await(1);
  if (is_buggy) ++*(char *)mr->addr;
}

CASE(unfenced) {
  begin();
  struct ibv_mr *mr = new_region();
  memset(far->addr, 1, SIZE);
  read_into(part(mr, MESSAGE), far, SIGNALED);
  send_from(part(mr, 8), SIGNALED | (is_buggy ? 0 : IBV_SEND_FENCE));
  await(3);
}

// Waiting is not polling.
CASE(unpolled_read) {
  begin();
  struct ibv_mr *mr = new_region();
  read_into(part(mr, MESSAGE), far, SIGNALED);
  if (is_buggy) usleep(20000);
  else await(1);
  send_from(part(mr, MESSAGE), SIGNALED);
  await(2 + is_buggy);
}

CASE(fenced_elsewhere) {
  begin();
  struct ibv_mr *mr = new_region();
  read_into(part(mr, MESSAGE), far, SIGNALED);
  MUST(try_post(is_buggy, IBV_WR_RDMA_WRITE, part(mr, MESSAGE), far, SIGNALED | IBV_SEND_FENCE) == 0);
  await(2);
}

static void read_thrice(struct setup setup, bool polls_each) {
  set_up(setup);
  struct ibv_mr *mr = new_region();
  for (int i = 0; i < 3; i++) read_into(part(mr, MESSAGE), far, SIGNALED), await(polls_each);
  await(polls_each ? 0 : 3);
}

CASE(deep_reads) { read_thrice((struct setup){.initiator_depth = is_buggy ? 4 : 2, .responder_depth = 2}, false); }

CASE(unpaced_reads) { read_thrice((struct setup){.initiator_depth = 4, .responder_depth = 2}, !is_buggy); }

CASE(freed_before_send) {
  begin();
  struct ibv_mr *mr = register_memory(calloc(1, SIZE), SIZE);
  if (is_buggy) free(mr->addr);
  exchange(mr);
}

CASE(freed_before_poll) {
  begin();
  struct ibv_mr *mr = register_memory(calloc(1, SIZE), SIZE);
  expect_message(part(mr, SIZE));
  MUST(try_post(0, IBV_WR_SEND, part(far, MESSAGE), far, SIGNALED) == 0);
  usleep(20000);
  if (!is_buggy) await(2);
  free(mr->addr);
  if (is_buggy) await(2);
}

CASE(freed_under_peer) {
  begin();
  struct ibv_mr *mr = register_memory(calloc(1, SIZE), SIZE);
  if (is_buggy) free(mr->addr);
  read_into(part(far, SIZE), mr, SIGNALED);
  await(1);
  if (!is_buggy) free(mr->addr);
}

// The last registrations give the device time.
CASE(overrun) {
  set_up((struct setup){.cq_size = 8});
  struct ibv_mr *mr = new_region();
  for (int i = 0; i < cq->cqe / 2 + 4; i++) send_from(part(mr, 8), SIGNALED), await(is_buggy ? 0 : 2);
  for (int i = 0; i < 8; i++) new_region();
}

static struct ibv_cq *take_event(void) {
  struct ibv_cq *notified;
  begin();
  MUST(ibv_req_notify_cq(cq, 0) == 0);
  send_from(part(far, 8), SIGNALED);
  MUST(ibv_get_cq_event(channel, &notified, &(void *){0}) == 0);
  await(2);
  MUST(ibv_destroy_qp(qps[0]) == 0 && ibv_destroy_qp(qps[1]) == 0);
  return notified;
}

CASE(unacked) {
  ibv_ack_cq_events(take_event(), !is_buggy);
  MUST(ibv_destroy_cq(cq) == 0);
}

CASE(unacked_async) {
  struct ibv_async_event event;
  begin();
  MUST(try_post(0, IBV_WR_RDMA_WRITE, part(far, 8), &(struct ibv_mr){.rkey = 1}, SIGNALED) == 0);
  MUST(ibv_get_async_event(context, &event) == 0 && event.element.qp == qps[1]);
  if (!is_buggy) ibv_ack_async_event(&event);
  MUST(ibv_destroy_qp(qps[1]) == 0);
}

CASE(never_signaled) {
  begin();
  struct ibv_mr *mr = new_region();
  for (uint32_t i = 1; i <= capacity.max_send_wr + 1; i++) {
    bool is_signaled = !is_buggy && i % capacity.max_send_wr == 0;
    expect_message(part(far, SIZE));
    if (try_post(0, IBV_WR_SEND, part(mr, 8), far, is_signaled ? SIGNALED : 0) == 0) await(1 + is_signaled);
  }
}

CASE(swapped_lkey) {
  begin();
  struct ibv_mr *mr = new_region();
  send_from((struct ibv_sge){(uintptr_t)mr->addr, MESSAGE, is_buggy ? mr->rkey : mr->lkey}, SIGNALED);
  await(2);
}

CASE(swapped_rkey) {
  begin();
  read_into(part(new_region(), SIZE), &(struct ibv_mr){.addr = far->addr, .rkey = is_buggy ? far->lkey : far->rkey}, SIGNALED);
  await(1);
}

// The rest are correct, though they look suspicious.

CASE(protected_and_forked) {
  begin();
  struct ibv_mr *mr = new_region();
  MUST(mprotect(far->addr, SIZE, PROT_READ) == 0);
  if (fork() == 0) munmap(mr->addr, SIZE), _exit(0);
  wait(NULL);
  exchange(mr);
}

// `mremap` fails on a mapping that has been split.
CASE(grown) {
  begin();
  char *memory = map(NULL, MAP_PRIVATE, -1);
  struct ibv_mr *mr = register_memory(memory + 4096, 4096);
  exchange(mr);
  MUST(mremap(memory, SIZE, 100 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
}

CASE(on_demand) {
  begin();
  struct ibv_mr *mr = ibv_reg_mr(pd, map(NULL, MAP_PRIVATE, -1), SIZE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
  MUST(mr);
  exchange(mr);
  map(mr->addr, MAP_PRIVATE, -1);
  exchange(mr);
}

CASE(deregistered_early) {
  begin();
  struct ibv_mr *mr = new_region();
  void *memory = mr->addr;
  send_from(part(mr, MESSAGE), 0);
  await(1);
  MUST(ibv_dereg_mr(mr) == 0 && munmap(memory, SIZE) == 0);
  exchange(far);
}

static void *acknowledge_late(void *notified) { return usleep(100000), ibv_ack_cq_events(notified, 1), NULL; }

CASE(acked_by_thread) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, acknowledge_late, take_event()) == 0 && ibv_destroy_cq(cq) == 0);
  pthread_join(thread, NULL);
}

// The same addresses come round again and again, in other threads.
static void *churn(void *unused) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  for (int i = 0; i < 50; i++) {
    struct ibv_mr *mr = new_region();
    void *memory = mr->addr;
    pthread_mutex_lock(&lock), exchange(mr), pthread_mutex_unlock(&lock);
    MUST(ibv_dereg_mr(mr) == 0 && munmap(memory, SIZE) == 0);
  }
  return unused;
}

CASE(threads_reuse_addresses) {
  pthread_t threads[4];
  begin();
  for (int i = 0; i < 4; i++) MUST(pthread_create(&threads[i], NULL, churn, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

CASE(own_userfaultfd) {
  begin();
  int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
  struct uffdio_register range = {.range = {(uintptr_t)far->addr, SIZE}, .mode = UFFDIO_REGISTER_MODE_MISSING};
  MUST(ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0);
}

static void look_at(volatile char *byte) {
  if (*byte == 1) say("one");
}

// For valgrind: the bug is to look past the message.
CASE(delivered) {
  begin();
  struct ibv_mr *received = register_memory(malloc(SIZE), SIZE), *read = register_memory(malloc(SIZE), SIZE);
  struct ibv_mr *written = register_memory(malloc(SIZE), SIZE);
  expect_message(part(received, SIZE));
  MUST(try_post(0, IBV_WR_SEND, part(far, MESSAGE), far, SIGNALED) == 0);
  read_into(part(read, MESSAGE), far, SIGNALED);
  MUST(try_post(0, IBV_WR_RDMA_WRITE, part(far, MESSAGE), written, SIGNALED) == 0);
  await(4);
  for (int i = 0; i < MESSAGE + is_buggy; i++) look_at(received->addr + i), look_at(read->addr + i), look_at(written->addr + i);
}

#define NAMED(name) {#name, name}

static const struct {
  const char *name;
  void (*run)(void);
} cases[] = {
    NAMED(remapped), NAMED(cached_registration), NAMED(dropped_under_peer), NAMED(other_file), NAMED(changed), NAMED(changed_unsignaled),
    NAMED(changed_unless_inline), NAMED(changed_beside_receive), NAMED(changed_before_destruction), NAMED(unfenced), NAMED(unpolled_read),
    NAMED(fenced_elsewhere), NAMED(deep_reads), NAMED(unpaced_reads), NAMED(freed_before_send), NAMED(freed_before_poll),
    NAMED(freed_under_peer), NAMED(overrun), NAMED(unacked), NAMED(unacked_async), NAMED(never_signaled), NAMED(swapped_lkey),
    NAMED(swapped_rkey), NAMED(protected_and_forked), NAMED(grown), NAMED(on_demand), NAMED(deregistered_early), NAMED(acked_by_thread),
    NAMED(threads_reuse_addresses), NAMED(own_userfaultfd), NAMED(changed_before_exit), NAMED(delivered),
};

int main(int count, char **words) {
  MUST(count > 2);
  is_buggy = strcmp(words[1], "buggy") == 0;
  for (char **name = words + 2; *name; name++) {
    size_t i = 0;
    while (strcmp(cases[i].name, *name)) MUST(++i < COUNT(cases));
    cases[i].run();
  }
  return 0;
}
