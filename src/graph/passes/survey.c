#include "graph/passes/survey.h"

#include "kernels/dispatch.h"

static void count_use(g8_usage *usage, g8_id id, g8_node *reader) {
    if (id != G8_NONE) {
        usage[id].count++;
        usage[id].reader = reader;
    }
}

static g8_status start_survey(g8_survey *survey) {
    g8_graph *graph = survey->graph;
    g8_usage *usage =
        g8_arena_take(survey->arena, graph->value_count, sizeof *usage, survey->error);
    survey->usage = usage;
    survey->stand_ins =
        g8_arena_take(survey->arena, graph->value_count, sizeof(g8_id), survey->error);
    if (!usage || !survey->stand_ins)
        return G8_ERROR_MEMORY;
    for (g8_id id = 0; id < graph->value_count; id++)
        survey->stand_ins[id] = id;
    for (size_t n = 0; n < graph->node_count; n++) {
        g8_node *node = &graph->nodes[n];
        count_use(usage, node->guard, NULL);
        for (size_t i = 0; i < node->input_count; i++)
            count_use(usage, node->inputs[i], node);
        for (size_t i = 0; i < node->output_count; i++)
            usage[node->outputs[i]].maker = node;
    }
    for (size_t i = 0; i < g8_result_count(graph); i++)
        count_use(usage, g8_result(graph, i), NULL);
    survey->inference = (g8_inference){
        .graph = graph, .kernels = &g8_scalar_kernels, .threads = 1, .arena = survey->arena};
    return g8_inference_start(&survey->inference, survey->error);
}

/* Values that a pass has added are constants, and have no stand-in. */
static void replace(const g8_survey *survey, g8_id *id) {
    if (*id < survey->value_count)
        *id = survey->stand_ins[*id];
}

void g8_use_stand_ins(const g8_survey *survey, g8_node *node) {
    replace(survey, &node->guard);
    for (size_t i = 0; i < node->input_count; i++)
        replace(survey, &node->inputs[i]);
}

static g8_status survey_and_run(g8_survey *survey, g8_pass *pass) {
    g8_graph *graph = survey->graph;
    G8_TRY(start_survey(survey));
    G8_TRY(pass(survey));
    for (size_t n = 0; n < graph->node_count; n++)
        g8_use_stand_ins(survey, &graph->nodes[n]);
    for (size_t i = 0; i < graph->port_count[G8_OUTPUT]; i++)
        replace(survey, &graph->ports[G8_OUTPUT][i].value);
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++) {
        replace(survey, &graph->ports[G8_STATE][i].next);
        replace(survey, &graph->ports[G8_STATE][i].initial);
    }
    return g8_graph_prune(graph, survey->error);
}

g8_status g8_run_pass(g8_graph *graph, g8_pass *pass, g8_error *error) {
    g8_arena arena = {.memory = graph->arena.memory};
    g8_survey survey = {
        .graph = graph, .value_count = graph->value_count, .arena = &arena, .error = error};
    const g8_status status = survey_and_run(&survey, pass);
    g8_arena_free(&arena);
    return status;
}

g8_status g8_infer_node(g8_survey *survey, const g8_node *node, g8_id guard) {
    g8_node guarded = *node;
    guarded.guard = guard;
    g8_graph alone = *survey->graph;
    alone.nodes = &guarded;
    alone.node_count = 1;
    g8_inference inference = survey->inference;
    inference.graph = &alone;
    inference.nodes += node - survey->graph->nodes;
    const g8_status status = g8_infer(&inference, survey->error);
    for (size_t i = 0; status != G8_OK && i < node->output_count; i++)
        inference.facts[node->outputs[i]] = (g8_fact){0};
    return status;
}

g8_status g8_infer_what_can_be(g8_survey *survey) {
    for (size_t n = 0; n < survey->graph->node_count; n++) {
        const g8_node *node = &survey->graph->nodes[n];
        const bool open =
            node->guard != G8_NONE && survey->inference.facts[node->guard].knowledge != G8_KNOWN;
        if (!open && g8_infer_node(survey, node, node->guard) == G8_ERROR_MEMORY)
            return G8_ERROR_MEMORY;
    }
    return G8_OK;
}

