/* New pieces of state: their names, their shapes in terms of the free sizes, and their first
 * values. */
#include <stdio.h>

#include "graph/stream/streamer.h"
#include "ops/arguments.h"
#include "ops/elements.h"
#include "ops/stream/stream_ops.h"

/* A port's axes for one axis of a value: its free size if it has one, then a number if it needs
 * one. */
typedef struct split_axis {
    const g8_free_size *free;
    size_t number;
} split_axis;

bool g8_axis_varies(const g8_streamer *s, g8_id id, size_t axis) {
    for (size_t i = 0; i < s->probe->size_count; i++)
        if (&s->probe->sizes[i] != s->time &&
            g8_axis_follows(s->probe, &s->probe->sizes[i], id, axis))
            return true;
    return false;
}

static bool is_port_name(const g8_graph *graph, const char *name) {
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < graph->port_count[kind]; i++)
            if (!strcmp(graph->ports[kind][i].port.name, name))
                return true;
    return false;
}

/* Names it "<owner>.<kind>", with a number if that is taken. Returns its value. */
static g8_id add_port(g8_streamer *s, const char *owner, const char *kind, g8_binding binding) {
    const size_t room = strlen(owner) + strlen(kind) + 24;
    char *name = g8_stream_take(s, room, 1);
    if (!name)
        return G8_NONE;
    const size_t length = (size_t)snprintf(name, room, "%s%s%s", owner, *owner ? "." : "", kind);
    for (size_t attempt = 1; is_port_name(s->out.graph, name); attempt++)
        (void)snprintf(name + length, room - length, "_%zu", attempt);
    binding.port.name = name;
    s->out.status = g8_graph_add_value(s->out.graph, name, &binding.value, s->out.error);
    if (!g8_has_failed(s))
        s->out.status = g8_graph_add_port(s->out.graph, G8_STATE, &binding, s->out.error);
    return binding.value;
}

g8_id g8_stream_clock(g8_streamer *s) {
    if (s->clock == G8_NONE) {
        const g8_port port = {.dtype = G8_INT64, .rank = 1, .shape = {G8_CLOCK_FIELDS}};
        s->clock = add_port(s, "stream", "clock",
                            (g8_binding){.port = port, .next = G8_NONE, .initial = G8_NONE});
    }
    return s->clock;
}

void g8_advance_clock(g8_streamer *s) {
    if (s->clock == G8_NONE)
        return;
    s->out.name = "stream";
    const g8_id step =
        G8_EMIT(s, "Mul", s->chunks,
                g8_emit_integers(&s->out, (int64_t[]){s->plan.chunk, 0}, G8_CLOCK_FIELDS));
    const g8_id next = G8_EMIT(s, "Add", s->clock, step);
    for (size_t i = 0; i < s->out.graph->port_count[G8_STATE]; i++)
        if (s->out.graph->ports[G8_STATE][i].value == s->clock)
            s->out.graph->ports[G8_STATE][i].next = next;
}

/* State cannot follow this size, so the next attempt holds it at the example's. */
static void give_up_on(g8_streamer *s, const g8_free_size *size) {
    g8_free_size *own = g8_find_free_size(s->probe, size->name);
    own->can_vary = false;
    own->size = own->least;
    s->must_probe_again = true;
    g8_restart(s);
}

static split_axis split(g8_streamer *s, g8_id id, size_t axis) {
    split_axis result = {NULL, g8_probed(s->probe, id)->shape[axis]};
    for (const g8_free_size *size = s->probe->sizes; size < s->probe->sizes + s->probe->size_count;
         size++) {
        if (size == s->time || !g8_axis_follows(s->probe, size, id, axis))
            continue;
        const size_t factor = result.number / size->size;
        const size_t other = size->varied.facts[id].tensor.shape[axis];
        if (result.free || factor * size->size != result.number ||
            factor * size->other_size != other)
            give_up_on(s, size);
        result = (split_axis){size, factor};
    }
    return result;
}

/* Drops all but the first row of a tensor's axis, if they are equal. */
static bool keep_first_row(g8_tensor *tensor, size_t axis) {
    const size_t bytes = g8_extent(tensor, axis + 1, tensor->rank) * g8_element_size(tensor);
    const size_t outer = g8_extent(tensor, 0, axis), rows = tensor->shape[axis];
    char *data = tensor->data;
    for (size_t i = 0; i < outer; i++) {
        const char *first = data + i * rows * bytes;
        for (size_t row = 1; row < rows; row++)
            if (memcmp(first, first + row * bytes, bytes) != 0)
                return false;
        memmove(data + i * bytes, first, bytes);
    }
    tensor->shape[axis] = 1;
    return true;
}

