#include "runtime/session.h"

#include "runtime/ports.h"

static size_t result_count(const g8_session *session) {
    return g8_result_count(session->model->graph);
}

g8_status g8_session_create(const g8_model *model, g8_session **session, g8_error *error) {
    if (session)
        *session = NULL;
    if (!model || !session)
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_create: a pointer is NULL");
    const g8_arena arena = {.memory = model->arena.memory};
    const size_t inputs = g8_model_count(model, G8_INPUT);
    const size_t sources = inputs + g8_model_count(model, G8_STATE);
    const size_t results = g8_result_count(model->graph);
    /* One block of the exact size, since a server may hold very many idle sessions. */
    const size_t bytes = sizeof(g8_session) + sources * sizeof(g8_tensor) +
                         results * (sizeof(g8_double_buffer) + sizeof(void *));
    g8_session *made = g8_allocate_zeros(&arena.memory, 1, bytes, error);
    if (!made)
        return G8_ERROR_MEMORY;
    *made = (g8_session){.model = model, .executor.model = model, .arena = arena, .fresh = true};
    made->sources = (g8_tensor *)(made + 1);
    made->owned = (g8_double_buffer *)(made->sources + sources);
    made->results = (void **)(made->owned + results);
    made->state = made->sources + inputs;
    *session = made;
    return G8_OK;
}

void g8_session_free(g8_session *session) {
    if (!session)
        return;
    const g8_memory memory = session->arena.memory;
    for (size_t i = 0; i < result_count(session); i++) {
        g8_buffer_free(&memory, &session->owned[i].front);
        g8_buffer_free(&memory, &session->owned[i].back);
    }
    g8_buffer_free(&memory, &session->tail);
    g8_buffer_free(&memory, &session->joined);
    g8_buffer_free(&memory, &session->shapes);
    g8_executor_free(&session->executor);
    g8_arena_free(&session->arena);
    g8_release(&memory, session);
}

void g8_session_set_pool(g8_session *session, const g8_pool *pool) {
    if (!session)
        return;
    const g8_pool chosen = pool && pool->run ? *pool : (g8_pool){0};
    if (chosen.threads != session->executor.pool.threads)
        g8_executor_forget_plans(&session->executor);
    session->executor.pool = chosen;
}

void g8_session_set_hook(g8_session *session, const g8_node_hook *hook) {
    if (session)
        session->executor.hook = hook && hook->after ? *hook : (g8_node_hook){0};
}

void g8_session_swap_executors(g8_session *session, g8_session *other) {
    const g8_executor own = session->executor;
    session->executor = other->executor;
    other->executor = own;
}

const g8_model *g8_session_model(const g8_session *session) {
    return session->model;
}

bool g8_session_is_fresh(const g8_session *session) {
    return session->fresh;
}

void g8_session_observe(g8_session *session, g8_row_observer *observer) {
    session->executor.observer = observer;
    g8_executor_forget_plans(&session->executor);
}

g8_status g8_session_grow_back(g8_session *session, size_t index, size_t bytes, g8_error *error) {
    g8_buffer *back = &session->owned[index].back;
    G8_TRY(g8_buffer_grow(&session->arena.memory, back, bytes, 0, error));
    session->results[index] = back->data;
    return G8_OK;
}

g8_status g8_session_grow_front(g8_session *session, size_t index, g8_error *error) {
    g8_double_buffer *both = &session->owned[index];
    const size_t outputs = g8_model_count(session->model, G8_OUTPUT);
    const size_t kept = index < outputs ? 0 : both->front.capacity;
    G8_TRY(g8_buffer_grow(&session->arena.memory, &both->front, both->back.capacity, kept, error));
    if (index >= outputs)
        session->state[index - outputs].data = both->front.data;
    return G8_OK;
}

g8_tensor g8_session_commit(g8_session *session, size_t index, const g8_tensor *shape) {
    g8_double_buffer *both = &session->owned[index];
    *both = (g8_double_buffer){.front = both->back, .back = both->front};
    g8_tensor tensor = *shape;
    tensor.data = both->front.data;
    return tensor;
}

static g8_status check_count(const g8_session *session, g8_port_kind kind, const g8_tensor *tensors,
                             size_t count, g8_error *error) {
    const char *what = kind == G8_INPUT ? "inputs" : "outputs";
    if (!session || (count && !tensors))
        return g8_fail(error, G8_ERROR_ARGUMENT, "the session or its list of %s is NULL", what);
    if (count != g8_model_count(session->model, kind))
        return g8_fail(error, G8_ERROR_ARGUMENT, "the model has %zu %s, not %zu",
                       g8_model_count(session->model, kind), what, count);
    return G8_OK;
}

