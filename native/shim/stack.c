// Walks the caller's stack. A loop posts from one place again and again, so the last walks are kept and only checked.
#include <errno.h>
#include <string.h>
#include <unwind.h>

#include "shim.h"

#define KEPT_WALKS 4

// `slots` say where each return address lay. A walk that cannot be checked has no `base`.
struct walk {
  uintptr_t base, slots[STACK_FRAMES];
  struct call_stack stack;
};

static __thread struct {
  struct walk kept[KEPT_WALKS];
  unsigned made;
} walks;

static __typeof__(&_Unwind_Backtrace) backtrace_of_libgcc;
static __typeof__(&_Unwind_GetIPInfo) address_in;
static __typeof__(&_Unwind_GetCFA) frame_in;

// Linking to it would load it into every process of every run.
static bool load_unwinder(void) {
  static _Atomic bool is_loaded;
  void *library = is_loaded ? NULL : NEXT(dlopen)("libgcc_s.so.1", RTLD_NOW);
  if (!library) return is_loaded;
  backtrace_of_libgcc = dlsym(library, "_Unwind_Backtrace");
  address_in = dlsym(library, "_Unwind_GetIPInfo");
  frame_in = dlsym(library, "_Unwind_GetCFA");
  return is_loaded = backtrace_of_libgcc && address_in && frame_in;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
  struct walk *walk = argument;
  int is_interrupted = 0;
  uintptr_t address = address_in(context, &is_interrupted), slot = frame_in(context) - sizeof slot;
  if (!address) return _URC_END_OF_STACK;
  // The first frame is that of `walk_stack`, whose callee has returned by the time of a check.
  // One that a signal has interrupted has no slot, and perhaps no stack left.
  if (is_interrupted || (walk->stack.depth > 0 && *(uintptr_t *)slot != address)) walk->base = 0;
  walk->slots[walk->stack.depth] = slot;
  // The daemon takes each for a return address, which lies past its instruction.
  walk->stack.frames[walk->stack.depth++] = address + is_interrupted;
  return walk->stack.depth == STACK_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// From the inside out, so that it reads only frames that are known to be there.
static bool still_holds(const struct walk *walk) {
  for (uint32_t index = 1; index < walk->stack.depth; index++)
    if (*(uintptr_t *)walk->slots[index] != walk->stack.frames[index]) return false;
  return true;
}

__attribute__((noinline)) void walk_stack(struct call_stack *into, bool may_reuse) {
  uintptr_t base = (uintptr_t)__builtin_frame_address(0);
  struct walk *walk = walks.kept, *end = walks.kept + KEPT_WALKS;
  while (walk < end && !(may_reuse && walk->base == base && still_holds(walk))) walk++;
  if (walk == end) {
    int saved = errno;
    walk = &walks.kept[walks.made++ % KEPT_WALKS];
    *walk = (struct walk){.base = base};
    if (load_unwinder()) backtrace_of_libgcc(add_frame, walk);
    errno = saved;
  }
  *into = walk->stack;
}
