/* The bodies of the reductions, in the order that G8_PARTIALS describes. */
#ifndef G8_KERNELS_BODY_REDUCTIONS_H
#define G8_KERNELS_BODY_REDUCTIONS_H

#include "kernels/body/functions.h"
#include "kernels/elementwise.h"

/* A partial result starts as `identity`, and takes x as join(partial, term(x)). */
typedef struct reduction_rule {
    vf (*term)(vf);
    vf (*join)(vf, vf);
    float identity;
} reduction_rule;

/* The partial results lie along the lanes. Leaves G8_LANES of them. */
G8_INLINE vf reduce_along(reduction_rule rule, const float *in, size_t count) {
    static const float LANE[G8_PARTIALS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    enum { VECTORS = G8_PARTIALS / G8_LANES }; // NOLINT(misc-redundant-expression): 16 lanes
    vf partial[VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++)
        partial[v] = vf_set(rule.identity);
    for (; count >= G8_PARTIALS; count -= G8_PARTIALS, in += G8_PARTIALS) {
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS; v++)
            partial[v] = rule.join(partial[v], rule.term(vf_load(in + v * G8_LANES)));
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++) {
        if (v * G8_LANES >= count)
            continue;
        const size_t left = count - v * G8_LANES;
        const vf x = vf_load_part(in + v * G8_LANES, g8_min(left, G8_LANES));
        partial[v] = vf_select(vf_less(vf_load(LANE), vf_set((float)left)),
                               rule.join(partial[v], rule.term(x)), partial[v]);
    }
#pragma GCC unroll 4
    for (size_t half = VECTORS / 2; half; half /= 2)
#pragma GCC unroll 4
        for (size_t v = 0; v < half; v++)
            partial[v] = rule.join(partial[v], partial[v + half]);
    return partial[0];
}

/* Joins `count` vectors, whose lanes belong to different results. */
G8_INLINE vf reduce_halves(reduction_rule rule, vf *partial, size_t count) {
    for (size_t half = count / 2; half; half /= 2)
        for (size_t v = 0; v < half; v++)
            partial[v] = rule.join(partial[v], partial[v + half]);
    return partial[0];
}

G8_INLINE void reduce_rows(reduction_rule rule, const float *in, size_t rows, size_t count,
                           float *out) {
    for (size_t first = 0; first < rows; first += G8_LANES) {
        const size_t group = g8_min(rows - first, G8_LANES);
        vf square[G8_LANES];
        for (size_t row = 0; row < G8_LANES; row++)
            square[row] = row < group ? reduce_along(rule, in + (first + row) * count, count)
                                      : vf_set(rule.identity);
        vf_transpose(square);
        vf_store_part(out + first, reduce_halves(rule, square, G8_LANES), group);
    }
}

G8_INLINE void reduce_columns(reduction_rule rule, const float *in, size_t count, size_t inner,
                              float *out) {
    for (size_t first = 0; first < inner; first += G8_LANES) {
        const size_t lanes = g8_min(inner - first, G8_LANES);
        vf partial[G8_PARTIALS];
        for (size_t v = 0; v < G8_PARTIALS; v++)
            partial[v] = vf_set(rule.identity);
        for (size_t i = 0; i < count; i++) {
            const float *at = in + i * inner + first;
            const vf x = vf_load_some(at, lanes);
            partial[i % G8_PARTIALS] = rule.join(partial[i % G8_PARTIALS], rule.term(x));
        }
        vf_store_part(out + first, reduce_halves(rule, partial, G8_PARTIALS), lanes);
    }
}

G8_INLINE vf vf_square(vf x) {
    return vf_mul(x, x);
}

#define G8_DEFINE_REDUCTION(name, ...)                                                             \
    static inline void name(const float *in, size_t outer, size_t count, size_t inner,             \
                            float *out) {                                                          \
        const reduction_rule rule = {__VA_ARGS__};                                                 \
        if (inner == 1)                                                                            \
            reduce_rows(rule, in, outer, count, out);                                              \
        else                                                                                       \
            for (size_t i = 0; i < outer; i++)                                                     \
                reduce_columns(rule, in + i * count * inner, count, inner, out + i * inner);       \
    }

G8_DEFINE_REDUCTION(reduce_sum, vf_same, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_squares, vf_square, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_abs, vf_abs, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_product, vf_same, vf_mul, 1.0f)
G8_DEFINE_REDUCTION(reduce_min, vf_same, vf_minimum, G8_INFINITY)
G8_DEFINE_REDUCTION(reduce_max, vf_same, vf_maximum, -G8_INFINITY)

#endif