/* G8_NONE for zeros. `shape` is the port's, at the probe's sizes. */
static g8_id emit_initial(g8_streamer *s, const g8_state_request *request, const g8_port *port,
                          g8_tensor shape) {
    char *data = shape.data = g8_stream_take(s, g8_bytes(&shape), 1);
    if (!data)
        return G8_NONE;
    if (request->initial != G8_NONE)
        memcpy(data, g8_probed(s->probe, request->initial)->data, g8_bytes(&shape));
    const int64_t fill = shape.dtype == G8_FLOAT32 ? g8_float_bits((float)request->fill)
                                                   : g8_whole_number(request->fill);
    for (size_t i = 0; fill && i < g8_elements(&shape); i++)
        g8_store_element(data, shape.dtype, i, fill);
    for (size_t axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] == G8_FREE && !keep_first_row(&shape, axis))
            give_up_on(s, g8_find_free_size(s->probe, port->axis_names[axis]));
    for (size_t i = 0; i < g8_bytes(&shape); i++)
        if (data[i])
            return g8_emit_constant(&s->out, &shape);
    return G8_NONE;
}

/* The state in the value's shape: each pair of a free size and a number becomes one axis again. */
static g8_id emit_merged(g8_streamer *s, g8_id state, const split_axis *axes, size_t rank) {
    g8_id sizes[G8_MAX_RANK];
    for (size_t axis = 0, port_axis = 0; axis < rank; axis++) {
        sizes[axis] = g8_emit_integer(s, (int64_t)axes[axis].number);
        if (axes[axis].free)
            sizes[axis] = G8_EMIT(s, "Mul", sizes[axis], g8_emit_axis_size(s, state, port_axis));
        port_axis += axes[axis].free && axes[axis].number != 1 ? 2 : 1;
    }
    const g8_id shape = g8_emit_node(&s->out, "Concat", sizes, rank,
                                     (g8_attributes){&G8_INT_ATTRIBUTE("axis", 0), 1});
    return G8_EMIT(s, "Reshape", state, shape);
}

g8_new_state g8_add_state(g8_streamer *s, const g8_state_request *request) {
    g8_new_state state = {s->out.graph->port_count[G8_STATE], G8_NONE, false};
    if (s->loop_depth)
        g8_refuse_stream(
            s, "it lies in the body of a loop, and needs other frames than the one at hand");
    if (g8_has_failed(s))
        return state;
    const g8_tensor *like = g8_probed(s->probe, request->like);
    split_axis axes[G8_MAX_RANK];
    g8_port port = {.dtype = like->dtype};
    g8_tensor shape = {.dtype = like->dtype};
    for (size_t axis = 0; axis < like->rank; axis++) {
        const split_axis one = axes[axis] = axis == request->axis
                                                ? (split_axis){NULL, (size_t)request->size}
                                                : split(s, request->like, axis);
        if (one.free && one.number != 1 && port.rank + like->rank - axis == G8_MAX_RANK)
            give_up_on(s, one.free);
        if (g8_has_failed(s))
            return state;
        if (one.free) {
            port.axis_names[port.rank] = one.free->name;
            port.shape[port.rank++] = G8_FREE;
            shape.shape[shape.rank++] = one.free->size;
        }
        if (!one.free || one.number != 1) {
            port.shape[port.rank++] = (int64_t)one.number;
            shape.shape[shape.rank++] = one.number;
        }
    }
    const g8_binding binding = {
        .port = port, .next = G8_NONE, .initial = emit_initial(s, request, &port, shape)};
    state.value = add_port(s, s->out.name, request->kind, binding);
    state.is_reshaped = port.rank != like->rank;
    if (state.is_reshaped)
        state.value = emit_merged(s, state.value, axes, like->rank);
    return state;
}

void g8_set_next_state(g8_streamer *s, g8_new_state state, g8_id next) {
    if (g8_has_failed(s))
        return;
    g8_binding *binding = &s->out.graph->ports[G8_STATE][state.port];
    binding->next =
        state.is_reshaped ? G8_EMIT(s, "Reshape", next, G8_EMIT(s, "Shape", binding->value)) : next;
}
