// Every way to start a program gives it the run's environment. All of this may run in a child of vfork, or in a signal
// handler, so it allocates nothing, takes no lock and changes no variable.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

// The linker's name for the shim's own header.
extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));

typedef __typeof__(posix_spawn) spawner;

static __typeof__(&execve) next_execve, next_execvpe;
static __typeof__(&fexecve) next_fexecve;
static spawner *next_posix_spawn, *next_posix_spawnp, *next_pidfd_spawn, *next_pidfd_spawnp;

// Another library's constructor may start a program before this has run.
__attribute__((constructor)) static void find_functions(void) {
  if (next_execve) return;
#define FIND(name) next_##name = dlsym(RTLD_NEXT, #name)
  FIND(execvpe), FIND(fexecve), FIND(posix_spawn), FIND(posix_spawnp), FIND(execve);
}

struct start {
  enum { BY_PATH, BY_SEARCH, BY_DESCRIPTOR, BY_FOLDER } way;
  const char *path;
  char *const *arguments;
  int fd, flags;
  // Absent for a call that replaces this process.
  spawner *spawn;
  pid_t *child;
  const posix_spawn_file_actions_t *actions;
  const posix_spawnattr_t *attributes;
};

static int start_with(char *const *environment, void *argument) {
  const struct start *s = argument;
  if (s->spawn) return s->spawn(s->child, s->path, s->actions, s->attributes, s->arguments, environment);
  if (s->way == BY_FOLDER) return syscall(SYS_execveat, s->fd, s->path, s->arguments, environment, s->flags);
  if (s->way == BY_DESCRIPTOR) return next_fexecve(s->fd, s->arguments, environment);
  return (s->way == BY_SEARCH ? next_execvpe : next_execve)(s->path, s->arguments, environment);
}

// Opening anything but a regular file could block. A program that cannot be read still shows its mode.
static int open_program(int folder, const char *path) {
  struct stat status;
  if (syscall(SYS_newfstatat, folder, path, &status, 0) || !S_ISREG(status.st_mode) || syscall(SYS_faccessat, folder, path, X_OK)) return -1;
  int fd = syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
  return fd >= 0 ? fd : syscall(SYS_openat, folder, path, O_PATH | O_CLOEXEC);
}

static int search_program(const char *name) {
  const char *folders = "/bin:/usr/bin";
  for (char **entry = environ; entry && *entry; entry++)
    if (strncmp(*entry, "PATH=", 5) == 0) folders = *entry + 5;
  for (size_t length, name_length = strlen(name);; folders += length + 1) {
    length = strcspn(folders, ":");
    if (length + name_length < PATH_MAX) {
      char path[length + name_length + 2];
      strcpy(stpcpy(mempcpy(path, folders, length), length ? "/" : ""), name);
      int fd = open_program(AT_FDCWD, path);
      if (fd >= 0) return fd;
    }
    if (!folders[length]) return -1;
  }
}

static int program_of(const struct start *s) {
  if (!s->path) return -1;
  if (s->way >= BY_DESCRIPTOR && !*s->path) return fcntl(s->fd, F_DUPFD_CLOEXEC, 0);
  if (s->way == BY_SEARCH && !strchr(s->path, '/')) return search_program(s->path);
  return open_program(s->way == BY_FOLDER ? s->fd : AT_FDCWD, s->path);
}

// Whether the kernel will tell the loader to distrust the environment.
static bool gains_privileges(int fd) {
  struct stat status;
  if (syscall(SYS_fstat, fd, &status)) return false;
  bool may_gain = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1;
  uid_t user = may_gain && status.st_mode & S_ISUID ? status.st_uid : geteuid();
  gid_t group = may_gain && status.st_mode & S_ISGID ? status.st_gid : getegid();
  return user != getuid() || group != getgid() || (user != 0 && syscall(SYS_fgetxattr, fd, "security.capability", NULL, 0) > 0);
}

