/* Ending an attempt, and the small pieces of graph that the rules share. */
#include <stdarg.h>
#include <stdio.h>

#include "graph/stream/streamer.h"
#include "ops/elements.h"

enum { LONGEST_CHUNK = 1 << 16 };

void g8_refuse_stream(g8_streamer *s, const char *format, ...) {
    if (g8_has_failed(s))
        return;
    char reason[400];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    s->out.status =
        g8_fail(s->out.error, G8_ERROR_UNSUPPORTED, "carry=True cannot stream this %s: %s",
                s->node ? s->node->op->name : "model", reason);
}

void g8_restart(g8_streamer *s) {
    s->must_restart = s->must_restart || !g8_has_failed(s);
    g8_refuse_stream(s, "no plan suits it");
}

bool g8_require_multiple(g8_streamer *s, int64_t rate, int64_t unit) {
    if (rate % unit == 0)
        return true;
    const int64_t common = g8_common_divisor(rate, unit);
    if (!s->time) {
        g8_refuse_stream(s, "its stride of %lld does not divide the model's fixed length",
                         (long long)unit);
    } else if (unit / common > LONGEST_CHUNK / s->plan.chunk) {
        g8_refuse_stream(s, "with its stride, a chunk would need more than %d frames",
                         LONGEST_CHUNK);
    } else if (!g8_has_failed(s)) {
        s->plan.chunk *= unit / common;
        g8_restart(s);
    }
    return false;
}

void g8_rely_on(g8_streamer *s, g8_size size) {
    s->shortest = g8_larger(s->shortest, size.holds_from);
    /* Only a stream that is told of its end can refuse a clip that is too short. */
    if (size.holds_from > s->plan.chunk && !s->plan.has_end) {
        s->plan.has_end = true;
        g8_restart(s);
    }
}

void *g8_stream_take(g8_streamer *s, size_t count, size_t size) {
    void *block =
        g8_has_failed(s) ? NULL : g8_arena_take(s->algebra.arena, count, size, s->out.error);
    if (!block && !g8_has_failed(s))
        s->out.status = G8_ERROR_MEMORY;
    return block;
}

void g8_set_stream_input(g8_streamer *s, g8_node *node, size_t index, g8_id value) {
    if (!g8_has_failed(s))
        s->out.status = g8_graph_set_input(s->out.graph, node, index, value, s->out.error);
}

void g8_set_stream_attribute(g8_streamer *s, g8_node *node, g8_attribute attribute) {
    if (!g8_has_failed(s))
        s->out.status = g8_graph_set_attribute(s->out.graph, node, &attribute, s->out.error);
}

g8_id g8_with(g8_streamer *s, g8_id made, g8_attribute attribute) {
    if (!g8_has_failed(s))
        g8_set_stream_attribute(s, &s->out.graph->nodes[s->out.position - 1], attribute);
    return made;
}

g8_id g8_emit_integer(g8_streamer *s, int64_t number) {
    return g8_emit_integers(&s->out, &number, 1);
}

g8_id g8_emit_scalar(g8_streamer *s, g8_dtype dtype, double number) {
    int64_t room = 0;
    g8_store_element(&room, dtype, 0,
                     dtype == G8_FLOAT32 ? g8_float_bits((float)number) : g8_whole_number(number));
    return g8_emit_constant(&s->out, &(g8_tensor){.dtype = dtype, .data = &room});
}

g8_id g8_emit_axis_size(g8_streamer *s, g8_id value, size_t axis) {
    const g8_id shape = G8_EMIT(s, "Shape", value);
    return G8_EMIT(s, "Gather", shape, g8_emit_integer(s, (int64_t)axis));
}

g8_id g8_emit_concat(g8_streamer *s, g8_id first, g8_id second, size_t axis) {
    return g8_with(s, G8_EMIT(s, "Concat", first, second), G8_INT_ATTRIBUTE("axis", axis));
}

g8_id g8_emit_crop(g8_streamer *s, g8_id value, size_t axis, int64_t front, int64_t back) {
    if (!front && !back)
        return value;
    const g8_id start = g8_emit_integer(s, front);
    const g8_id end = g8_emit_integer(s, back ? -back : INT64_MAX);
    return G8_EMIT(s, "Slice", value, start, end, g8_emit_integer(s, (int64_t)axis));
}

g8_id g8_emit_last(g8_streamer *s, g8_id value, size_t axis, int64_t count, int64_t back) {
    return g8_emit_crop(s, value, axis, -count - back, back);
}

g8_id g8_emit_repeated(g8_streamer *s, g8_id value, size_t rank, size_t axis, g8_id size) {
    static const int64_t ONES[G8_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    const size_t behind = rank - axis - 1;
    const g8_id shape =
        behind ? g8_emit_concat(s, size, g8_emit_integers(&s->out, ONES, behind), 0) : size;
    return G8_EMIT(s, "Expand", value, shape);
}

g8_id g8_emit_range(g8_streamer *s, g8_id count) {
    const g8_id zero = g8_emit_scalar(s, G8_INT64, 0), one = g8_emit_scalar(s, G8_INT64, 1);
    return G8_EMIT(s, "Range", zero, G8_EMIT(s, "Gather", count, zero), one);
}

g8_node *g8_emit_as_is(g8_streamer *s) {
    g8_graph *graph = s->out.graph;
    if (!g8_has_failed(s))
        s->out.status = g8_graph_insert_node(graph, s->out.position, s->node, s->out.error);
    if (g8_has_failed(s))
        return NULL;
    g8_node *node = &graph->nodes[s->out.position++];
    node->guard = G8_NONE;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != G8_NONE)
            node->inputs[i] = g8_note_of(s, node->inputs[i])->frames.value;
    return node;
}

g8_node *g8_emit_on(g8_streamer *s, g8_id first_input) {
    g8_node *node = g8_emit_as_is(s);
    g8_set_stream_input(s, node, 0, first_input);
    return node;
}
