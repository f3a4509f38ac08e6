/* A tensor seen as lines along its middle axis: [outer, count, inner]. */
#ifndef G8_OPS_REDUCTION_LINES_H
#define G8_OPS_REDUCTION_LINES_H

#include "gate8.h"
#include "ops/run.h"

typedef struct g8_lines {
    uint32_t outer, count, inner;
} g8_lines;

/* Operators that pass over their data several times take about this many floats at once. */
enum { G8_LINES_TILE = 4096 };

/* The part of the lines to take next, from `first` of `outer` on. */
static inline g8_lines g8_next_lines(g8_lines all, size_t first) {
    const size_t size = (size_t)all.count * all.inner;
    const size_t most = size && size < G8_LINES_TILE ? G8_LINES_TILE / size : 1;
    all.outer = (uint32_t)(all.outer - first < most ? all.outer - first : most);
    return all;
}

static inline void g8_reduce_lines(const g8_elementwise_kernels *kernels, g8_reduction reduction,
                                   g8_lines lines, const float *in, float *results) {
    kernels->reduce[reduction](in, lines.outer, lines.count, lines.inner, results);
}

/* out = function(in, its line's one of `values`). */
static inline void g8_apply_to_lines(const g8_elementwise_kernels *kernels, g8_function function,
                                     g8_lines lines, const float *in, const float *values,
                                     float *out) {
    const size_t count = lines.count, inner = lines.inner;
    if (inner == 1) {
        g8_apply(
            kernels, function,
            &(g8_binary_operands){{in, count, false}, {values, 1, true}, out, lines.outer, count});
        return;
    }
    for (size_t i = 0; i < lines.outer; i++)
        g8_apply(kernels, function,
                 &(g8_binary_operands){{in + i * count * inner, inner, false},
                                       {values + i * inner, 0, false},
                                       out + i * count * inner,
                                       count,
                                       inner});
}

#endif
