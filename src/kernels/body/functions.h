/* The functions of g8_function that math.h lacks, over the vector layer. Errors are relative, and
 * leave out results below the least normal float. */
#ifndef G8_KERNELS_BODY_FUNCTIONS_H
#define G8_KERNELS_BODY_FUNCTIONS_H

#include "kernels/body/math.h"

#define G8_PI 3.14159265f
#define G8_LN2 0.693147181f

G8_INLINE vf vf_same(vf x) {
    return x;
}

G8_INLINE vi vf_sign_bit(vf x) {
    return vi_and(vf_bits(x), vi_set(INT32_MIN));
}

G8_INLINE vf vf_flip(vf x, vi sign_bit) {
    return vf_from_bits(vi_xor(vf_bits(x), sign_bit));
}

G8_INLINE vf vf_negate(vf x) {
    return vf_flip(x, vi_set(INT32_MIN));
}

G8_INLINE vf vf_copy_sign(vf x, vf sign) {
    return vf_flip(vf_abs(x), vf_sign_bit(sign));
}

/* `result`, or `x` where that is NaN. */
G8_INLINE vf vf_unless_nan(vf x, vf result) {
    return vf_select(vf_equal(x, x), result, x);
}

G8_INLINE vf vf_sign(vf x) {
    return vf_select(vf_less(vf_set(0.0f), vf_abs(x)), vf_copy_sign(vf_set(1.0f), x), vf_abs(x));
}

G8_INLINE vf vf_floor(vf x) {
    const vf nearest = vf_round(x);
    return vf_select(vf_less(x, nearest), vf_sub(nearest, vf_set(1.0f)), nearest);
}

G8_INLINE vf vf_ceil(vf x) {
    return vf_negate(vf_floor(vf_negate(x)));
}

G8_INLINE vf vf_rectify(vf x) {
    return vf_max(vf_set(0.0f), x);
}

G8_INLINE vf vf_rectify_with_slope(vf x, vf slope) {
    return vf_select(vf_less(x, vf_set(0.0f)), vf_mul(x, slope), x);
}

G8_INLINE vf vf_threshold(vf x, vf bound) {
    return vf_unless_nan(x, vf_select(vf_less(bound, x), x, vf_set(0.0f)));
}

G8_INLINE vf vf_minimum(vf a, vf b) {
    return vf_unless_nan(a, vf_min(a, b));
}

G8_INLINE vf vf_maximum(vf a, vf b) {
    return vf_unless_nan(a, vf_max(a, b));
}

/* terms[0] + x * (terms[1] + x * ...) */
G8_INLINE vf vf_series(vf x, const float *terms, size_t count) {
    vf sum = vf_set(terms[count - 1]);
#pragma GCC unroll 8
    for (size_t i = count - 1; i > 0; i--)
        sum = vf_horner(sum, x, terms[i - 1]);
    return sum;
}

/* Within 3e-7. */
G8_INLINE vf vf_expm1(vf x) {
    static const float TAYLOR[] = {1.0f / 2,   1.0f / 6,    1.0f / 24,   1.0f / 120,
                                   1.0f / 720, 1.0f / 5040, 1.0f / 40320};
    const vf small = vf_add(x, vf_mul(vf_mul(x, x), vf_series(x, TAYLOR, 7)));
    return vf_select(vf_less(vf_abs(x), vf_set(0.5f)), small, vf_sub(vf_exp(x), vf_set(1.0f)));
}

/* Writes a positive finite x as m * 2^exponent, with m within sqrt(2) of 1, and returns log(m). */
G8_INLINE vf vf_log_of_mantissa(vf x, vf *exponent) {
    static const float ATANH[] = {2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9};
    const vm subnormal = vf_less(x, vf_set(0x1p-126f));
    const vi bits = vf_bits(vf_select(subnormal, vf_mul(x, vf_set(0x1p24f)), x));
    const vi shift = vi_shift_right(vi_sub(bits, vi_set(0x3f3504f3)), 23);
    *exponent = vf_sub(vf_from_int(shift), vf_select(subnormal, vf_set(24.0f), vf_set(0.0f)));
    const vf f = vf_sub(vf_from_bits(vi_sub(bits, vi_shift_left(shift, 23))), vf_set(1.0f));
    const vf s = vf_div(f, vf_add(f, vf_set(2.0f)));
    const vf z = vf_mul(s, s);
    return vf_sub(f, vf_mul(s, vf_sub(f, vf_mul(z, vf_series(z, ATANH, 4)))));
}

/* Within 2e-7. */
G8_INLINE vf vf_log(vf x) {
    vf exponent;
    const vf rest = vf_log_of_mantissa(x, &exponent);
    /* log(2) in two parts, of which the first gives an exact product */
    vf result = vf_add(vf_add(rest, vf_mul(exponent, vf_set(-2.12194440e-4f))),
                       vf_mul(exponent, vf_set(0.693359375f)));
    result = vf_select(vf_less(x, vf_set(G8_INFINITY)), result, x);
    result = vf_select(vf_less(x, vf_set(0.0f)), vf_set(G8_NAN), result);
    return vf_select(vf_equal(x, vf_set(0.0f)), vf_set(-G8_INFINITY), result);
}

