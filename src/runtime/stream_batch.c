/* Stepping many streams of one model in one call. Every stream's results go to its back buffers
 * first, and all are committed together. */
#include <string.h>

#include "graph/batching.h"
#include "runtime/ports.h"
#include "runtime/session.h"

enum { MOST_LAYOUTS = 16 };

typedef struct stream_batch {
    g8_session *batch;
    g8_session *const *sessions;
    size_t count;
    size_t inputs, outputs;
    size_t sources, results; /* those and the state */
    g8_tensor *shapes;       /* of each stream's results */
} stream_batch;

/* Whether, and how, `count` streams with sources of the shapes `alone` run as one batch. */
typedef struct g8_batch_layout {
    struct g8_batch_layout *next; /* in a list, from the one used last */
    size_t count;
    bool apart;
    g8_tensor *alone, *joined; /* the sources, then the results */
    void **results;            /* the joined results' data */
} g8_batch_layout;

static g8_status check_sessions(const stream_batch *streams, g8_error *error) {
    for (size_t i = 0; i < streams->count; i++) {
        if (!streams->sessions[i] || streams->sessions[i]->model != streams->batch->model)
            return g8_fail(error, G8_ERROR_ARGUMENT, "stream %zu is not of this model", i);
        streams->sessions[i]->listed = false;
    }
    streams->batch->listed = true;
    for (size_t i = 0; i < streams->count; i++) {
        if (streams->sessions[i]->listed)
            return g8_fail(error, G8_ERROR_ARGUMENT, "stream %zu is given twice", i);
        streams->sessions[i]->listed = true;
    }
    return G8_OK;
}

static bool same_shapes(const g8_tensor *a, const g8_tensor *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i].dtype != b[i].dtype || (a[i].dtype && !g8_same_shape(&a[i], &b[i])))
            return false;
    return true;
}

/* Shapes that are those of the stream before, `last`, have passed their checks already. */
static g8_status take_inputs(g8_session *session, const g8_session *last, const g8_tensor *inputs,
                             g8_error *error) {
    const g8_graph *graph = session->model->graph;
    const size_t count = graph->port_count[G8_INPUT];
    const bool is_checked = last && !session->fresh && same_shapes(inputs, last->sources, count) &&
                            same_shapes(session->state, last->state, graph->port_count[G8_STATE]);
    if (!is_checked)
        G8_TRY(g8_check_inputs(graph, inputs, error));
    for (size_t i = 0; i < count; i++) {
        G8_TRY(g8_check_data(G8_INPUT, &graph->ports[G8_INPUT][i].port, &inputs[i], error));
        session->sources[i] = inputs[i];
    }
    if (is_checked)
        return G8_OK;
    return session->fresh ? g8_state_start(session, inputs, error)
                          : g8_state_check(session, inputs, error);
}

static g8_status run_alone(const stream_batch *streams, size_t stream, g8_error *error) {
    g8_executor *executor = &streams->batch->executor;
    g8_session *session = streams->sessions[stream];
    if (!g8_executor_find_plan(executor, session->sources))
        G8_TRY(g8_executor_plan(executor, session->sources, error));
    for (size_t i = 0; i < streams->results; i++) {
        streams->shapes[stream * streams->results + i] = *g8_executor_result(executor, i);
        G8_TRY(g8_session_grow_back(session, i, g8_bytes(g8_executor_result(executor, i)), error));
    }
    return g8_executor_run(executor, (g8_buffers){session->sources, session->results}, error);
}

static const g8_binding *source_port(const stream_batch *streams, size_t index) {
    g8_binding *const *ports = streams->batch->model->graph->ports;
    return index < streams->inputs ? &ports[G8_INPUT][index]
                                   : &ports[G8_STATE][index - streams->inputs];
}

/* A source's axis named "batch", or else its first free one; SIZE_MAX if it has none. */
static size_t batch_axis(const g8_port *port) {
    size_t found = SIZE_MAX;
    for (size_t axis = port->rank == G8_ANY_RANK ? 0 : port->rank; axis-- > 0;) {
        if (port->shape[axis] == G8_FREE && !strcmp(port->axis_names[axis], "batch"))
            return axis;
        found = port->shape[axis] == G8_FREE ? axis : found;
    }
    return found;
}

/* Infers the stored graph for sources of these shapes, and appends the shapes of its results. */
static g8_status infer_stored(const stream_batch *streams, g8_inference *inference,
                              g8_tensor *tensors) {
    const g8_graph *graph = inference->graph;
    G8_TRY(g8_inference_start(inference, NULL));
    for (size_t i = 0; i < streams->sources; i++) {
        if (tensors[i].dtype)
            G8_TRY(g8_check_tensor(&tensors[i], NULL));
        inference->facts[source_port(streams, i)->value] =
            (g8_fact){tensors[i].dtype ? G8_SHAPED : G8_ABSENT, tensors[i]};
    }
    G8_TRY(g8_infer(inference, NULL));
    for (size_t i = 0; i < streams->results; i++) {
        const g8_id id = g8_result(graph, i);
        if (inference->facts[id].knowledge < G8_SHAPED) /* a source's values decide it */
            return G8_ERROR_UNSUPPORTED;
        tensors[streams->sources + i] = inference->facts[id].tensor;
    }
    return G8_OK;
}

