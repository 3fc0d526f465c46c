// A thread that looks at words of memory now and then, and signals an eventfd if one is not zero.
// Waking it costs a third of what waking JavaScript does.
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "addon.h"

typedef struct {
  pthread_mutex_t lock;
  struct timespec pause;
  int fd;
  bool stopping;
  double *addresses;
  size_t count;
} scanner;

static bool finds_any(const scanner *self) {
  for (size_t i = 0; i < self->count; i++)
    if (__atomic_load_n((uint32_t *)(uintptr_t)self->addresses[i], __ATOMIC_RELAXED)) return true;
  return false;
}

static void *scan(void *argument) {
  scanner *self = argument;
  for (bool stopping = false; !stopping;) {
    nanosleep(&self->pause, NULL);
    pthread_mutex_lock(&self->lock);
    stopping = self->stopping;
    bool found = !stopping && finds_any(self);
    // The thread that it wakes may take its core, and must not find the lock held.
    pthread_mutex_unlock(&self->lock);
    if (found && write(self->fd, &(uint64_t){1}, sizeof(uint64_t)) < 0) continue;
  }
  close(self->fd);
  free(self->addresses);
  free(self);
  return NULL;
}

FUNCTION(scan_start) {
  ARGUMENTS(2);
  scanner *self = malloc(sizeof *self);
  if (!self) return number(env, -ENOMEM);
  *self = (scanner){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = integer(env, argv[0]), .pause = {0, integer(env, argv[1])}};
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, scan, self);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) return free(self), number(env, -error);
  pthread_detach(thread);
  return number(env, (intptr_t)self);
}

FUNCTION(scan_set) {
  ARGUMENTS(2);
  scanner *self = (scanner *)(intptr_t)integer(env, argv[0]);
  size_t count;
  const double *given = elements(env, argv[1], &count);
  double *copy = count ? malloc(count * sizeof *copy) : NULL, *old = self->addresses;
  if (copy) memcpy(copy, given, count * sizeof *copy);
  pthread_mutex_lock(&self->lock);
  self->addresses = copy;
  self->count = copy ? count : 0;
  pthread_mutex_unlock(&self->lock);
  free(old);
  return NULL;
}

FUNCTION(scan_stop) {
  ARGUMENTS(1);
  scanner *self = (scanner *)(intptr_t)integer(env, argv[0]);
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  pthread_mutex_unlock(&self->lock);
  return NULL;
}
