/* The half of an operator that computes. It cannot allocate or reach the graph, and needs only
 * <string.h> from libc: firmware is these halves and the kernels that they call. */
#ifndef G8_OPS_RUN_H
#define G8_OPS_RUN_H

#include "base/exact.h"
#include "kernels/kernels.h"

/* A value in the data that a run cannot take, and the range in which it must lie. */
typedef struct g8_fault {
    const char *what;
    int64_t value;
    int64_t low;
    int64_t high;
} g8_fault;

/* Rows of activations on their way into one of a node's products: see ops/layers/product.h. */
typedef struct g8_observed_rows {
    size_t product;
    size_t group;
    const float *const *rows;
    size_t count;
    size_t depth;
} g8_observed_rows;

/* Is called with the input of every product, except at a sequence's padding steps. The session sets
 * `node`, to an index in the model's stored graph, before each operator, and runs them all on the
 * calling thread. */
typedef struct g8_row_observer {
    void (*observe)(struct g8_row_observer *observer, const g8_observed_rows *observed);
    size_t node;
} g8_row_observer;

/* How one end of a loop sends the run to the other. Whoever runs the steps starts it as zeros, and
 * after each step goes on `distance` steps away if that is not 0, and clears `distance`. */
typedef struct g8_jump {
    int32_t distance;
    bool arriving; /* until the other end has seen it */
} g8_jump;

typedef struct g8_call {
    const g8_kernels *kernels;
    const void *const *inputs; /* one for each of the node's inputs; NULL where it is absent */
    void *const *outputs;
    const void *weights;       /* what the operator's `pack` wrote */
    void *scratch;             /* this task's alone; aligned, and holds garbage */
    size_t task;               /* which of the independent tasks that `prepare` asked for */
    g8_row_observer *observer; /* or NULL */
    g8_fault *fault;
    g8_jump *jump;
} g8_call;

/* `params` is what `prepare` filled in. Returns false only through g8_report_fault. Not called when
 * every output is empty. */
typedef bool g8_run_fn(const void *params, const g8_call *call);

/* The step that follows `step`. */
static inline size_t g8_next_step(size_t step, g8_jump *jump) {
    if (!jump->distance)
        return step + 1;
    step += (size_t)jump->distance; /* wraps round, for a jump back */
    jump->distance = 0;
    return step;
}

static inline bool g8_report_fault(const g8_call *call, g8_fault fault) {
    *call->fault = fault;
    return false;
}

#endif
