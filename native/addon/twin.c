// A second ArrayBuffer on the memory of a first, which keeps that memory alive wherever the first is transferred.
#include "addon.h"

// Node-API cannot share a backing store, so these are V8's own functions. A std::shared_ptr is passed and returned
// through memory; the third word makes C return it that way too. They are weak, since another runtime may lack them.
typedef struct {
  void *words[3];
} shared_store;

#define V8(symbol) __asm__(symbol) __attribute__((weak, visibility("default")))
void *current_isolate(void) V8("_ZN2v87Isolate10GetCurrentEv");
shared_store store_of(napi_value buffer) V8("_ZN2v811ArrayBuffer15GetBackingStoreEv");
napi_value buffer_taking(void *isolate, shared_store *store)
    V8("_ZN2v811ArrayBuffer3NewEPNS_7IsolateESt10shared_ptrINS_12BackingStoreEE");

FUNCTION(twin_of) {
  ARGUMENTS(1);
  if (!current_isolate || !store_of || !buffer_taking) return NULL;
  shared_store store = store_of(argv[0]);
  return buffer_taking(current_isolate(), &store);
}
