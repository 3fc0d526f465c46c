// libc had no `statx` at first, so libuv, and with it Node, makes that call through `syscall`.
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "overlay.h"

#define ARGUMENTS 6

// Allocators call `syscall` as they start, when dlsym cannot yet look for libc's.
static long enter_kernel(long number, const long a[ARGUMENTS]) {
#ifdef __x86_64__
  register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
  __asm__ volatile("syscall" : "+a"(number) : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
#else
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a[0], x1 __asm__("x1") = a[1], x2 __asm__("x2") = a[2];
  register long x3 __asm__("x3") = a[3], x4 __asm__("x4") = a[4], x5 __asm__("x5") = a[5];
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#endif
}

// Like libc's, it reads six arguments however many were passed. The last then lies in the caller's frame, which ASan would report.
__attribute__((no_sanitize_address)) EXPORT long syscall(long number, ...) {
  long arguments[ARGUMENTS];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < ARGUMENTS; i++) arguments[i] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_statx) arguments[1] = (long)LOCATE(arguments[0], (char *)arguments[1], !(arguments[2] & AT_SYMLINK_NOFOLLOW));
  long result = enter_kernel(number, arguments);
  return (unsigned long)result > -4096ul ? errno = -result, -1 : result;
}
