/* Operators whose output follows a pattern over three axes. */
#ifndef G8_OPS_INDEXING_PATTERNS_RUN_H
#define G8_OPS_INDEXING_PATTERNS_RUN_H

#include "ops/run.h"

typedef struct g8_triangle_params {
    uint32_t matrices, rows, columns, element_size;
    uint32_t upper;
    int32_t diagonal;
} g8_triangle_params;

/* The output is [outer, depth, inner]. */
typedef struct g8_one_hot_params {
    uint32_t outer, depth, inner;
    uint32_t dtype, index_dtype;
} g8_one_hot_params;

/* Strides count slabs. */
typedef struct g8_reversal_params {
    uint32_t steps, sequences, step_stride, sequence_stride;
    uint32_t slab, element_size, length_dtype;
} g8_reversal_params;

g8_run_fn g8_run_triangle;
g8_run_fn g8_run_one_hot;
g8_run_fn g8_run_reversal;

#endif
