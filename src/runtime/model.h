/* A graph made ready for one kernel set. */
#ifndef G8_RUNTIME_MODEL_H
#define G8_RUNTIME_MODEL_H

#include "graph/infer.h"
#include "runtime/timing.h"

struct g8_model {
    g8_graph *graph; /* as it is stored, but perhaps without weights: see g8_model_copy_graph */
    g8_graph *fused; /* as it runs: after g8_fuse */
    const g8_kernels *kernels;
    g8_arena arena;
    g8_weights *weights;           /* by node of `fused` */
    g8_weights *weights_by_origin; /* the layers' among them, by node of `graph` */
    bool *shape_determining;       /* by value of `fused`: see g8_mark_shape_determining */
    g8_timing timing;
};

/* Validates the graph and packs its weights. Takes `graph` over, even if it fails. */
g8_status g8_model_create(g8_graph *graph, const g8_kernels *kernels, g8_model **model,
                          g8_error *error);

/* The same without g8_fuse, so that a hook sees every value of the graph. */
g8_status g8_model_create_unfused(g8_graph *graph, const g8_kernels *kernels, g8_model **model,
                                  g8_error *error);

/* Exchanges all but the streams' state: plans, working memory, pool, observer and hook. So many
 * sessions of a model can run on the memory of a few. */
void g8_session_swap_executors(g8_session *session, g8_session *other);

const g8_model *g8_session_model(const g8_session *session);

/* Resets the session, and gives the outputs for a whole clip: as g8_session_flush does, but without
 * the frames of the delay. */
g8_status g8_session_run_clip(g8_session *session, const g8_tensor *inputs, g8_tensor *outputs,
                              g8_error *error);

/* Whether the state is the initial one, with its free sizes not settled yet. */
bool g8_session_is_fresh(const g8_session *session);

/* Shows the session's products to `observer` from now on; NULL ends that. */
void g8_session_observe(g8_session *session, g8_row_observer *observer);

#endif
