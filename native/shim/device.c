// An open device is the read end of a pipe with a mode of its own. The kernel thus counts its references through dup,
// fork, exec and exit, and refuses write, ioctl and mmap on it: only a refused call is looked at here.
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

// Descriptors once seen to be devices, so that a doorbell costs no system call. Nothing else is written in its form.
static _Atomic bool known_devices[TRACKED_FDS];

static bool has_device_mode(mode_t mode) { return mode == (S_IFIFO | DEVICE_MODE); }

// Before version 2.33, glibc has no function `fstat`.
static struct stat status_of(int fd) {
  struct stat status = {0};
  int saved = errno;
  syscall(SYS_fstat, fd, &status);
  errno = saved;
  return status;
}

uint64_t inode_of(int fd) { return status_of(fd).st_ino; }

mode_t mode_of(int fd) { return status_of(fd).st_mode; }

static bool is_device(int fd) { return has_device_mode(mode_of(fd)); }

static int fail(int error) { return errno = error, -1; }

// Has the daemon carry out a call on a device, and does for it what only this process can.
static int carry_out(int device, const struct private_fd *held, uint32_t kind, const void *address, size_t length) {
  struct request request = {kind, PROTOCOL_VERSION, held->inode, (uintptr_t)address, length, 0};
  for (int lent = -1;;) {
    struct reply reply;
    int fd, error = ask_daemon_lending(&request, lent, &reply, &fd);
    if (error) return fail(error);
    if (reply.action == REPLY_DONE) return (error = install_hooks(device, &reply)) ? fail(error) : 0;
    if (reply.action == REPLY_INSTALL) {
      memcpy((void *)(uintptr_t)reply.value, &fd, sizeof fd);
      return fd < 0 ? fail(EMFILE) : 0;
    }
    if (reply.action == REPLY_IDENTIFY) request.identified = inode_of(reply.value) ?: UINT64_MAX;
    // A daemon that asks twice has had no room for it.
    if (reply.action == REPLY_LEND && lent >= 0) return fail(EMFILE);
    if (reply.action == REPLY_LEND && !inode_of(lent = reply.value)) return fail(EBADF);
    if (reply.action == REPLY_YIELD) yield_to_threads(reply.value);
    if (reply.action == REPLY_SLEEP) syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000 * reply.value}, NULL);
    char token;
    if (reply.action == REPLY_WAIT && read(held->fd, &token, 1) < 0) return -1;
  }
}

// The macros of these names need glibc 2.34 or libgcc. Before 2.34, only a program with threads has the functions.
void _pthread_cleanup_push(struct _pthread_cleanup_buffer *buffer, void (*clean)(void *), void *argument);
void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *buffer, int execute);

static void release(void *held) { close_private(held); }

// A system call keeps its file open while it lasts. Programs count on that: they close a channel on which a thread waits.
static int forward(int device, uint32_t kind, const void *address, size_t length) {
  struct private_fd *held = NEXT(_pthread_cleanup_push) ? copy_privately(device) : NULL;
  if (!held) return carry_out(device, &(struct private_fd){.fd = device, .inode = inode_of(device)}, kind, address, length);
  struct _pthread_cleanup_buffer on_cancel;
  NEXT(_pthread_cleanup_push)(&on_cancel, release, held);
  int result = carry_out(device, held, kind, address, length);
  NEXT(_pthread_cleanup_pop)(&on_cancel, true);
  return result;
}

static void reach_providers(void);

