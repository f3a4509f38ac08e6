#include "graph/simplify/shape_probe.h"

#include "graph/rewrite/pass.h"
#include "kernels/dispatch.h"

/* State has no example, and follows the input axis of the same name. */
static size_t example_size(const g8_graph *graph, const g8_binding *binding, size_t axis) {
    const char *name = binding->port.axis_names[axis];
    size_t size = binding->example[axis];
    for (size_t i = 0; *name && i < graph->port_count[G8_INPUT]; i++) {
        const g8_binding *input = &graph->ports[G8_INPUT][i];
        for (size_t at = 0; input->port.rank != G8_ANY_RANK && at < input->port.rank; at++)
            if (!size && !strcmp(input->port.axis_names[at], name))
                size = input->example[at];
    }
    return size ? size : G8_TYPICAL_SIZE;
}

static void assume_sizes(const g8_graph *graph, const g8_binding *binding, size_t free_size,
                         g8_fact *facts) {
    if (binding->port.rank == G8_ANY_RANK)
        return;
    g8_tensor shape = g8_port_shape(&binding->port, free_size);
    for (size_t axis = 0; free_size == G8_EXAMPLE_SIZES && axis < shape.rank; axis++)
        if (binding->port.shape[axis] == G8_FREE)
            shape.shape[axis] = example_size(graph, binding, axis);
    if (g8_check_tensor(&shape, NULL) == G8_OK)
        facts[binding->value] = (g8_fact){G8_SHAPED, shape};
}

static bool rank_follows_sizes(const g8_node *node) {
    return g8_node_is(node, "If") ||
           (g8_node_is(node, "Squeeze") && g8_node_input(node, 1) == G8_NONE);
}

g8_status g8_probe_shapes(const g8_graph *graph, size_t free_size, g8_arena *arena,
                          g8_tensor **shapes, g8_error *error) {
    size_t allowance = g8_allowance_for(graph);
    g8_inference probe = {
        .graph = graph, .kernels = &g8_scalar_kernels, .arena = arena, .allowance = &allowance};
    probe.ignores_requirements = true;
    G8_TRY(g8_inference_start(&probe, error));
    *shapes = g8_arena_take(arena, graph->value_count, sizeof **shapes, error);
    bool *rank_varies = g8_arena_take(arena, graph->value_count, sizeof *rank_varies, error);
    if (!*shapes || !rank_varies)
        return G8_ERROR_MEMORY;
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++)
            assume_sizes(graph, &graph->ports[kind][i], free_size, probe.facts);
    /* A model may refuse these sizes; what was found up to that node stands. */
    if (g8_infer(&probe, error) == G8_ERROR_MEMORY)
        return G8_ERROR_MEMORY;

    for (size_t index = 0; index < graph->node_count; index++) {
        const g8_node *node = &graph->nodes[index];
        bool varies = rank_follows_sizes(node);
        for (size_t i = 0; i < node->input_count; i++)
            varies = varies || (node->inputs[i] != G8_NONE && rank_varies[node->inputs[i]]);
        for (size_t i = 0; i < node->output_count; i++)
            rank_varies[node->outputs[i]] = varies;
    }
    for (g8_id id = 0; id < graph->value_count; id++)
        if (probe.facts[id].knowledge >= G8_SHAPED && !rank_varies[id])
            (*shapes)[id] = probe.facts[id].tensor;
    return G8_OK;
}
