/* Stepping many streams of one model in one call. Every stream's results go to its back buffers
 * first, and all are committed together. */
#include <string.h>

#include "runtime/ports.h"
#include "runtime/session.h"

typedef struct crowd {
    g8_session *batch;
    g8_session *const *sessions;
    size_t count;
    size_t inputs, outputs, states; /* of the model */
    g8_tensor *shapes;              /* of each stream's results */
} crowd;

static g8_status check_sessions(const crowd *all, g8_error *error) {
    for (size_t i = 0; i < all->count; i++) {
        if (!all->sessions[i] || all->sessions[i]->model != all->batch->model)
            return g8_fail(error, G8_ERROR_ARGUMENT, "stream %zu is not of this model", i);
        all->sessions[i]->listed = false;
    }
    all->batch->listed = true;
    for (size_t i = 0; i < all->count; i++) {
        if (all->sessions[i]->listed)
            return g8_fail(error, G8_ERROR_ARGUMENT, "stream %zu is given twice", i);
        all->sessions[i]->listed = true;
    }
    return G8_OK;
}

static g8_status take_inputs(g8_session *session, const g8_tensor *inputs, g8_error *error) {
    const g8_graph *graph = session->model->graph;
    G8_TRY(g8_check_inputs(graph, inputs, error));
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++) {
        G8_TRY(g8_check_data(G8_INPUT, &graph->ports[G8_INPUT][i].port, &inputs[i], error));
        session->sources[i] = inputs[i];
    }
    return session->fresh ? g8_state_start(session, inputs, error)
                          : g8_state_check(session, inputs, error);
}

static g8_status run_alone(const crowd *all, size_t stream, g8_error *error) {
    g8_executor *executor = &all->batch->executor;
    g8_session *session = all->sessions[stream];
    const size_t results = all->outputs + all->states;
    if (!g8_executor_fits(executor, session->sources))
        G8_TRY(g8_executor_plan(executor, session->sources, error));
    for (size_t i = 0; i < results; i++) {
        all->shapes[stream * results + i] = *g8_executor_result(executor, i);
        G8_TRY(g8_session_claim(session, i, g8_bytes(g8_executor_result(executor, i)), error));
    }
    return g8_executor_run(executor, (g8_buffers){session->sources, session->results}, error);
}

static g8_status locate_stream(g8_status status, size_t stream, g8_error *error) {
    if (status != G8_OK)
        g8_error_locate(error, "stream %zu", stream);
    return status;
}

g8_status g8_run_streams(g8_session *batch, g8_session *const *sessions, size_t count,
                         const g8_tensor *inputs, g8_tensor *outputs, g8_error *error) {
    if (!batch || (count && (!sessions || !inputs || !outputs)))
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_run_streams: a pointer is NULL");
    const size_t *ports = batch->model->graph->port_count;
    crowd all = {batch, sessions, count, ports[G8_INPUT], ports[G8_OUTPUT], ports[G8_STATE], NULL};
    const size_t results = all.outputs + all.states;
    G8_TRY(check_sessions(&all, error));
    G8_TRY(g8_buffer_grow(&batch->arena.memory, &batch->gathered,
                          g8_mul(g8_mul(count, results), sizeof(g8_tensor)), 0, error));
    all.shapes = batch->gathered.data;
    for (size_t i = 0; i < count; i++)
        G8_TRY(locate_stream(take_inputs(sessions[i], inputs + i * all.inputs, error), i, error));
    for (size_t i = 0; i < count; i++)
        G8_TRY(locate_stream(run_alone(&all, i, error), i, error));

    for (size_t i = 0; i < count * results; i++)
        G8_TRY(g8_session_match(sessions[i / results], i % results, error));
    for (size_t stream = 0; stream < count; stream++) {
        g8_session *session = sessions[stream];
        for (size_t i = 0; i < results; i++) {
            g8_tensor *result = i < all.outputs ? &outputs[stream * all.outputs + i]
                                                : &session->state[i - all.outputs];
            *result = g8_session_commit(session, i, &all.shapes[stream * results + i]);
        }
        session->fresh = false;
    }
    return G8_OK;
}
