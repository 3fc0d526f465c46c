// Linked into a sanitized copy of the shim and the addon, to show that a fault in them would be caught.
// The file at PLAN names a fault and a word. A process with that word in its command line commits the fault as it loads this.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t read_file(const char *path, char *into, size_t room) {
  FILE *file = fopen(path, "r");
  size_t length = file ? fread(into, 1, room - 1, file) : 0;
  if (file) fclose(file);
  into[length] = 0;
  return length;
}

__attribute__((constructor)) static void commit_fault(void) {
  char plan[256], command[4096], fault[64], word[64];
  read_file(PLAN, plan, sizeof plan);
  if (sscanf(plan, "%63s %63s", fault, word) != 2) return;
  size_t length = read_file("/proc/self/cmdline", command, sizeof command);
  if (!memmem(command, length, word, strlen(word))) return;
  volatile char *volatile block = malloc(length);
  volatile int largest = INT_MAX;
  if (strcmp(fault, "heap") == 0) block[length] = 1;
  else largest += (int)length;
  free((void *)block);
}
