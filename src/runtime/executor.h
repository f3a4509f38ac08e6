/* Runs a model on buffers that the caller names, planning anew when their shapes change. */
#ifndef G8_RUNTIME_EXECUTOR_H
#define G8_RUNTIME_EXECUTOR_H

#include "runtime/plan.h"

typedef struct g8_executor {
    const g8_model *model;
    g8_pool pool; /* `threads` is 0 without one */
    g8_row_observer *observer;
    bool planned;
    g8_plan plan;
    g8_arena arena;   /* holds the plan and what follows */
    g8_buffer memory; /* the plan's arena, then each worker's scratch */
    struct g8_bound_step *steps;
    struct g8_patch *patches; /* operands that lie in the caller's buffers */
    size_t patch_count;
} g8_executor;

/* A run's buffers, each by port. */
typedef struct g8_buffers {
    const g8_tensor *sources; /* the inputs, then the state */
    void *const *results;     /* the outputs, then the next state */
} g8_buffers;

/* Whether the plan is for sources of these types, shapes and shape-determining values. */
bool g8_executor_fits(const g8_executor *executor, const g8_tensor *sources);

/* Plans for sources that have been checked against their ports. */
g8_status g8_executor_plan(g8_executor *executor, const g8_tensor *sources, g8_error *error);

/* Plans likewise, and takes the memory that any plan for smaller sources can need. */
g8_status g8_executor_reserve(g8_executor *executor, const g8_tensor *sources, g8_error *error);

/* The planned type and shape of a result: the outputs, then the next state. */
const g8_tensor *g8_executor_result(const g8_executor *executor, size_t index);

g8_status g8_executor_run(g8_executor *executor, g8_buffers buffers, g8_error *error);
void g8_executor_free(g8_executor *executor);

#endif