/* Fills in `layout`, whose `alone` has the sources. A failure means that the streams cannot join.
 */
static g8_status lay_out_batch(const stream_batch *streams, g8_batch_layout *layout,
                               g8_arena *arena) {
    const g8_model *model = streams->batch->model;
    for (size_t i = 0; i < streams->sources; i++) {
        const size_t axis = batch_axis(&source_port(streams, i)->port);
        layout->joined[i] = layout->alone[i];
        if (!layout->alone[i].dtype)
            continue;
        if (axis == SIZE_MAX || !g8_elements(&layout->alone[i]))
            return G8_OK;
        layout->joined[i].shape[axis] = g8_mul(layout->alone[i].shape[axis], streams->count);
    }
    g8_inference alone = {model->graph, model->kernels, model->weights_by_origin, .threads = 1,
                          .arena = arena};
    g8_inference joined = alone;
    G8_TRY(infer_stored(streams, &alone, layout->alone));
    G8_TRY(infer_stored(streams, &joined, layout->joined));
    return g8_keeps_rows_apart(&alone, &joined, streams->count, &layout->apart, NULL);
}

static g8_batch_layout *new_layout(const stream_batch *streams) {
    g8_arena *arena = &streams->batch->arena;
    const size_t tensors = streams->sources + streams->results;
    const g8_batch_layout made = {.alone = g8_arena_take(arena, tensors, sizeof(g8_tensor), NULL),
                                  .joined = g8_arena_take(arena, tensors, sizeof(g8_tensor), NULL),
                                  .results =
                                      g8_arena_take(arena, streams->results, sizeof(void *), NULL)};
    return made.alone && made.joined && made.results
               ? g8_arena_copy(arena, &made, 1, sizeof made, NULL)
               : NULL;
}

static bool is_layout_of(const stream_batch *streams, const g8_batch_layout *layout) {
    return layout->count == streams->count &&
           same_shapes(layout->alone, streams->sessions[0]->sources, streams->sources);
}

/* Moves a layout to the front of the session's list: that of these streams, or else a new one, or
 * the one that has gone unused the longest. NULL if memory runs out. */
static g8_batch_layout *take_layout(const stream_batch *streams) {
    g8_batch_layout **link = &streams->batch->layout;
    for (size_t kept = 1; *link && !is_layout_of(streams, *link) && kept < MOST_LAYOUTS; kept++)
        link = &(*link)->next;
    g8_batch_layout *layout = *link ? *link : new_layout(streams);
    if (!layout)
        return NULL;
    *link = layout->next;
    layout->next = streams->batch->layout;
    streams->batch->layout = layout;
    return layout;
}

/* NULL unless these streams can run as one batch. The answer is kept for later calls. */
static const g8_batch_layout *find_batch_layout(const stream_batch *streams) {
    if (streams->count < 2 || streams->batch->executor.observer)
        return NULL;
    const g8_tensor *sources = streams->sessions[0]->sources;
    for (size_t i = 1; i < streams->count; i++)
        if (!same_shapes(sources, streams->sessions[i]->sources, streams->sources))
            return NULL;
    g8_batch_layout *layout = take_layout(streams);
    if (layout && !is_layout_of(streams, layout)) {
        for (size_t i = 0; i < streams->sources; i++) {
            layout->alone[i] = sources[i];
            layout->alone[i].data = NULL;
        }
        g8_arena arena = {.memory = streams->batch->arena.memory};
        layout->apart = false;
        layout->count =
            lay_out_batch(streams, layout, &arena) == G8_ERROR_MEMORY ? 0 : streams->count;
        g8_arena_free(&arena);
    }
    return layout && layout->apart ? layout : NULL;
}

typedef enum copy_direction { GATHER, SCATTER } copy_direction;

/* Copies between each stream's own tensor and its part of joined tensor `index`. */
static void move_parts(const stream_batch *streams, const g8_batch_layout *layout, size_t index,
                       copy_direction direction) {
    const g8_tensor *alone = &layout->alone[index], *joined = &layout->joined[index];
    if (!alone->dtype || !g8_elements(alone))
        return;
    const size_t outer = g8_extent(alone, 0, g8_joined_axis(alone, joined, streams->count));
    const size_t bytes = g8_bytes(alone) / outer;
    char *part = joined->data;
    for (size_t i = 0; i < outer; i++)
        for (size_t stream = 0; stream < streams->count; stream++, part += bytes) {
            const g8_session *session = streams->sessions[stream];
            if (direction == GATHER)
                memcpy(part, (const char *)session->sources[index].data + i * bytes, bytes);
            else
                memcpy((char *)session->results[index - streams->sources] + i * bytes, part, bytes);
        }
}

