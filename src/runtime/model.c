#include "runtime/model.h"

#include "graph/fuse/fuse.h"
#include "kernels/dispatch.h"
#include "runtime/weight_copies.h"

typedef g8_status graph_rewrite(g8_graph *graph, g8_error *error);

static g8_status make_ready(g8_model *model, graph_rewrite *rewrite, g8_error *error) {
    G8_TRY(g8_graph_validate(model->graph, error));
    G8_TRY(g8_read_timing(model->graph, &model->arena, &model->timing, error));
    for (size_t i = 0; i < model->graph->node_count; i++)
        model->graph->nodes[i].origin = i;
    G8_TRY(g8_graph_copy(model->graph, &model->fused, error));
    if (rewrite)
        G8_TRY(rewrite(model->fused, error));
    model->shape_determining =
        g8_arena_take(&model->arena, model->fused->value_count, sizeof(bool), error);
    if (!model->shape_determining)
        return G8_ERROR_MEMORY;
    g8_mark_shape_determining(model->fused, model->shape_determining);
    G8_TRY(g8_pack_weights(model->fused, model->kernels, &model->arena, &model->weights, error));
    return g8_index_weights_by_origin(model, error);
}

static g8_status create(g8_graph *graph, const g8_kernels *kernels, graph_rewrite *rewrite,
                        g8_model **model, g8_error *error) {
    const g8_memory memory = graph->arena.memory;
    *model = g8_allocate(&memory, sizeof **model, error);
    if (!*model) {
        g8_graph_free(graph);
        return G8_ERROR_MEMORY;
    }
    **model = (g8_model){.graph = graph, .kernels = kernels, .arena = {.memory = memory}};
    const g8_status status = make_ready(*model, rewrite, error);
    if (status != G8_OK) {
        g8_model_free(*model);
        *model = NULL;
    }
    return status;
}

g8_status g8_model_create(g8_graph *graph, const g8_kernels *kernels, g8_model **model,
                          g8_error *error) {
    return create(graph, kernels, g8_fuse, model, error);
}

g8_status g8_model_create_unfused(g8_graph *graph, const g8_kernels *kernels, g8_model **model,
                                  g8_error *error) {
    return create(graph, kernels, NULL, model, error);
}

void g8_model_free(g8_model *model) {
    if (!model)
        return;
    const g8_memory memory = model->arena.memory;
    g8_graph_free(model->graph);
    g8_graph_free(model->fused);
    g8_arena_free(&model->arena);
    g8_release(&memory, model);
}

size_t g8_model_count(const g8_model *model, g8_port_kind kind) {
    return model && (size_t)kind <= G8_STATE ? model->graph->port_count[kind] : 0;
}

const g8_port *g8_model_port(const g8_model *model, g8_port_kind kind, size_t index) {
    return index < g8_model_count(model, kind) ? &model->graph->ports[kind][index].port : NULL;
}

g8_status g8_isa(const char *cap, const char **name, g8_error *error) {
    if (!name)
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_isa: `name` is NULL");
    const g8_kernels *kernels;
    G8_TRY(g8_choose_kernels(cap, &kernels, error));
    *name = kernels->name;
    return G8_OK;
}