static enum obstacle obstacle_in(int fd) {
  Elf64_Ehdr header;
  Elf64_Phdr segment;
  ssize_t length = syscall(SYS_pread64, fd, &header, sizeof header, 0);
  // The kernel ignores the mode of a script.
  if (length >= 0 && (length != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG))) return OBSTACLE_NONE;
  if (gains_privileges(fd)) return OBSTACLE_PRIVILEGED;
  if (length < 0) return OBSTACLE_NONE;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != __ehdr_start.e_machine) return OBSTACLE_OTHER_MACHINE;
  for (int i = 0; i < header.e_phnum; i++) {
    if (syscall(SYS_pread64, fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment) != sizeof segment) break;
    if (segment.p_type != PT_INTERP) continue;
    char loader[256] = "";
    syscall(SYS_pread64, fd, loader, sizeof loader - 1, segment.p_offset);
    return strstr(loader, "ld-musl") ? OBSTACLE_MUSL : OBSTACLE_NONE;
  }
  return OBSTACLE_STATIC;
}

static bool mentions_device(char *const *arguments) {
  while (arguments && *arguments && !strstr(*arguments, "/infiniband")) arguments++;
  return arguments && *arguments;
}

// Returns the shim for the program's loader, or NULL if that would only complain of it.
static const char *shim_for(const struct start *s) {
  const char *shim = readable_shim();
  int fd = program_of(s);
  if (fd < 0) return shim;
  enum obstacle obstacle = shim ? obstacle_in(fd) : OBSTACLE_SHIM_UNREADABLE;
  if (obstacle != OBSTACLE_NONE) report_obstacle(obstacle, fd, mentions_device(s->arguments));
  syscall(SYS_close, fd);
  return obstacle == OBSTACLE_MUSL || obstacle == OBSTACLE_OTHER_MACHINE ? NULL : shim;
}

static int start(struct start s, char *const *environment) {
  int saved = errno;
  const char *shim = is_left_alone(environment) ? NULL : shim_for(&s);
  errno = saved;
  return with_environment(environment, shim, start_with, &s);
}

static int replace(int way, int fd, const char *path, char *const *arguments, char *const *environment, int flags) {
  find_functions();
  return start((struct start){.way = way, .path = path, .arguments = arguments, .fd = fd, .flags = flags}, environment);
}

EXPORT int execve(const char *path, char *const arguments[], char *const given[]) { return replace(BY_PATH, -1, path, arguments, given, 0); }
EXPORT int execvpe(const char *name, char *const arguments[], char *const given[]) { return replace(BY_SEARCH, -1, name, arguments, given, 0); }
EXPORT int execv(const char *path, char *const arguments[]) { return replace(BY_PATH, -1, path, arguments, environ, 0); }
EXPORT int execvp(const char *name, char *const arguments[]) { return replace(BY_SEARCH, -1, name, arguments, environ, 0); }
EXPORT int fexecve(int fd, char *const arguments[], char *const given[]) { return replace(BY_DESCRIPTOR, fd, "", arguments, given, 0); }

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const given[], int flags) {
  return replace(BY_FOLDER, folder, path, arguments, given, flags);
}

#define WITH_LIST(name, way, environment)                                      \
  EXPORT int name(const char *path, const char *first, ...) {                  \
    va_list rest;                                                              \
    size_t count = 0;                                                          \
    va_start(rest, first);                                                     \
    for (const char *word = first; word; word = va_arg(rest, char *)) count++; \
    va_end(rest);                                                              \
    char *arguments[count + 1];                                                \
    va_start(rest, first);                                                     \
    arguments[0] = (char *)first;                                              \
    for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char *);   \
    char *const *given = environment;                                          \
    va_end(rest);                                                              \
    return replace(way, -1, path, arguments, given, 0);                        \
  }

WITH_LIST(execl, BY_PATH, environ)
WITH_LIST(execlp, BY_SEARCH, environ)
WITH_LIST(execle, BY_PATH, va_arg(rest, char **))

#define SPAWNER(function, name, way)                                                                           \
  EXPORT int function(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,               \
                      const posix_spawnattr_t *attributes, char *const arguments[], char *const given[]) {     \
    if (!next_##name) FIND(name);                                                                              \
    return start((struct start){way, path, arguments, -1, 0, next_##name, child, actions, attributes}, given); \
  }

SPAWNER(posix_spawn, posix_spawn, BY_PATH)
SPAWNER(posix_spawnp, posix_spawnp, BY_SEARCH)
// With their version, a program that probes an older glibc for these does not find ours.
SPAWNER(our_pidfd_spawn, pidfd_spawn, BY_PATH)
SPAWNER(our_pidfd_spawnp, pidfd_spawnp, BY_SEARCH)
__asm__(".symver our_pidfd_spawn, pidfd_spawn@GLIBC_2.39");
__asm__(".symver our_pidfd_spawnp, pidfd_spawnp@GLIBC_2.39");
