// Calls a function from Node's event loop whenever a descriptor is readable, or has an error.
#include <stdlib.h>

#include "addon.h"

// The part of libuv's stable ABI that we use. Node exports it; declaring it here spares the build Node's own headers.
enum { UV_POLL = 8, UV_READABLE = 1 };
size_t uv_handle_size(int type);
int uv_poll_init(struct uv_loop_s *loop, void *handle, int fd);
int uv_poll_start(void *handle, int events, void (*callback)(void *handle, int status, int events));
void uv_close(void *handle, void (*callback)(void *handle));
void uv_ref(void *handle);
void uv_unref(void *handle);

typedef struct {
  napi_env env;
  napi_ref callback;
  napi_async_context context;
  napi_async_cleanup_hook_handle cleanup;
  bool stopping;
  _Alignas(16) char poll[];
} watcher;

static watcher *owner(void *poll) { return (watcher *)((char *)poll - offsetof(watcher, poll)); }

static void on_ready(void *poll, int status, int events) {
  (void)status, (void)events;
  watcher *self = owner(poll);
  napi_env env = self->env;
  napi_handle_scope scope;
  napi_value callback, error;
  napi_open_handle_scope(env, &scope);
  napi_get_reference_value(env, self->callback, &callback);
  if (napi_make_callback(env, self->context, callback, callback, 0, NULL, NULL) == napi_pending_exception) {
    napi_get_and_clear_last_exception(env, &error);
    napi_fatal_exception(env, error);
  }
  napi_close_handle_scope(env, scope);
}

static void on_closed(void *poll) {
  watcher *self = owner(poll);
  napi_delete_reference(self->env, self->callback);
  napi_async_destroy(self->env, self->context);
  napi_remove_async_cleanup_hook(self->cleanup);
  free(self);
}

// Also runs when a worker thread ends, whose loop must be empty by then.
static void stop(napi_async_cleanup_hook_handle cleanup, void *data) {
  (void)cleanup;
  watcher *self = data;
  if (!self->stopping) uv_close(self->poll, on_closed);
  self->stopping = true;
}

static watcher *unwrap(napi_env env, napi_value value) { return (watcher *)(intptr_t)integer(env, value); }

FUNCTION(watch_start) {
  ARGUMENTS(2);
  struct uv_loop_s *loop;
  napi_get_uv_event_loop(env, &loop);
  watcher *self = calloc(1, sizeof *self + uv_handle_size(UV_POLL));
  int error = self ? uv_poll_init(loop, self->poll, integer(env, argv[0])) : -ENOMEM;
  if (error) {
    free(self);
    return number(env, error);
  }
  napi_value name;
  napi_create_string_utf8(env, "verbwire", NAPI_AUTO_LENGTH, &name);
  self->env = env;
  napi_create_reference(env, argv[1], 1, &self->callback);
  napi_async_init(env, argv[1], name, &self->context);
  napi_add_async_cleanup_hook(env, stop, self, &self->cleanup);
  uv_poll_start(self->poll, UV_READABLE, on_ready);
  return number(env, (intptr_t)self);
}

FUNCTION(watch_hold) {
  ARGUMENTS(2);
  (integer(env, argv[1]) ? uv_ref : uv_unref)(unwrap(env, argv[0])->poll);
  return NULL;
}

FUNCTION(watch_stop) {
  ARGUMENTS(1);
  stop(NULL, unwrap(env, argv[0]));
  return NULL;
}
