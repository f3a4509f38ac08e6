/* 4-bit integers, two to a byte with the low half first, counted over the whole tensor. */
#ifndef G8_BASE_INT4_H
#define G8_BASE_INT4_H

#include <stddef.h>
#include <stdint.h>

static inline int32_t g8_int4_at(const void *data, size_t index) {
    const int32_t half = (((const uint8_t *)data)[index / 2] >> (index % 2 * 4)) & 15;
    return (half ^ 8) - 8;
}

/* The byte must start as zero. */
static inline void g8_int4_set(void *data, size_t index, int32_t value) {
    ((uint8_t *)data)[index / 2] |= (uint8_t)((value & 15) << (index % 2 * 4));
}

#endif
