#include "runtime/timing.h"

#include "graph/rewrite/pass.h"

static size_t find_port(const g8_graph *graph, g8_port_kind kind, g8_id value) {
    size_t index = 0;
    while (index < graph->port_count[kind] && graph->ports[kind][index].value != value)
        index++;
    return index;
}

static g8_status read_port(const g8_node *node, g8_port_timing *port, g8_error *error) {
    const int64_t axis = g8_int_attribute(node->attributes, "axis", 0);
    if (axis < 0 || axis >= G8_MAX_RANK)
        return g8_fail(error, G8_ERROR_MODEL, "its axis must count from the front");
    port->axis = (size_t)axis;
    return g8_read_frame_timing(node->attributes, &port->frames, error);
}

static g8_status read_end(const g8_graph *graph, const g8_node *node, g8_timing *timing,
                          g8_error *error) {
    size_t count;
    const int64_t *tail = g8_ints_attribute(node->attributes, "tail", &count);
    timing->clock = find_port(graph, G8_STATE, node->inputs[G8_STREAM_CLOCK]);
    const g8_port *clock = timing->clock < graph->port_count[G8_STATE]
                               ? &graph->ports[G8_STATE][timing->clock].port
                               : NULL;
    bool sound = clock && clock->dtype == G8_INT64 && clock->rank == 1 &&
                 clock->shape[0] == G8_CLOCK_FIELDS && count == G8_COUNT(timing->tail);
    for (size_t i = 0; sound && i < count; i++) {
        timing->tail[i] = tail[i];
        sound = tail[i] >= 0 && tail[i] <= G8_HIGHEST_RATE;
    }
    if (!sound)
        return g8_fail(error, G8_ERROR_MODEL,
                       "its clock must be state of two int64, and its tail two counts of chunks");
    timing->has_end = true;
    timing->shortest = g8_int_attribute(node->attributes, "shortest", 1);
    timing->any_length = g8_int_attribute(node->attributes, "any_length", 0) != 0;
    return G8_OK;
}

static g8_status read_node(const g8_graph *graph, const g8_node *node, g8_timing *timing,
                           g8_error *error) {
    const size_t input =
        g8_node_is(node, "StreamInput") ? find_port(graph, G8_INPUT, node->inputs[0]) : SIZE_MAX;
    if (input < graph->port_count[G8_INPUT]) {
        g8_port_timing *port = &timing->ports[G8_INPUT][input];
        const g8_port *declared = &graph->ports[G8_INPUT][input].port;
        G8_TRY(read_port(node, port, error));
        if (declared->rank == G8_ANY_RANK || port->axis >= declared->rank)
            return g8_fail(error, G8_ERROR_MODEL, "its input has no axis %zu", port->axis);
        timing->chunk = port->frames.chunk;
        if (g8_node_input(node, G8_STREAM_CLOCK) != G8_NONE)
            G8_TRY(read_end(graph, node, timing, error));
    }
    for (size_t i = 0; g8_node_is(node, "StreamOutput") && i < graph->port_count[G8_OUTPUT]; i++)
        if (graph->ports[G8_OUTPUT][i].value == node->outputs[0])
            G8_TRY(read_port(node, &timing->ports[G8_OUTPUT][i], error));
    return G8_OK;
}

g8_status g8_read_timing(const g8_graph *graph, g8_arena *arena, g8_timing *timing,
                         g8_error *error) {
    *timing = (g8_timing){.chunk = 1};
    for (g8_port_kind kind = G8_INPUT; kind <= G8_OUTPUT; kind++) {
        timing->ports[kind] =
            g8_arena_take(arena, graph->port_count[kind], sizeof(g8_port_timing), error);
        if (!timing->ports[kind])
            return G8_ERROR_MEMORY;
        for (size_t i = 0; i < graph->port_count[kind]; i++)
            timing->ports[kind][i].axis = G8_NO_AXIS;
    }
    for (size_t index = 0; index < graph->node_count; index++) {
        const g8_node *node = &graph->nodes[index];
        const g8_status status = read_node(graph, node, timing, error);
        if (status != G8_OK) {
            g8_locate_node(error, node);
            return status;
        }
    }
    return G8_OK;
}

int64_t g8_chunks_to_the_end(const g8_timing *timing, int64_t length) {
    const bool is_ragged = length % timing->chunk != 0;
    return length / timing->chunk +
           (timing->tail[is_ragged] > is_ragged ? timing->tail[is_ragged] : is_ragged);
}
