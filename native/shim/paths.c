// libc's functions that take a path, or give one back, see the overlay.
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "overlay.h"

// The daemon explains refusals, so it hears of a device file that the tree lacks. No device has a whole path for a name.
static void report_absent_device(const struct place *place) {
  static const char folder[] = "/dev/infiniband/";
  if (place->owner == TREE && !place->mode && strncmp(place->shown, folder, strlen(folder)) == 0) open_device(place->shown, 0);
}

// As in sysfs, not even root may write to a file that only shows something.
static bool may_open(const struct place *place, bool writes, bool creates) {
  if (place->owner == TREE && (place->mode ? writes && S_ISREG(place->mode) : creates)) return errno = EACCES, false;
  if (is_live_file(place->mode)) refresh_live_files();
  report_absent_device(place);
  return true;
}

static int opened(const struct place *place, int fd) {
  if (fd < 0 || (place->owner != SHARED && place->owner != TREE)) return fd;
  mark(fd);
  if (is_live_file(place->mode)) keep_live(fd);
  return fd;
}

#define OPENER(name, at, parameters, arguments, find_mode)                                                   \
  DEFINE(int, name, parameters) {                                                                            \
    struct place place;                                                                                      \
    path = locate(at, path, !(flags & O_NOFOLLOW), &place);                                                  \
    if (place.owner == DEVICE && !(flags & (O_PATH | O_DIRECTORY)))                                          \
      return open_device(strrchr(place.shown, '/') + 1, flags);                                              \
    find_mode;                                                                                               \
    return may_open(&place, flags & (O_ACCMODE | O_TRUNC), flags & O_CREAT) ? opened(&place, NEXT(name) arguments) : -1; \
  }

#define MODE_ARGUMENT                                                                       \
  va_list rest;                                                                             \
  va_start(rest, flags);                                                                    \
  int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;   \
  va_end(rest)

#define STREAM_OPENER(name, parameters, arguments)                                           \
  DEFINE(FILE *, name, parameters) {                                                         \
    struct place place;                                                                      \
    path = locate(AT_FDCWD, path, true, &place);                                             \
    if (place.owner == HOST) return NEXT(name) arguments;                                    \
    FILE *result = may_open(&place, strpbrk(mode, "wa+"), *mode != 'r') ? NEXT(name) arguments : NULL; \
    if (result) opened(&place, fileno(result));                                              \
    return result;                                                                           \
  }

#define REDIRECT_AT(type, name, at, follows_link, parameters, arguments) \
  DEFINE(type, name, parameters) {                                       \
    path = LOCATE(at, path, follows_link);                               \
    return NEXT(name) arguments;                                         \
  }
#define REDIRECT(type, name, ...) REDIRECT_AT(type, name, AT_FDCWD, true, __VA_ARGS__)
#define REDIRECT_LINK(type, name, ...) REDIRECT_AT(type, name, AT_FDCWD, false, __VA_ARGS__)
#define REDIRECT_BY_FLAGS(name, ...) REDIRECT_AT(int, name, at, !(flags & AT_SYMLINK_NOFOLLOW), __VA_ARGS__)

// What lies in the tree is said to be in the file system that it lies over.
static const char *file_system_of(int at, const char *path, struct place *place) {
  locate(at, path, true, place);
  const char *top = place->mode ? (place->shown[1] == 's' ? "/sys" : "/dev") : NULL;
  return top && mode_at(AT_FDCWD, top) ? top : place->actual;
}

static const char *file_system_of_open(int fd, struct place *place) {
  if (fd < 0 || !is_marked(fd)) return NULL;
  const char *path = file_system_of(fd, ".", place);
  return place->owner == TREE ? path : NULL;
}

