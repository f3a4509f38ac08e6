#include "graph/probe.h"

#include <stdio.h>
#include <string.h>

#include "kernels/dispatch.h"
#include "ops/elements.h"

enum { LARGEST_GUESS = 1 << 18 };

static size_t declared_rank(const g8_port *port) {
    return port->rank == G8_ANY_RANK ? 0 : port->rank;
}

g8_status g8_name_free_axes(g8_graph *graph, g8_error *error) {
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++) {
        g8_port *port = &graph->ports[G8_INPUT][i].port;
        for (size_t axis = 0; axis < declared_rank(port); axis++) {
            if (port->shape[axis] != G8_FREE || *port->axis_names[axis])
                continue;
            const size_t room = strlen(port->name) + sizeof "_0";
            char *name = g8_arena_take(&graph->arena, room, 1, error);
            if (!name)
                return G8_ERROR_MEMORY;
            (void)snprintf(name, room, "%s_%c", port->name, (char)('0' + axis));
            port->axis_names[axis] = name;
        }
    }
    return G8_OK;
}

g8_free_size *g8_find_free_size(g8_probe *probe, const char *name) {
    for (size_t i = 0; i < probe->size_count; i++)
        if (!strcmp(probe->sizes[i].name, name))
            return &probe->sizes[i];
    return NULL;
}

static g8_status list_free_sizes(g8_probe *probe, g8_error *error) {
    probe->sizes = g8_arena_take(probe->arena, probe->graph->port_count[G8_INPUT] * G8_MAX_RANK,
                                 sizeof *probe->sizes, error);
    if (!probe->sizes)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < probe->graph->port_count[G8_INPUT]; i++) {
        const g8_binding *input = &probe->graph->ports[G8_INPUT][i];
        if (input->port.rank == G8_ANY_RANK)
            return g8_fail(error, G8_ERROR_UNSUPPORTED,
                           "input '%s' has no declared shape. Declare one in the model",
                           input->port.name);
        for (size_t axis = 0; axis < input->port.rank; axis++) {
            const char *name = input->port.axis_names[axis];
            if (input->port.shape[axis] != G8_FREE || g8_find_free_size(probe, name))
                continue;
            probe->sizes[probe->size_count++] =
                (g8_free_size){.name = name, .axis = axis, .least = input->example[axis]};
        }
    }
    return G8_OK;
}

/* A free size of state that no input has follows the initial value, as it does in a session. */
static g8_tensor source_shape(g8_probe *probe, const g8_binding *binding) {
    const g8_tensor *initial = g8_constant(probe->graph, binding->initial);
    g8_tensor tensor = g8_port_shape(&binding->port, 1);
    for (size_t axis = 0; axis < tensor.rank; axis++) {
        const g8_free_size *size = g8_find_free_size(probe, binding->port.axis_names[axis]);
        if (binding->port.shape[axis] == G8_FREE && (size || initial))
            tensor.shape[axis] = size ? size->size : initial->shape[axis];
    }
    return tensor;
}

static g8_status fill_with_lengths(const g8_probe *probe, g8_fact *fact, g8_error *error) {
    size_t longest = 1;
    for (size_t i = 0; i < probe->size_count; i++)
        longest = g8_max(longest, probe->sizes[i].size);
    fact->tensor.data = g8_arena_take(probe->arena, g8_bytes(&fact->tensor), 1, error);
    if (!fact->tensor.data)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < g8_elements(&fact->tensor); i++)
        g8_store_element(fact->tensor.data, fact->tensor.dtype, i, (int64_t)longest);
    fact->knowledge = G8_KNOWN;
    return G8_OK;
}

