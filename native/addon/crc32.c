// CRC-32 (reflected, polynomial 0x04c11db7) of many ranges in one call. The state is never inverted here.
#include <string.h>

#include "addon.h"

#define POLYNOMIAL 0xedb88320u

typedef struct {
  uint32_t offset, length, state;
} crc_row;

static uint32_t tables[8][256];

static uint32_t times_x(uint32_t value) { return (value >> 1) ^ (value & 1 ? POLYNOMIAL : 0); }

static uint32_t by_table(uint32_t state, const uint8_t *data, size_t length) {
  for (; length >= 8; data += 8, length -= 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    word ^= state;
    state = 0;
    for (int byte = 0; byte < 8; byte++) state ^= tables[7 - byte][(word >> 8 * byte) & 0xff];
  }
  while (length--) state = (state >> 8) ^ tables[0][(state ^ *data++) & 0xff];
  return state;
}

static uint32_t (*fastest)(uint32_t, const uint8_t *, size_t) = by_table;

#if defined(__x86_64__)
#include <immintrin.h>

// Folding: a 128-bit block times x^distance has the same remainder as the block moved `distance` bits later.
static __m128i by_16_bytes, by_64_bytes, by_256_bytes;

static uint64_t power_of_x(int exponent) {
  uint32_t value = 0x80000000u;
  while (exponent--) value = times_x(value);
  return (uint64_t)value << 1;
}

static __m128i multipliers(int bytes) { return _mm_set_epi64x(power_of_x(8 * bytes - 32), power_of_x(8 * bytes + 32)); }

#define NARROW __attribute__((target("pclmul")))
#define WIDE __attribute__((target("pclmul,avx512f,vpclmulqdq")))

NARROW static inline __m128i load(const uint8_t *data) { return _mm_loadu_si128((const __m128i *)data); }

NARROW static inline __m128i fold(__m128i block, __m128i by, __m128i onto) {
  return _mm_clmulepi64_si128(block, by, 0x00) ^ _mm_clmulepi64_si128(block, by, 0x11) ^ onto;
}

// Ends a sum whose last 64 bytes so far stand in `lanes`.
NARROW static inline uint32_t finish(__m128i lanes[4], const uint8_t *data, size_t length) {
  for (; length >= 64; data += 64, length -= 64)
    for (int i = 0; i < 4; i++) lanes[i] = fold(lanes[i], by_64_bytes, load(data + 16 * i));
  __m128i block = lanes[0];
  for (int i = 1; i < 4; i++) block = fold(block, by_16_bytes, lanes[i]);
  for (; length >= 16; data += 16, length -= 16) block = fold(block, by_16_bytes, load(data));
  return by_table(by_table(0, (const uint8_t *)&block, 16), data, length);
}

NARROW static uint32_t by_narrow_folds(uint32_t state, const uint8_t *data, size_t length) {
  if (length < 64) return by_table(state, data, length);
  __m128i lanes[4] = {load(data) ^ _mm_cvtsi32_si128(state), load(data + 16), load(data + 32), load(data + 48)};
  return finish(lanes, data + 64, length - 64);
}

WIDE static inline __m512i fold_wide(__m512i blocks, __m128i by, __m512i onto) {
  __m512i each = _mm512_broadcast_i32x4(by);
  return _mm512_clmulepi64_epi128(blocks, each, 0x00) ^ _mm512_clmulepi64_epi128(blocks, each, 0x11) ^ onto;
}

WIDE static uint32_t by_wide_folds(uint32_t state, const uint8_t *data, size_t length) {
  if (length < 256) return by_narrow_folds(state, data, length);
  __m512i rows[4];
  for (int i = 0; i < 4; i++) rows[i] = _mm512_loadu_si512(data + 64 * i);
  rows[0] ^= _mm512_zextsi128_si512(_mm_cvtsi32_si128(state));
  for (data += 256, length -= 256; length >= 256; data += 256, length -= 256)
    for (int i = 0; i < 4; i++) rows[i] = fold_wide(rows[i], by_256_bytes, _mm512_loadu_si512(data + 64 * i));
  for (int i = 1; i < 4; i++) rows[0] = fold_wide(rows[0], by_64_bytes, rows[i]);
  __m128i lanes[4];
  _mm512_storeu_si512(lanes, rows[0]);
  return finish(lanes, data, length);
}

static void choose_fastest(void) {
  by_16_bytes = multipliers(16);
  by_64_bytes = multipliers(64);
  by_256_bytes = multipliers(256);
  __builtin_cpu_init();
  if (__builtin_cpu_supports("pclmul")) fastest = by_narrow_folds;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) fastest = by_wide_folds;
}
#else
static void choose_fastest(void) {}
#endif

__attribute__((constructor)) static void prepare(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t value = byte;
    for (int table = 0; table < 8; table++) {
      for (int bit = 0; bit < 8; bit++) value = times_x(value);
      tables[table][byte] = value;
    }
  }
  choose_fastest();
}

FUNCTION(crc32_rows) {
  ARGUMENTS(3);
  const uint8_t *data = elements(env, argv[0], NULL);
  crc_row *row = elements(env, argv[1], NULL);
  for (crc_row *end = row + integer(env, argv[2]); row < end; row++)
    row->state = fastest(row->state, data + row->offset, row->length);
  return NULL;
}
