/* What to run, and where every value lies, for one set of input shapes. */
#ifndef G8_RUNTIME_PLAN_H
#define G8_RUNTIME_PLAN_H

#include "runtime/model.h"

typedef enum g8_region {
    G8_NOWHERE,     /* the value is absent */
    G8_IN_CONSTANT, /* a constant, or computed while planning: its fact has the data */
    G8_IN_ARENA,    /* the session's working memory */
    G8_IN_INPUT,    /* the buffer of input `index` */
    G8_IN_STATE,    /* the buffer of state `index`, which a run only reads */
    G8_IN_OUTPUT,   /* the buffer of output `index` */
    G8_IN_NEXT      /* the buffer that becomes state `index` when the run has succeeded */
} g8_region;

typedef struct g8_place {
    g8_region region;
    size_t index; /* for G8_IN_CONSTANT, the value whose data it is */
    size_t offset;
} g8_place;

/* A result that no step writes in place: an input that is also an output, a view, a constant. */
typedef struct g8_transfer {
    g8_id value;
    g8_place to;
    size_t bytes;
} g8_transfer;

typedef struct g8_plan {
    g8_inference inference; /* of the model's `fused` */
    g8_place *places;       /* by value */
    size_t *steps;          /* the nodes to run, in order */
    size_t step_count;
    g8_transfer *transfers; /* made after the last step */
    size_t transfer_count;
    size_t arena_size;
    size_t scratch_size; /* for each worker */
    size_t arena_bound;  /* no plan for smaller inputs has a larger arena */
} g8_plan;

/* The caller sets `inference`'s threads, observer and arena, which then holds the plan. `inputs`
 * has a tensor for each input and then each piece of state, already checked against its port;
 * `data` is read only where the model finds it shape-determining. */
g8_status g8_plan_build(const g8_model *model, const g8_tensor *inputs, g8_plan *plan,
                        g8_error *error);

/* The step of the LoopEnd for the LoopBegin at step `begin`. */
size_t g8_loop_end_step(const g8_plan *plan, size_t begin);

#endif