g8_status g8_session_prepare(g8_session *session, const g8_tensor *inputs, g8_error *error) {
    const g8_graph *graph = session->model->graph;
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++)
        session->sources[i] = inputs[i];
    if (session->fresh && graph->port_count[G8_STATE]) {
        G8_TRY(g8_check_inputs(graph, inputs, error));
        G8_TRY(g8_state_start(session, inputs, error));
    }
    if (g8_executor_find_plan(&session->executor, session->sources))
        return G8_OK;
    G8_TRY(g8_check_inputs(graph, inputs, error));
    G8_TRY(g8_state_check(session, inputs, error));
    return g8_executor_plan(&session->executor, session->sources, error);
}

static g8_status begin(g8_session *session, const g8_tensor *inputs, size_t input_count,
                       const g8_tensor *outputs, size_t output_count, g8_error *error) {
    G8_TRY(check_count(session, G8_INPUT, inputs, input_count, error));
    G8_TRY(check_count(session, G8_OUTPUT, outputs, output_count, error));
    return g8_session_prepare(session, inputs, error);
}

/* Gives each result from `first` on a buffer of the session's own. */
static g8_status grow_back_buffers(g8_session *session, size_t first, g8_error *error) {
    for (size_t i = first; i < result_count(session); i++)
        G8_TRY(g8_session_grow_back(session, i, g8_bytes(g8_executor_result(&session->executor, i)),
                                    error));
    return G8_OK;
}

static g8_status grow_front_buffers(g8_session *session, size_t first, g8_error *error) {
    for (size_t i = first; i < result_count(session); i++)
        G8_TRY(g8_session_grow_front(session, i, error));
    return G8_OK;
}

/* Runs with the results from `first_owned` on in the session's own buffers. */
static g8_status advance(g8_session *session, size_t first_owned, g8_error *error) {
    const g8_model *model = session->model;
    for (size_t i = 0; i < g8_model_count(model, G8_INPUT); i++)
        G8_TRY(g8_check_data(G8_INPUT, g8_model_port(model, G8_INPUT, i), &session->sources[i],
                             error));
    G8_TRY(grow_back_buffers(session, first_owned, error));
    const g8_buffers buffers = {session->sources, session->results};
    G8_TRY(g8_executor_run(&session->executor, buffers, error));
    G8_TRY(grow_front_buffers(session, first_owned, error));
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    for (size_t i = outputs; i < result_count(session); i++)
        session->state[i - outputs] =
            g8_session_commit(session, i, g8_executor_result(&session->executor, i));
    session->fresh = false;
    return G8_OK;
}

g8_status g8_session_reserve(g8_session *session, const g8_tensor *inputs, size_t input_count,
                             g8_error *error) {
    G8_TRY(check_count(session, G8_INPUT, inputs, input_count, error));
    G8_TRY(g8_session_prepare(session, inputs, error));
    G8_TRY(g8_executor_reserve(&session->executor, session->sources, error));
    G8_TRY(grow_back_buffers(session, 0, error));
    return grow_front_buffers(session, 0, error);
}

g8_status g8_session_shapes(g8_session *session, const g8_tensor *inputs, size_t input_count,
                            g8_tensor *outputs, size_t output_count, g8_error *error) {
    G8_TRY(begin(session, inputs, input_count, outputs, output_count, error));
    for (size_t i = 0; i < output_count; i++) {
        outputs[i] = *g8_executor_result(&session->executor, i);
        outputs[i].data = NULL;
    }
    return G8_OK;
}

g8_status g8_session_run(g8_session *session, const g8_tensor *inputs, size_t input_count,
                         g8_tensor *outputs, size_t output_count, g8_error *error) {
    G8_TRY(begin(session, inputs, input_count, outputs, output_count, error));
    G8_TRY(advance(session, 0, error));
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = g8_session_commit(session, i, g8_executor_result(&session->executor, i));
    return G8_OK;
}

g8_status g8_session_run_into(g8_session *session, const g8_tensor *inputs, size_t input_count,
                              const g8_tensor *outputs, size_t output_count, g8_error *error) {
    G8_TRY(begin(session, inputs, input_count, outputs, output_count, error));
    for (size_t i = 0; i < output_count; i++) {
        const g8_port *port = g8_model_port(session->model, G8_OUTPUT, i);
        const g8_tensor *planned = g8_executor_result(&session->executor, i);
        if (outputs[i].dtype != planned->dtype || !g8_same_shape(planned, &outputs[i]))
            return g8_fail(error, G8_ERROR_ARGUMENT, "output '%s': its buffer must be %s %s",
                           port->name, g8_dtype_name(planned->dtype), g8_shape_text(planned).text);
        G8_TRY(g8_check_data(G8_OUTPUT, port, &outputs[i], error));
        session->results[i] = outputs[i].data;
    }
    return advance(session, output_count, error);
}
