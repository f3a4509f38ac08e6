/* Which graphs keep the rows of a batch apart. Most of those that do not still have an output with
 * one row for each row of the input. */
#include <string.h>

#include "graph/batching.h"
#include "kernels/dispatch.h"
#include "support/graph_builder.h"

enum { STREAMS = 3, ROWS = 2 };

static g8_id x;

static g8_inference infer_for(size_t batch, g8_arena *arena) {
    g8_error error;
    g8_inference inference = {.graph = built_graph, .kernels = &g8_scalar_kernels, .arena = arena};
    assert_int_equal(g8_inference_start(&inference, &error), G8_OK);
    inference.facts[x] = (g8_fact){G8_SHAPED, {G8_FLOAT32, 3, {batch, 6, 4}, NULL}};
    if (g8_infer(&inference, &error) != G8_OK)
        fail_msg("%s", error.message);
    return inference;
}

static void start(void) {
    assert_int_equal(start_graph(NULL), 0);
    x = add_input(G8_FREE);
}

static bool is_apart(g8_id result) {
    finish_graph(result);
    g8_arena arena = {.memory = built_graph->arena.memory};
    const g8_inference alone = infer_for(ROWS, &arena),
                       joined = infer_for((size_t)STREAMS * ROWS, &arena);
    bool apart = false;
    assert_int_equal(g8_keeps_rows_apart(&alone, &joined, STREAMS, &apart, NULL), G8_OK);
    g8_arena_free(&arena);
    free_graph(NULL);
    return apart;
}

#define APART(result) (start(), is_apart(result))
#define AT add_integer

static g8_id along(int64_t axis, g8_id made) {
    return add_ints(made, "axis", &axis, 1);
}

static g8_id einsum(const char *equation, g8_id a, g8_id b) {
    return add_attribute(NODE("Einsum", a, b),
                         (g8_attribute){"equation", G8_TEXT, strlen(equation), equation});
}

static g8_id zeros(size_t rows, size_t columns) {
    return add_constant((g8_tensor){G8_FLOAT32, 2, {rows, columns}, NULL});
}

static g8_id batch_size(void) {
    return NODE("Gather", NODE("Shape", x), AT(0));
}

static g8_id as_float(g8_id id) {
    return add_ints(NODE("Cast", id), "to", &(int64_t){1}, 1);
}

static g8_id gru(int64_t batch_first) {
    const g8_id y = NODE("GRU", x, G8_NONE, G8_NONE, G8_NONE, zeros(6, 4), G8_NONE, G8_NONE,
                         G8_NONE, G8_NONE, zeros(6, 2));
    return add_ints(y, "batch_first", &batch_first, 1);
}

static g8_id shifted(int64_t axis) {
    return NODE("Pad", x, NODE("Concat", AT(1), AT(-1)), G8_NONE, AT(axis));
}

static void an_operator_along_an_axis_mixes_rows_only_along_the_batch(void **state) {
    (void)state;
    for (int64_t axis = 0; axis < 2; axis++) {
        assert_int_equal(APART(along(axis, NODE("Softmax", x))), axis);
        assert_int_equal(APART(along(axis, NODE("Concat", x, x))), axis);
        assert_int_equal(APART(along(axis, NODE("LayerNormalization", x, add_number(1)))), axis);
        assert_int_equal(APART(NODE("CumSum", x, AT(axis - 3))), axis);
        assert_int_equal(APART(NODE("Slice", x, AT(-1), AT(INT64_MIN), AT(axis), AT(-1))), axis);
        assert_int_equal(APART(NODE("Sub", x, NODE("ReduceMean", x, AT(axis)))), axis);
        assert_int_equal(APART(NODE("Tile", x, NODE("Concat", AT(2 - axis), AT(1 + axis), AT(1)))),
                         axis);
        assert_int_equal(APART(shifted(axis)), axis);
        assert_int_equal(APART(gru(axis)), axis);
    }
}

static void the_batch_may_move_but_not_interleave(void **state) {
    (void)state;
    assert_true(APART(NODE("Reshape", x, AT(-1))));
    assert_true(APART(NODE("Reshape", x, NODE("Concat", batch_size(), AT(-1)))));
    assert_true(APART(NODE("Unsqueeze", NODE("Transpose", x), AT(1))));
    assert_false(APART(NODE("Reshape", x, NODE("Concat", AT(-1), batch_size()))));
    assert_false(APART(NODE("Reshape", NODE("Transpose", x), AT(-1))));
}

static void a_value_may_have_the_batchs_shape_but_not_depend_on_its_size(void **state) {
    (void)state;
    assert_true(APART(NODE("Add", x, NODE("Expand", zeros(6, 4), NODE("Shape", x)))));
    assert_false(APART(NODE("Div", x, as_float(batch_size()))));
    assert_false(APART(
        NODE("Add", NODE("Transpose", x), as_float(NODE("Range", AT(0), batch_size(), AT(1))))));
    assert_false(APART(NODE("Gather", x, NODE("Expand", AT(0), batch_size()))));
}

static void a_product_must_not_sum_over_the_batch(void **state) {
    (void)state;
    assert_true(APART(NODE("MatMul", x, zeros(4, 5))));
    assert_true(APART(einsum("bij,bkj->bik", x, x)));
    assert_false(APART(einsum("bij,cij->bi", x, x)));
    assert_false(APART(einsum("bij,cij->bc", x, x)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_along_an_axis_mixes_rows_only_along_the_batch),
        cmocka_unit_test(the_batch_may_move_but_not_interleave),
        cmocka_unit_test(a_value_may_have_the_batchs_shape_but_not_depend_on_its_size),
        cmocka_unit_test(a_product_must_not_sum_over_the_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
