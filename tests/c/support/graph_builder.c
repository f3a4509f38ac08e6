#include "graph_builder.h"

g8_graph *built_graph;

int start_graph(void **state) {
    (void)state;
    const g8_memory memory = g8_memory_from(NULL);
    return g8_graph_create(&memory, &built_graph, NULL) != G8_OK;
}

int free_graph(void **state) {
    (void)state;
    g8_graph_free(built_graph);
    return 0;
}

static void add_port(g8_port_kind kind, g8_port port, g8_id value) {
    const g8_binding binding = {.port = port, .value = value, .next = G8_NONE, .initial = G8_NONE};
    assert_int_equal(g8_graph_add_port(built_graph, kind, &binding, NULL), G8_OK);
}

static g8_id new_value(void) {
    g8_id id;
    assert_int_equal(g8_graph_add_value(built_graph, "", &id, NULL), G8_OK);
    return id;
}

g8_id add_input(int64_t batch) {
    const g8_id id = new_value();
    add_port(G8_INPUT,
             (g8_port){.name = "x", .dtype = G8_FLOAT32, .rank = 3, .shape = {batch, 6, 4}}, id);
    return id;
}

g8_id add_constant(g8_tensor tensor) {
    g8_id id;
    assert_int_equal(g8_graph_add_constant(built_graph, "", &tensor, &id, NULL), G8_OK);
    return id;
}

g8_id add_number(float value) {
    return add_constant((g8_tensor){.dtype = G8_FLOAT32, .data = &value});
}

g8_id add_integer(int64_t value) {
    return add_constant((g8_tensor){G8_INT64, 1, {1}, &value});
}

g8_id add_node(const char *op, g8_id *inputs, size_t count) {
    g8_id output = new_value();
    const g8_node node = {.op = g8_find_op(op),
                          .name = op,
                          .inputs = inputs,
                          .input_count = count,
                          .outputs = &output,
                          .output_count = 1,
                          .guard = G8_NONE};
    assert_int_equal(g8_graph_insert_node(built_graph, built_graph->node_count, &node, NULL),
                     G8_OK);
    return output;
}

g8_id add_attribute(g8_id made, g8_attribute attribute) {
    assert_int_equal(g8_graph_set_attribute(built_graph,
                                            &built_graph->nodes[built_graph->node_count - 1],
                                            &attribute, NULL),
                     G8_OK);
    return made;
}

g8_id add_ints(g8_id made, const char *name, const int64_t *values, size_t count) {
    return add_attribute(made, (g8_attribute){name, G8_INTS, count, values});
}

void finish_graph(g8_id result) {
    add_port(G8_OUTPUT, (g8_port){.name = "y", .dtype = G8_FLOAT32, .rank = G8_ANY_RANK}, result);
    assert_int_equal(g8_graph_validate(built_graph, NULL), G8_OK);
}
