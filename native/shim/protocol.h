// What the shim and the daemon say to each other. src/host/shim-protocol.ts explains it, and a test compares the two.
#pragma once
#include <stdatomic.h>
#include <stdint.h>
#include <sys/uio.h>

#define PROTOCOL_VERSION 2
#define DEVICE_MODE 01600
#define DOORBELL_SLOTS 32768
#define MAX_HOOKS 8
#define LATCH_WORDS 4
#define OFFER_PARTS 16
#define STACK_FRAMES 40
#define LOG_RECORDS 64
#define RECORD_COMPLETIONS 16
#define DELIVERED_RANGES 64
#define REPORT_COMMAND 0x7fff
#define NETLINK_NAME "verbwire-netlink-"

enum request_kind { REQUEST_OBSTACLE, REQUEST_HELLO, REQUEST_OPEN, REQUEST_WRITE, REQUEST_IOCTL, REQUEST_MAP, REQUEST_NETLINK, REQUEST_REFRESH,
                    REQUEST_AWAIT_NETLINK, REQUEST_CATCH_UP, REQUEST_PAGE_EVENTS, REQUEST_SIGNAL, REQUEST_EXIT, REQUEST_UNLOAD };
enum reply_action { REPLY_DONE, REPLY_WAIT, REPLY_IDENTIFY, REPLY_INSTALL, REPLY_YIELD, REPLY_SLEEP, REPLY_LEND };
enum obstacle { OBSTACLE_NONE, OBSTACLE_STATIC, OBSTACLE_PRIVILEGED, OBSTACLE_OTHER_MACHINE, OBSTACLE_MUSL, OBSTACLE_SHIM_UNREADABLE };
enum hook_effect { HOOK_RING = 1, HOOK_LATCH = 2, HOOK_ARM = 4, HOOK_START_REQUESTS = 8, HOOK_ARM_SOLICITED_FIRST = 16, HOOK_REPORT = 32,
                   HOOK_POLL = 64, HOOK_START_POLL = 128, HOOK_LOG_SENDS = 256, HOOK_LOG_RECEIVES = 512, HOOK_LOG_POLL = 1024,
                   HOOK_LOG_CURRENT = 2048 };
enum record_kind { RECORD_POSTING, RECORD_POSTED, RECORD_REFUSED, RECORD_POLLED };
enum offer_state { OFFER_NONE, OFFER_OPEN, OFFER_TAKEN, OFFER_DONE };

struct request {
  uint32_t kind, version;
  uint64_t file, address, length, identified;
};

struct hook {
  uint64_t pointer;
  uint32_t effects;
  uint8_t latch_first, latch_count;
  uint16_t latch_stride;
};

struct report {
  uint64_t object, second, third;
  uint32_t effects, result;
};

struct reply {
  uint32_t error, action;
  uint64_t value;
  struct hook hooks[MAX_HOOKS];
};

struct waiting {
  _Atomic uint32_t progress, asleep, sleepers, has_polled, rounds, work_nanoseconds, yields, sleep_nanoseconds,
      first_sleep_nanoseconds, longest_sleep_nanoseconds, reply_nanoseconds, yields_at_doorbell;
};

struct copy_offer {
  _Atomic uint32_t state;
  int32_t is_write, peer, local_count, remote_count, copied;
  struct iovec local[OFFER_PARTS], remote[OFFER_PARTS];
};

struct doorbell {
  _Atomic uint32_t sleeping, rung_top;
  _Atomic uint32_t rung_middle[DOORBELL_SLOTS / 1024];
  _Atomic uint32_t rung[DOORBELL_SLOTS / 32];
  _Atomic uint32_t allowed[DOORBELL_SLOTS / 32];
  _Alignas(64) struct waiting waiting;
  _Alignas(64) struct copy_offer offer;
};

struct call_stack {
  uint32_t depth;
  uint64_t frames[STACK_FRAMES];
};

struct call_record {
  uint32_t kind, count;
  uint64_t object;
  struct call_stack stack;
  struct polled {
    uint32_t status, opcode, qpn;
  } completions[RECORD_COMPLETIONS];
};

struct call_log {
  _Atomic uint32_t written;
  uint32_t is_under_valgrind;
  uint64_t shadow_scale, shadow_offset;
  _Alignas(64) _Atomic uint32_t read;
  _Atomic uint32_t asleep, spin_nanoseconds, first_ignored_opcode, ignored_opcodes, wants_page_events, delivered_count, crash_signals,
      halt_signal;
  _Alignas(64) struct iovec delivered[DELIVERED_RANGES];
  struct call_stack command;
  struct call_record records[LOG_RECORDS];
};

struct latch {
  _Atomic uint64_t page[512];
  uint64_t lock[8];
  _Atomic uint64_t words[DOORBELL_SLOTS][LATCH_WORDS];
};
