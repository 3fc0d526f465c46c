// Walks a path as the kernel would if the run's tree were mounted over /sys and /dev.
#include "overlay.h"

#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_LINKS 40

static const char *root = "";
static size_t root_length;

__attribute__((constructor)) static void find_root(void) { root_length = strlen(root = setting(ROOT)); }

static bool is_in_sys_or_dev(const char *path) {
  return (strncmp(path, "/sys", 4) == 0 || strncmp(path, "/dev", 4) == 0) && (path[4] == '/' || !path[4]);
}

static bool may_enter_sys_or_dev(const char *path) { return strstr(path, "sys") || strstr(path, "dev"); }

const char *below_root(const char *path) {
  return root_length && strncmp(path, root, root_length) == 0 && is_in_sys_or_dev(path + root_length) ? path + root_length : NULL;
}

mode_t mode_at(int at, const char *path) {
  struct stat status;
  int saved = errno;
  if (syscall(SYS_newfstatat, at, path, &status, AT_SYMLINK_NOFOLLOW)) return errno = saved, 0;
  return status.st_mode;
}

bool is_also_hosts(const char *in_tree, const char *shown) {
  return is_shared_folder(mode_at(AT_FDCWD, in_tree)) && mode_at(AT_FDCWD, shown);
}

// The mark is to choose the signal that a file has by default. That changes nothing, and lasts through dup and exec.
void mark(int fd) {
  int saved = errno;
  syscall(SYS_fcntl, fd, F_SETSIG, SIGIO);
  errno = saved;
}

// One that was opened with O_PATH takes no mark, and counts as marked.
bool is_marked(int fd) {
  int saved = errno;
  long signal = root_length ? syscall(SYS_fcntl, fd, F_GETSIG) : 0;
  errno = saved;
  return signal == SIGIO || signal < 0;
}

static bool read_link(const char *path, char out[MAX_PATH]) {
  ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, out, MAX_PATH);
  if (length <= 0 || length == MAX_PATH) return false;
  out[length] = 0;
  return true;
}

// A program that walks the temporary folder comes into the tree by its own name, and must leave it the same way.
// Only such a one ever works in the tree's copy of a folder that the host has.
static bool find_working_folder(char out[MAX_PATH]) {
  static _Atomic bool came_by_own_name;
  if (syscall(SYS_getcwd, out, MAX_PATH) <= 0) return false;
  if (!below_root(out)) return true;
  if (is_also_hosts(out, below_root(out))) came_by_own_name = true;
  return !came_by_own_name;
}

static bool find_open_folder(int at, const char *path, char out[MAX_PATH]) {
  bool marked = is_marked(at);
  if (!marked && !may_enter_sys_or_dev(path) && !strstr(path, "..")) return false;
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", at);
  return read_link(link, out) && (marked || !below_root(out));
}

// Puts `front` and a slash before `rest`, which may lie in `out`.
static bool prepend(char out[MAX_PATH], const char *front, const char *rest) {
  size_t length = strlen(front), more = strlen(rest);
  if (length + more + 2 > MAX_PATH) return false;
  memmove(out + length + (more > 0), rest, more + 1);
  memcpy(out, front, length);
  if (more > 0) out[length] = '/';
  return true;
}

// Sets the owner and the mode for the path so far.
static void look(struct place *place, const char *shown, enum owner parent) {
  bool may_be_ours = parent == TREE || (parent == SHARED && is_in_sys_or_dev(shown));
  place->mode = may_be_ours ? mode_at(AT_FDCWD, place->in_tree) : 0;
  place->owner = !*shown || is_shared_folder(place->mode) ? SHARED : place->mode || parent == TREE ? TREE : HOST;
}

// False if the tree has no part in the path, or if it is too long to tell.
static bool walk(char pending[MAX_PATH], bool follows_link, struct place *place) {
  char *const shown = stpcpy(place->in_tree, root), *const limit = place->in_tree + MAX_PATH - 2;
  char *end = shown, *rest = pending, target[MAX_PATH];
  bool has_met_tree = false;
  place->owner = SHARED;
  for (int links = 0; *(rest += strspn(rest, "/"));) {
    const char *name = rest;
    size_t length = strcspn(name, "/");
    rest += length;
    if (length == 1 && *name == '.') continue;
    if (length == 2 && name[0] == '.' && name[1] == '.') {
      *(end = strrchr(shown, '/') ?: shown) = 0;
      look(place, shown, SHARED);
      continue;
    }
    if (end + 1 + length > limit) return false;
    char *const parent_end = end;
    *end++ = '/';
    *(end = mempcpy(end, name, length)) = 0;
    bool is_in_shared_sysfs = place->owner == SHARED && strncmp(shown, "/sys/", strlen("/sys/")) == 0;
    look(place, shown, place->owner);
    bool is_ours = place->owner == TREE;
    has_met_tree |= is_ours;
    // From the host's part, only dots and a link such as /sys/class/net/lo lead back to the tree.
    mode_t mode = place->owner == HOST && (is_in_shared_sysfs || strstr(rest, "..")) ? mode_at(AT_FDCWD, shown) : place->mode;
    if (S_ISDIR(mode)) continue;
    if (!S_ISLNK(mode) || !read_link(is_ours ? place->in_tree : shown, target)) break;
    bool is_device = is_ours && *target == '/';
    if (is_device && !*rest) place->owner = DEVICE;
    if (is_device || (!*rest && !follows_link)) break;
    if (++links > MAX_LINKS || !prepend(pending, target, rest)) return false;
    rest = pending;
    *(end = *target == '/' ? shown : parent_end) = 0;
    look(place, shown, SHARED);
  }
  if (end + strlen(rest) > limit) return false;
  strcpy(end, rest);
  place->shown = *shown ? shown : "/";
  if (!*shown) place->owner = HOST;
  return has_met_tree || place->owner == SHARED;
}

static __attribute__((noinline)) bool resolve(int at, const char *path, bool follows_link, struct place *place) {
  char pending[MAX_PATH];
  *pending = 0;
  if (*path != '/' && !(at == AT_FDCWD ? find_working_folder(pending) : find_open_folder(at, path, pending))) return false;
  const char *folder = below_root(pending) ?: pending;
  if (*path != '/' && (*folder != '/' || !(is_in_sys_or_dev(folder) || may_enter_sys_or_dev(path)))) return false;
  size_t length = strlen(folder);
  if (length + strlen(path) + 2 > MAX_PATH) return false;
  memmove(pending, folder, length);
  strcpy(stpcpy(pending + length, "/"), path);
  if (walk(pending, follows_link, place)) return true;
  // Without its files a process finds no device, rather than one of the host's.
  bool wants_device = is_in_sys_or_dev(path) && strstr(path, "/infiniband");
  if (!wants_device || check_root() || !prepend(place->in_tree, root, path + 1)) return false;
  place->shown = path, place->owner = TREE, place->mode = 0;
  return true;
}

const char *locate(int at, const char *path, bool follows_link, struct place *place) {
  int saved = errno;
  bool may_be_ours = root_length && path && *path && (*path != '/' || may_enter_sys_or_dev(path));
  if (!may_be_ours || !resolve(at, path, follows_link, place)) {
    place->owner = HOST, place->mode = 0, place->shown = NULL, place->actual = path;
  } else if (place->owner == DEVICE) {
    place->actual = "/dev/null";
  } else {
    bool is_hosts = place->owner == HOST || (place->owner == SHARED && mode_at(AT_FDCWD, place->shown));
    place->actual = is_hosts ? place->shown : place->in_tree;
  }
  errno = saved;
  return place->actual;
}