size_t g8_count_nodes(const g8_graph *graph, bool (*counts)(const g8_op *op)) {
    size_t count = 0;
    for (size_t n = 0; n < graph->node_count; n++)
        count += counts(graph->nodes[n].op);
    return count;
}

static bool reads_floats(const g8_node *node, size_t index, const bool *floats) {
    const g8_id id = g8_node_input(node, index);
    return id != G8_NONE && floats[id];
}

static bool yields_floats(const g8_node *node, size_t index, const bool *floats) {
    enum { ONNX_FLOAT = 1 };
    if (node->op->products.count)
        return true;
    if (!node->op->changes_dtype)
        return reads_floats(node, 0, floats);
    /* The rest is only for speed: false is always safe. */
    if (g8_node_is(node, "Cast"))
        return g8_int_attribute(node->attributes, "to", 0) == ONNX_FLOAT;
    if (g8_node_is(node, "MaxPool"))
        return index == 0 && reads_floats(node, 0, floats);
    if (g8_node_is(node, "Where"))
        return reads_floats(node, 1, floats);
    return g8_node_is(node, "If") && reads_floats(node, 1 + index, floats) &&
           reads_floats(node, 1 + index + node->output_count, floats);
}

const bool *g8_find_floats(g8_survey *survey) {
    const g8_graph *graph = survey->graph;
    bool *floats = g8_arena_take(survey->arena, graph->value_count, sizeof *floats, survey->error);
    if (!floats || g8_infer_what_can_be(survey) != G8_OK)
        return NULL;
    for (g8_id id = 0; id < graph->value_count; id++)
        floats[id] = g8_constant(graph, id) && g8_constant(graph, id)->dtype == G8_FLOAT32;
    for (size_t kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++)
            floats[graph->ports[kind][i].value] = graph->ports[kind][i].port.dtype == G8_FLOAT32;
    for (size_t n = 0; n < graph->node_count; n++)
        for (size_t i = 0; i < graph->nodes[n].output_count; i++)
            floats[graph->nodes[n].outputs[i]] = yields_floats(&graph->nodes[n], i, floats);
    return floats;
}

const g8_tensor *g8_shape_of(const g8_survey *survey, g8_id id) {
    const g8_fact *facts = survey->inference.facts;
    return id < survey->value_count && facts[id].knowledge >= G8_SHAPED ? &facts[id].tensor : NULL;
}

g8_node *g8_maker(const g8_survey *survey, g8_id id, const g8_node *user) {
    g8_node *maker = id < survey->value_count ? survey->usage[id].maker : NULL;
    return maker && maker->op && (maker->guard == user->guard || maker->guard == G8_NONE) ? maker
                                                                                          : NULL;
}

g8_node *g8_only_reader(const g8_survey *survey, const g8_node *node) {
    const g8_id id = node->outputs[0];
    g8_node *reader = survey->usage[id].count == 1 ? survey->usage[id].reader : NULL;
    return reader && reader->op && reader->guard == node->guard ? reader : NULL;
}

bool g8_is_number(const g8_graph *graph, g8_id id, float *number) {
    const g8_tensor *constant = g8_constant(graph, id);
    if (!constant || constant->dtype != G8_FLOAT32 || g8_elements(constant) != 1)
        return false;
    *number = *(const float *)constant->data;
    return true;
}

g8_status g8_rewrite(g8_survey *survey, g8_node *node, const g8_op *op, const g8_id *inputs,
                     size_t count) {
    g8_id *copy =
        g8_arena_copy(&survey->graph->arena, inputs, count, sizeof *inputs, survey->error);
    if (!copy)
        return G8_ERROR_MEMORY;
    node->op = op;
    node->inputs = copy;
    node->input_count = count;
    node->attributes = (g8_attributes){0};
    return G8_OK;
}

g8_status g8_set_ints(g8_survey *survey, g8_node *node, const char *name, const int64_t *values,
                      size_t count) {
    return g8_graph_set_attribute(survey->graph, node,
                                  &(g8_attribute){name, G8_INTS, count, values}, survey->error);
}
