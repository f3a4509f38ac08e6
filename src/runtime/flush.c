/* Ending a signal. The stream's clock is told the signal's length, and zeros are fed until the last
 * frame has come out. Those are ordinary calls, since the graph pads by its clock. */
#include <string.h>

#include "runtime/ports.h"
#include "runtime/session.h"

typedef struct ending {
    g8_session *session;
    const g8_timing *timing;
    const g8_tensor *last; /* the signal's last frames; or NULL */
    bool drops_delay;
    g8_arena arena;
    g8_error *error;
    size_t input_count, output_count;
    g8_tensor *inputs, *outputs; /* of one call */
    int64_t position, length;    /* the frames before `last`, and with it */
} ending;

/* Copies `count` positions along an axis. */
static void copy_frames(const g8_tensor *from, size_t from_at, const g8_tensor *to, size_t to_at,
                        size_t axis, size_t count) {
    const size_t frame = g8_extent(to, axis + 1, to->rank) * (g8_dtype_bits(to->dtype) / 8);
    for (size_t i = 0; count && frame && i < g8_extent(to, 0, axis); i++)
        memcpy((char *)to->data + (i * to->shape[axis] + to_at) * frame,
               (const char *)from->data + (i * from->shape[axis] + from_at) * frame, count * frame);
}

/* What the state says of a free size, or else the last call. */
static size_t remembered_size(const g8_session *session, size_t input, size_t axis) {
    const g8_port *port = g8_model_port(session->model, G8_INPUT, input);
    const char *name = port->axis_names[axis];
    for (size_t i = 0; !session->fresh && *name && i < g8_model_count(session->model, G8_STATE);
         i++)
        for (size_t own = 0; own < session->state[i].rank; own++)
            if (!strcmp(g8_model_port(session->model, G8_STATE, i)->axis_names[own], name))
                return session->state[i].shape[own];
    return session->sources[input].rank == port->rank ? session->sources[input].shape[axis] : 1;
}

/* The shape of an input that is like the ones so far. */
static g8_tensor usual_input(const g8_session *session, size_t index) {
    const g8_port *port = g8_model_port(session->model, G8_INPUT, index);
    g8_tensor tensor = session->sources[index];
    if (port->rank != G8_ANY_RANK && (!port->optional || tensor.dtype)) {
        tensor = g8_port_shape(port, 1);
        for (size_t axis = 0; axis < port->rank; axis++)
            if (port->shape[axis] == G8_FREE)
                tensor.shape[axis] = remembered_size(session, index, axis);
    }
    tensor.data = NULL;
    return tensor;
}

/* Zeros with `frames` frames, or as many as the port fixes. Sets `*frames` to that. */
static g8_status make_inputs(ending *end, int64_t *frames) {
    for (size_t i = 0; i < end->input_count; i++) {
        const size_t axis = end->timing->ports[G8_INPUT][i].axis;
        g8_tensor *input = &end->inputs[i];
        *input = end->last ? end->last[i] : usual_input(end->session, i);
        if (axis != G8_NO_AXIS) {
            const int64_t fixed = g8_model_port(end->session->model, G8_INPUT, i)->shape[axis];
            *frames = fixed > 0 ? fixed : *frames;
            input->shape[axis] = (size_t)*frames;
        }
        if (!input->dtype || (end->last && axis == G8_NO_AXIS))
            continue;
        G8_TRY(g8_check_tensor(input, end->error));
        input->data = g8_arena_take(&end->arena, g8_bytes(input), 1, end->error);
        if (!input->data)
            return G8_ERROR_MEMORY;
    }
    return G8_OK;
}

/* The axis that the model knows as time, or names so, or else the last. */
static size_t axis_to_empty(const ending *end, size_t index, const g8_tensor *output) {
    const g8_port *port = g8_model_port(end->session->model, G8_OUTPUT, index);
    if (end->timing->ports[G8_OUTPUT][index].axis < output->rank)
        return end->timing->ports[G8_OUTPUT][index].axis;
    for (size_t axis = 0; port->rank == output->rank && axis < output->rank; axis++)
        if (!strcmp(port->axis_names[axis], "time"))
            return axis;
    return output->rank - 1;
}

/* Outputs with no frames, in a shape that can be joined to the earlier ones. */
static g8_status give_nothing(ending *end, g8_tensor *outputs) {
    int64_t frames = end->timing->chunk;
    G8_TRY(make_inputs(end, &frames));
    const bool is_known = g8_session_shapes(end->session, end->inputs, end->input_count, outputs,
                                            end->output_count, NULL) == G8_OK;
    for (size_t i = 0; i < end->output_count; i++) {
        if (!is_known || !outputs[i].rank)
            outputs[i] = (g8_tensor){
                .dtype = g8_model_port(end->session->model, G8_OUTPUT, i)->dtype, .rank = 1};
        outputs[i].shape[axis_to_empty(end, i, &outputs[i])] = 0;
        outputs[i].data = end->session;
    }
    return G8_OK;
}

