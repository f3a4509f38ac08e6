#include "sketch.h"

g8_graph *sketch;

int start_sketch(void **state) {
    (void)state;
    const g8_memory memory = g8_memory_from(NULL);
    return g8_graph_create(&memory, &sketch, NULL) != G8_OK;
}

int free_sketch(void **state) {
    (void)state;
    g8_graph_free(sketch);
    return 0;
}

static void add_port(g8_port_kind kind, g8_port port, g8_id value) {
    const g8_binding binding = {.port = port, .value = value, .next = G8_NONE, .initial = G8_NONE};
    assert_int_equal(g8_graph_add_port(sketch, kind, &binding, NULL), G8_OK);
}

static g8_id new_value(void) {
    g8_id id;
    assert_int_equal(g8_graph_add_value(sketch, "", &id, NULL), G8_OK);
    return id;
}

g8_id sketch_input(int64_t batch) {
    const g8_id id = new_value();
    add_port(G8_INPUT,
             (g8_port){.name = "x", .dtype = G8_FLOAT32, .rank = 3, .shape = {batch, 6, 4}}, id);
    return id;
}

g8_id sketch_constant(g8_tensor tensor) {
    g8_id id;
    assert_int_equal(g8_graph_add_constant(sketch, "", &tensor, &id, NULL), G8_OK);
    return id;
}

g8_id sketch_number(float value) {
    return sketch_constant((g8_tensor){.dtype = G8_FLOAT32, .data = &value});
}

g8_id sketch_integer(int64_t value) {
    return sketch_constant((g8_tensor){G8_INT64, 1, {1}, &value});
}

g8_id sketch_node(const char *op, g8_id *inputs, size_t count) {
    g8_id output = new_value();
    const g8_node node = {.op = g8_find_op(op),
                          .name = op,
                          .inputs = inputs,
                          .input_count = count,
                          .outputs = &output,
                          .output_count = 1,
                          .guard = G8_NONE};
    assert_int_equal(g8_graph_insert_node(sketch, sketch->node_count, &node, NULL), G8_OK);
    return output;
}

g8_id sketch_attribute(g8_id made, g8_attribute attribute) {
    assert_int_equal(
        g8_graph_set_attribute(sketch, &sketch->nodes[sketch->node_count - 1], &attribute, NULL),
        G8_OK);
    return made;
}

g8_id sketch_ints(g8_id made, const char *name, const int64_t *values, size_t count) {
    return sketch_attribute(made, (g8_attribute){name, G8_INTS, count, values});
}

void finish_sketch(g8_id result) {
    add_port(G8_OUTPUT, (g8_port){.name = "y", .dtype = G8_FLOAT32, .rank = G8_ANY_RANK}, result);
    assert_int_equal(g8_graph_validate(sketch, NULL), G8_OK);
}