/* Within 3e-7: adds back what the rounding of 1 + x lost. */
G8_INLINE vf vf_log1p(vf x) {
    const vf sum = vf_add(x, vf_set(1.0f));
    const vf lost = vf_div(vf_sub(x, vf_sub(sum, vf_set(1.0f))), sum);
    return vf_add(vf_log(sum), vf_select(vf_equal(lost, lost), lost, vf_set(0.0f)));
}

/* Within 2e-7, and exactly 1 from 4 on. Minimax fits of erf(x) / x - 1 over x^2 below 1, and of
 * log(1 - erf(x)) over x - 1 above. */
G8_INLINE vf vf_erf(vf x) {
    static const float NEAR[] = {0.128379166f,   -0.37612626f,    0.112836003f,   -0.0268544443f,
                                 0.00518953521f, -0.00080208393f, 7.88911493e-05f};
    static const float FAR[] = {-1.84960556f,  -2.63896751f,    -0.843108833f,   -0.0415543094f,
                                0.0100251492f, -0.00198832084f, 0.000277386687f, -1.9402587e-05f};
    const vf one = vf_set(1.0f);
    const vf size = vf_min(vf_set(4.0f), vf_abs(x));
    const vf small = vf_add(size, vf_mul(size, vf_series(vf_mul(size, size), NEAR, 7)));
    const vf large = vf_sub(one, vf_exp(vf_series(vf_sub(size, one), FAR, 8)));
    return vf_copy_sign(vf_select(vf_less(size, one), small, large), x);
}

/* The angle in [-pi, pi] that equals a huge one, from 64 bits of 2^exponent / (2 pi) modulo 1. */
static inline float map_huge_angle(float x) {
    static const uint64_t TURNS_PER_RADIAN[] = {0, 0x28be60db9391054aULL, 0x7f09d5f47d4d3770ULL,
                                                0x36d8a5664f10e410ULL};
    if (!g8_is_finite(x))
        return G8_NAN;
    const uint32_t bits = g8_float_bits(x);
    const uint32_t first = ((bits >> 23) & 0xffU) - 86;
    const uint64_t window = TURNS_PER_RADIAN[first / 64] << (first % 64) |
                            TURNS_PER_RADIAN[first / 64 + 1] >> 1 >> (63 - first % 64);
    const uint64_t turns = window * ((bits & 0x7fffffU) | 0x800000U);
    const float angle = (float)(int32_t)(turns >> 32) * (G8_PI * 0x1p-31f);
    return x < 0.0f ? -angle : angle;
}

/* sin(x + quarters * pi / 2), within 2e-7 absolute for |x| up to 65536 and 4e-7 beyond. */
G8_INLINE vf vf_shifted_sin(vf x, int32_t quarters) {
    static const float HALF_PI[] = {0x1.92p+0f, 0x1.fcp-12f, -0x1.58p-21f, 0x1.10b462p-30f};
    static const float SIN[] = {-1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880};
    static const float COS[] = {1.0f,        -1.0f / 2,    1.0f / 24,
                                -1.0f / 720, 1.0f / 40320, -1.0f / 3628800};
    const float huge = 65536.0f;
    if (vi_largest(vf_bits(vf_abs(x))) > (int32_t)g8_float_bits(huge)) {
        float lanes[G8_LANES];
        vf_store(lanes, x);
        for (size_t i = 0; i < G8_LANES; i++)
            lanes[i] = g8_abs(lanes[i]) <= huge ? lanes[i] : map_huge_angle(lanes[i]);
        x = vf_load(lanes);
    }
    const vi whole = vf_to_int(vf_mul(x, vf_set(2.0f / G8_PI)));
    for (size_t i = 0; i < 4; i++)
        x = vf_sub(x, vf_mul(vf_from_int(whole), vf_set(HALF_PI[i])));
    const vf z = vf_mul(x, x);
    const vf sine = vf_add(x, vf_mul(vf_mul(x, z), vf_series(z, SIN, 4)));
    const vi quadrant = vi_add(whole, vi_set(quarters));
    const vm even = vf_equal(vf_from_int(vi_and(quadrant, vi_set(1))), vf_set(0.0f));
    return vf_flip(vf_select(even, sine, vf_series(z, COS, 6)),
                   vi_shift_left(vi_and(quadrant, vi_set(2)), 30));
}

G8_INLINE vf vf_sin(vf x) {
    return vf_shifted_sin(x, 0);
}

G8_INLINE vf vf_cos(vf x) {
    return vf_shifted_sin(x, 1);
}

