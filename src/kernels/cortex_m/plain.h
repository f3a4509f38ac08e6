/* The dot products of layout.h, in plain C. */
#ifndef G8_KERNELS_CORTEX_M_PLAIN_H
#define G8_KERNELS_CORTEX_M_PLAIN_H

#include "kernels/cortex_m/layout.h"

G8_INLINE int32_t weight_at(const int8_t *at, weight_form form, size_t length, size_t output) {
    const int8_t byte = at[output % form * length];
    if (form == BYTES)
        return byte;
    return output < 2 ? (int8_t)((uint8_t)byte << 4) : byte & ~15;
}

G8_INLINE const int8_t *dot_panel(const int8_t *chunks, weight_form form, const int8_t *row,
                                  size_t depth, int32_t sums[G8_PANEL]) {
    while (depth) {
        const size_t length = g8_min(depth, G8_CHUNK);
        for (size_t i = 0; i < length; i++, row++) {
            G8_UNROLL
            for (size_t output = 0; output < G8_PANEL; output++)
                sums[output] += *row * weight_at(chunks + i, form, length, output);
        }
        chunks += form * length;
        depth -= length;
    }
    return chunks;
}

#endif
