// What the daemon's sanitizer needs from inside the process: AddressSanitizer's shadow, valgrind's requests, a userfaultfd.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

#define USER_MODE_ONLY 1

enum { RUNNING_ON_VALGRIND = 0x1001, MAKE_DEFINED_IF_ADDRESSABLE = ('M' << 24 | 'C' << 16) + 11 };

// Valgrind recognises these rotations, which change nothing. Without it the result stays 0.
static uintptr_t ask_valgrind(uintptr_t request, uintptr_t first, uintptr_t second) {
  volatile uintptr_t words[6] = {request, first, second};
#ifdef __x86_64__
  uintptr_t result = 0;
  __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
                   : "+d"(result) : "a"(words) : "cc", "memory");
#else
  register uintptr_t result __asm__("x3") = 0;
  register volatile uintptr_t *list __asm__("x4") = words;
  __asm__ volatile("ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
                   : "+r"(result) : "r"(list) : "cc", "memory");
#endif
  return result;
}

__attribute__((weak)) void __asan_get_shadow_mapping(uint64_t *scale, uint64_t *offset);

void describe_checkers(struct call_log *log) {
  log->is_under_valgrind = ask_valgrind(RUNNING_ON_VALGRIND, 0, 0) != 0;
  if (__asan_get_shadow_mapping) __asan_get_shadow_mapping(&log->shadow_scale, &log->shadow_offset);
}

void define_delivered(const struct call_log *log) {
  for (const struct iovec *range = log->delivered; range < log->delivered + log->delivered_count; range++)
    ask_valgrind(MAKE_DEFINED_IF_ADDRESSABLE, (uintptr_t)range->iov_base, range->iov_len);
}

int open_page_events(void) { return syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY); }
