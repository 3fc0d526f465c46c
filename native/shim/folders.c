// Listing a shared folder gives the host's entries, and then those that only the tree has.
#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "overlay.h"

#define MAX_LISTINGS 256

// The open folders whose own entries have all been read.
static struct listing {
  DIR *_Atomic folder;
  DIR *in_tree;
} listings[MAX_LISTINGS];
static _Atomic int listing_count;

static struct listing *listing_of(DIR *folder) {
  for (int i = 0; folder && listing_count > 0 && i < MAX_LISTINGS; i++)
    if (listings[i].folder == folder) return &listings[i];
  return NULL;
}

static struct listing *begin_listing(DIR *folder) {
  struct place place;
  if (!is_marked(dirfd(folder))) return NULL;
  locate(dirfd(folder), ".", true, &place);
  for (int i = 0; place.owner == SHARED && i < MAX_LISTINGS; i++) {
    if (!atomic_compare_exchange_strong(&listings[i].folder, &(DIR *){NULL}, folder)) continue;
    int saved = errno;
    listings[i].in_tree = NEXT(opendir)(place.in_tree);
    errno = saved;
    listing_count++;
    return &listings[i];
  }
  return NULL;
}

static void end_listing(DIR *folder) {
  struct listing *listing = listing_of(folder);
  if (!listing) return;
  if (listing->in_tree) NEXT(closedir)(listing->in_tree);
  listing->folder = NULL;
  listing_count--;
}

static struct dirent *next_of_tree(DIR *folder) {
  struct listing *listing = listing_of(folder) ?: begin_listing(folder);
  struct dirent *entry = NULL;
  while (listing && listing->in_tree && (entry = NEXT(readdir)(listing->in_tree)) && mode_at(dirfd(folder), entry->d_name)) continue;
  return entry;
}

static DIR *open_folder(const struct place *place) {
  DIR *folder = NEXT(opendir)(place->actual);
  if (folder && place->owner != HOST) mark(dirfd(folder));
  return folder;
}

DEFINE(DIR *, opendir, (const char *path)) {
  struct place place;
  locate(AT_FDCWD, path, true, &place);
  return open_folder(&place);
}

DEFINE(int, closedir, (DIR *folder)) { return end_listing(folder), NEXT(closedir)(folder); }
DEFINE(void, rewinddir, (DIR *folder)) { end_listing(folder), NEXT(rewinddir)(folder); }
DEFINE(void, seekdir, (DIR *folder, long position)) { end_listing(folder), NEXT(seekdir)(folder, position); }

// `scandir` reads folders by calls within libc.
static int scan(const struct place *place, struct dirent ***out, int (*keep)(const struct dirent *), __compar_fn_t order) {
  DIR *folder = open_folder(place);
  if (!folder) return -1;
  struct dirent **list = NULL, **longer, *entry;
  int count = 0;
  while ((entry = readdir(folder))) {
    if (keep && !keep(entry)) continue;
    if (!(longer = realloc(list, (count + 1) * sizeof *list)) || !((list = longer)[count] = malloc(entry->d_reclen))) break;
    memcpy(list[count++], entry, entry->d_reclen);
  }
  closedir(folder);
  if (entry) {
    while (count > 0) free(list[--count]);
    return free(list), errno = ENOMEM, -1;
  }
  if (order && list) qsort(list, count, sizeof *list, order);
  return *out = list, count;
}

#define SCANNER(S, name, at, ...)                                                                                 \
  DEFINE(int, name##S, (__VA_ARGS__ const char *path, struct dirent##S ***out, int (*keep)(const struct dirent##S *), \
                        int (*order)(const struct dirent##S **, const struct dirent##S **))) {                    \
    struct place place;                                                                                           \
    path = locate(at, path, true, &place);                                                                        \
    if (place.owner == SHARED) return scan(&place, (void *)out, (void *)keep, (void *)order);                     \
    return NEXT(scandirat##S)(at, path, out, keep, order);                                                        \
  }

static int stat_for_glob(const char *path, void *out) { return syscall(SYS_newfstatat, AT_FDCWD, LOCATE(AT_FDCWD, path, true), out, 0); }

static int lstat_for_glob(const char *path, void *out) {
  return syscall(SYS_newfstatat, AT_FDCWD, LOCATE(AT_FDCWD, path, false), out, AT_SYMLINK_NOFOLLOW);
}

// So does `glob`, unless it is given others. Its earlier version has other rules for those.
#define GLOB(S)                                                                                                  \
  EXPORT int our_glob##S(const char *pattern, int flags, int (*on_error)(const char *, int), glob##S##_t *out) { \
    __auto_type next_glob = NEXT_OF_VERSION(glob##S, "GLIBC_2.27");                                              \
    if (flags & GLOB_ALTDIRFUNC || !out) return next_glob(pattern, flags, on_error, out);                        \
    out->gl_opendir = (void *)opendir;                                                                           \
    out->gl_readdir = (void *)readdir##S;                                                                        \
    out->gl_closedir = (void *)closedir;                                                                         \
    out->gl_stat = (void *)stat_for_glob;                                                                        \
    out->gl_lstat = (void *)lstat_for_glob;                                                                      \
    int result = next_glob(pattern, flags | GLOB_ALTDIRFUNC, on_error, out);                                     \
    out->gl_flags &= ~GLOB_ALTDIRFUNC;                                                                           \
    return result;                                                                                               \
  }                                                                                                              \
  __asm__(".symver our_glob" #S ", glob" #S "@GLIBC_2.27");

// Java 8 still calls `readdir_r`.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// On a machine of 64 bits, the twins whose names end in 64 have the same structures.
#define FAMILY(S)                                                                                       \
  DEFINE(struct dirent##S *, readdir##S, (DIR *folder)) {                                               \
    return NEXT(readdir##S)(folder) ?: (void *)next_of_tree(folder);                                    \
  }                                                                                                     \
  DEFINE(int, readdir##S##_r, (DIR *folder, struct dirent##S *entry, struct dirent##S **out)) {         \
    int error = NEXT(readdir##S##_r)(folder, entry, out);                                               \
    struct dirent *ours = error || *out ? NULL : next_of_tree(folder);                                  \
    if (ours) *out = memcpy(entry, ours, ours->d_reclen);                                               \
    return error;                                                                                       \
  }                                                                                                     \
  SCANNER(S, scandir, AT_FDCWD, )                                                                       \
  SCANNER(S, scandirat, at, int at, )                                                                   \
  GLOB(S)

FAMILY()
FAMILY(64)
