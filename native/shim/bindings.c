// Libraries whose calls do not reach the shim, because the loader has bound them to another definition.
#include <dirent.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

typedef const struct dl_phdr_info library;

// The loader relocates the addresses in a dynamic section on some processors only.
static const void *table_of(library *object, const ElfW(Dyn) *entry) {
  return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < object->dlpi_addr ? object->dlpi_addr : 0));
}

static const ElfW(Phdr) *segment_of(library *object, uint32_t type) {
  for (int i = 0; i < object->dlpi_phnum; i++)
    if (object->dlpi_phdr[i].p_type == type) return &object->dlpi_phdr[i];
  return NULL;
}

// Where libibverbs, or a library that links to it, keeps the address of a function that it calls.
static void **slot_of(library *object, const char *function) {
  const ElfW(Phdr) *segment = segment_of(object, PT_DYNAMIC);
  if (!segment) return NULL;
  const ElfW(Dyn) *dynamic = (void *)(object->dlpi_addr + segment->p_vaddr), *tags[DT_NUM] = {0}, *entry;
  for (entry = dynamic; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tags[entry->d_tag] = entry;
  if (!tags[DT_STRTAB] || !tags[DT_SYMTAB]) return NULL;
  const char *names = table_of(object, tags[DT_STRTAB]);
  const ElfW(Sym) *symbols = table_of(object, tags[DT_SYMTAB]);
  for (entry = dynamic; entry->d_tag != DT_NULL; entry++)
    if ((entry->d_tag == DT_NEEDED || entry->d_tag == DT_SONAME) && strstr(names + entry->d_un.d_val, "libibverbs")) break;
  if (entry->d_tag == DT_NULL) return NULL;
  static const int lists[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (size_t list = 0; list < 2; list++) {
    const ElfW(Dyn) *start = tags[lists[list][0]], *size = tags[lists[list][1]];
    const ElfW(Rela) *relocations = start && size ? table_of(object, start) : NULL;
    for (size_t i = 0; relocations && i < size->d_un.d_val / sizeof *relocations; i++)
      if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, function) == 0)
        return (void **)(object->dlpi_addr + relocations[i].r_offset);
  }
  return NULL;
}

static int rebind_mmap_in(struct dl_phdr_info *object, size_t size, void *replacement) {
  (void)size;
  const ElfW(Phdr) *sealed = segment_of(object, PT_GNU_RELRO);
  for (int form = 0; form < 2; form++) {
    void **slot = slot_of(object, form ? "mmap64" : "mmap");
    if (!slot || *slot == replacement) continue;
    uintptr_t page_size = getpagesize(), page = (uintptr_t)slot & -page_size, start = object->dlpi_addr + (sealed ? sealed->p_vaddr : 0);
    bool is_sealed = sealed && page >= (start & -page_size) && page + page_size <= start + sealed->p_memsz;
    if (mprotect((void *)page, page_size, PROT_READ | PROT_WRITE)) continue;
    *slot = replacement;
    if (is_sealed) mprotect((void *)page, page_size, PROT_READ);
  }
  return 0;
}

// The loader's lock keeps two threads from doing this at once.
void rebind_mmap(void *replacement) { dl_iterate_phdr(rebind_mmap_in, replacement); }

static void *write_of_libc;

static int is_deeply_bound(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  if (!strstr(object->dlpi_name, "libibverbs.so") && !strstr(object->dlpi_name, "librdmacm.so")) return false;
  void **slot = slot_of(object, "write"), **lookup = slot_of(object, "opendir");
  return (slot && *slot == write_of_libc) || (lookup && *lookup == (void *)NEXT(opendir));
}

// Each library calls this, if anyone defines it, just before its constructors. Wrapping `dlopen` would change where
// that searches. A library that is bound lazily shows nothing yet, so this runs again when the process ends.
EXPORT __attribute__((destructor)) void __gmon_start__(void) {
  if (write_of_libc && dl_iterate_phdr(is_deeply_bound, NULL))
    say_no_device("it has loaded libibverbs with RTLD_DEEPBIND, which goes round the shim; drop that flag, or "
                  "set LD_PRELOAD=libibverbs.so.1:librdmacm.so.1");
}

// What is loaded by now came with the program.
__attribute__((constructor)) static void watch_libraries(void) {
  (void)NEXT(opendir);
  if (*setting(RUN)) write_of_libc = dlsym(RTLD_NEXT, "__write");
}
