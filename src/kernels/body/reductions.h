/* The bodies of the reductions, in the order that G8_PARTIALS describes. */
#ifndef G8_KERNELS_BODY_REDUCTIONS_H
#define G8_KERNELS_BODY_REDUCTIONS_H

#include "kernels/body/functions.h"
#include "kernels/elementwise.h"

/* A partial result starts as `identity`, and takes x as join(partial, term(x)). These are no
 * struct, because at -Og gcc would find the functions in it too late to inline them, and stop. */
typedef vf reduction_term(vf);
typedef vf reduction_join(vf, vf);

/* The partial results lie along the lanes. Leaves G8_LANES of them. */
G8_INLINE vf reduce_along(reduction_term *term, reduction_join *join, float identity,
                          const float *in, size_t count) {
    static const float LANE[G8_PARTIALS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    enum { VECTORS = G8_PARTIALS / G8_LANES }; // NOLINT(misc-redundant-expression): 16 lanes
    vf partial[VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++)
        partial[v] = vf_set(identity);
    for (; count >= G8_PARTIALS; count -= G8_PARTIALS, in += G8_PARTIALS) {
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS; v++)
            partial[v] = join(partial[v], term(vf_load(in + v * G8_LANES)));
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++) {
        if (v * G8_LANES >= count)
            continue;
        const size_t left = count - v * G8_LANES;
        const vf x = vf_load_part(in + v * G8_LANES, g8_min(left, G8_LANES));
        partial[v] = vf_select(vf_less(vf_load(LANE), vf_set((float)left)),
                               join(partial[v], term(x)), partial[v]);
    }
#pragma GCC unroll 4
    for (size_t half = VECTORS / 2; half; half /= 2)
#pragma GCC unroll 4
        for (size_t v = 0; v < half; v++)
            partial[v] = join(partial[v], partial[v + half]);
    return partial[0];
}

/* Joins `count` vectors, whose lanes belong to different results. */
G8_INLINE vf reduce_halves(reduction_join *join, vf *partial, size_t count) {
    for (size_t half = count / 2; half; half /= 2)
        for (size_t v = 0; v < half; v++)
            partial[v] = join(partial[v], partial[v + half]);
    return partial[0];
}

G8_INLINE void reduce_rows(reduction_term *term, reduction_join *join, float identity,
                           const float *in, size_t rows, size_t count, float *out) {
    for (size_t first = 0; first < rows; first += G8_LANES) {
        const size_t group = g8_min(rows - first, G8_LANES);
        vf square[G8_LANES];
        for (size_t row = 0; row < G8_LANES; row++)
            square[row] =
                row < group ? reduce_along(term, join, identity, in + (first + row) * count, count)
                            : vf_set(identity);
        vf_transpose(square);
        vf_store_part(out + first, reduce_halves(join, square, G8_LANES), group);
    }
}

G8_INLINE void reduce_columns(reduction_term *term, reduction_join *join, float identity,
                              const float *in, size_t count, size_t inner, float *out) {
    for (size_t first = 0; first < inner; first += G8_LANES) {
        const size_t lanes = g8_min(inner - first, G8_LANES);
        vf partial[G8_PARTIALS];
        for (size_t v = 0; v < G8_PARTIALS; v++)
            partial[v] = vf_set(identity);
        for (size_t i = 0; i < count; i++) {
            const float *at = in + i * inner + first;
            const vf x = vf_load_some(at, lanes);
            partial[i % G8_PARTIALS] = join(partial[i % G8_PARTIALS], term(x));
        }
        vf_store_part(out + first, reduce_halves(join, partial, G8_PARTIALS), lanes);
    }
}

G8_INLINE vf vf_square(vf x) {
    return vf_mul(x, x);
}

#define G8_DEFINE_REDUCTION(name, ...)                                                             \
    static inline void name(const float *in, size_t outer, size_t count, size_t inner,             \
                            float *out) {                                                          \
        if (inner == 1)                                                                            \
            reduce_rows(__VA_ARGS__, in, outer, count, out);                                       \
        else                                                                                       \
            for (size_t i = 0; i < outer; i++)                                                     \
                reduce_columns(__VA_ARGS__, in + i * count * inner, count, inner,                  \
                               out + i * inner);                                                   \
    }

G8_DEFINE_REDUCTION(reduce_sum, vf_same, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_squares, vf_square, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_abs, vf_abs, vf_add, 0.0f)
G8_DEFINE_REDUCTION(reduce_product, vf_same, vf_mul, 1.0f)
G8_DEFINE_REDUCTION(reduce_min, vf_same, vf_minimum, G8_INFINITY)
G8_DEFINE_REDUCTION(reduce_max, vf_same, vf_maximum, -G8_INFINITY)

#endif
