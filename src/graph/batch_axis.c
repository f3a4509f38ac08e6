#include "graph/batch_axis.h"

#include "graph/probe.h"
#include "ops/axes.h"

static bool follows(const g8_probe *probe, const g8_free_size *size, g8_id id) {
    const g8_tensor *tensor = g8_probed(probe, id);
    for (size_t axis = 0; tensor && axis < tensor->rank; axis++)
        if (g8_axis_follows(probe, size, id, axis))
            return true;
    return false;
}

/* As in x[arange(batch), last], or in sorting sequences by their lengths. */
static bool has_an_index_for_each_row(const g8_probe *probe, const g8_free_size *size,
                                      const g8_node *node) {
    const g8_tensor *indices = g8_probed(probe, g8_node_input(node, 1));
    return indices && indices->dtype == G8_INT64 && follows(probe, size, node->inputs[1]);
}

static bool mixes_axis(const g8_probe *probe, const g8_node *node, size_t input, size_t axis) {
    for (size_t output = 0; output < node->output_count; output++) {
        if (!g8_probed(probe, node->outputs[output]))
            continue;
        const g8_axis_kind kind = g8_axis_use_of(&probe->base, node, input, axis, output).kind;
        if (kind != G8_AXIS_KEPT && kind != G8_AXIS_RESHAPED && kind != G8_AXIS_IGNORED)
            return true;
    }
    return false;
}

static bool mixes_floats(const g8_probe *probe, const g8_free_size *size, const g8_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_tensor *x = g8_probed(probe, node->inputs[i]);
        if (!x || x->dtype != G8_FLOAT32 || (i < 64 && (node->op->shape_inputs & G8_BIT(i))))
            continue;
        for (size_t axis = 0; axis < x->rank; axis++)
            if (g8_axis_follows(probe, size, node->inputs[i], axis) &&
                mixes_axis(probe, node, i, axis))
                return !has_an_index_for_each_row(probe, size, node);
    }
    return false;
}

static bool is_batch(const g8_probe *probe, const g8_free_size *size) {
    const g8_graph *graph = probe->graph;
    bool may_be = false;
    for (size_t i = 0; size->axis <= 1 && i < graph->port_count[G8_OUTPUT]; i++)
        may_be = may_be || follows(probe, size, graph->ports[G8_OUTPUT][i].value);
    for (size_t i = 0; may_be && i < graph->node_count; i++)
        may_be = !mixes_floats(probe, size, &graph->nodes[i]);
    return may_be;
}

g8_status g8_find_batch(const g8_graph *graph, const char **name, g8_error *error) {
    g8_arena arena = {.memory = graph->arena.memory};
    g8_probe probe = {.graph = graph, .arena = &arena};
    const g8_status status = g8_start_probe(&probe, error);
    *name = NULL;
    for (size_t i = 0; status == G8_OK && !*name && i < probe.size_count; i++)
        if (is_batch(&probe, &probe.sizes[i]))
            *name = probe.sizes[i].name;
    g8_arena_free(&arena);
    return status == G8_ERROR_MEMORY ? status : G8_OK;
}
