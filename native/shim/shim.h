// The preload shim stands where the kernel's RDMA devices would. It knows no command: it forwards them to the daemon.
#pragma once
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "protocol.h"

#define EXPORT __attribute__((visibility("default")))

// Programs assume that low descriptors are theirs to replace.
#define FIRST_PRIVATE_FD 700

// The definition of `name` that ours hides.
#define NEXT(name)                                                              \
  ({                                                                            \
    static void *_Atomic next;                                                  \
    void *found = atomic_load_explicit(&next, memory_order_relaxed);            \
    if (!found) next = found = dlsym(RTLD_NEXT, #name);                         \
    (__typeof__(&name))found;                                                   \
  })

// Sends one request and waits for its reply. Returns 0 or an errno. `*fd` is the descriptor that came with it, or -1.
int ask_daemon(const struct request *request, struct reply *reply, int *fd);

// Whether a thread that sleeps in this system call, with this first argument, is in `ask_daemon`.
bool is_awaiting_daemon(long call, uintptr_t argument);

// Waits until each other thread sleeps outside `ask_daemon`, or has had this much processor time.
void yield_to_threads(uint64_t microseconds);

// Tells the engine that a queue pair has work. False if the daemon wants to be asked instead.
bool ring_doorbell(uint32_t slot);

// Of any descriptor, or 0.
uint64_t inode_of(int fd);
mode_t mode_of(int fd);

int open_device(const char *name, int flags);

// Wraps the functions that a reply names. Returns 0 or an errno.
int install_hooks(int device, const struct reply *reply);
