/* The dot products of layout.h, with the DSP instructions of the Cortex-M4, M7 and M33.
 *
 * SXTB16 widens the even or the odd bytes of a word to two halves, and SMLAD adds two products of
 * halves. Weights and activations are split alike, so neither needs reordering. */
#ifndef G8_KERNELS_CORTEX_M_DSP_H
#define G8_KERNELS_CORTEX_M_DSP_H

#include "kernels/cortex_m/layout.h"

typedef uint32_t __attribute__((may_alias)) quad;

typedef struct halves {
    uint32_t even, odd;
} halves;

/* In assembly, since gcc does not fold the rotation into its intrinsic. */
G8_INLINE halves widen(uint32_t bytes) {
    halves wide;
    __asm__("sxtb16 %0, %2, ror #8\n\tsxtb16 %1, %2"
            : "=&r"(wide.odd), "=r"(wide.even)
            : "r"(bytes));
    return wide;
}

/* One statement, which is volatile so that the compiler keeps the order of a chunk: it would
 * otherwise start all of the loads at once, and run out of registers. */
G8_INLINE int32_t add_products(int32_t sum, uint32_t weights, halves activations) {
    uint32_t odd;
    __asm__ volatile("sxtb16 %1, %2, ror #8\n\t"
                     "sxtb16 %2, %2\n\t"
                     "smlad %0, %1, %4, %0\n\t"
                     "smlad %0, %2, %3, %0"
                     : "+r"(sum), "=&r"(odd), "+&r"(weights)
                     : "r"(activations.even), "r"(activations.odd));
    return sum;
}

/* Four inputs, from lines that lie `length` words apart. */
G8_INLINE void dot_quad(const quad *weights, weight_form form, size_t length, quad activations,
                        int32_t sums[G8_PANEL]) {
    const halves wide = widen(activations);
    G8_UNROLL
    for (size_t line = 0; line < form; line++) {
        const uint32_t word = weights[line * length];
        if (form == BYTES) {
            sums[line] = add_products(sums[line], word, wide);
        } else {
            sums[line] = add_products(sums[line], (word << 4) & 0xf0f0f0f0U, wide);
            sums[line + 2] = add_products(sums[line + 2], word & 0xf0f0f0f0U, wide);
        }
    }
}

G8_INLINE void dot_panel(const int8_t *chunks, weight_form form, const int8_t *row, size_t depth,
                         int32_t sums[G8_PANEL]) {
    enum { QUADS = G8_CHUNK / 4 };
    const quad *weights = (const quad *)chunks, *activations = (const quad *)row;
    for (const quad *end = activations + depth / G8_CHUNK * QUADS; activations != end;
         activations += QUADS, weights += (size_t)form * QUADS) {
        G8_UNROLL
        for (size_t i = 0; i < QUADS; i++)
            dot_quad(weights + i, form, QUADS, activations[i], sums);
    }
    const size_t left = depth / 4 % QUADS;
    for (size_t i = 0; i < left; i++)
        dot_quad(weights + i, form, left, activations[i], sums);
}

#endif
