/* The dot products of layout.h, with Helium: one VMLADAVA adds a whole line's 16 products. */
#ifndef G8_KERNELS_CORTEX_M_HELIUM_H
#define G8_KERNELS_CORTEX_M_HELIUM_H

#include "kernels/cortex_m/layout.h"

#include <arm_mve.h>

/* Zeros past `length`. */
G8_INLINE int8x16_t load_line(const int8_t *line, size_t length, bool whole) {
    return whole ? vldrbq_s8(line) : vldrbq_z_s8(line, vctp8q(length));
}

G8_INLINE void dot_chunk(const int8_t *chunk, weight_form form, const int8_t *row, size_t length,
                         bool whole, int32_t sums[G8_PANEL]) {
    const int8x16_t activations = load_line(row, length, whole);
    G8_UNROLL
    for (size_t line = 0; line < form; line++) {
        const int8x16_t bytes = load_line(chunk + line * length, length, whole);
        if (form == BYTES) {
            sums[line] = vmladavaq_s8(sums[line], activations, bytes);
        } else {
            const int8x16_t high = vandq_s8(bytes, vdupq_n_s8(~15));
            sums[line] = vmladavaq_s8(sums[line], activations, vshlq_n_s8(bytes, 4));
            sums[line + 2] = vmladavaq_s8(sums[line + 2], activations, high);
        }
    }
}

G8_INLINE const int8_t *dot_panel(const int8_t *chunks, weight_form form, const int8_t *row,
                                  size_t depth, int32_t sums[G8_PANEL]) {
    const size_t left = depth % G8_CHUNK;
    for (const int8_t *end = row + (depth - left); row != end;
         row += G8_CHUNK, chunks += form * G8_CHUNK)
        dot_chunk(chunks, form, row, G8_CHUNK, true, sums);
    if (left)
        dot_chunk(chunks, form, row, left, false, sums);
    return chunks + form * left;
}

#endif
