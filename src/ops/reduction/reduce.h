/* What the operators that work along axes share. */
#ifndef G8_OPS_REDUCTION_REDUCE_H
#define G8_OPS_REDUCTION_REDUCE_H

#include "ops/arguments.h"
#include "ops/reduction/lines.h"

/* The lines along axes [first, last). */
static inline g8_lines g8_lines_of(const g8_tensor *x, size_t first, size_t last) {
    return (g8_lines){(uint32_t)g8_extent(x, 0, first), (uint32_t)g8_extent(x, first, last),
                      (uint32_t)g8_extent(x, last, x->rank)};
}

/* No part from g8_next_lines has more floats, for this input or a smaller one. */
static inline size_t g8_largest_part(g8_lines lines) {
    const size_t size = (size_t)lines.count * lines.inner;
    return g8_min(size * lines.outer, g8_max(size, G8_LINES_TILE));
}

/* `x` with the axes of `mask` at size 1, or without them. */
g8_tensor g8_reduced_shape(const g8_tensor *x, unsigned mask, bool keep);

/* Operators that g8_fuse makes, and no file can name: ReduceMean of the squares, and
 * LayerNormalization and RMSNormalization without a scale. */
extern const g8_op g8_mean_square_op;
extern const g8_op g8_standardize_ops[2];

#endif
