// Prints how many devices there are: by libibverbs, loaded as the arguments say, or in a static build by sysfs.
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **words) {
  int devices = 0;
#ifdef STATIC
  (void)count, (void)words;
  devices = opendir("/sys/class/infiniband") != NULL;
#else
  void *library = dlopen(words[1], RTLD_LAZY | (count > 2 && strcmp(words[2], "deep") == 0 ? RTLD_DEEPBIND : 0));
  void *(*list)(int *) = dlsym(library, "ibv_get_device_list");
  if (list) list(&devices);
  dlclose(library);
#endif
  printf("%d\n", devices);
  return 0;
}
