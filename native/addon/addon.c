// The addon's exports. src/os/addon.ts gives their types and contracts.
#include "addon.h"

#define EXPORT(text, function) {.utf8name = text, .method = function, .attributes = napi_enumerable}

NAPI_MODULE_INIT() {
  const napi_property_descriptor properties[] = {
      EXPORT("addressOf", address_of),
      EXPORT("bufferAt", buffer_at),
      EXPORT("copyRows", copy_rows),
      EXPORT("crc32Rows", crc32_rows),
      EXPORT("forwardSignals", forward_signals),
      EXPORT("lendPages", lend_pages),
      EXPORT("map", map_file),
      EXPORT("mapGuarded", map_guarded),
      EXPORT("readClock", read_clock),
      EXPORT("receiveDatagrams", receive_datagrams),
      EXPORT("receiveMessage", receive_message),
      EXPORT("scanSet", scan_set),
      EXPORT("scanStart", scan_start),
      EXPORT("scanStop", scan_stop),
      EXPORT("sendDatagrams", send_datagrams),
      EXPORT("sendMessage", send_message),
      EXPORT("syscall", system_call),
      EXPORT("twinOf", twin_of),
      EXPORT("unmap", unmap_file),
      EXPORT("unmapGuarded", unmap_guarded),
      EXPORT("watchHold", watch_hold),
      EXPORT("watchStart", watch_start),
      EXPORT("watchStop", watch_stop),
      {.utf8name = "syscallNumbers", .value = syscall_numbers(env), .attributes = napi_enumerable},
  };
  napi_define_properties(env, exports, sizeof properties / sizeof *properties, properties);
  return exports;
}
