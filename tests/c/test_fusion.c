/* Which nodes are left to run after g8_fuse. tests/python/operators checks the bits. */
#include <stdio.h>
#include <string.h>

#include "graph/fuse/fuse.h"
#include "support/graph_builder.h"

static g8_id swap_last_axes(g8_id x) {
    return add_ints(NODE("Transpose", x), "perm", (int64_t[]){0, 2, 1}, 3);
}

static void assert_fuses_to(g8_id result, const char *expected) {
    finish_graph(result);
    assert_int_equal(g8_fuse(built_graph, NULL), G8_OK);
    char names[256] = "";
    for (size_t n = 0; n < built_graph->node_count; n++)
        snprintf(names + strlen(names), sizeof names - strlen(names), n ? " %s" : "%s",
                 built_graph->nodes[n].op->name);
    assert_string_equal(names, expected);
}

static void a_convolution_takes_in_its_norm_activation_and_transposes(void **state) {
    (void)state;
    const g8_id weight = add_constant((g8_tensor){G8_FLOAT32, 3, {5, 3, 4}, NULL});
    const g8_id zeros = add_constant((g8_tensor){G8_FLOAT32, 1, {5}, NULL});
    const g8_id y = NODE("Conv", swap_last_axes(add_input(G8_FREE)), weight);
    assert_fuses_to(
        swap_last_axes(NODE("Relu", NODE("BatchNormalization", y, zeros, zeros, zeros, zeros))),
        "Conv");
}

/* Returns how many of the second convolution's two ends have the channels last. */
static int64_t fuse_residual_block(size_t channels, const char *expected) {
    const g8_id first = add_constant((g8_tensor){G8_FLOAT32, 3, {channels, 9, 4}, NULL});
    const g8_id second = add_constant((g8_tensor){G8_FLOAT32, 3, {channels, 1, channels}, NULL});
    const g8_id trunk = NODE("Conv", swap_last_axes(add_input(G8_FREE)), first);
    const g8_id sum = NODE("Add", trunk, NODE("Conv", NODE("Tanh", trunk), second));
    assert_fuses_to(swap_last_axes(sum), expected);
    return g8_int_attribute(built_graph->nodes[2].attributes, "channels_last_in", 0) +
           g8_int_attribute(built_graph->nodes[2].attributes, "channels_last_out", 0);
}

static void channels_stay_last_through_a_residual_block(void **state) {
    (void)state;
    assert_int_equal(fuse_residual_block(40, "Conv Tanh Conv Add"), 2);
}

static void channels_stay_first_between_thin_convolutions(void **state) {
    (void)state;
    assert_int_equal(fuse_residual_block(4, "Conv Tanh Conv Add Transpose"), 0);
}

static void moving_nodes_become_one_copy(void **state) {
    (void)state;
    const g8_id x = swap_last_axes(add_input(2));
    const g8_id last = NODE("Slice", x, add_integer(1), add_integer(2));
    assert_fuses_to(NODE("ScatterND", NODE("Concat", last, x),
                         NODE("Unsqueeze", add_integer(2), add_integer(0)), last),
                    "Rearrange");
}

static void moves_that_cancel_leave_nothing(void **state) {
    (void)state;
    const g8_id x = add_input(2);
    const g8_id first = NODE("Gather", swap_last_axes(x), add_integer(0));
    const g8_id second = NODE("Gather", swap_last_axes(x), add_integer(1));
    assert_fuses_to(NODE("Neg", swap_last_axes(NODE("Concat", first, second))), "Neg");
}

static void a_spelled_out_layer_norm_becomes_two_nodes(void **state) {
    (void)state;
    const g8_id x = add_input(G8_FREE), last = add_integer(-1);
    const g8_id centred = NODE("Sub", x, NODE("ReduceMean", x, last));
    const g8_id variance = NODE("ReduceMean", NODE("Pow", centred, add_number(2.0f)), last);
    const g8_id y = NODE("Div", centred, NODE("Sqrt", NODE("Add", variance, add_number(1e-5f))));
    assert_fuses_to(NODE("Tanh", NODE("Add", NODE("Mul", y, add_number(3.0f)), x)),
                    "Standardize Arithmetic");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_convolution_takes_in_its_norm_activation_and_transposes),
        GRAPH_TEST(channels_stay_last_through_a_residual_block),
        GRAPH_TEST(channels_stay_first_between_thin_convolutions),
        GRAPH_TEST(moving_nodes_become_one_copy),
        GRAPH_TEST(moves_that_cancel_leave_nothing),
        GRAPH_TEST(a_spelled_out_layer_norm_becomes_two_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