/* At the `size` of each free size. */
static g8_status infer_at_sizes(g8_probe *probe, g8_inference *inference, g8_error *error) {
    const g8_graph *graph = probe->graph;
    *inference = (g8_inference){.graph = graph,
                                .kernels = &g8_scalar_kernels,
                                .weights = probe->weights,
                                .ignores_requirements = true,
                                .arena = probe->arena};
    bool *decides = g8_arena_take(probe->arena, graph->value_count, sizeof *decides, error);
    if (!decides)
        return G8_ERROR_MEMORY;
    g8_mark_shape_determining(graph, decides);
    G8_TRY(g8_inference_start(inference, error));
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++) {
            const g8_binding *binding = &graph->ports[kind][i];
            g8_fact *fact = &inference->facts[binding->value];
            *fact = (g8_fact){G8_SHAPED, source_shape(probe, binding)};
            G8_TRY(g8_check_tensor(&fact->tensor, error));
            const g8_dtype dtype = fact->tensor.dtype;
            if (decides[binding->value] && (dtype == G8_INT64 || dtype == G8_INT32))
                G8_TRY(fill_with_lengths(probe, fact, error));
        }
    return g8_infer(inference, error);
}

/* Sizes that have no example become `guess`; those on a first axis become `first_axis_guess`. */
static g8_status try_guess(g8_probe *probe, size_t guess, size_t first_axis_guess,
                           g8_error *error) {
    for (g8_free_size *size = probe->sizes; size < probe->sizes + probe->size_count; size++)
        size->size = size->least ? size->least : size->axis ? guess : first_axis_guess;
    return infer_at_sizes(probe, &probe->base, error);
}

static g8_status find_least_sizes(g8_probe *probe, g8_error *error) {
    g8_status status = try_guess(probe, 1, 1, error);
    for (size_t guess = 4; status != G8_OK && guess <= LARGEST_GUESS; guess *= 4)
        if (try_guess(probe, guess, 1, NULL) == G8_OK ||
            try_guess(probe, guess, guess, NULL) == G8_OK)
            status = G8_OK;
    for (size_t i = 0; i < probe->size_count; i++)
        probe->sizes[i].least = probe->sizes[i].size;
    return status;
}

/* Multiples keep whatever divisibility the graph asks for. */
static g8_status try_varying(g8_probe *probe, g8_free_size *size, g8_error *error) {
    g8_inference unused;
    g8_status status = G8_OK;
    for (size_t factor = 3; status == G8_OK && factor >= 2; factor--) {
        size->size = g8_mul(size->least, factor);
        status = infer_at_sizes(probe, &unused, error);
    }
    size->can_vary = status == G8_OK;
    size->size = size->can_vary ? size->size : size->least;
    return status == G8_ERROR_MEMORY ? status : G8_OK;
}

g8_status g8_repeat_probe(g8_probe *probe, g8_error *error) {
    for (g8_free_size *size = probe->sizes; size < probe->sizes + probe->size_count; size++) {
        if (!size->can_vary)
            continue;
        size->other_size = g8_add(size->size, size->least);
        const size_t kept = size->size;
        size->size = size->other_size;
        const g8_status status = infer_at_sizes(probe, &size->varied, error);
        size->size = kept;
        G8_TRY(status);
    }
    return infer_at_sizes(probe, &probe->base, error);
}

g8_status g8_start_probe(g8_probe *probe, g8_error *error) {
    G8_TRY(list_free_sizes(probe, error));
    G8_TRY(g8_pack_weights(probe->graph, &g8_scalar_kernels, probe->arena, &probe->weights, error));
    G8_TRY(find_least_sizes(probe, error));
    for (size_t i = 0; i < probe->size_count; i++)
        G8_TRY(try_varying(probe, &probe->sizes[i], error));
    return g8_repeat_probe(probe, error);
}

const g8_tensor *g8_probed(const g8_probe *probe, g8_id id) {
    const g8_fact *facts = probe->base.facts;
    return id != G8_NONE && facts[id].knowledge >= G8_SHAPED ? &facts[id].tensor : NULL;
}

bool g8_axis_follows(const g8_probe *probe, const g8_free_size *size, g8_id id, size_t axis) {
    if (!size->can_vary)
        return false;
    const g8_tensor *one = &probe->base.facts[id].tensor, *other = &size->varied.facts[id].tensor;
    return one->rank != other->rank || one->shape[axis] != other->shape[axis];
}

size_t g8_axis_after_reshape(const g8_tensor *to, size_t in_front) {
    for (size_t axis = 0; axis < to->rank; axis++)
        if (g8_extent(to, 0, axis + 1) > in_front)
            return axis;
    return G8_NO_AXIS;
}
