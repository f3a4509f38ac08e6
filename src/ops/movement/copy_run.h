/* Strided copies: the run half of every operator that only moves elements to fixed places. */
#ifndef G8_OPS_MOVEMENT_COPY_RUN_H
#define G8_OPS_MOVEMENT_COPY_RUN_H

#include "gate8.h"
#include "ops/run.h"

/* What a block may read in place of an input. */
#define G8_FROM_ZERO UINT32_MAX         /* one zero: every `from` is 0 */
#define G8_FROM_OUTPUT (UINT32_MAX - 1) /* what earlier blocks wrote */

/* Strides and offsets count elements. */
typedef struct g8_copy_axis {
    uint32_t count;
    int32_t from, to;
} g8_copy_axis;

/* `rank` axes follow it, the innermost first; there are at least two. */
typedef struct g8_copy_block {
    uint32_t input, output;
    uint32_t from, to;
    uint32_t rank;
} g8_copy_block;

/* `blocks` blocks follow it. */
typedef struct g8_copy_params {
    uint32_t element_size;
    uint32_t blocks;
} g8_copy_params;

static inline const g8_copy_axis *g8_block_axes(const g8_copy_block *block) {
    return (const g8_copy_axis *)(block + 1);
}

static inline const g8_copy_block *g8_next_block(const g8_copy_block *block) {
    return (const g8_copy_block *)(g8_block_axes(block) + block->rank);
}

g8_run_fn g8_run_copy;

#endif
