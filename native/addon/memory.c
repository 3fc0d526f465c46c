// Memory by address: this process's, other processes', and shared mappings.
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "addon.h"

#define MAX_PARTS 1024
#define MAX_SPAN 16384
#define PID_LIMIT (1 << 22)

// A space is 0 for this process, a process id, or a negated descriptor of /proc/PID/mem. One side is always 0.
typedef struct {
  double from_space, from, to_space, to, length;
} copy_row;

typedef struct {
  struct iovec parts[MAX_PARTS];
  size_t count;
} part_list;

static inline void *pointer(double address) { return (void *)(uintptr_t)address; }

static void append(part_list *list, double address, size_t length) {
  struct iovec *next = list->parts + list->count;
  if (list->count > 0 && (char *)next[-1].iov_base + next[-1].iov_len == pointer(address)) {
    next[-1].iov_len += length;
  } else {
    *next = (struct iovec){pointer(address), length};
    list->count++;
  }
}

// The kernel pins a page anew for each part, so many small reads from one place are cheaper as one.
static size_t read_as_one(int process, const copy_row *rows, size_t count) {
  char span[MAX_SPAN];
  double start = rows->from, end = start;
  size_t total = 0;
  for (const copy_row *row = rows; row < rows + count; row++) {
    if (row->from < start) start = row->from;
    if (row->from + row->length > end) end = row->from + row->length;
    if (end - start > MAX_SPAN) return 0;
  }
  struct iovec local = {span, end - start}, remote = {pointer(start), local.iov_len};
  if (process_vm_readv(process, &local, 1, &remote, 1, 0) != (ssize_t)local.iov_len) return 0;
  for (const copy_row *row = rows; row < rows + count; total += row++->length)
    memcpy(pointer(row->to), span + (size_t)(row->from - start), row->length);
  return total;
}

// Moves rows that share their two spaces. Returns how many bytes arrived before the first fault.
static size_t transfer(const copy_row *rows, size_t count) {
  bool reading = rows->from_space != 0;
  int space = reading ? rows->from_space : rows->to_space;
  if (space > 0) space %= PID_LIMIT;
  part_list local, remote;
  local.count = remote.count = 0;
  for (const copy_row *row = rows; row < rows + count; row++) {
    append(reading ? &remote : &local, row->from, row->length);
    append(reading ? &local : &remote, row->to, row->length);
  }
  size_t gathered = reading && space > 0 && remote.count > 2 ? read_as_one(space, rows, count) : 0;
  if (gathered > 0) return gathered;
  ssize_t moved = space > 0 ? (reading ? process_vm_readv : process_vm_writev)(space, local.parts, local.count,
                                                                              remote.parts, remote.count, 0)
                            : (reading ? preadv : pwritev)(-space, local.parts, local.count,
                                                           (off_t)remote.parts[0].iov_base);
  return moved < 0 ? 0 : moved;
}

// Whether one system call can move `row` together with the row before it.
static bool joins(const copy_row *row) {
  const copy_row *previous = row - 1;
  if (row->from_space != previous->from_space || row->to_space != previous->to_space) return false;
  if (row->from_space < 0) return row->from == previous->from + previous->length;
  return row->to_space >= 0 || row->to == previous->to + previous->length;
}

// Returns the index of the first row that faulted, or that of the end.
FUNCTION(copy_rows) {
  ARGUMENTS(3);
  copy_row *rows = elements(env, argv[0], NULL), *row = rows + integer(env, argv[1]), *end = rows + integer(env, argv[2]);
  while (row < end) {
    if (row->from_space == 0 && row->to_space == 0) {
      memmove(pointer(row->to), pointer(row->from), row->length);
      row++;
      continue;
    }
    copy_row *run_end = row + 1;
    while (run_end < end && run_end - row < MAX_PARTS && joins(run_end)) run_end++;
    size_t moved = transfer(row, run_end - row);
    for (; row < run_end && moved >= row->length; row++) moved -= row->length;
    if (row < run_end) break;
  }
  return number(env, row - rows);
}

FUNCTION(address_of) {
  ARGUMENTS(1);
  return number(env, (intptr_t)elements(env, argv[0], NULL));
}

FUNCTION(map_file) {
  ARGUMENTS(3);
  size_t size = integer(env, argv[2]);
  void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, integer(env, argv[0]), integer(env, argv[1]));
  if (data == MAP_FAILED) return outcome(env, -1);
  napi_value buffer = NULL;
  napi_create_external_arraybuffer(env, data, size, NULL, NULL, &buffer);
  return buffer;
}

// Detaching empties every view, so nothing can touch the pages afterwards.
FUNCTION(unmap_file) {
  ARGUMENTS(1);
  void *data = NULL;
  size_t size = 0;
  napi_get_arraybuffer_info(env, argv[0], &data, &size);
  if (size > 0 && napi_detach_arraybuffer(env, argv[0]) == napi_ok) munmap(data, size);
  return NULL;
}

static void return_pages(napi_env env, void *start, void *hint) {
  (void)env;
  int32_t *size = hint;
  madvise(start, *size, MADV_REMOVE);
  *size = 0;
}

FUNCTION(lend_pages) {
  ARGUMENTS(3);
  napi_value buffer = NULL;
  napi_create_external_arraybuffer(env, pointer(integer(env, argv[0])), integer(env, argv[1]), return_pages,
                                   pointer(integer(env, argv[2])), &buffer);
  return buffer;
}
