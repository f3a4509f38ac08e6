#include "graph/passes/writer.h"

#include <string.h>

g8_writer g8_start_writing(g8_graph *graph, size_t position, g8_error *error) {
    return (g8_writer){graph, position, graph->nodes[position].name, G8_NONE, G8_OK, error};
}

g8_id g8_write_constant(g8_writer *writer, const g8_tensor *tensor) {
    g8_id id = G8_NONE;
    if (writer->status == G8_OK)
        writer->status =
            g8_graph_add_constant(writer->graph, writer->name, tensor, &id, writer->error);
    return id;
}

g8_id g8_write_integers(g8_writer *writer, const int64_t *values, size_t count) {
    return g8_write_constant(writer, &(g8_tensor){G8_INT64, 1, {count}, (void *)values});
}

g8_id g8_write_node(g8_writer *writer, const char *op, const g8_id *inputs, size_t input_count,
                    g8_attributes attributes) {
    g8_graph *graph = writer->graph;
    g8_id output = G8_NONE;
    if (writer->status == G8_OK)
        writer->status = g8_graph_add_value(graph, writer->name, &output, writer->error);
    const g8_node node = {.op = g8_find_op(op),
                          .name = writer->name,
                          .inputs = (g8_id *)inputs,
                          .input_count = input_count,
                          .outputs = &output,
                          .output_count = 1,
                          .attributes = attributes,
                          .guard = graph->nodes[writer->position].guard};
    if (writer->status == G8_OK)
        writer->status = g8_graph_insert_node(graph, writer->position, &node, writer->error);
    if (writer->status == G8_OK)
        writer->position++;
    writer->last = output;
    return output;
}

g8_id g8_write_einsum(g8_writer *writer, const g8_equation *equation, const g8_id *operands) {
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
        return g8_write_node(writer, "Transpose", operands, 1, (g8_attributes){&perm, 1});
    }
    const g8_equation_text printed = g8_print_equation(equation);
    const g8_attribute text = {"equation", G8_TEXT, strlen(printed.text), printed.text};
    return g8_write_node(writer, "Einsum", operands, equation->count, (g8_attributes){&text, 1});
}

g8_status g8_finish_writing(g8_writer *writer, g8_id result, g8_id output) {
    if (result != writer->last)
        g8_write_node(writer, "Identity", &result, 1, (g8_attributes){0});
    G8_TRY(writer->status);
    g8_node *nodes = writer->graph->nodes;
    nodes[writer->position - 1].outputs[0] = output;
    nodes[writer->position].op = NULL;
    return G8_OK;
}
