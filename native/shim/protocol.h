// What the shim and the daemon say to each other. src/host/shim-protocol.ts explains it, and a test compares the two.
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#define PROTOCOL_VERSION 1
#define DEVICE_MODE 01600
#define DOORBELL_SLOTS 32768

enum request_kind { REQUEST_HELLO = 1, REQUEST_OPEN, REQUEST_WRITE, REQUEST_IOCTL, REQUEST_MAP };
enum reply_action { REPLY_DONE, REPLY_WAIT, REPLY_IDENTIFY, REPLY_INSTALL };

struct request {
  uint32_t kind, version;
  uint64_t file, address, length, identified;
};

struct reply {
  uint32_t error, action;
  uint64_t value;
};

struct doorbell {
  _Atomic uint32_t sleeping, rung_top;
  _Atomic uint32_t rung_middle[DOORBELL_SLOTS / 1024];
  _Atomic uint32_t rung[DOORBELL_SLOTS / 32];
  _Atomic uint32_t allowed[DOORBELL_SLOTS / 32];
};
