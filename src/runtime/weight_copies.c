#include "runtime/weight_copies.h"

#include "ops/layers/product_packing.h"

g8_status g8_index_weights_by_origin(g8_model *model, g8_error *error) {
    model->weights_by_origin =
        g8_arena_take(&model->arena, model->graph->node_count, sizeof(g8_weights), error);
    if (!model->weights_by_origin)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < model->fused->node_count; i++) {
        const g8_node *node = &model->fused->nodes[i];
        if (node->op->products.count && node->op == model->graph->nodes[node->origin].op)
            model->weights_by_origin[node->origin] = model->weights[i];
    }
    return G8_OK;
}

/* The product whose weight this input of the node is; NULL unless it can be unpacked. */
static const g8_product *packed_product(const g8_node *node, g8_weights weights, size_t input) {
    const g8_products *products = &node->op->products;
    if (!weights.data || input < products->first || (input - products->first) % G8_SLOTS ||
        (input - products->first) / G8_SLOTS >= products->count)
        return NULL;
    const g8_product *product =
        (const g8_product *)weights.data + (input - products->first) / G8_SLOTS;
    return g8_can_unpack(product) ? product : NULL;
}

static void mark_read(bool *needed, g8_id id) {
    if (id != G8_NONE)
        needed[id] = true;
}

/* Marks, by value, those that something other than a packed product reads. */
static void mark_needed(const g8_graph *graph, const g8_weights *weights, bool *needed) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const g8_node *node = &graph->nodes[index];
        mark_read(needed, node->guard);
        for (size_t i = 0; i < node->input_count; i++)
            if (!packed_product(node, weights[index], i))
                mark_read(needed, node->inputs[i]);
    }
    for (size_t i = 0; i < g8_result_count(graph); i++)
        mark_read(needed, g8_result(graph, i));
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++)
        mark_read(needed, graph->ports[G8_STATE][i].initial);
}

/* A rewrite may give a layer other weights than the stored ones, which must then stay. */
static void mark_rewritten(const g8_model *model, bool *needed) {
    for (size_t index = 0; index < model->fused->node_count; index++) {
        const g8_node *node = &model->fused->nodes[index];
        const g8_node *stored = &model->graph->nodes[node->origin];
        for (size_t i = 0; model->weights[index].data && i < stored->input_count; i++) {
            const g8_tensor *before = g8_constant(model->graph, stored->inputs[i]);
            const g8_tensor *after = g8_constant(model->fused, g8_node_input(node, i));
            if (before && (!after || before->data != after->data))
                mark_read(needed, stored->inputs[i]);
        }
    }
}

static void drop_unneeded(g8_graph *graph, const g8_weights *weights, bool *needed) {
    mark_needed(graph, weights, needed);
    for (size_t index = 0; index < graph->node_count; index++)
        for (size_t i = 0; weights[index].data && i < graph->nodes[index].input_count; i++) {
            const g8_id id = graph->nodes[index].inputs[i];
            if (!g8_constant(graph, id) || needed[id])
                continue;
            g8_tensor shape = graph->values[id].constant;
            shape.data = NULL;
            g8_graph_drop_constant(graph, id);
            graph->values[id].constant = shape;
        }
}

g8_status g8_drop_stored_weights(g8_model *model, g8_error *error) {
    const size_t stored = model->graph->value_count;
    bool *needed = g8_allocate_zeros(&model->arena.memory, stored + model->fused->value_count,
                                     sizeof *needed, error);
    if (!needed)
        return G8_ERROR_MEMORY;
    mark_rewritten(model, needed);
    drop_unneeded(model->graph, model->weights_by_origin, needed);
    drop_unneeded(model->fused, model->weights, needed + stored);
    g8_release(&model->arena.memory, needed);
    return G8_OK;
}

static g8_status unpack_weights(const g8_model *model, g8_graph *graph, g8_error *error) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const g8_node *node = &graph->nodes[index];
        const g8_weights weights = model->weights_by_origin[index];
        for (size_t i = 0; weights.data && i < node->input_count; i++) {
            const g8_id id = node->inputs[i];
            if (id == G8_NONE || !g8_is_packed_only(&graph->values[id]))
                continue;
            G8_TRY(g8_graph_set_constant(graph, id, &graph->values[id].constant, error));
            G8_TRY(g8_product_unpack(packed_product(node, weights, i), weights.data, model->kernels,
                                     &graph->arena.memory, &graph->values[id].constant, error));
        }
    }
    return G8_OK;
}

g8_status g8_model_copy_graph(const g8_model *model, g8_graph **graph, g8_error *error) {
    G8_TRY(g8_graph_copy(model->graph, graph, error));
    const g8_status status = unpack_weights(model, *graph, error);
    if (status != G8_OK) {
        g8_graph_free(*graph);
        *graph = NULL;
    }
    return status;
}
