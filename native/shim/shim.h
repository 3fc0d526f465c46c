// The preload shim stands where the kernel's RDMA devices would. It knows no command: it forwards them to the daemon.
#pragma once
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>
#include <time.h>

#include "protocol.h"

#define EXPORT __attribute__((visibility("default")))

// The definition of `name` that ours hides.
#define NEXT(name) NEXT_BY(name, dlsym(RTLD_NEXT, #name))
// Before glibc 2.36, dlsym finds the oldest of several versions. Other processors may have only a later one.
#define NEXT_OF_VERSION(name, version) NEXT_BY(name, dlvsym(RTLD_NEXT, #name, version) ?: dlsym(RTLD_NEXT, #name))
#define NEXT_BY(name, look_up)                                                  \
  ({                                                                            \
    static void *_Atomic next;                                                  \
    void *found = atomic_load_explicit(&next, memory_order_relaxed);            \
    if (!found) next = found = look_up;                                         \
    (__typeof__(&name))found;                                                   \
  })

// The size of each table that remembers something of a descriptor.
#define TRACKED_FDS 65536

static inline uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// Sends one request and waits for its reply. Returns 0 or an errno. `*fd` is the descriptor that came with it, or -1.
int ask_daemon(const struct request *request, struct reply *reply, int *fd);
// The same, and sends the descriptor `lent` along unless that is -1.
int ask_daemon_lending(const struct request *request, int lent, struct reply *reply, int *fd);

// Whether a thread that sleeps in this system call, with this first argument, is in `ask_daemon`.
bool is_awaiting_daemon(long call, uintptr_t argument);

// Waits until each other thread sleeps outside `ask_daemon`, or has had this much processor time.
void yield_to_threads(uint64_t microseconds);

// NULL until this process has reached the daemon.
struct doorbell *own_doorbell(void);

// NULL unless the daemon wants this process's calls logged.
struct call_log *own_call_log(void);

// Waits until the daemon has read the log. False if it has gone.
bool catch_up(void);
void wake_engine(void);

// Calls a wrapped function, and logs it as `effects` say.
typedef int logged_function(const void *wrapped, void *object, uintptr_t second, uintptr_t third);
int call_logged(struct call_log *log, uint32_t effects, logged_function *function, const void *wrapped, void *object, uintptr_t second,
                uintptr_t third);

// Checking an earlier walk reads memory in a way that valgrind would report.
void walk_stack(struct call_stack *into, bool may_reuse);

// Installs handlers for the signals that the log names, in front of the program's, and one for `exit`.
void watch_signals(const struct call_log *log);
// Tells the daemon this thread's signal and stack. 0 takes that back.
void report_signal(int number);
void report_exit(int status);

void describe_checkers(struct call_log *log);
void define_delivered(const struct call_log *log);
// Returns a descriptor, or -1 and sets errno.
int open_page_events(void);
// A mapping can have only one userfaultfd, and the program's comes first. False if the daemon had none. It keeps errno.
bool give_up_page_events(void);

// Call this after each poll of a completion queue. It may wait a moment, or do work for the daemon.
void after_poll(const void *queue, bool was_empty);
void spin_for_reply(int socket);
void take_copy_offer(struct copy_offer *offer);

// Tells the engine that a queue pair has work. False if the daemon wants to be asked instead.
bool ring_doorbell(uint32_t slot);

// Tells the run's launcher that the shim will not get into a program that is about to start. It is safe after vfork.
void report_obstacle(enum obstacle obstacle, int program, bool mentions_device);

// Waits until the daemon has rewritten the run's live files. It needs no connection, and keeps errno.
void refresh_live_files(void);

// Prints why this process has no device, once.
void say_no_device(const char *why);

// For a process that looks for the device: says so if the run's files are out of its reach.
bool check_root(void);

// A descriptor of the shim's. Its number changes when the program wants it. An entry with number 0 is free.
struct private_fd {
  _Atomic int fd, in_use;
  _Atomic uint64_t inode;
};

// NULL if no descriptor is left.
struct private_fd *copy_privately(int fd);
bool is_intact(const struct private_fd *entry);
void close_private(struct private_fd *entry);
void close_all_private(void);
void own_private_fds(void);
// Returns the number, which stays ours until `end_use`. For one thread at a time.
int begin_use(struct private_fd *entry);
void end_use(struct private_fd *entry);

// As this process found it at its start, or empty.
enum setting { SOCKET, ROOT, RUN, LAUNCHER, SETTINGS };
const char *setting(enum setting which);

// NULL if this process can read no copy.
const char *readable_shim(void);

// Whether a program that is started with this environment is no part of our run.
bool is_left_alone(char *const *environment);

// Calls `use` with an environment, on the stack, that has the run's variables and preloads `shim`.
typedef int environment_user(char *const *environment, void *argument);
int with_environment(char *const *given, const char *shim, environment_user *use, void *argument);

// Makes libibverbs and the libraries that link to it call `replacement` for `mmap`.
void rebind_mmap(void *replacement);

// Of any descriptor, or 0.
uint64_t inode_of(int fd);
mode_t mode_of(int fd);

// Whether a send on `fd` is one on an RDMA netlink socket. Its result must then pass through `end_netlink_send`.
bool begin_netlink_send(int fd);
ssize_t end_netlink_send(int fd, ssize_t sent);

int open_device(const char *name, int flags);

// Maps the start of a device, whichever library's `mmap` comes first.
void *map_device(int device, size_t length);

// Wraps the functions that a reply names. Returns 0 or an errno.
int install_hooks(int device, const struct reply *reply);
