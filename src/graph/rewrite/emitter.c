#include "graph/rewrite/emitter.h"

#include <string.h>

g8_emitter g8_start_emitting(g8_graph *graph, size_t position, g8_error *error) {
    const g8_node *node = &graph->nodes[position];
    return (g8_emitter){graph, position, node->name, node->guard, G8_NONE, G8_OK, error};
}

g8_id g8_emit_constant(g8_emitter *emitter, const g8_tensor *tensor) {
    g8_id id = G8_NONE;
    if (emitter->status == G8_OK)
        emitter->status =
            g8_graph_add_constant(emitter->graph, emitter->name, tensor, &id, emitter->error);
    return id;
}

g8_id g8_emit_integers(g8_emitter *emitter, const int64_t *values, size_t count) {
    return g8_emit_constant(emitter, &(g8_tensor){G8_INT64, 1, {count}, (void *)values});
}

g8_id g8_emit_node(g8_emitter *emitter, const char *op, const g8_id *inputs, size_t input_count,
                   g8_attributes attributes) {
    g8_graph *graph = emitter->graph;
    g8_id output = G8_NONE;
    if (emitter->status == G8_OK)
        emitter->status = g8_graph_add_value(graph, emitter->name, &output, emitter->error);
    const g8_node node = {.op = g8_find_op(op),
                          .name = emitter->name,
                          .inputs = (g8_id *)inputs,
                          .input_count = input_count,
                          .outputs = &output,
                          .output_count = 1,
                          .attributes = attributes,
                          .guard = emitter->guard};
    if (emitter->status == G8_OK)
        emitter->status = g8_graph_insert_node(graph, emitter->position, &node, emitter->error);
    if (emitter->status == G8_OK)
        emitter->position++;
    emitter->last = output;
    return output;
}

g8_id g8_emit_einsum(g8_emitter *emitter, const g8_equation *equation, const g8_id *operands) {
    const g8_term *from = &equation->operands[0], *to = &equation->output;
    const bool permutes = equation->count == 1 && from->count == to->count &&
                          g8_term_labels(from) == g8_term_labels(to);
    if (permutes && !memcmp(from->labels, to->labels, from->count))
        return operands[0];
    if (permutes && !g8_has_label(g8_term_labels(from), G8_ELLIPSIS)) {
        int64_t order[G8_MAX_RANK];
        for (size_t axis = 0; axis < to->count; axis++)
            order[axis] =
                (const uint8_t *)memchr(from->labels, to->labels[axis], from->count) - from->labels;
        const g8_attribute perm = {"perm", G8_INTS, to->count, order};
        return g8_emit_node(emitter, "Transpose", operands, 1, (g8_attributes){&perm, 1});
    }
    const g8_equation_text printed = g8_print_equation(equation);
    const g8_attribute text = {"equation", G8_TEXT, strlen(printed.text), printed.text};
    return g8_emit_node(emitter, "Einsum", operands, equation->count, (g8_attributes){&text, 1});
}

g8_status g8_finish_emitting(g8_emitter *emitter, g8_id result, g8_id output) {
    if (result != emitter->last)
        g8_emit_node(emitter, "Identity", &result, 1, (g8_attributes){0});
    G8_TRY(emitter->status);
    g8_node *nodes = emitter->graph->nodes;
    nodes[emitter->position - 1].outputs[0] = output;
    nodes[emitter->position].op = NULL;
    return G8_OK;
}
