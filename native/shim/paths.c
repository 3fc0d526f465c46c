// Leads the RDMA parts of /sys and /dev to the tree that the daemon wrote.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "shim.h"

#define DEVICE_FOLDER "/dev/infiniband/"
#define MAX_PATH 1024

static const char *const prefixes[] = {"/sys/class/infiniband", "/sys/class/misc/rdma_cm", "/dev/infiniband"};
static const char *root = "";

__attribute__((constructor)) static void find_root(void) { root = setting(ROOT); }

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static const char *redirect(const char *path, char buffer[MAX_PATH]) {
  if (!path || !*root) return path;
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (starts_with(path, prefixes[i]) && snprintf(buffer, MAX_PATH, "%s%s", root, path) < MAX_PATH) return check_root(), buffer;
  return path;
}

static const char *device_name(const char *path) {
  if (!path || !*root || !starts_with(path, DEVICE_FOLDER)) return NULL;
  path += strlen(DEVICE_FOLDER);
  return *path && *path != '.' ? path : NULL;
}

#define OPENER(name, parameters, arguments, find_mode)              \
  EXPORT int name parameters;                                       \
  int name parameters {                                             \
    char buffer[MAX_PATH];                                          \
    const char *device = device_name(path);                         \
    if (device) return open_device(device, flags);                  \
    path = redirect(path, buffer);                                  \
    find_mode;                                                      \
    return NEXT(name) arguments;                                    \
  }

#define MODE_ARGUMENT                                                                       \
  va_list rest;                                                                             \
  va_start(rest, flags);                                                                    \
  int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;   \
  va_end(rest)

OPENER(open, (const char *path, int flags, ...), (path, flags, mode), MODE_ARGUMENT)
OPENER(open64, (const char *path, int flags, ...), (path, flags, mode), MODE_ARGUMENT)
OPENER(openat, (int folder, const char *path, int flags, ...), (folder, path, flags, mode), MODE_ARGUMENT)
OPENER(openat64, (int folder, const char *path, int flags, ...), (folder, path, flags, mode), MODE_ARGUMENT)
OPENER(__open_2, (const char *path, int flags), (path, flags), )
OPENER(__open64_2, (const char *path, int flags), (path, flags), )
OPENER(__openat_2, (int folder, const char *path, int flags), (folder, path, flags), )
OPENER(__openat64_2, (int folder, const char *path, int flags), (folder, path, flags), )

#define REDIRECT(type, name, parameters, arguments) \
  EXPORT type name parameters;                      \
  type name parameters {                            \
    char buffer[MAX_PATH];                          \
    path = redirect(path, buffer);                  \
    return NEXT(name) arguments;                    \
  }

// Each of these has a twin whose name, and whose structures' names, end in 64.
#define REDIRECT_FAMILY(S)                                                                                            \
  REDIRECT(FILE *, fopen##S, (const char *path, const char *mode), (path, mode))                                      \
  REDIRECT(int, stat##S, (const char *path, struct stat##S *out), (path, out))                                        \
  REDIRECT(int, lstat##S, (const char *path, struct stat##S *out), (path, out))                                       \
  REDIRECT(int, fstatat##S, (int at, const char *path, struct stat##S *out, int flags), (at, path, out, flags))       \
  REDIRECT(int, __xstat##S, (int version, const char *path, struct stat##S *out), (version, path, out))               \
  REDIRECT(int, __lxstat##S, (int version, const char *path, struct stat##S *out), (version, path, out))              \
  REDIRECT(int, __fxstatat##S, (int version, int at, const char *path, struct stat##S *out, int flags),               \
           (version, at, path, out, flags))                                                                           \
  REDIRECT(int, scandir##S,                                                                                           \
           (const char *path, struct dirent##S ***out, int (*keep)(const struct dirent##S *),                         \
            int (*order)(const struct dirent##S **, const struct dirent##S **)),                                      \
           (path, out, keep, order))

REDIRECT_FAMILY()
REDIRECT_FAMILY(64)
REDIRECT(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *out), (at, path, flags, mask, out))
REDIRECT(DIR *, opendir, (const char *path), (path))
REDIRECT(int, chdir, (const char *path), (path))
REDIRECT(int, access, (const char *path, int mode), (path, mode))
REDIRECT(int, eaccess, (const char *path, int mode), (path, mode))
REDIRECT(int, euidaccess, (const char *path, int mode), (path, mode))
REDIRECT(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
REDIRECT(ssize_t, readlink, (const char *path, char *out, size_t size), (path, out, size))
REDIRECT(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size), (at, path, out, size))
REDIRECT(char *, realpath, (const char *path, char *out), (path, out))
REDIRECT(char *, __realpath_chk, (const char *path, char *out, size_t size), (path, out, size))
REDIRECT(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
REDIRECT(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))

static int stat_for_glob(const char *path, struct stat *out) {
  char buffer[MAX_PATH];
  return syscall(SYS_newfstatat, AT_FDCWD, redirect(path, buffer), out, 0);
}

// glob reads folders by calls within libc, unless it is given others. Its earlier version has other rules for those.
#define GLOB(S)                                                                                                               \
  EXPORT int our_glob##S(const char *pattern, int flags, int (*on_error)(const char *, int), glob##S##_t *out) {              \
    char buffer[MAX_PATH];                                                                                                    \
    if (flags & GLOB_ALTDIRFUNC || redirect(pattern, buffer) == pattern) return NEXT(glob##S)(pattern, flags, on_error, out); \
    out->gl_opendir = (void *)opendir;                                                                                        \
    out->gl_readdir = (void *)readdir##S;                                                                                     \
    out->gl_closedir = (void *)closedir;                                                                                      \
    out->gl_stat = out->gl_lstat = (void *)stat_for_glob;                                                                     \
    return NEXT(glob##S)(pattern, flags | GLOB_ALTDIRFUNC, on_error, out);                                                    \
  }                                                                                                                           \
  __asm__(".symver our_glob" #S ", glob" #S "@GLIBC_2.27");

GLOB()
GLOB(64)