#define FILE_SYSTEM(name)                                                  \
  DEFINE(int, name, (const char *path, struct name *out)) {                \
    struct place place;                                                    \
    return NEXT(name)(file_system_of(AT_FDCWD, path, &place), out);        \
  }                                                                        \
  DEFINE(int, f##name, (int fd, struct name *out)) {                       \
    struct place place;                                                    \
    const char *path = file_system_of_open(fd, &place);                    \
    return path ? NEXT(name)(path, out) : NEXT(f##name)(fd, out);          \
  }

// Each of these has a twin whose name, and whose structures' names, end in 64.
#define FAMILY(S)                                                                                                          \
  OPENER(open##S, AT_FDCWD, (const char *path, int flags, ...), (path, flags, mode), MODE_ARGUMENT)                        \
  OPENER(openat##S, at, (int at, const char *path, int flags, ...), (at, path, flags, mode), MODE_ARGUMENT)                \
  OPENER(__open##S##_2, AT_FDCWD, (const char *path, int flags), (path, flags), )                                          \
  OPENER(__openat##S##_2, at, (int at, const char *path, int flags), (at, path, flags), )                                  \
  STREAM_OPENER(fopen##S, (const char *path, const char *mode), (path, mode))                                              \
  STREAM_OPENER(freopen##S, (const char *path, const char *mode, FILE *stream), (path, mode, stream))                      \
  REDIRECT(int, stat##S, (const char *path, struct stat##S *out), (path, out))                                             \
  REDIRECT(int, __xstat##S, (int version, const char *path, struct stat##S *out), (version, path, out))                    \
  REDIRECT_LINK(int, lstat##S, (const char *path, struct stat##S *out), (path, out))                                       \
  REDIRECT_LINK(int, __lxstat##S, (int version, const char *path, struct stat##S *out), (version, path, out))              \
  REDIRECT_BY_FLAGS(fstatat##S, (int at, const char *path, struct stat##S *out, int flags), (at, path, out, flags))        \
  REDIRECT_BY_FLAGS(__fxstatat##S, (int version, int at, const char *path, struct stat##S *out, int flags),                \
                    (version, at, path, out, flags))                                                                       \
  FILE_SYSTEM(statfs##S)                                                                                                   \
  FILE_SYSTEM(statvfs##S)

FAMILY()
FAMILY(64)
REDIRECT_BY_FLAGS(statx, (int at, const char *path, int flags, unsigned mask, struct statx *out), (at, path, flags, mask, out))
REDIRECT_BY_FLAGS(faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
REDIRECT(int, access, (const char *path, int mode), (path, mode))
REDIRECT(int, eaccess, (const char *path, int mode), (path, mode))
REDIRECT(int, euidaccess, (const char *path, int mode), (path, mode))
REDIRECT(int, chdir, (const char *path), (path))
REDIRECT(long, pathconf, (const char *path, int name), (path, name))
REDIRECT(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
REDIRECT(ssize_t, listxattr, (const char *path, char *out, size_t size), (path, out, size))
REDIRECT_LINK(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
REDIRECT_LINK(ssize_t, llistxattr, (const char *path, char *out, size_t size), (path, out, size))
REDIRECT_AT(int, inotify_add_watch, AT_FDCWD, !(mask & IN_DONT_FOLLOW), (int fd, const char *path, uint32_t mask), (fd, path, mask))

// The child may be in another folder by the time that it uses a relative path.
#define FOR_CHILD(name, parameters, arguments)              \
  DEFINE(int, name, parameters) {                           \
    if (*path == '/') path = LOCATE(AT_FDCWD, path, true);  \
    return NEXT(name) arguments;                            \
  }

FOR_CHILD(posix_spawn_file_actions_addchdir_np, (posix_spawn_file_actions_t *list, const char *path), (list, path))
FOR_CHILD(posix_spawn_file_actions_addopen, (posix_spawn_file_actions_t *list, int fd, const char *path, int flags, mode_t mode),
          (list, fd, path, flags, mode))

// The links of /proc lead into the tree by its own name.
static ssize_t without_root(const char *link, char *target, ssize_t length, size_t size) {
  if (length < 0 || (size_t)length >= size || strncmp(link, "/proc/", strlen("/proc/"))) return length;
  char beyond = target[length];
  target[length] = 0;
  const char *shown = below_root(target) ?: target;
  target[length] = beyond;
  length -= shown - target;
  memmove(target, shown, length);
  return length;
}

#define LINK_READER(name, at, parameters, arguments)             \
  DEFINE(ssize_t, name, parameters) {                            \
    path = LOCATE(at, path, false);                              \
    return without_root(path, out, NEXT(name) arguments, size);  \
  }

LINK_READER(readlink, AT_FDCWD, (const char *path, char *out, size_t size), (path, out, size))
LINK_READER(readlinkat, at, (int at, const char *path, char *out, size_t size), (at, path, out, size))
LINK_READER(__readlink_chk, AT_FDCWD, (const char *path, char *out, size_t size, size_t room), (path, out, size, room))
LINK_READER(__readlinkat_chk, at, (int at, const char *path, char *out, size_t size, size_t room), (at, path, out, size, room))

static char *as_shown(char *path) {
  const char *shown = path ? below_root(path) : NULL;
  return shown ? memmove(path, shown, strlen(shown) + 1) : path;
}

#define RESOLVER(name, parameters, resolve)                                        \
  DEFINE(char *, name, parameters) {                                               \
    struct place place;                                                            \
    path = locate(AT_FDCWD, path, true, &place);                                   \
    if (place.owner == DEVICE) return out ? strcpy(out, place.shown) : strdup(place.shown); \
    return place.shown ? as_shown(resolve) : resolve;                              \
  }

RESOLVER(realpath, (const char *path, char *out), NEXT_OF_VERSION(realpath, "GLIBC_2.3")(path, out))
RESOLVER(__realpath_chk, (const char *path, char *out, size_t room), NEXT(__realpath_chk)(path, out, room))
DEFINE(char *, canonicalize_file_name, (const char *path)) { return realpath(path, NULL); }

DEFINE(char *, getcwd, (char *out, size_t size)) { return as_shown(NEXT(getcwd)(out, size)); }
DEFINE(char *, __getcwd_chk, (char *out, size_t size, size_t room)) { return as_shown(NEXT(__getcwd_chk)(out, size, room)); }
DEFINE(char *, get_current_dir_name, (void)) { return as_shown(NEXT(get_current_dir_name)()); }
