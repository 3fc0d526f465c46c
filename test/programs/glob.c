// Prints what libc's glob finds for each argument. Shells have a glob of their own.
#include <glob.h>
#include <stdio.h>

int main(int count, char **patterns) {
  for (int i = 1; i < count; i++) {
    glob_t found;
    if (glob(patterns[i], GLOB_MARK, NULL, &found)) return 1;
    for (size_t j = 0; j < found.gl_pathc; j++) puts(found.gl_pathv[j]);
  }
}
