/* Exponentials, and what every body needs, over the vector layer that the including file chose.
 * Each function keeps NaN. docs/reference/numerics.md states the same arithmetic. */
#ifndef G8_KERNELS_BODY_MATH_H
#define G8_KERNELS_BODY_MATH_H

#include "base/sizes.h"

/* The first `count` lanes; with a constant G8_LANES these are plain loads and stores. */
G8_INLINE vf vf_load_some(const float *p, size_t count) {
    return count == G8_LANES ? vf_load(p) : vf_load_part(p, count);
}

G8_INLINE void vf_store_some(float *p, vf x, size_t count) {
    if (count == G8_LANES)
        vf_store(p, x);
    else
        vf_store_part(p, x, count);
}

G8_INLINE int32_t vi_largest(vi x) {
    int32_t largest[2];
    vi_largest_of_each(x, x, largest);
    return largest[0];
}

G8_INLINE vf vf_clamp(vf x, float low, float high) {
    return vf_min(vf_set(high), vf_max(vf_set(low), x));
}

G8_INLINE vf vf_flush(vf x) {
    return vf_zero_where(vf_less(vf_abs(x), vf_set(G8_TINY)), x);
}

/* a * b + c, rounded twice. */
G8_INLINE vf vf_horner(vf a, vf b, float c) {
    return vf_add(vf_mul(a, b), vf_set(c));
}

/* Splits e^x, for |x| up to 110, into 2^n * (1 + the result). */
G8_INLINE vf vf_reduce_exp(vf x, vi *n) {
    const vf whole = vf_round(vf_mul(x, vf_set(1.44269504f)));
    const vf r = vf_add(vf_sub(x, vf_mul(whole, vf_set(0.693359375f))),
                        vf_mul(whole, vf_set(2.12194440e-4f)));
    vf series = vf_horner(vf_set(1.0f / 5040.0f), r, 1.0f / 720.0f);
    series = vf_horner(series, r, 1.0f / 120.0f);
    series = vf_horner(series, r, 1.0f / 24.0f);
    series = vf_horner(series, r, 1.0f / 6.0f);
    series = vf_horner(series, r, 0.5f);
    *n = vf_to_int(whole);
    return vf_add(vf_mul(vf_mul(series, r), r), r);
}

/* For n in [-126, 127]. */
G8_INLINE vf vf_power_of_two(vi n) {
    return vf_from_bits(vi_shift_left(vi_add(n, vi_set(127)), 23));
}

/* Within 2e-7 of the result's size. Zero below -87, where the result would soon be subnormal. */
G8_INLINE vf vf_exp(vf x) {
    vi n;
    const vf mantissa = vf_add(vf_reduce_exp(vf_clamp(x, -87.0f, 89.0f), &n), vf_set(1.0f));
    const vi half = vi_shift_right(n, 1);
    const vf result =
        vf_mul(vf_mul(mantissa, vf_power_of_two(half)), vf_power_of_two(vi_sub(n, half)));
    return vf_zero_where(vf_less(x, vf_set(-87.0f)), result);
}

/* Within 2e-7; exactly 0 below -87 and 1 above 17. */
G8_INLINE vf vf_sigmoid(vf x) {
    const vf one = vf_set(1.0f);
    vi n;
    const vf rest = vf_reduce_exp(vf_clamp(vf_sub(vf_set(0.0f), x), -20.0f, 87.0f), &n);
    const vf result = vf_div(one, vf_add(vf_mul(vf_add(rest, one), vf_power_of_two(n)), one));
    return vf_zero_where(vf_less(x, vf_set(-87.0f)), result);
}

/* Within 2e-7, and near zero within 3e-7 of the result's size; exactly +-1 past 9. */
G8_INLINE vf vf_tanh(vf x) {
    vi n;
    const vf rest = vf_reduce_exp(vf_mul(vf_min(vf_set(10.0f), vf_abs(x)), vf_set(-2.0f)), &n);
    const vf power = vf_power_of_two(n);
    const vf less_one = vf_add(vf_mul(rest, power), vf_sub(power, vf_set(1.0f)));
    const vf size = vf_abs(vf_div(less_one, vf_add(less_one, vf_set(2.0f))));
    return vf_from_bits(vi_or(vf_bits(size), vi_and(vf_bits(x), vi_set(INT32_MIN))));
}

/* The first float at which the fraction below reaches 1. */
#define G8_FAST_TANH_LIMIT 6.9556637f

/* The most values that vf_fast_gates takes. */
enum { MOST_GATES = 6 };

/* In place: the sigmoid of the first `sigmoids` values, within 2e-6 and exactly 0 or 1 past 14; and
 * the tanh of the rest, within 3e-6, never past +-1 and exactly that past 7.
 *
 * Both are tanh(x / k) / k, for k = 2 or 1, by a minimax fraction of degrees 7 and 6. Scaling by
 * powers of two is exact, so k changes the constants and no bit of the result. All values pass one
 * stage before the next, which lets the CPU overlap them. */
G8_INLINE void vf_fast_gates(vf *x, size_t count, size_t sigmoids) {
    vf squares[MOST_GATES], bottoms[MOST_GATES];
    float k2[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const float k = i < sigmoids ? 2.0f : 1.0f;
        k2[i] = k * k;
        x[i] = vf_clamp(x[i], -k * G8_FAST_TANH_LIMIT, k * G8_FAST_TANH_LIMIT);
        squares[i] = vf_mul(x[i], x[i]);
    }
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const float k4 = k2[i] * k2[i], k6 = k4 * k2[i];
        const vf s = squares[i];
        const vf top = vf_horner(vf_add(s, vf_set(606.0784f * k2[i])), s, 33469.92f * k4);
        x[i] = vf_mul(vf_horner(top, s, 273664.22f * k6), x[i]);
    }
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const float k4 = k2[i] * k2[i], k6 = k4 * k2[i], k8 = k4 * k4;
        const vf s = squares[i];
        const vf bottom = vf_horner(vf_set(37.155f * k2[i]), s, 5685.652f * k4);
        bottoms[i] = vf_horner(vf_horner(bottom, s, 124685.086f * k6), s, 273666.34f * k8);
    }
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const vf fraction = vf_div(x[i], bottoms[i]);
        x[i] = i < sigmoids ? vf_add(fraction, vf_set(0.5f)) : fraction;
    }
}

#endif
