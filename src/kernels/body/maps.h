/* The bodies of g8_elementwise_kernels, over the vector layer that the including file chose. */
#ifndef G8_KERNELS_BODY_MAPS_H
#define G8_KERNELS_BODY_MAPS_H

#include "kernels/body/functions.h"
#include "kernels/body/reductions.h"
#include "kernels/elementwise.h"

/* For a cheap function. Masked stores are slow on some CPUs, so the last vector overlaps the one
 * before it; it is computed first, because `out` may be an operand. */
G8_INLINE void map_row(vf (*function)(vf, vf), const float *a, bool a_repeats, const float *b,
                       bool b_repeats, float *out, size_t count) {
    const vf a_value = vf_set(a_repeats ? *a : 0.0f);
    const vf b_value = vf_set(b_repeats ? *b : 0.0f);
    if (count < G8_LANES) {
        vf_store_part(out,
                      function(a_repeats ? a_value : vf_load_part(a, count),
                               b_repeats ? b_value : vf_load_part(b, count)),
                      count);
        return;
    }
    const size_t last = count - G8_LANES;
    const vf end =
        function(a_repeats ? a_value : vf_load(a + last), b_repeats ? b_value : vf_load(b + last));
    size_t i = 0;
    for (; G8_LANES >= 8 && i + 2 * G8_LANES < last; i += 3 * G8_LANES) {
        G8_UNROLL
        for (size_t v = 0; v < 3 * G8_LANES; v += G8_LANES)
            vf_store(out + i + v, function(a_repeats ? a_value : vf_load(a + i + v),
                                           b_repeats ? b_value : vf_load(b + i + v)));
    }
    for (; i < last; i += G8_LANES)
        vf_store(out + i, function(a_repeats ? a_value : vf_load(a + i),
                                   b_repeats ? b_value : vf_load(b + i)));
    vf_store(out + last, end);
}

G8_INLINE void map_rows(vf (*function)(vf, vf), g8_binary_operands pair, bool a_repeats,
                        bool b_repeats) {
    for (size_t row = 0; row < pair.rows; row++)
        map_row(function, pair.a.data + row * pair.a.row_stride, a_repeats,
                pair.b.data + row * pair.b.row_stride, b_repeats, pair.out + row * pair.columns,
                pair.columns);
}

G8_INLINE void map_cheap_pair(vf (*function)(vf, vf), const g8_binary_operands *pair) {
    if (pair->b.repeats)
        map_rows(function, *pair, false, true);
    else if (pair->a.repeats)
        map_rows(function, *pair, true, false);
    else
        map_rows(function, *pair, false, false);
}

/* These two hold one copy of a long function. */
G8_INLINE void map_costly(vf (*function)(vf), const float *in, float *out, size_t count) {
    for (size_t i = 0; i < count; i += G8_LANES) {
        const size_t lanes = g8_min(count - i, G8_LANES);
        vf_store_some(out + i, function(vf_load_some(in + i, lanes)), lanes);
    }
}

G8_INLINE void map_costly_pair(vf (*function)(vf, vf), const g8_binary_operands *pair) {
    for (size_t row = 0; row < pair->rows; row++) {
        const float *a = pair->a.data + row * pair->a.row_stride;
        const float *b = pair->b.data + row * pair->b.row_stride;
        for (size_t i = 0; i < pair->columns; i += G8_LANES) {
            const size_t left = g8_min(pair->columns - i, G8_LANES);
            const vf result = function(pair->a.repeats ? vf_set(*a) : vf_load_some(a + i, left),
                                       pair->b.repeats ? vf_set(*b) : vf_load_some(b + i, left));
            vf_store_some(pair->out + row * pair->columns + i, result, left);
        }
    }
}

#define G8_CHEAP_UNARY(name, function)                                                             \
    G8_INLINE vf name##_first(vf x, vf unused) {                                                   \
        (void)unused;                                                                              \
        return function(x);                                                                        \
    }                                                                                              \
    static inline void name(const float *in, float *out, size_t count) {                           \
        map_row(name##_first, in, false, in, false, out, count);                                   \
    }
#define G8_COSTLY_UNARY(name, function)                                                            \
    static inline void name(const float *in, float *out, size_t count) {                           \
        map_costly(function, in, out, count);                                                      \
    }
#define G8_CHEAP_BINARY(name, function)                                                            \
    static inline void name(const g8_binary_operands *pair) {                                      \
        map_cheap_pair(function, pair);                                                            \
    }

G8_CHEAP_UNARY(map_copy, vf_same)
G8_CHEAP_UNARY(map_negate, vf_negate)
G8_CHEAP_UNARY(map_abs, vf_abs)
G8_CHEAP_UNARY(map_sign, vf_sign)
G8_CHEAP_UNARY(map_floor, vf_floor)
G8_CHEAP_UNARY(map_ceil, vf_ceil)
G8_CHEAP_UNARY(map_round, vf_round)
G8_CHEAP_UNARY(map_relu, vf_rectify)
G8_CHEAP_UNARY(map_sqrt, vf_sqrt)
G8_COSTLY_UNARY(map_exp, vf_exp)
G8_COSTLY_UNARY(map_expm1, vf_expm1)
G8_COSTLY_UNARY(map_log, vf_log)
G8_COSTLY_UNARY(map_log1p, vf_log1p)
G8_COSTLY_UNARY(map_sigmoid, vf_sigmoid)
G8_COSTLY_UNARY(map_tanh, vf_tanh)
G8_COSTLY_UNARY(map_erf, vf_erf)
G8_COSTLY_UNARY(map_sin, vf_sin)
G8_COSTLY_UNARY(map_cos, vf_cos)
G8_COSTLY_UNARY(map_atan, vf_atan)
G8_CHEAP_BINARY(map_add, vf_add)
G8_CHEAP_BINARY(map_subtract, vf_sub)
G8_CHEAP_BINARY(map_multiply, vf_mul)
G8_CHEAP_BINARY(map_divide, vf_div)
G8_CHEAP_BINARY(map_minimum, vf_minimum)
G8_CHEAP_BINARY(map_maximum, vf_maximum)
G8_CHEAP_BINARY(map_prelu, vf_rectify_with_slope)
G8_CHEAP_BINARY(map_threshold, vf_threshold)
G8_CHEAP_BINARY(map_copy_sign, vf_copy_sign)

static inline void map_power(const g8_binary_operands *pair) {
    map_costly_pair(vf_pow, pair);
}

static inline void map_atan2(const g8_binary_operands *pair) {
    map_costly_pair(vf_atan2, pair);
}

/* In the order of g8_function and g8_reduction. */
// clang-format off
#define G8_ELEMENTWISE_KERNELS {                                                                   \
    .unary = {map_copy, map_negate, map_abs, map_sign, map_floor, map_ceil, map_round, map_relu,   \
              map_sqrt, map_exp, map_expm1, map_log, map_log1p, map_sigmoid, map_tanh, map_erf,    \
              map_sin, map_cos, map_atan},                                                         \
    .binary = {map_add, map_subtract, map_multiply, map_divide, map_minimum, map_maximum,          \
               map_prelu, map_threshold, map_copy_sign, map_power, map_atan2},                     \
    .reduce = {reduce_sum, reduce_squares, reduce_abs, reduce_product, reduce_min, reduce_max}}
// clang-format on

#endif
