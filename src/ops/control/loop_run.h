/* The two ends of a loop. The first hands out a step's slices, and the second collects the step's
 * results and jumps back. ops/control/loop.h describes the operands. */
#ifndef G8_OPS_CONTROL_LOOP_RUN_H
#define G8_OPS_CONTROL_LOOP_RUN_H

#include "ops/run.h"

/* The first operands of each kind. The carried values follow them. */
enum { G8_BEGIN_COUNT, G8_BEGIN_LIMIT, G8_BEGIN_INITIAL };
enum { G8_BEGIN_STEPS, G8_BEGIN_STEP, G8_BEGIN_CURRENT };
enum { G8_END_STEPS, G8_END_STEP, G8_END_GO_ON, G8_END_CURRENT };
enum { G8_END_TAKEN, G8_END_FINAL };

/* What one step takes of a tensor: `rows` runs of `elements`. A carried value is one run. */
typedef struct g8_loop_part {
    uint32_t rows, elements, element_size;
    uint32_t reversed;
} g8_loop_part;

/* A part follows it for each carried value, and then for each sequence or stack. */
typedef struct g8_loop_params {
    int32_t distance; /* in a plan's steps, to the loop's other end; the planner sets it */
    uint32_t count;
    uint32_t must_stop; /* reaching `count` is a fault */
    uint32_t limit_dtype;
    uint32_t carried, scanned;
} g8_loop_params;

g8_run_fn g8_run_loop_begin, g8_run_loop_end;

#endif
