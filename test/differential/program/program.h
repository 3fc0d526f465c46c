/* What all parts of the program share: the dice, the log, and waiting. */
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTS(at) __attribute__((format(printf, at, at + 1)))

/* Both sides have this address at this GID index, in a /24, and no other route. */
#define OWN_ADDRESS "192.0.2.2"
#define GID_INDEX 1

extern struct ibv_context *context;
extern struct ibv_device_attr limits;
extern union ibv_gid own_gid;

/* dice.c */
struct move {
	void (*make)(void);
	int weight;
};
void seed_dice(uint64_t seed);
uint32_t roll(void);
int below(int bound);
int between(int least, int most);
bool chance(int percent);
void make_move(const struct move *moves, int count);
int pick_slot(const void *table, size_t stride, int count, bool is_live, int percent_first);
#define ONE_OF(...) ((const int[]){ __VA_ARGS__ }[below(COUNT(((const int[]){ __VA_ARGS__ })))])
/* An entry of a table is live if its first member, a pointer, is set. Each gives an index, or -1. */
#define ANY_LIVE(table) pick_slot(table, sizeof((table)[0]), COUNT(table), true, 0)
#define USUAL(table) pick_slot(table, sizeof((table)[0]), COUNT(table), true, 92)
#define VACANT(table) pick_slot(table, sizeof((table)[0]), COUNT(table), false, 100)

/* log.c */
PRINTS(1) void log_step(const char *format, ...);
PRINTS(1) void log_fact(const char *format, ...);
PRINTS(1) void log_more(const char *format, ...);
/* For facts whose order among objects is free. They are written by rank at `log_sorted`. */
PRINTS(2) void log_later(int rank, const char *format, ...);
void log_sorted(void);
void log_flush(void);
/* Each logs a result, and says whether the call succeeded. */
bool log_errno(int error);
bool log_pointer(const void *made);
bool log_minus_one(int result);
PRINTS(1) __attribute__((noreturn)) void die(const char *format, ...);
/* The text lasts for the next 31 calls. */
PRINTS(1) const char *text(const char *format, ...);
const char *state_name(unsigned state);
const char *type_name(unsigned type);
const char *status_name(unsigned status);
const char *gid_name(const union ibv_gid *gid);
uint32_t checksum(const void *bytes, size_t length);

/* barrier.c */
void open_barrier(bool is_alone);
/* Returns once the device has done all that it can do without a timer. */
void barrier(void);
void pause_for_timer(void);
void set_nonblocking(int fd);
bool is_readable(int fd);

/* verbs.c and cm.c */
void run_verbs_seed(void);
void run_cm_seed(unsigned seed);
