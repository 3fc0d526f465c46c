/*
 * `bin/verbwire` of the archive, which becomes the Node that lies beside it. It is no script, since a shell drops the
 * variables whose names it cannot spell, such as bash's exported functions and cargo's CARGO_BIN_EXE_my-tool.
 */
#include <dlfcn.h>
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* glibc 2.34 gave these two a new version, which older systems lack. */
#ifdef __x86_64__
__asm__(".symver dlopen, dlopen@GLIBC_2.2.5");
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.2.5");
__asm__(".globl __wrap___libc_start_main; __wrap___libc_start_main: jmp first_start_main@PLT");
#endif

static char *joined(const char *first, const char *second) {
  char *text;
  if (asprintf(&text, "%s%s", first, second) < 0) err(1, NULL);
  return text;
}

int main(int count, char **words) {
  char *self = realpath("/proc/self/exe", NULL);
  if (!self) err(1, "/proc must be mounted");
  const char *folder = dirname(dirname(self));

  /* The system's own comes first: the archive's may need a newer glibc, and be too old for the user's programs. */
  if (!dlopen("libstdc++.so.6", RTLD_LAZY)) {
    const char *earlier = getenv("LD_LIBRARY_PATH");
    const char *ours = joined(folder, "/lib/c++");
    setenv("LD_LIBRARY_PATH", earlier && *earlier ? joined(earlier, joined(":", ours)) : ours, 1);
  }

  char **command = calloc(count + 3, sizeof *command);
  if (!command) err(1, NULL);
  command[0] = joined(folder, "/lib/node");
  command[1] = joined(folder, "/lib/verbwire/bin/verbwire.js");
  memcpy(command + 2, words + 1, count * sizeof *words);
  execv(command[0], command);
  err(1, "keep the archive's folder whole, and link to bin/verbwire in the place of a copy: %s", command[0]);
}