static g8_status place_joined(const stream_batch *streams, const g8_batch_layout *layout) {
    const size_t tensors = streams->sources + streams->results;
    size_t total = 0;
    for (size_t i = 0; i < tensors; i++)
        g8_append(&total, layout->joined[i].dtype ? g8_bytes(&layout->joined[i]) : 0);
    G8_TRY(g8_buffer_grow(&streams->batch->arena.memory, &streams->batch->joined, total, 0, NULL));
    total = 0;
    for (size_t i = 0; i < tensors; i++) {
        g8_tensor *tensor = &layout->joined[i];
        tensor->data = (char *)streams->batch->joined.data +
                       g8_append(&total, tensor->dtype ? g8_bytes(tensor) : 0);
        if (i >= streams->sources)
            layout->results[i - streams->sources] = tensor->data;
    }
    return G8_OK;
}

/* After a failure the streams run one by one, which also finds the one that failed. */
static g8_status run_joined(const stream_batch *streams, const g8_batch_layout *layout) {
    g8_executor *executor = &streams->batch->executor;
    G8_TRY(place_joined(streams, layout));
    for (size_t i = 0; i < streams->sources; i++)
        move_parts(streams, layout, i, GATHER);
    if (!g8_executor_find_plan(executor, layout->joined))
        G8_TRY(g8_executor_plan(executor, layout->joined, NULL));
    G8_TRY(g8_executor_run(executor, (g8_buffers){layout->joined, layout->results}, NULL));
    for (size_t i = 0; i < streams->results; i++) {
        const g8_tensor *shape = &layout->alone[streams->sources + i];
        for (size_t stream = 0; stream < streams->count; stream++) {
            streams->shapes[stream * streams->results + i] = *shape;
            G8_TRY(g8_session_grow_back(streams->sessions[stream], i, g8_bytes(shape), NULL));
        }
        move_parts(streams, layout, streams->sources + i, SCATTER);
    }
    return G8_OK;
}

static g8_status locate_stream(g8_status status, size_t stream, g8_error *error) {
    if (status != G8_OK)
        g8_error_locate(error, "stream %zu", stream);
    return status;
}

static g8_status commit(const stream_batch *streams, g8_tensor *outputs, g8_error *error) {
    for (size_t stream = 0; stream < streams->count; stream++)
        for (size_t i = 0; i < streams->results; i++)
            G8_TRY(g8_session_grow_front(streams->sessions[stream], i, error));
    for (size_t stream = 0; stream < streams->count; stream++) {
        g8_session *session = streams->sessions[stream];
        for (size_t i = 0; i < streams->results; i++) {
            g8_tensor *result = i < streams->outputs ? &outputs[stream * streams->outputs + i]
                                                     : &session->state[i - streams->outputs];
            *result =
                g8_session_commit(session, i, &streams->shapes[stream * streams->results + i]);
        }
        session->fresh = false;
    }
    return G8_OK;
}

g8_status g8_run_streams(g8_session *batch, g8_session *const *sessions, size_t count,
                         const g8_tensor *inputs, g8_tensor *outputs, g8_error *error) {
    if (!batch || (count && (!sessions || !inputs || !outputs)))
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_run_streams: a pointer is NULL");
    const size_t *ports = batch->model->graph->port_count;
    stream_batch streams = {.batch = batch,
                            .sessions = sessions,
                            .count = count,
                            .inputs = ports[G8_INPUT],
                            .outputs = ports[G8_OUTPUT],
                            .sources = ports[G8_INPUT] + ports[G8_STATE],
                            .results = g8_result_count(batch->model->graph)};
    G8_TRY(check_sessions(&streams, error));
    G8_TRY(g8_buffer_grow(&batch->arena.memory, &batch->shapes,
                          g8_mul(g8_mul(count, streams.results), sizeof(g8_tensor)), 0, error));
    streams.shapes = batch->shapes.data;
    for (size_t i = 0; i < count; i++)
        G8_TRY(locate_stream(take_inputs(sessions[i], i ? sessions[i - 1] : NULL,
                                         inputs + i * streams.inputs, error),
                             i, error));
    const g8_batch_layout *layout = find_batch_layout(&streams);
    if (!layout || run_joined(&streams, layout) != G8_OK)
        for (size_t i = 0; i < count; i++)
            G8_TRY(locate_stream(run_alone(&streams, i, error), i, error));
    return commit(&streams, outputs, error);
}
