/* Arithmetic on sizes. Sums and products saturate at SIZE_MAX, which no allocation grants and no
 * limit admits, so a chain of them needs one check, at its end. */
#ifndef G8_BASE_SIZES_H
#define G8_BASE_SIZES_H

#include <stddef.h>
#include <stdint.h>

#define G8_ALIGNMENT ((size_t)64)
#define G8_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t g8_add(size_t a, size_t b) {
    size_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SIZE_MAX : sum;
}

static inline size_t g8_mul(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t g8_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t g8_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t g8_divide_up(size_t size, size_t unit) {
    return size / unit + (size % unit != 0);
}

static inline size_t g8_round_up(size_t size, size_t unit) {
    return g8_mul(g8_divide_up(size, unit), unit);
}

/* Appends an aligned part of `bytes` to a block of `*total` bytes, and returns its offset. */
static inline size_t g8_append(size_t *total, size_t bytes) {
    const size_t offset = g8_round_up(*total, G8_ALIGNMENT);
    *total = g8_add(offset, bytes);
    return offset;
}

#endif
