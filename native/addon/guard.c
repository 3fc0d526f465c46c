// Mappings of files that somebody else can shrink. A touch past the end finds zeros, where it would kill the process.
#include <signal.h>
#include <sys/mman.h>

#include "addon.h"

#define MAX_GUARDS 4096

// Only one thread of a process makes these.
static struct guard {
  char *start;
  size_t size;
  volatile int32_t *faulted;
} guards[MAX_GUARDS];

static void on_bus_error(int number, siginfo_t *origin, void *context) {
  (void)context;
  for (struct guard *guard = guards; guard < guards + MAX_GUARDS; guard++) {
    if (origin->si_code <= 0 || (size_t)((char *)origin->si_addr - guard->start) >= guard->size) continue;
    *guard->faulted = 1;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    if (mmap(guard->start, guard->size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

static struct guard *guard_at(char *start) {
  for (struct guard *guard = guards; guard < guards + MAX_GUARDS; guard++)
    if (guard->start == start) return guard;
  return NULL;
}

FUNCTION(map_guarded) {
  ARGUMENTS(4);
  struct guard *guard = guard_at(NULL);
  if (!guard) return number(env, -ENOMEM);
  size_t size = integer(env, argv[2]);
  char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, integer(env, argv[0]), integer(env, argv[1]));
  if (start == MAP_FAILED) return outcome(env, -1);
  *guard = (struct guard){start, size, elements(env, argv[3], NULL)};
  sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO}, NULL);
  return number(env, (intptr_t)start);
}

FUNCTION(unmap_guarded) {
  ARGUMENTS(1);
  struct guard *guard = guard_at((char *)(intptr_t)integer(env, argv[0]));
  munmap(guard->start, guard->size);
  *guard = (struct guard){0};
  return NULL;
}

FUNCTION(buffer_at) {
  ARGUMENTS(2);
  napi_value buffer = NULL;
  void *start = (void *)(intptr_t)integer(env, argv[0]);
  napi_create_external_arraybuffer(env, start, integer(env, argv[1]), NULL, NULL, &buffer);
  return buffer;
}
