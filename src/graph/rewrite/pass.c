#include "graph/rewrite/pass.h"

#include "graph/loops.h"
#include "kernels/dispatch.h"

static void count_use(g8_uses *uses, g8_id id, g8_node *consumer) {
    if (id != G8_NONE) {
        uses[id].count++;
        uses[id].consumer = consumer;
    }
}

static g8_status analyse_uses(g8_pass *pass) {
    g8_graph *graph = pass->graph;
    g8_uses *uses = g8_arena_take(pass->arena, graph->value_count, sizeof *uses, pass->error);
    pass->uses = uses;
    pass->replacements = g8_arena_take(pass->arena, graph->value_count, sizeof(g8_id), pass->error);
    if (!uses || !pass->replacements)
        return G8_ERROR_MEMORY;
    for (g8_id id = 0; id < graph->value_count; id++)
        pass->replacements[id] = id;
    const g8_node *loop = NULL;
    for (size_t n = 0; n < graph->node_count; n++) {
        g8_node *node = &graph->nodes[n];
        if (g8_ends_loop(node->op))
            loop = uses[node->inputs[G8_END_STEPS]].loop;
        count_use(uses, node->guard, NULL);
        for (size_t i = 0; i < node->input_count; i++)
            count_use(uses, node->inputs[i], node);
        for (size_t i = 0; i < node->output_count; i++) {
            uses[node->outputs[i]].producer = node;
            uses[node->outputs[i]].loop = loop;
        }
        if (g8_begins_loop(node->op))
            loop = node;
    }
    for (size_t i = 0; i < g8_result_count(graph); i++)
        count_use(uses, g8_result(graph, i), NULL);
    pass->allowance = g8_allowance_for(graph);
    pass->inference = (g8_inference){.graph = graph,
                                     .kernels = &g8_scalar_kernels,
                                     .threads = 1,
                                     .arena = pass->arena,
                                     .allowance = &pass->allowance};
    return g8_inference_start(&pass->inference, pass->error);
}

/* Values that a pass has added are constants, and have no replacement. */
static void replace(const g8_pass *pass, g8_id *id) {
    if (*id < pass->value_count)
        *id = pass->replacements[*id];
}

void g8_apply_replacements(const g8_pass *pass, g8_node *node) {
    replace(pass, &node->guard);
    for (size_t i = 0; i < node->input_count; i++)
        replace(pass, &node->inputs[i]);
}

static g8_status analyse_and_run(g8_pass *pass, g8_pass_fn *run) {
    g8_graph *graph = pass->graph;
    G8_TRY(analyse_uses(pass));
    G8_TRY(run(pass));
    for (size_t n = 0; n < graph->node_count; n++)
        g8_apply_replacements(pass, &graph->nodes[n]);
    for (size_t i = 0; i < graph->port_count[G8_OUTPUT]; i++)
        replace(pass, &graph->ports[G8_OUTPUT][i].value);
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++) {
        replace(pass, &graph->ports[G8_STATE][i].next);
        replace(pass, &graph->ports[G8_STATE][i].initial);
    }
    return g8_graph_prune(graph, pass->error);
}

g8_status g8_run_pass(g8_graph *graph, g8_pass_fn *run, g8_error *error) {
    g8_arena arena = {.memory = graph->arena.memory};
    g8_pass pass = {
        .graph = graph, .value_count = graph->value_count, .arena = &arena, .error = error};
    const g8_status status = analyse_and_run(&pass, run);
    g8_arena_free(&arena);
    return status;
}

g8_status g8_infer_node(g8_pass *pass, const g8_node *node, g8_id guard) {
    g8_node guarded = *node;
    guarded.guard = guard;
    g8_graph alone = *pass->graph;
    alone.nodes = &guarded;
    alone.node_count = 1;
    g8_inference inference = pass->inference;
    inference.graph = &alone;
    inference.nodes += node - pass->graph->nodes;
    const g8_status status = g8_infer(&inference, pass->error);
    for (size_t i = 0; status != G8_OK && i < node->output_count; i++)
        inference.facts[node->outputs[i]] = (g8_fact){0};
    return status;
}

g8_status g8_infer_static(g8_pass *pass) {
    for (size_t n = 0; n < pass->graph->node_count; n++) {
        const g8_node *node = &pass->graph->nodes[n];
        const bool open =
            node->guard != G8_NONE && pass->inference.facts[node->guard].knowledge != G8_KNOWN;
        if (!open && g8_infer_node(pass, node, node->guard) == G8_ERROR_MEMORY)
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
    if (g8_bounds_loop(node->op))
        return g8_loop_source(node, index) != G8_NONE && floats[g8_loop_source(node, index)];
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

const bool *g8_find_floats(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    bool *floats = g8_arena_take(pass->arena, graph->value_count, sizeof *floats, pass->error);
    if (!floats || g8_infer_static(pass) != G8_OK)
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

const g8_tensor *g8_shape_of(const g8_pass *pass, g8_id id) {
    const g8_fact *facts = pass->inference.facts;
    return id < pass->value_count && facts[id].knowledge >= G8_SHAPED ? &facts[id].tensor : NULL;
}

g8_node *g8_producer(const g8_pass *pass, g8_id id, const g8_node *user) {
    g8_node *producer = id < pass->value_count ? pass->uses[id].producer : NULL;
    return producer && producer->op && pass->uses[id].loop == pass->uses[user->outputs[0]].loop &&
                   (producer->guard == user->guard || producer->guard == G8_NONE)
               ? producer
               : NULL;
}

g8_node *g8_only_consumer(const g8_pass *pass, const g8_node *node) {
    const g8_id id = node->outputs[0];
    g8_node *consumer = pass->uses[id].count == 1 ? pass->uses[id].consumer : NULL;
    return consumer && consumer->op && consumer->guard == node->guard ? consumer : NULL;
}

bool g8_is_number(const g8_graph *graph, g8_id id, float *number) {
    const g8_tensor *constant = g8_constant(graph, id);
    if (!constant || constant->dtype != G8_FLOAT32 || g8_elements(constant) != 1)
        return false;
    *number = *(const float *)constant->data;
    return true;
}

g8_status g8_rewrite(g8_pass *pass, g8_node *node, const g8_op *op, const g8_id *inputs,
                     size_t count) {
    g8_id *copy = g8_arena_copy(&pass->graph->arena, inputs, count, sizeof *inputs, pass->error);
    if (!copy)
        return G8_ERROR_MEMORY;
    node->op = op;
    node->inputs = copy;
    node->input_count = count;
    node->attributes = (g8_attributes){0};
    return G8_OK;
}

g8_status g8_set_ints(g8_pass *pass, g8_node *node, const char *name, const int64_t *values,
                      size_t count) {
    return g8_graph_set_attribute(pass->graph, node, &(g8_attribute){name, G8_INTS, count, values},
                                  pass->error);
}
