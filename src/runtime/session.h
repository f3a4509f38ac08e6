/* A session's parts, for the files of this folder. */
#ifndef G8_RUNTIME_SESSION_H
#define G8_RUNTIME_SESSION_H

#include "runtime/executor.h"

/* A run writes `back` while it may still be reading `front`; success swaps them. */
typedef struct g8_double_buffer {
    g8_buffer front;
    g8_buffer back;
} g8_double_buffer;

struct g8_session {
    const g8_model *model;
    g8_executor executor;
    g8_arena arena;          /* holds `layout` */
    g8_tensor *sources;      /* the inputs of the run at hand, then `state` */
    g8_tensor *state;        /* its data lies in front buffers */
    bool fresh;              /* the state is the initial one, at whatever sizes `state` has now */
    void **results;          /* where the run at hand puts the outputs, then the next state */
    g8_double_buffer *owned; /* for the outputs, then the state */
    g8_buffer tail;          /* the outputs of a flush */
    /* For g8_run_streams. */
    struct g8_batch_layout *layout;
    g8_buffer joined; /* the streams' sources and results, as one batch */
    g8_buffer shapes; /* of each stream's results */
    bool listed;      /* finds a session that is given twice */
};

/* Checks the inputs, sizes a fresh state to suit them, and plans if it must. */
g8_status g8_session_prepare(g8_session *session, const g8_tensor *inputs, g8_error *error);

/* The sizes of a fresh state follow checked `inputs`, or are the least if that is NULL. */
g8_status g8_state_start(g8_session *session, const g8_tensor *inputs, g8_error *error);

/* Fails if a state that has been carried on has another batch than checked `inputs`. */
g8_status g8_state_check(const g8_session *session, const g8_tensor *inputs, g8_error *error);

/* Points `results[index]` at a back buffer of `bytes`. */
g8_status g8_session_grow_back(g8_session *session, size_t index, size_t bytes, g8_error *error);

/* Makes the front buffer of a result as large as its back one, so that the next run need not
 * allocate. State keeps its contents; an output's are lost. */
g8_status g8_session_grow_front(g8_session *session, size_t index, g8_error *error);

/* Swaps a result's buffers, and returns it as a tensor of that type and shape. */
g8_tensor g8_session_commit(g8_session *session, size_t index, const g8_tensor *shape);

#endif
