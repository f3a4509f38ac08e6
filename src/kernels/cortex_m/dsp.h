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

/* Two outputs in one statement. It is volatile so that the compiler keeps the order of a chunk: it
 * would otherwise start all of the loads at once, and run out of registers. */
#define G8_ADD_PRODUCTS(first_sum, second_sum, fetch, ...)                                         \
    __asm__ volatile(fetch "sxtb16 %[spare], %[a], ror #8\n\t"                                     \
                           "sxtb16 %[a], %[a]\n\t"                                                 \
                           "smlad %[first], %[spare], %[odd], %[first]\n\t"                        \
                           "sxtb16 %[spare], %[b], ror #8\n\t"                                     \
                           "smlad %[first], %[a], %[even], %[first]\n\t"                           \
                           "sxtb16 %[b], %[b]\n\t"                                                 \
                           "smlad %[second], %[spare], %[odd], %[second]\n\t"                      \
                           "smlad %[second], %[b], %[even], %[second]"                             \
                     : [first] "+r"(first_sum), [second] "+r"(second_sum), [a] "=&r"(a),           \
                       [b] "=&r"(b), [spare] "=&r"(spare)                                          \
                     : [even] "r"(wide.even), [odd] "r"(wide.odd), __VA_ARGS__)

/* Four inputs, from lines that lie `length` words apart. */
G8_INLINE void dot_quad(const quad *weights, weight_form form, size_t length, quad activations,
                        int32_t sums[G8_PANEL]) {
    const halves wide = widen(activations);
    uint32_t a, b, spare;
    G8_UNROLL
    for (size_t line = 0; line < 2; line++) {
        if (form == BYTES)
            G8_ADD_PRODUCTS(
                sums[line], sums[line + 2], "ldr %[a], %[one]\n\tldr %[b], %[other]\n\t",
                [one] "m"(weights[line * length]), [other] "m"(weights[(line + 2) * length]));
        else
            G8_ADD_PRODUCTS(sums[line], sums[line + 2],
                            "ldr %[b], %[both]\n\tlsl %[a], %[b], #4\n\t"
                            "and %[b], %[b], #0xf0f0f0f0\n\tand %[a], %[a], #0xf0f0f0f0\n\t",
                            [both] "m"(weights[line * length]));
    }
}

G8_INLINE const quad *dot_chunk(const quad *weights, weight_form form, size_t length,
                                const quad *activations, int32_t sums[G8_PANEL]) {
    G8_UNROLL
    for (size_t i = 0; i < length; i++)
        dot_quad(weights + i, form, length, activations[i], sums);
    return weights + form * length;
}

/* Each length of the last chunk has code of its own, since there is no register left for it. */
G8_INLINE const int8_t *dot_panel(const int8_t *chunks, weight_form form, const int8_t *row,
                                  size_t depth, int32_t sums[G8_PANEL]) {
    enum { QUADS = G8_CHUNK / 4 };
    const quad *weights = (const quad *)chunks, *activations = (const quad *)row;
    for (const quad *end = activations + depth / G8_CHUNK * QUADS; activations != end;
         activations += QUADS)
        weights = dot_chunk(weights, form, QUADS, activations, sums);
    const size_t left = depth / 4 % QUADS;
    if (!left)
        return (const int8_t *)weights;
    if (left == 1)
        return (const int8_t *)dot_chunk(weights, form, 1, activations, sums);
    if (left == 2)
        return (const int8_t *)dot_chunk(weights, form, 2, activations, sums);
    return (const int8_t *)dot_chunk(weights, form, 3, activations, sums);
}

#endif
