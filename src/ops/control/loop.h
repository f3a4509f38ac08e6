/* A loop is the stretch of nodes from a LoopBegin to its LoopEnd, which runs once for each step.
 *
 * LoopBegin  count, limit, C initial values, S sequences -> steps, step, C current values, S slices
 * LoopEnd    steps, step, go_on, C current values, C next values, K items
 *                                                        -> taken, C final values, K stacks
 *
 * Both have the attribute "carried", which is C, and "axes" and "reversed", with an entry for each
 * sequence or stack. A slice is its sequence at one place of that axis, and lacks the axis; a stack
 * is its items joined along a new axis there. A reversed one is walked from its end.
 *
 * count    optional, one integer that is known when a session plans. It and the sequences' lengths
 *          must agree. With neither, `go_on` must end the loop within G8_MAX_STEPS.
 * limit    optional, one integer of data: no more steps than this are run.
 * steps    holds nothing. Its shape is [count, 0], or [0] without a count.
 * step     int64: 0, 1, and so on.
 * next     has the type and shape of the current value, and takes its place after the step.
 * go_on    optional, one bool: if it is false, this step was the last.
 * taken    int64: how many steps ran. The stacks hold zeros for the others.
 *
 * graph/loops.h has the rules for the nodes between the two. */
#ifndef G8_OPS_CONTROL_LOOP_H
#define G8_OPS_CONTROL_LOOP_H

#include "ops/control/loop_run.h"
#include "ops/op.h"

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define G8_MAX_STEPS ((size_t)40) /* a long loop finds nothing that a short one does not */
#else
#define G8_MAX_STEPS ((size_t)1 << 24)
#endif

extern const g8_op g8_loop_ends[2];

/* `op` may be NULL. */
static inline bool g8_begins_loop(const g8_op *op) {
    return op == &g8_loop_ends[0];
}

static inline bool g8_ends_loop(const g8_op *op) {
    return op == &g8_loop_ends[1];
}

static inline bool g8_bounds_loop(const g8_op *op) {
    return g8_begins_loop(op) || g8_ends_loop(op);
}

/* The attribute "carried"; past G8_MANY if it is no count. */
size_t g8_carried_count(g8_attributes attributes);

/* The entries of "axes" and "reversed" for one sequence or stack. */
typedef struct g8_scan_direction {
    int64_t axis; /* may count from the end */
    bool reversed;
} g8_scan_direction;

g8_scan_direction g8_scan_direction_at(g8_attributes attributes, size_t index);

#endif
