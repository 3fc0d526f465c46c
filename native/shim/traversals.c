// `nftw` and `fts` read folders by calls within libc. So they are sent into the tree by its own name, and their paths are
// changed back. From a shared folder they go twice: through the host's entries, and through the tree's.
#include <fts.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "overlay.h"

typedef int visitor(const char *path, const struct stat *status, int type, struct FTW *position);
typedef int plain_visitor(const char *path, const struct stat *status, int type);

static __thread struct traversal {
  const struct place *start;
  const char *given;
  visitor *visit;
  plain_visitor *visit_plainly;
} current;

static bool has_two_parts(const struct place *place) { return place->owner == SHARED && place->actual != place->in_tree; }

static int visit_in_tree(const char *actual, const struct stat *status, int type, struct FTW *position) {
  const struct place *start = current.start;
  if (has_two_parts(start) && is_also_hosts(actual, below_root(actual))) return 0;
  int length = strlen(current.given);
  while (length > 1 && current.given[length - 1] == '/') length--;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", length, current.given, actual + strnlen(actual, strlen(start->in_tree)));
  if (current.visit_plainly) return current.visit_plainly(path, status, type == FTW_SLN ? FTW_NS : type);
  const char *slash = strrchr(path, '/');
  return current.visit(path, status, type, &(struct FTW){slash ? slash + 1 - path : 0, position->level});
}

static int traverse_tree(struct traversal traversal, int descriptors, int flags) {
  struct traversal outer = current;
  current = traversal;
  int result = NEXT_OF_VERSION(nftw, "GLIBC_2.3.3")(traversal.start->in_tree, visit_in_tree, descriptors, flags);
  current = outer;
  return result;
}

#define TRAVERSE(through_host, field, flags)                                       \
  struct place start;                                                              \
  locate(AT_FDCWD, path, !((flags) & FTW_PHYS), &start);                           \
  struct traversal ours = {.start = &start, .given = path, .field = (void *)visit}; \
  if (start.owner == HOST) return path = start.actual, through_host;               \
  if (!has_two_parts(&start)) return traverse_tree(ours, descriptors, flags);      \
  if ((flags) & FTW_DEPTH) return traverse_tree(ours, descriptors, flags) ?: through_host; \
  return through_host ?: traverse_tree(ours, descriptors, flags)

// The dot tells our paths from those of a program that walks the temporary folder.
static char fts_prefix[MAX_PATH];
static _Atomic size_t fts_prefix_length;

static char *path_for_fts(const char *given, const struct place *place) {
  char *path;
  if (!fts_prefix_length) fts_prefix_length = stpcpy(stpcpy(fts_prefix, setting(ROOT)), "/.") - fts_prefix;
  if (asprintf(&path, "%s%s", fts_prefix, given) < 0) return NULL;
  if (*given == '/' && mode_at(AT_FDCWD, path)) return path;
  free(path);
  return asprintf(&path, "%s%s", fts_prefix, place->shown) < 0 ? NULL : path;
}

static FTS *open_fts(__typeof__(&fts_open) next_open, char *const *given, int options, void *order) {
  size_t count = 0, used = 0;
  while (given[count]) count++;
  char **paths = calloc(2 * count + 1, sizeof *paths);
  if (!paths) return NULL;
  for (size_t i = 0; i < count; i++) {
    struct place place;
    locate(AT_FDCWD, given[i], options & (FTS_LOGICAL | FTS_COMFOLLOW), &place);
    if (place.owner == HOST) paths[used++] = strdup(place.actual);
    if (has_two_parts(&place)) paths[used++] = strdup(given[i]);
    if (place.owner != HOST) paths[used++] = path_for_fts(given[i], &place);
  }
  bool is_whole = true;
  for (size_t i = 0; i < used; i++) is_whole &= paths[i] != NULL;
  FTS *fts = is_whole ? next_open(paths, options, order) : NULL;
  while (used > 0) free(paths[--used]);
  free(paths);
  return fts;
}

// Gives the current entry back the path that libc knows it by.
static FTS *restored(FTS *fts) {
  FTSENT *entry = fts_prefix_length && !(fts->fts_options & FTS_STOP) ? fts->fts_cur : NULL;
  if (entry && entry->fts_path == fts->fts_path + fts_prefix_length) entry->fts_path = fts->fts_path, entry->fts_pathlen += fts_prefix_length;
  return fts;
}

static bool is_in_tree(const FTSENT *entry) {
  return entry && fts_prefix_length && strncmp(entry->fts_path, fts_prefix, fts_prefix_length) == 0;
}

static FTSENT *shown(FTSENT *entry) {
  if (is_in_tree(entry)) entry->fts_path += fts_prefix_length, entry->fts_pathlen -= fts_prefix_length;
  return entry;
}

static FTSENT *read_fts(__typeof__(&fts_read) next_read, FTS *fts) {
  FTSENT *entry;
  while (is_in_tree(entry = next_read(restored(fts))) && is_also_hosts(entry->fts_path, entry->fts_path + fts_prefix_length)) continue;
  return shown(entry);
}

// On a machine of 64 bits, the twins whose names end in 64 have the same structures.
#define FAMILY(S)                                                                                                  \
  DEFINE(int, nftw##S, (const char *path, __nftw##S##_func_t visit, int descriptors, int flags)) {                 \
    TRAVERSE(NEXT_OF_VERSION(nftw##S, "GLIBC_2.3.3")(path, visit, descriptors, flags), visit, flags);              \
  }                                                                                                                \
  DEFINE(int, ftw##S, (const char *path, __ftw##S##_func_t visit, int descriptors)) {                              \
    TRAVERSE(NEXT(ftw##S)(path, visit, descriptors), visit_plainly, 0);                                            \
  }                                                                                                                \
  DEFINE(FTS##S *, fts##S##_open, (char *const *paths, int options, int (*order)(const FTSENT##S **, const FTSENT##S **))) { \
    return (void *)open_fts((void *)NEXT(fts##S##_open), paths, options, order);                                   \
  }                                                                                                                \
  DEFINE(FTSENT##S *, fts##S##_read, (FTS##S *fts)) { return (void *)read_fts((void *)NEXT(fts##S##_read), (void *)fts); } \
  DEFINE(FTSENT##S *, fts##S##_children, (FTS##S *fts, int options)) {                                             \
    FTSENT##S *children = NEXT(fts##S##_children)((void *)restored((void *)fts), options);                         \
    if (fts_prefix_length) shown((void *)fts->fts_cur);                                                            \
    return children;                                                                                               \
  }

FAMILY()
FAMILY(64)