/* Checks `last`, which may have any number of frames, and adds them to the length. */
static g8_status count_last_frames(ending *end) {
    size_t frames = SIZE_MAX;
    for (size_t i = 0; i < end->input_count; i++) {
        const size_t axis = end->timing->ports[G8_INPUT][i].axis;
        g8_port port = *g8_model_port(end->session->model, G8_INPUT, i);
        if (axis == G8_NO_AXIS)
            continue;
        port.shape[axis] = frames == SIZE_MAX ? G8_FREE : (int64_t)frames;
        port.optional = false;
        G8_TRY(g8_check_port(G8_INPUT, &port, &end->last[i], end->error));
        G8_TRY(g8_check_data(G8_INPUT, &port, &end->last[i], end->error));
        frames = end->last[i].shape[axis];
    }
    end->length += (int64_t)frames;
    return G8_OK;
}

static g8_status check_length(const ending *end) {
    if (end->length < end->timing->shortest)
        return g8_fail(end->error, G8_ERROR_INPUT,
                       "the signal has %lld frames, but the model needs at least %lld. Feed it "
                       "more, or reset the stream",
                       (long long)end->length, (long long)end->timing->shortest);
    if (end->length % end->timing->chunk && !end->timing->any_length)
        return g8_fail(end->error, G8_ERROR_INPUT,
                       "this model takes multiples of %lld frames, not %lld",
                       (long long)end->timing->chunk, (long long)end->length);
    return G8_OK;
}

/* The frames to leave out of an output, at the start. */
static int64_t dropped_frames(const ending *end, size_t output) {
    return end->drops_delay ? end->timing->ports[G8_OUTPUT][output].frames.lag : 0;
}

/* Gives each result its shape, after the first call, and its place in the session's buffer. */
static g8_status make_results(ending *end, g8_tensor *results) {
    size_t total = 0;
    for (size_t i = 0; i < end->output_count; i++) {
        const g8_port_timing *port = &end->timing->ports[G8_OUTPUT][i];
        results[i] = end->outputs[i];
        if (port->axis != G8_NO_AXIS) {
            const int64_t given =
                end->position / port->frames.chunk * port->frames.rate - port->frames.lag;
            const int64_t left = g8_apply_length_rule(port->frames.length, end->length) - given -
                                 dropped_frames(end, i);
            results[i].shape[port->axis] = left > 0 ? (size_t)left : 0;
        }
        G8_TRY(g8_check_tensor(&results[i], end->error));
        g8_append(&total, g8_bytes(&results[i]));
    }
    G8_TRY(g8_buffer_grow(&end->arena.memory, &end->session->tail, total, 0, end->error));
    memset(end->session->tail.data, 0, total);
    total = 0;
    for (size_t i = 0; i < end->output_count; i++)
        results[i].data =
            (char *)end->session->tail.data + g8_append(&total, g8_bytes(&results[i]));
    return G8_OK;
}

static g8_status keep_output(const ending *end, size_t index, int64_t call,
                             const g8_tensor *result) {
    const size_t axis = end->timing->ports[G8_OUTPUT][index].axis;
    const g8_tensor *output = &end->outputs[index];
    g8_tensor expected = *result;
    if (axis < output->rank)
        expected.shape[axis] = output->shape[axis];
    if (!g8_same_shape(output, &expected) || (axis != G8_NO_AXIS && axis >= output->rank))
        return g8_fail(end->error, G8_ERROR_MODEL,
                       "output '%s' does not keep its shape from call to call",
                       g8_model_port(end->session->model, G8_OUTPUT, index)->name);
    if (axis == G8_NO_AXIS) {
        memcpy(result->data, output->data, g8_bytes(result));
        return G8_OK;
    }
    const int64_t first = call * (int64_t)output->shape[axis] - dropped_frames(end, index);
    const size_t skipped = first < 0 ? (size_t)-first : 0, at = first < 0 ? 0 : (size_t)first;
    if (skipped < output->shape[axis] && at < result->shape[axis])
        copy_frames(output, skipped, result, at, axis,
                    g8_min(output->shape[axis] - skipped, result->shape[axis] - at));
    return G8_OK;
}

static void fill_inputs(const ending *end, size_t first) {
    for (size_t i = 0; end->last && i < end->input_count; i++) {
        const size_t axis = end->timing->ports[G8_INPUT][i].axis;
        const g8_tensor *input = &end->inputs[i], *last = &end->last[i];
        if (axis == G8_NO_AXIS)
            continue;
        if (first)
            memset(input->data, 0, g8_bytes(input));
        if (first < last->shape[axis])
            copy_frames(last, first, input, 0, axis,
                        g8_min(last->shape[axis] - first, input->shape[axis]));
    }
}

