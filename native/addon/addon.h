// What the files of the addon share. Only src/os calls the addon, and it is trusted to pass what each function expects.
#pragma once
#include <errno.h>
#include <node_api.h>
#include <stdint.h>

#define FUNCTION(name) napi_value name(napi_env env, napi_callback_info info)
#define ARGUMENTS(count)  \
  size_t argc = (count);  \
  napi_value argv[count]; \
  napi_get_cb_info(env, info, &argc, argv, NULL, NULL)

static inline int64_t integer(napi_env env, napi_value value) {
  int64_t result = 0;
  napi_get_value_int64(env, value, &result);
  return result;
}

// The first element of a typed array, and how many it has.
static inline void *elements(napi_env env, napi_value array, size_t *count) {
  void *data = NULL;
  napi_get_typedarray_info(env, array, NULL, count, &data, NULL, NULL);
  return data;
}

static inline napi_value number(napi_env env, int64_t value) {
  napi_value result;
  napi_create_int64(env, value, &result);
  return result;
}

// The result of a system call, or its errno negated.
static inline napi_value outcome(napi_env env, int64_t result) { return number(env, result < 0 ? -errno : result); }

napi_value syscall_numbers(napi_env env);

FUNCTION(address_of);
FUNCTION(buffer_at);
FUNCTION(copy_rows);
FUNCTION(crc32_rows);
FUNCTION(forward_signals);
FUNCTION(lend_pages);
FUNCTION(map_file);
FUNCTION(map_guarded);
FUNCTION(read_clock);
FUNCTION(receive_datagrams);
FUNCTION(receive_message);
FUNCTION(scan_set);
FUNCTION(scan_start);
FUNCTION(scan_stop);
FUNCTION(send_datagrams);
FUNCTION(send_message);
FUNCTION(system_call);
FUNCTION(twin_of);
FUNCTION(unmap_file);
FUNCTION(unmap_guarded);
FUNCTION(watch_hold);
FUNCTION(watch_start);
FUNCTION(watch_stop);
