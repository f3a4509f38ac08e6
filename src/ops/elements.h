/* An element of any dtype, held in one int64_t: an integer's value, or a float's bits. Run halves
 * that serve every dtype work on these. */
#ifndef G8_OPS_ELEMENTS_H
#define G8_OPS_ELEMENTS_H

#include "base/exact.h"
#include "gate8.h"

G8_INLINE int64_t g8_load_element(const void *data, uint32_t dtype, size_t index) {
    switch (dtype) {
    case G8_FLOAT32:
        return g8_float_bits(((const float *)data)[index]);
    case G8_INT64:
        return ((const int64_t *)data)[index];
    case G8_INT32:
        return ((const int32_t *)data)[index];
    case G8_INT16:
        return ((const int16_t *)data)[index];
    case G8_INT8:
        return ((const int8_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

/* An integer that does not fit wraps, and a bool is true unless the element is 0. */
G8_INLINE void g8_store_element(void *data, uint32_t dtype, size_t index, int64_t element) {
    switch (dtype) {
    case G8_FLOAT32:
        ((float *)data)[index] = g8_bits_float((uint32_t)element);
        break;
    case G8_INT64:
        ((int64_t *)data)[index] = element;
        break;
    case G8_INT32:
        ((uint32_t *)data)[index] = (uint32_t)element;
        break;
    case G8_INT16:
        ((uint16_t *)data)[index] = (uint16_t)element;
        break;
    default:
        ((uint8_t *)data)[index] = dtype == G8_BOOL ? element != 0 : (uint8_t)element;
    }
}

G8_INLINE float g8_element_as_float(int64_t element) {
    return g8_bits_float((uint32_t)element);
}

G8_INLINE int64_t g8_wrapping_add(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

G8_INLINE int64_t g8_wrapping_multiply(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

/* Rounds towards zero and saturates; NaN becomes 0. */
G8_INLINE int64_t g8_truncate(float x) {
    if (g8_abs(x) < 0x1p63f)
        return (int64_t)x;
    return x > 0.0f ? INT64_MAX : x < 0.0f ? INT64_MIN : 0;
}

/* A key that is greater for the larger element, or else for the smaller. NaN beats all others, and
 * the two zeros tie. */
G8_INLINE int64_t g8_rank_key(uint32_t dtype, int64_t element, bool largest) {
    if (dtype == G8_FLOAT32) {
        const int64_t size = element & 0x7fffffff;
        if (size > 0x7f800000)
            return INT64_MAX;
        element = size == element ? size : -size;
    }
    return largest ? element : ~element;
}

#endif