static g8_status run_to_the_end(ending *end, g8_tensor *results) {
    g8_session *session = end->session;
    const int64_t chunk = end->timing->chunk;
    /* At least one call, for the outputs that have no time axis. */
    const int64_t wanted = g8_chunks_to_the_end(end->timing, end->length) * chunk - end->position;
    int64_t frames = wanted > chunk ? wanted : chunk;
    G8_TRY(make_inputs(end, &frames));
    if (session->fresh) {
        G8_TRY(g8_check_inputs(session->model->graph, end->inputs, end->error));
        G8_TRY(g8_state_start(session, end->inputs, end->error));
        session->fresh = false;
    }
    ((int64_t *)session->state[end->timing->clock].data)[G8_CLOCK_LENGTH] = end->length;
    for (int64_t call = 0; !call || call * frames < wanted; call++) {
        fill_inputs(end, (size_t)(call * frames));
        G8_TRY(g8_session_run(session, end->inputs, end->input_count, end->outputs,
                              end->output_count, end->error));
        if (!call)
            G8_TRY(make_results(end, results));
        for (size_t i = 0; i < end->output_count; i++)
            G8_TRY(keep_output(end, i, call, &results[i]));
    }
    return G8_OK;
}

/* Puts the state back after a failure. */
static g8_status run_or_restore(ending *end, g8_tensor *results) {
    g8_session *session = end->session;
    const bool was_fresh = session->fresh;
    const size_t count = was_fresh ? 0 : g8_model_count(session->model, G8_STATE);
    g8_tensor *saved = g8_arena_copy(&end->arena, session->state, count, sizeof *saved, end->error);
    for (size_t i = 0; saved && i < count; i++)
        if (!(saved[i].data =
                  g8_arena_copy(&end->arena, saved[i].data, g8_bytes(&saved[i]), 1, end->error)))
            return G8_ERROR_MEMORY;
    const g8_status status = saved ? run_to_the_end(end, results) : G8_ERROR_MEMORY;
    if (status != G8_OK && was_fresh)
        g8_session_reset(session);
    else if (status != G8_OK && saved)
        g8_session_set_state(session, saved, count,
                             NULL); /* into buffers that have held it before */
    return status;
}

static g8_status end_signal(ending *end, g8_tensor *outputs) {
    g8_session *session = end->session;
    if (!end->timing->has_end && end->last)
        return g8_session_run(session, end->last, end->input_count, outputs, end->output_count,
                              end->error);
    end->inputs = g8_arena_take(&end->arena, end->input_count, sizeof(g8_tensor), end->error);
    end->outputs = g8_arena_take(&end->arena, end->output_count, sizeof(g8_tensor), end->error);
    if (!end->inputs || !end->outputs)
        return G8_ERROR_MEMORY;
    if (end->timing->has_end && !session->fresh)
        end->length = end->position =
            ((const int64_t *)session->state[end->timing->clock].data)[G8_CLOCK_POSITION];
    if (end->position < 0 || end->position > G8_LONGEST_SIGNAL)
        return g8_fail(end->error, G8_ERROR_INPUT,
                       "the stream's clock is out of range. Reset the stream");
    if (!end->position && !end->last)
        return give_nothing(end, outputs);
    if (end->last)
        G8_TRY(count_last_frames(end));
    G8_TRY(check_length(end));
    return run_or_restore(end, outputs);
}

static g8_status flush(g8_session *session, const g8_tensor *last, bool drops_delay,
                       g8_tensor *outputs, g8_error *error) {
    const g8_model *model = session->model;
    ending end = {.session = session,
                  .timing = &model->timing,
                  .last = last,
                  .drops_delay = drops_delay,
                  .arena = {.memory = session->arena.memory},
                  .error = error,
                  .input_count = g8_model_count(model, G8_INPUT),
                  .output_count = g8_model_count(model, G8_OUTPUT)};
    const g8_status status = end_signal(&end, outputs);
    g8_arena_free(&end.arena);
    if (status == G8_OK)
        g8_session_reset(session);
    return status;
}

g8_status g8_session_flush(g8_session *session, const g8_tensor *inputs, size_t input_count,
                           g8_tensor *outputs, size_t output_count, g8_error *error) {
    if (!session || (input_count && !inputs) || (output_count && !outputs))
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_flush: a pointer is NULL");
    const size_t *counts = session->model->graph->port_count;
    if ((input_count && input_count != counts[G8_INPUT]) || output_count != counts[G8_OUTPUT])
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "g8_session_flush takes %zu inputs or none, and %zu outputs",
                       counts[G8_INPUT], counts[G8_OUTPUT]);
    return flush(session, input_count ? inputs : NULL, false, outputs, error);
}

g8_status g8_session_run_clip(g8_session *session, const g8_tensor *inputs, g8_tensor *outputs,
                              g8_error *error) {
    g8_session_reset(session);
    return flush(session, inputs, true, outputs, error);
}

size_t g8_model_delay(const g8_model *model, size_t output) {
    const bool is_known = output < g8_model_count(model, G8_OUTPUT) && model->timing.has_end;
    return is_known ? (size_t)model->timing.ports[G8_OUTPUT][output].frames.lag : 0;
}

size_t g8_model_chunk(const g8_model *model) {
    return model ? (size_t)model->timing.chunk : 0;
}
