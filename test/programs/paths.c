// Looks at a path with each of libc's functions for that, and prints one line for each answer.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

// So that a fortified build cannot tell that it fits, and calls the checking variants.
static volatile size_t room = PATH_MAX - 1;
static char text[PATH_MAX];

static void say(const char *what, const char *answer) { printf("%s %s\n", what, answer ? answer : strerror(errno)); }

static const char *ended(ssize_t length) { return length < 0 ? NULL : (text[length] = 0, text[strcspn(text, "\n")] = 0, text); }

static const char *line_of(FILE *file) { return file && fgets(text, room, file) ? ended(strlen(text)) : NULL; }

static const char *kind_of(int failed, const mode_t *mode) {
  return failed ? NULL : S_ISDIR(*mode) ? "folder" : S_ISLNK(*mode) ? "link" : S_ISCHR(*mode) ? "device" : "file";
}

static void inspect(int at, const char *path) {
  struct stat status;
  struct statx extended = {0};
  struct statfs ours, of_sys;
  say("stat", kind_of(stat(path, &status), &status.st_mode));
  say("stat", kind_of(fstatat(at, path, &status, 0), &status.st_mode));
  say("lstat", kind_of(lstat(path, &status), &status.st_mode));
  say("lstat", kind_of(fstatat(at, path, &status, AT_SYMLINK_NOFOLLOW), &status.st_mode));
  int failed = statx(at, path, 0, STATX_TYPE, &extended);
  say("stat", kind_of(failed, &(mode_t){extended.stx_mode}));
  failed = syscall(SYS_statx, at, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &extended);
  say("lstat", kind_of(failed, &(mode_t){extended.stx_mode}));
  say("access", access(path, R_OK) || faccessat(at, path, R_OK, 0) || listxattr(path, NULL, 0) < 0 ? NULL : "yes");
  say("readlink", ended(readlink(path, text, room)));
  say("readlink", ended(readlinkat(at, path, text, room)));
  say("realpath", realpath(path, text));
  say("realpath", realpath(path, NULL));
  say("realpath", canonicalize_file_name(path));
  say("statfs", statfs(path, &ours) || statfs("/sys", &of_sys) ? NULL : ours.f_type == of_sys.f_type ? "sysfs" : "other");
}

static void show(int at, const char *path) {
  int fd = openat(at, path, O_RDONLY);
  say("read", fd < 0 ? NULL : ended(read(fd, text, room)));
  say("read", line_of(fopen(path, "r")));
  say("read", line_of(freopen(path, "r", fopen("/dev/null", "r"))));
  say("write", open(path, O_WRONLY) < 0 ? NULL : "yes");
  say("write", fopen(path, "w") ? "yes" : NULL);
}

static void list(int at, const char *path) {
  struct dirent **entries, *entry;
  for (int i = scandir(path, &entries, NULL, alphasort); i-- > 0;) say("scandir", entries[i]->d_name);
  for (int i = scandirat(at, path, &entries, NULL, NULL); i-- > 0;) say("scandirat", entries[i]->d_name);
  DIR *folder = opendir(path);
  while ((entry = readdir(folder))) say("readdir", entry->d_name);
  for (rewinddir(folder); (entry = readdir(folder));) say("rewinddir", entry->d_name);
  for (folder = fdopendir(openat(at, path, O_DIRECTORY)); (entry = readdir(folder));) say("fdopendir", entry->d_name);
  glob_t found;
  snprintf(text, room, "%s/*", path);
  if (glob(text, GLOB_PERIOD, NULL, &found) == 0)
    for (size_t i = 0; i < found.gl_pathc; i++) say("glob", strrchr(found.gl_pathv[i], '/') + 1);
}

static int on_nftw(const char *path, const struct stat *status, int type, struct FTW *position) {
  return (void)status, (void)type, printf("nftw %d %s %s\n", position->level, path + position->base, path) < 0;
}

static void traverse(char *path) {
  if (nftw(path, on_nftw, 4, FTW_PHYS)) say("nftw", NULL);
  FTS *fts = fts_open((char *[]){path, NULL}, FTS_PHYSICAL, NULL);
  for (FTSENT *entry; (entry = fts_read(fts));) {
    if (entry->fts_info == FTS_D) fts_children(fts, 0);
    if (entry->fts_info != FTS_DP) printf("fts %d %s %.*s\n", entry->fts_level, entry->fts_name, entry->fts_pathlen, entry->fts_path);
  }
  fts_close(fts);
}

// Reads a file that stays open again and again, each time after a command.
static void monitor(const char *path, const char *command) {
  int fd = open(path, O_RDONLY);
  FILE *file = fopen(path, "r");
  if (system(command) == 0) say("first", ended(read(fd, text, room)));
  if (system(command) == 0) say("pread", ended(pread(fd, text, room, 0)));
  if (system(command) == 0 && lseek(fd, 0, SEEK_SET) == 0) say("lseek", ended(read(fd, text, room)));
  if (system(command) == 0) rewind(file), say("rewind", line_of(file));
}

int main(int count, char **words) {
  if (count != 4) return fputs("usage: paths inspect|show|list|traverse FOLDER PATH, or paths monitor PATH COMMAND\n", stderr), 2;
  if (strcmp(words[1], "monitor") == 0) return monitor(words[2], words[3]), 0;
  int at = open(words[2], O_DIRECTORY);
  if (at < 0 || chdir(words[2])) return perror(words[2]), 1;
  if (strcmp(words[1], "inspect") == 0) inspect(at, words[3]);
  if (strcmp(words[1], "show") == 0) show(at, words[3]);
  if (strcmp(words[1], "list") == 0) list(at, words[3]);
  if (strcmp(words[1], "traverse") == 0) traverse(words[3]);
  return 0;
}
