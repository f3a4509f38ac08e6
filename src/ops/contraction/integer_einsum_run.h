/* The run half of IntegerEinsum, which is `gate8.einsum`: both operands are quantized at each call,
 * the first as rows of activations and the second as channels of weights. */
#ifndef G8_OPS_CONTRACTION_INTEGER_EINSUM_RUN_H
#define G8_OPS_CONTRACTION_INTEGER_EINSUM_RUN_H

#include "ops/contraction/einsum_run.h"

/* A longer sum is taken in parts of this depth, each with its own scales, and added in floats. */
enum { G8_INTEGER_DEPTH = 16384, G8_INTEGER_TILE_COLUMNS = 512 };

/* The bytes that an integer step needs from its `gathered_at` on. */
size_t g8_integer_scratch(const g8_kernels *kernels, size_t depth);

g8_run_fn g8_run_integer_einsum;

#endif
