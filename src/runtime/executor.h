/* Runs a model on buffers that the caller names. It keeps the plans for the last few sets of
 * shapes, and they share one block of working memory. It holds nothing of any one stream. */
#ifndef G8_RUNTIME_EXECUTOR_H
#define G8_RUNTIME_EXECUTOR_H

#include "runtime/bound_plan.h"

enum { G8_KEPT_PLANS = 16 };

typedef struct g8_executor {
    const g8_model *model;
    g8_pool pool; /* `threads` is 0 without one */
    g8_row_observer *observer;
    g8_node_hook hook;                   /* `after` is NULL without one */
    g8_bound_plan *plans[G8_KEPT_PLANS]; /* by their last use; the first is the current one */
    size_t plan_count;
    bool reserved;    /* there will be no more plans than there are now */
    g8_buffer memory; /* large enough for each of the plans */
} g8_executor;

/* Makes the plan for sources of these types, shapes and shape-determining values the current one.
 * False if it has none. */
bool g8_executor_find_plan(g8_executor *executor, const g8_tensor *sources);

/* Makes a new current plan, for sources that have been checked against their ports. */
g8_status g8_executor_plan(g8_executor *executor, const g8_tensor *sources, g8_error *error);

/* Plans likewise, and takes the memory that any plan for smaller sources can need. */
g8_status g8_executor_reserve(g8_executor *executor, const g8_tensor *sources, g8_error *error);

/* After a change of the pool's size or of the observer. It keeps the plans' memory. */
void g8_executor_forget_plans(g8_executor *executor);

static inline const g8_plan *g8_current_plan(const g8_executor *executor) {
    return &executor->plans[0]->plan;
}

/* The planned type and shape of a result: the outputs, then the next state. */
const g8_tensor *g8_executor_result(const g8_executor *executor, size_t index);

g8_status g8_executor_run(g8_executor *executor, g8_buffers buffers, g8_error *error);

void g8_executor_free(g8_executor *executor);

#endif
