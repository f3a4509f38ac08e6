/* A plan with its addresses worked out: a list of calls over one block of working memory. */
#ifndef G8_RUNTIME_BOUND_PLAN_H
#define G8_RUNTIME_BOUND_PLAN_H

#include "runtime/plan.h"

/* A run's buffers, each by port. */
typedef struct g8_buffers {
    const g8_tensor *sources; /* the inputs, then the state */
    void *const *results;     /* the outputs, then the next state */
} g8_buffers;

typedef struct g8_bound_step {
    g8_run_fn *run;
    const void *params;
    size_t tasks, workers;
    g8_call call; /* of the first task, on the first worker */
} g8_bound_step;

typedef struct g8_bound_plan {
    g8_arena arena; /* holds the plan and the lists below */
    bool valid;     /* false after planning has failed */
    g8_plan plan;
    char *memory; /* the plan's arena, then each worker's part; NULL until it is bound */
    g8_bound_step *steps;
    void **operands;
    struct g8_patch *patches; /* the operands that lie in a run's buffers */
    size_t patch_count;
    g8_jump jump;
} g8_bound_plan;

/* Replaces the plan with one for `sources`, not yet bound. `observer` may be NULL. */
g8_status g8_bound_plan_build(g8_bound_plan *bound, const g8_model *model, const g8_tensor *sources,
                              size_t workers, g8_row_observer *observer, g8_error *error);

/* Whether the plan is for sources of these types, shapes and shape-determining values. */
bool g8_bound_plan_fits(const g8_bound_plan *bound, const g8_tensor *sources);

/* The bytes of working memory that the workers take, after the plan's arena. */
size_t g8_workers_size(const g8_plan *plan);

/* Points the steps at `memory`, and at one run's buffers. Does the first only if it has moved. */
void g8_bind(g8_bound_plan *bound, char *memory, const g8_buffers *buffers);

/* The step's call, with the scratch and the fault of another worker. */
g8_call g8_worker_call(const g8_bound_plan *bound, const g8_bound_step *step, size_t worker);

/* NULL for a value that is absent. `buffers` matters only from G8_IN_INPUT on. */
void *g8_address_of(const g8_bound_plan *bound, const g8_buffers *buffers, g8_place place);

#endif
