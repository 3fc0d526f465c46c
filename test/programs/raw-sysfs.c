// Prints each file, and lists each folder, that it is given. Linked statically it bypasses the shim, as Go programs do.
#include <dirent.h>
#include <stdio.h>

int main(int count, char **paths) {
  for (int i = 1; i < count; i++) {
    DIR *folder = opendir(paths[i]);
    FILE *file = folder ? NULL : fopen(paths[i], "r");
    if (!folder && !file) return perror(paths[i]), 1;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
      if (*entry->d_name != '.') puts(entry->d_name);
    for (int character; file && (character = getc(file)) != EOF;) putchar(character);
  }
}
