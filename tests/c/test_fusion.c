/* Which nodes are left to run after g8_fuse. tests/python/operators checks the bits. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "graph/passes.h"

static g8_graph *graph;
static g8_error error;

static int create_graph(void **state) {
    (void)state;
    const g8_memory memory = g8_memory_from(NULL);
    return g8_graph_create(&memory, &graph, &error) != G8_OK;
}

static int free_graph(void **state) {
    (void)state;
    g8_graph_free(graph);
    return 0;
}

static void add_port(g8_port_kind kind, g8_port port, g8_id value) {
    const g8_binding binding = {.port = port, .value = value, .next = G8_NONE, .initial = G8_NONE};
    assert_int_equal(g8_graph_add_port(graph, kind, &binding, &error), G8_OK);
}

static g8_id new_value(void) {
    g8_id id;
    assert_int_equal(g8_graph_add_value(graph, "", &id, &error), G8_OK);
    return id;
}

/* Of shape (batch, 6, 4). */
static g8_id input(int64_t batch) {
    const g8_id id = new_value();
    add_port(G8_INPUT,
             (g8_port){.name = "x", .dtype = G8_FLOAT32, .rank = 3, .shape = {batch, 6, 4}}, id);
    return id;
}

static g8_id constant(g8_tensor tensor) {
    g8_id id;
    assert_int_equal(g8_graph_add_constant(graph, "", &tensor, &id, &error), G8_OK);
    return id;
}

static g8_id number(float value) {
    return constant((g8_tensor){.dtype = G8_FLOAT32, .data = &value});
}

static g8_id integer(int64_t value) {
    return constant((g8_tensor){G8_INT64, 1, {1}, &value});
}

static g8_id add_node(const char *op, g8_id *inputs, size_t count) {
    g8_id output = new_value();
    const g8_node node = {.op = g8_find_op(op),
                          .name = op,
                          .inputs = inputs,
                          .input_count = count,
                          .outputs = &output,
                          .output_count = 1,
                          .guard = G8_NONE};
    assert_int_equal(g8_graph_insert_node(graph, graph->node_count, &node, &error), G8_OK);
    return output;
}

#define NODE(op, ...)                                                                              \
    add_node(op, (g8_id[]){__VA_ARGS__}, sizeof((g8_id[]){__VA_ARGS__}) / sizeof(g8_id))

static g8_id swap_last_axes(g8_id x) {
    const g8_id y = NODE("Transpose", x);
    const g8_attribute perm = {"perm", G8_INTS, 3, (int64_t[]){0, 2, 1}};
    assert_int_equal(
        g8_graph_set_attribute(graph, &graph->nodes[graph->node_count - 1], &perm, &error), G8_OK);
    return y;
}

static void assert_fuses_to(g8_id result, const char *expected) {
    add_port(G8_OUTPUT, (g8_port){.name = "y", .dtype = G8_FLOAT32, .rank = G8_ANY_RANK}, result);
    assert_int_equal(g8_graph_validate(graph, &error), G8_OK);
    assert_int_equal(g8_fuse(graph, &error), G8_OK);
    char names[256] = "";
    for (size_t n = 0; n < graph->node_count; n++)
        snprintf(names + strlen(names), sizeof names - strlen(names), n ? " %s" : "%s",
                 graph->nodes[n].op->name);
    assert_string_equal(names, expected);
}

static void a_convolution_takes_in_its_norm_activation_and_transposes(void **state) {
    (void)state;
    const g8_id weight = constant((g8_tensor){G8_FLOAT32, 3, {5, 3, 4}, NULL});
    const g8_id zeros = constant((g8_tensor){G8_FLOAT32, 1, {5}, NULL});
    const g8_id y = NODE("Conv", swap_last_axes(input(G8_FREE)), weight);
    assert_fuses_to(
        swap_last_axes(NODE("Relu", NODE("BatchNormalization", y, zeros, zeros, zeros, zeros))),
        "Conv");
}

static void moving_nodes_become_one_copy(void **state) {
    (void)state;
    const g8_id x = swap_last_axes(input(2));
    const g8_id last = NODE("Slice", x, integer(1), integer(2));
    assert_fuses_to(
        NODE("ScatterND", NODE("Concat", last, x), NODE("Unsqueeze", integer(2), integer(0)), last),
        "Rearrange");
}

static void moves_that_cancel_leave_nothing(void **state) {
    (void)state;
    const g8_id x = input(2);
    const g8_id first = NODE("Gather", swap_last_axes(x), integer(0));
    const g8_id second = NODE("Gather", swap_last_axes(x), integer(1));
    assert_fuses_to(NODE("Neg", swap_last_axes(NODE("Concat", first, second))), "Neg");
}

static void a_spelled_out_layer_norm_becomes_two_nodes(void **state) {
    (void)state;
    const g8_id x = input(G8_FREE), last = integer(-1);
    const g8_id centred = NODE("Sub", x, NODE("ReduceMean", x, last));
    const g8_id variance = NODE("ReduceMean", NODE("Pow", centred, number(2.0f)), last);
    const g8_id y = NODE("Div", centred, NODE("Sqrt", NODE("Add", variance, number(1e-5f))));
    assert_fuses_to(NODE("Tanh", NODE("Add", NODE("Mul", y, number(3.0f)), x)),
                    "Standardize Arithmetic");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, create_graph, free_graph)
    const struct CMUnitTest tests[] = {
        TEST(a_convolution_takes_in_its_norm_activation_and_transposes),
        TEST(moving_nodes_become_one_copy),
        TEST(moves_that_cancel_leave_nothing),
        TEST(a_spelled_out_layer_norm_becomes_two_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
