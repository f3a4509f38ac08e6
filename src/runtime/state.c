/* A stream's state: its initial value, and reading and replacing it. */
#include <string.h>

#include "runtime/ports.h"
#include "runtime/session.h"

/* Copies `from` into `to`, repeating it along the axes where it has size 1. */
static void repeat(const g8_tensor *from, const g8_tensor *to, size_t axis, const char *source,
                   char *target) {
    const size_t element = g8_dtype_bits(to->dtype) / 8;
    const size_t count = g8_extent(to, axis, to->rank);
    if (!count || count == g8_extent(from, axis, from->rank)) {
        memcpy(target, source, count * element);
        return;
    }
    const size_t source_step = from->shape[axis] == 1 ? 0 : g8_extent(from, axis + 1, from->rank);
    const size_t target_step = g8_extent(to, axis + 1, to->rank);
    for (size_t i = 0; i < to->shape[axis]; i++)
        repeat(from, to, axis + 1, source + i * source_step * element,
               target + i * target_step * element);
}

static g8_status start_piece(g8_session *session, size_t index, const g8_tensor *inputs,
                             g8_error *error) {
    const g8_graph *graph = session->model->graph;
    const g8_binding *binding = &graph->ports[G8_STATE][index];
    const g8_port *port = &binding->port;
    const g8_tensor *initial = g8_constant(graph, binding->initial);
    g8_tensor state = {.dtype = port->dtype, .rank = port->rank};
    for (size_t axis = 0; axis < port->rank; axis++) {
        const size_t least = initial ? initial->shape[axis] : 1;
        size_t size = (size_t)port->shape[axis];
        if (port->shape[axis] == G8_FREE)
            size = inputs ? g8_named_size(graph, inputs, port->axis_names[axis]) : SIZE_MAX;
        state.shape[axis] = size == SIZE_MAX ? least : size;
        if (least != 1 && least != state.shape[axis])
            return g8_fail(error, G8_ERROR_INPUT,
                           "state '%s': its initial value has size %zu on axis %zu, but the inputs "
                           "ask for %zu",
                           port->name, least, axis, state.shape[axis]);
    }
    G8_TRY(g8_check_port(G8_STATE, port, &state, error));
    g8_buffer *buffer = &session->owned[graph->port_count[G8_OUTPUT] + index].front;
    G8_TRY(g8_buffer_grow(&session->arena.memory, buffer, g8_bytes(&state), 0, error));
    state.data = buffer->data;
    if (initial)
        repeat(initial, &state, 0, initial->data, state.data);
    else
        memset(state.data, 0, g8_bytes(&state));
    session->state[index] = state;
    return G8_OK;
}

g8_status g8_state_start(g8_session *session, const g8_tensor *inputs, g8_error *error) {
    for (size_t i = 0; i < g8_model_count(session->model, G8_STATE); i++)
        G8_TRY(start_piece(session, i, inputs, error));
    return G8_OK;
}

g8_status g8_state_check(const g8_session *session, const g8_tensor *inputs, g8_error *error) {
    const g8_graph *graph = session->model->graph;
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++) {
        const g8_port *port = &graph->ports[G8_STATE][i].port;
        for (size_t axis = 0; axis < port->rank; axis++) {
            const size_t size = g8_named_size(graph, inputs, port->axis_names[axis]);
            if (size != SIZE_MAX && size != session->state[i].shape[axis])
                return g8_fail(
                    error, G8_ERROR_INPUT,
                    "state '%s': the stream has %s %zu, but these inputs have %zu. Reset "
                    "the stream, or start another",
                    port->name, port->axis_names[axis], session->state[i].shape[axis], size);
        }
    }
    return G8_OK;
}

void g8_session_reset(g8_session *session) {
    if (session)
        session->fresh = true;
}

g8_status g8_session_get_state(g8_session *session, size_t index, g8_tensor *state,
                               g8_error *error) {
    if (!session || !state || index >= g8_model_count(session->model, G8_STATE))
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "g8_session_get_state: a pointer is NULL, or there is no state %zu", index);
    if (session->fresh)
        G8_TRY(start_piece(session, index, NULL, error));
    *state = session->state[index];
    return G8_OK;
}

g8_status g8_session_set_state(g8_session *session, const g8_tensor *states, size_t count,
                               g8_error *error) {
    if (!session || (count && !states))
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_set_state: a pointer is NULL");
    const g8_model *model = session->model;
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    if (count != g8_model_count(model, G8_STATE))
        return g8_fail(error, G8_ERROR_ARGUMENT, "the model has %zu pieces of state, not %zu",
                       g8_model_count(model, G8_STATE), count);
    for (size_t i = 0; i < count; i++) {
        G8_TRY(g8_check_port(G8_STATE, g8_model_port(model, G8_STATE, i), &states[i], error));
        const size_t bytes = g8_bytes(&states[i]);
        if (bytes && !states[i].data)
            return g8_check_data(G8_STATE, g8_model_port(model, G8_STATE, i), &states[i], error);
        G8_TRY(g8_session_grow_back(session, outputs + i, bytes, error));
        if (bytes)
            memcpy(session->results[outputs + i], states[i].data, bytes);
    }
    for (size_t i = 0; i < count; i++)
        session->state[i] = g8_session_commit(session, outputs + i, &states[i]);
    session->fresh = false;
    return G8_OK;
}