/* Within 3e-7. A minimax fit of (atan(t) / t - 1) / t^2 for |t| up to tan(pi / 8). */
G8_INLINE vf vf_atan(vf x) {
    static const float TERMS[] = {-0.333333164f, 0.199985325f, -0.142445311f, 0.10600353f,
                                  -0.0609321222f};
    const vf one = vf_set(1.0f);
    const vf size = vf_abs(x);
    const vm middle = vf_less(vf_set(0.414213562f), size);
    const vm large = vf_less(vf_set(2.41421356f), size);
    const vf above = vf_select(large, vf_set(-1.0f), vf_select(middle, vf_sub(size, one), size));
    const vf below = vf_select(large, size, vf_select(middle, vf_add(size, one), one));
    const vf base =
        vf_select(large, vf_set(G8_PI / 2), vf_select(middle, vf_set(G8_PI / 4), vf_set(0.0f)));
    const vf t = vf_div(above, below);
    const vf z = vf_mul(t, t);
    return vf_copy_sign(vf_add(base, vf_add(t, vf_mul(vf_mul(t, z), vf_series(z, TERMS, 5)))), x);
}

/* Within 4e-7. */
G8_INLINE vf vf_atan2(vf y, vf x) {
    const vf zero = vf_set(0.0f);
    const vf rise = vf_abs(y);
    const vf run = vf_abs(x);
    const vf tie = vf_sign(rise); /* stands in for 0 / 0 and for infinity over infinity */
    const vf angle = vf_atan(vf_select(vf_equal(rise, run), tie, vf_div(rise, run)));
    const vm left = vf_less(vf_copy_sign(vf_set(1.0f), x), zero);
    return vf_copy_sign(vf_select(left, vf_sub(vf_set(G8_PI), angle), angle), y);
}

/* x^y for x >= 0, as 2^whole * exp(rest). y is split so that its products with x's exponent are
 * exact, and the error does not grow with that exponent. */
G8_INLINE vf vf_power_of_size(vf x, vf y) {
    vf exponent;
    const vf fraction = vf_mul(vf_log_of_mantissa(x, &exponent), vf_set(1.44269504f));
    const vf bounded = vf_clamp(y, -0x1p32f, 0x1p32f);
    const vf high = vf_from_bits(vi_and(vf_bits(bounded), vi_set(-4096)));
    const vf large = vf_mul(high, exponent);
    const vf small = vf_add(vf_mul(vf_sub(bounded, high), exponent), vf_mul(bounded, fraction));
    const vf whole =
        vf_max(vf_min(vf_round(vf_add(large, small)), vf_set(250.0f)), vf_set(-250.0f));
    const vf rest = vf_exp(vf_mul(vf_add(vf_sub(large, whole), small), vf_set(G8_LN2)));
    const vi half = vi_shift_right(vf_to_int(whole), 1);
    const vi other_half = vi_sub(vf_to_int(whole), half);
    vf result = vf_mul(rest, vf_power_of_two(half));
    result = vf_mul(result, vf_power_of_two(other_half));

    const vf limit = vf_select(vf_less(y, vf_set(0.0f)), vf_div(vf_set(1.0f), x), x);
    result = vf_select(vf_less(x, vf_set(G8_INFINITY)), result, limit);
    result = vf_unless_nan(y, vf_select(vf_equal(x, vf_set(0.0f)), limit, result));
    return vf_select(vf_equal(x, vf_set(1.0f)), x, result);
}

/* Within (3 + |y|) * 1e-7. A whole y below 16 multiplies, and 0.5 takes the square root, so
 * Pow(x, 2) is x * x and small integers' powers are exact. */
G8_INLINE vf vf_pow(vf x, vf y) {
    const vf zero = vf_set(0.0f);
    const vf one = vf_set(1.0f);
    const vf half = vf_mul(y, vf_set(0.5f));
    const vm whole = vf_equal(vf_round(y), y);
    const vf size = vf_power_of_size(vf_abs(x), y);
    const vf of_whole = vf_select(vf_equal(vf_round(half), half), size, vf_copy_sign(size, x));
    const vf of_negative = vf_select(vf_equal(x, vf_set(-G8_INFINITY)), size, vf_set(G8_NAN));
    const vf of_fraction = vf_select(vf_less(x, zero), of_negative, size);

    const vi count = vf_to_int(vf_min(vf_abs(y), vf_set(16.0f)));
    vf product = one;
    vf factor = vf_select(vf_less(y, zero), vf_div(one, x), x);
    for (int32_t bit = 1; bit < 16; bit *= 2) {
        const vm clear = vf_equal(vf_from_int(vi_and(count, vi_set(bit))), zero);
        product = vf_select(clear, product, vf_mul(product, factor));
        factor = vf_mul(factor, factor);
    }
    return vf_select(whole, vf_select(vf_less(vf_abs(y), vf_set(16.0f)), product, of_whole),
                     vf_select(vf_equal(y, vf_set(0.5f)), vf_sqrt(x), of_fraction));
}

#endif
