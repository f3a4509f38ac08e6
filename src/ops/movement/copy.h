/* Planning strided copies. An operator sets its outputs' shapes, then calls begin, add for each
 * copy, and end, which finds out whether views will do. */
#ifndef G8_OPS_MOVEMENT_COPY_H
#define G8_OPS_MOVEMENT_COPY_H

#include "ops/arguments.h"
#include "ops/movement/copy_run.h"

#define G8_COPY_RUNNER G8_RUNNER(g8_run_copy, g8_copy_params, "ops/movement/copy_run")

/* A block with its axes, in any order. Every `to` stride is positive. */
typedef struct g8_copy {
    g8_copy_block block;
    g8_copy_axis axes[2 * G8_MAX_RANK];
} g8_copy;

static inline uint32_t g8_stride(const g8_tensor *tensor, size_t axis) {
    return (uint32_t)g8_extent(tensor, axis + 1, tensor->rank);
}

/* A copy of `shape` elements between the starts of two tensors of one rank. */
g8_copy g8_copy_between(const g8_tensor *from, const g8_tensor *to, const g8_tensor *shape);

/* Makes room for `count` copies of up to `rank` axes. */
g8_status g8_copies_begin(g8_prepare *prepare, size_t count, size_t rank);
void g8_copies_add(g8_prepare *prepare, const g8_copy *copy);
g8_status g8_copies_end(g8_prepare *prepare);

/* All three, for an operator that is one copy. */
g8_status g8_copy_once(g8_prepare *prepare, const g8_copy *copy);

/* The operator that g8_fuse makes of several moving ones, for float32 inputs of fixed shapes. No
 * file can name it. Its attributes are the output's "shape", and this one, which points at
 * `copies`. */
extern const g8_op g8_rearrange_op;
g8_attribute g8_copies_attribute(const g8_copy *copies, size_t count);

/* The operator that g8_fuse makes of a Concat and a Slice of it, whose steps are 1. It has the
 * Slice's inputs, with the first part in place of the whole, and then the other parts. "ranks"
 * holds the least and the most axes that the whole may have. */
enum { G8_SLICE_INPUTS = 5 };
extern const g8_op g8_concat_slice_op;

#endif
