/* Float arithmetic with the same bits under every compiler. Include this first wherever a forward
 * pass computes: it turns contraction into fused multiply-adds off for the rest of the file, and
 * supplies what would otherwise come from libm. */
#ifndef G8_BASE_EXACT_H
#define G8_BASE_EXACT_H

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) ||           \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "gate8 needs IEEE arithmetic: compile it without -ffast-math, -Ofast or any of their parts"
#endif
#if defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ > 0 && __FLT_EVAL_METHOD__ < 16
#error "gate8 needs float operations to round to float: on 32-bit x86, use -msse2 -mfpmath=sse"
#endif

#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif !defined(G8_CONTRACTION_IS_OFF) /* the build passes -ffp-contract=off and defines this */
#pragma GCC optimize("fp-contract=off")
#endif

#include <stdbool.h>
#include <stdint.h>

/* Builds that only check define G8_QUICK_BUILD: instrumented, unrolled kernels take minutes to
 * compile. */
#if defined(G8_QUICK_BUILD)
#define G8_INLINE static inline
#else
#define G8_INLINE static inline __attribute__((always_inline))
#endif

/* In front of a loop whose count is a small constant once its function is inlined. */
#if defined(G8_QUICK_BUILD)
#define G8_UNROLL
#elif defined(__clang__)
#define G8_UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define G8_UNROLL _Pragma("GCC unroll 16")
#endif

/* Inputs and state below this become zero in quantized and recurrent layers. */
#define G8_TINY 0x1p-40f
/* The least scale of a row of activations or a channel of weights. */
#define G8_SCALE_FLOOR 0x1p-48f

G8_INLINE uint32_t g8_float_bits(float x) {
    const union {
        float value;
        uint32_t bits;
    } both = {.value = x};
    return both.bits;
}

G8_INLINE float g8_bits_float(uint32_t bits) {
    const union {
        uint32_t bits;
        float value;
    } both = {.bits = bits};
    return both.value;
}

#define G8_NAN g8_bits_float(0x7fc00000U)
#define G8_INFINITY g8_bits_float(0x7f800000U)

G8_INLINE float g8_abs(float x) {
    return __builtin_fabsf(x);
}

G8_INLINE bool g8_is_finite(float x) {
    return (g8_float_bits(x) & 0x7f800000U) != 0x7f800000U;
}

/* To the nearest integer, ties to even; keeps the sign of zero, infinities and NaN. */
G8_INLINE float g8_round(float x) {
    const float size = g8_abs(x);
    const float rounded = size < 0x1p23f ? (size + 0x1p23f) - 0x1p23f : size;
    return g8_bits_float(g8_float_bits(rounded) | (g8_float_bits(x) & 0x80000000U));
}

/* The correctly rounded square root in integer arithmetic, for chips that have no instruction. */
static inline float g8_soft_sqrt(float x) {
    if (!(x > 0.0f) || !g8_is_finite(x))
        return x < 0.0f ? G8_NAN : x;
    int32_t exponent = (int32_t)(g8_float_bits(x) >> 23);
    uint64_t rest = g8_float_bits(x) & 0x7fffffU;
    if (exponent)
        rest |= 0x800000U;
    else
        for (exponent = 1; rest < 0x800000U; exponent--)
            rest <<= 1;
    rest <<= (exponent & 1) ? 25 : 26;
    uint64_t root = 0; /* 25 bits: the last decides the rounding, and a tie cannot occur */
    for (uint64_t bit = (uint64_t)1 << 48; bit; bit >>= 2) {
        const bool fits = rest >= root + bit;
        rest -= fits ? root + bit : 0;
        root = (root >> 1) + (fits ? bit : 0);
    }
    return g8_bits_float((((uint32_t)(exponent + 125) / 2) << 23) + (uint32_t)((root + 1) >> 1));
}

G8_INLINE float g8_sqrt(float x) {
#if defined(__SSE2__)
    __asm__("sqrtss %0, %0" : "+x"(x));
#elif defined(__aarch64__)
    __asm__("fsqrt %s0, %s0" : "+w"(x));
#elif defined(__ARM_FP)
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
#else
    x = g8_soft_sqrt(x);
#endif
    return x;
}

#endif