int open_device(const char *name, int flags) {
  reach_providers();
  struct request request = {REQUEST_OPEN, PROTOCOL_VERSION, .address = (uintptr_t)name, .length = strlen(name)};
  struct reply reply;
  int fd, error = ask_daemon(&request, &reply, &fd);
  if (error || fd < 0) return fail(error ? error : EMFILE);
  fcntl(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
  fcntl(fd, F_SETFL, flags & O_NONBLOCK);
  return fd;
}

static bool rang_doorbell(const void *data, size_t size) {
  struct ib_uverbs_cmd_hdr header;
  struct ib_uverbs_post_send command;
  if (size != sizeof header + sizeof command) return false;
  memcpy(&header, data, sizeof header);
  memcpy(&command, (const char *)data + sizeof header, sizeof command);
  return header.command == IB_USER_VERBS_CMD_POST_SEND && header.in_words == size / 4 && command.wr_count == 0 &&
         ring_doorbell(command.qp_handle);
}

EXPORT ssize_t write(int fd, const void *data, size_t size) {
  bool tracked = fd >= 0 && fd < TRACKED_FDS;
  if (tracked && known_devices[fd] && rang_doorbell(data, size)) return size;
  if (begin_netlink_send(fd)) return end_netlink_send(fd, NEXT(write)(fd, data, size));
  int saved = errno;
  ssize_t written = NEXT(write)(fd, data, size);
  if (written >= 0 || errno != EBADF || !is_device(fd)) return written;
  if (tracked) known_devices[fd] = true;
  errno = saved;
  return forward(fd, REQUEST_WRITE, data, size) ? -1 : (ssize_t)size;
}

EXPORT int ioctl(int fd, unsigned long operation, ...) {
  va_list rest;
  va_start(rest, operation);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if ((uint32_t)operation == RDMA_VERBS_IOCTL && is_device(fd)) return forward(fd, REQUEST_IOCTL, argument, 0);
  int result = NEXT(ioctl)(fd, operation, argument);
  bool is_contested = (uint32_t)operation == UFFDIO_REGISTER && result < 0 && errno == EBUSY;
  return is_contested && give_up_page_events() ? NEXT(ioctl)(fd, operation, argument) : result;
}

static __typeof__(&mmap) next_mmap, first_mmap;

__attribute__((constructor)) static void find_mmap(void) {
  next_mmap = dlsym(RTLD_NEXT, "mmap");
  first_mmap = dlsym(RTLD_DEFAULT, "mmap");
}

// Allocators map memory before any constructor runs, and dlsym may allocate.
static void *plain_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  if (next_mmap) return next_mmap(address, length, protection, flags, fd, offset);
  return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

static void *map_through(__typeof__(&mmap) map, void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  int saved = errno;
  void *mapping = map(address, length, protection, flags, fd, offset);
  // EINVAL is for the arguments, or is what the daemon has told an inner call.
  if (mapping != MAP_FAILED || errno == EINVAL || !is_device(fd)) return mapping;
  struct request request = {REQUEST_MAP, PROTOCOL_VERSION, inode_of(fd), offset, length, 0};
  struct reply reply;
  int memory, error = ask_daemon(&request, &reply, &memory);
  if (error || memory < 0) return fail(error ? error : EMFILE), MAP_FAILED;
  errno = saved;
  mapping = map(address, length, protection, flags, memory, reply.value);
  close(memory);
  return mapping;
}

// UCX overwrites the code of the `mmap` that dlsym finds with a jump to its own, which goes straight to the kernel.
// So libraries link to another version of ours, which dlsym does not see, and which calls the first.
EXPORT __attribute__((noinline)) void *mmap_by_name(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  return map_through(plain_mmap, address, length, protection, flags, fd, offset);
}

EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  return map_through(mmap_by_name, address, length, protection, flags, fd, offset);
}

void *map_device(int device, size_t length) { return map_through(mmap, NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0); }

static void *map_through_first(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  return map_through(first_mmap, address, length, protection, flags, fd, offset);
}

// An allocator may have an `mmap` that comes before ours, and goes straight to the kernel.
static void reach_providers(void) {
  if (first_mmap && first_mmap != mmap_by_name) rebind_mmap(map_through_first);
}

__asm__(".symver mmap_by_name, mmap@@VERBWIRE");
#ifdef __x86_64__
__asm__(".symver mmap64, mmap@GLIBC_2.2.5");
#else
__asm__(".symver mmap64, mmap@GLIBC_2.17");
#endif

// libibverbs wants a character device with the number that sysfs gives. Ours all have 0: see NODE_NUMBER.
#define DISGUISE(name, parameters, arguments)              \
  EXPORT int name parameters;                              \
  int name parameters {                                    \
    int result = NEXT(name) arguments;                     \
    if (result == 0 && has_device_mode(status->st_mode)) { \
      status->st_mode = S_IFCHR | 0666;                    \
      status->st_rdev = 0;                                 \
    }                                                      \
    return result;                                         \
  }

DISGUISE(fstat, (int fd, struct stat *status), (fd, status))
DISGUISE(fstat64, (int fd, struct stat64 *status), (fd, status))
DISGUISE(__fxstat, (int version, int fd, struct stat *status), (version, fd, status))
DISGUISE(__fxstat64, (int version, int fd, struct stat64 *status), (version, fd, status))
