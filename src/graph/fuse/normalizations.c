/* Recognises sums of squares, and normalizations that are written as separate operators. */
#include "graph/fuse/passes.h"
#include "ops/reduction/reduce.h"

/* The value of which `id` is the square, or G8_NONE. */
static g8_id squared_value(const g8_pass *pass, g8_id id, const g8_node *user) {
    const g8_node *producer = g8_producer(pass, id, user);
    float exponent;
    if (g8_node_is(producer, "Mul") && producer->inputs[0] == producer->inputs[1])
        return producer->inputs[0];
    if (g8_node_is(producer, "Pow") && g8_is_number(pass->graph, producer->inputs[1], &exponent) &&
        exponent == 2.0f && !g8_constant(pass->graph, producer->inputs[1])->rank)
        return producer->inputs[0];
    return G8_NONE;
}

/* How many of the last axes a mean that keeps its axes is taken over; 0 for any other mean. */
static size_t trailing_axes(const g8_pass *pass, const g8_node *mean) {
    const g8_tensor *axes = g8_constant(pass->graph, g8_node_input(mean, 1));
    const g8_tensor *x = g8_shape_of(pass, mean->inputs[0]);
    if (!axes || (axes->dtype != G8_INT64 && axes->dtype != G8_INT32) ||
        !g8_int_attribute(mean->attributes, "keepdims", 1))
        return 0;
    unsigned mask = 0;
    for (size_t i = 0; i < g8_elements(axes); i++) {
        int64_t axis = g8_integer_at(axes, i);
        axis -= x && axis >= 0 ? (int64_t)x->rank : 0;
        if (axis >= 0 || axis < -G8_MAX_RANK)
            return 0;
        mask |= 1U << (-1 - axis);
    }
    return mask & (mask + 1) ? 0 : (size_t)__builtin_popcount(mask);
}

/* (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), or the same without the centring. */
static g8_status fuse_normalization(g8_pass *pass, g8_node *division) {
    const g8_node *root = g8_producer(pass, division->inputs[1], division);
    const g8_node *sum = g8_node_is(root, "Sqrt") ? g8_producer(pass, root->inputs[0], root) : NULL;
    float epsilon;
    if (!g8_node_is(sum, "Add") || !g8_is_number(pass->graph, sum->inputs[1], &epsilon))
        return G8_OK;
    const g8_node *variance = g8_producer(pass, sum->inputs[0], sum);
    g8_id x = division->inputs[0];
    if (!variance || variance->op != &g8_mean_square_op || variance->inputs[0] != x)
        return G8_OK;
    const size_t axes = trailing_axes(pass, variance);
    const g8_tensor *shape = g8_shape_of(pass, x);
    if (!axes || g8_constant(pass->graph, sum->inputs[1])->rank > (shape ? shape->rank : axes))
        return G8_OK;

    const g8_node *difference = g8_producer(pass, x, division);
    const g8_node *mean =
        g8_node_is(difference, "Sub") ? g8_producer(pass, difference->inputs[1], difference) : NULL;
    const bool centres = g8_node_is(mean, "ReduceMean") &&
                         mean->inputs[0] == difference->inputs[0] &&
                         trailing_axes(pass, mean) == axes;
    x = centres ? mean->inputs[0] : x;
    G8_TRY(g8_rewrite(pass, division, &g8_standardize_ops[!centres], &x, 1));
    G8_TRY(g8_set_ints(pass, division, "axis", &(int64_t){-(int64_t)axes}, 1));
    return g8_graph_set_attribute(pass->graph, division,
                                  &(g8_attribute){"epsilon", G8_FLOATS, 1, &epsilon}, pass->error);
}

static bool reduces(const g8_op *op) {
    return op->prepare == g8_mean_square_op.prepare;
}

g8_status g8_fuse_normalizations(g8_pass *pass) {
    if (!g8_count_nodes(pass->graph, reduces))
        return G8_OK;
    const bool *floats = g8_find_floats(pass);
    if (!floats)
        return G8_ERROR_MEMORY;
    for (size_t n = 0; n < pass->graph->node_count; n++) {
        g8_node *node = &pass->graph->nodes[n];
        const bool averages = g8_node_is(node, "ReduceMean");
        const g8_id root = averages || g8_node_is(node, "ReduceSum")
                               ? squared_value(pass, node->inputs[0], node)
                               : G8_NONE;
        if (root != G8_NONE && floats[root]) {
            node->op = averages ? &g8_mean_square_op : g8_find_op("ReduceSumSquare");
            node->inputs[0] = root;
        } else if (g8_node_is(node, "Div")) {
            G8_TRY(fuse_normalization(pass, node));
        }
    }
    return G8_OK;
}
