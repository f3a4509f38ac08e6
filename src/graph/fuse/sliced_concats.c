/* A Concat that only slices read is never made. Each slice finds, once the shapes are known, which
 * parts it overlaps. Between the two may lie nodes that only check the rank: the slice then does.
 */
#include "graph/fuse/passes.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"

enum { STARTS = 1, ENDS, AXES, STEPS, MOST_PARTS = 16 };

typedef struct rank_range {
    int64_t least, most;
} rank_range;

/* An input that is a constant list of integers; else NULL. */
static const g8_tensor *list_of(const g8_graph *graph, const g8_node *node, size_t input) {
    const g8_tensor *list = g8_constant(graph, g8_node_input(node, input));
    return list && list->rank == 1 && (list->dtype == G8_INT64 || list->dtype == G8_INT32) ? list
                                                                                           : NULL;
}

static bool is_plain_slice(const g8_graph *graph, const g8_node *node) {
    if (!g8_node_is(node, "Slice"))
        return false;
    const g8_tensor *steps = list_of(graph, node, STEPS);
    for (size_t i = 0; steps && i < steps->shape[0]; i++)
        if (g8_integer_at(steps, i) != 1)
            return false;
    return steps || g8_node_input(node, STEPS) == G8_NONE;
}

/* Whether it is `x[:]` along one axis; if so, it narrows the ranks to those that have the axis. */
static bool is_whole_slice(const g8_graph *graph, const g8_node *node, rank_range *ranks) {
    int64_t values[STEPS + 1] = {0};
    for (size_t input = STARTS; input <= STEPS; input++) {
        const g8_tensor *list = list_of(graph, node, input);
        if (list ? list->shape[0] != 1 : g8_node_input(node, input) != G8_NONE)
            return false;
        values[input] = list ? g8_clamp_integer(g8_integer_at(list, 0), -INT32_MAX, INT32_MAX) : 0;
    }
    if (!is_plain_slice(graph, node) || values[STARTS] != 0 || values[ENDS] != INT32_MAX)
        return false;
    const int64_t needed = values[AXES] < 0 ? -values[AXES] : values[AXES] + 1;
    ranks->least = needed > ranks->least ? needed : ranks->least;
    return true;
}

/* Whether it is a Transpose that moves no axis; if so, it narrows the ranks to its own. */
static bool is_idle_transpose(const g8_node *node, rank_range *ranks) {
    size_t count = 0;
    const int64_t *order =
        g8_node_is(node, "Transpose") ? g8_ints_attribute(node->attributes, "perm", &count) : NULL;
    const int64_t rank = (int64_t)count;
    for (int64_t axis = 0; axis < rank; axis++)
        if (order[axis] != axis)
            return false;
    if (rank)
        *ranks = (rank_range){rank > ranks->least ? rank : ranks->least,
                              rank < ranks->most ? rank : ranks->most};
    return rank > 0;
}

static g8_status read_parts(g8_pass *pass, g8_node *slice, const g8_node *concat,
                            rank_range ranks) {
    g8_id inputs[G8_SLICE_INPUTS + MOST_PARTS] = {concat->inputs[0]};
    for (size_t i = STARTS; i <= STEPS; i++)
        inputs[i] = g8_node_input(slice, i);
    for (size_t i = 1; i < concat->input_count; i++)
        inputs[G8_SLICE_INPUTS + i - 1] = concat->inputs[i];
    const int64_t axis = g8_int_attribute(concat->attributes, "axis", 0);
    G8_TRY(g8_rewrite(pass, slice, &g8_concat_slice_op, inputs,
                      G8_SLICE_INPUTS + concat->input_count - 1));
    G8_TRY(g8_set_ints(pass, slice, "ranks", (int64_t[]){ranks.least, ranks.most}, 2));
    return g8_set_ints(pass, slice, "axis", &axis, 1);
}

/* By value: how many of its uses are slices, or lead to nothing else. */
static void count_slicing_uses(const g8_pass *pass, size_t *counts) {
    for (size_t n = pass->graph->node_count; n-- > 0;) {
        const g8_node *node = &pass->graph->nodes[n];
        const bool passes_on = is_idle_transpose(node, &(rank_range){0}) &&
                               counts[node->outputs[0]] == pass->uses[node->outputs[0]].count;
        if ((passes_on || is_plain_slice(pass->graph, node)) &&
            g8_producer(pass, node->inputs[0], node))
            counts[node->inputs[0]]++;
    }
}

g8_status g8_fuse_sliced_concats(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    size_t *counts = g8_arena_take(pass->arena, pass->value_count, sizeof *counts, pass->error);
    if (!counts)
        return G8_ERROR_MEMORY;
    count_slicing_uses(pass, counts);
    for (size_t n = graph->node_count; n-- > 0;) {
        g8_node *slice = &graph->nodes[n];
        if (!is_plain_slice(graph, slice))
            continue;
        rank_range ranks = {0, G8_MAX_RANK};
        const g8_node *source = g8_producer(pass, slice->inputs[0], slice);
        while (source &&
               (is_idle_transpose(source, &ranks) || is_whole_slice(graph, source, &ranks)))
            source = g8_producer(pass, source->inputs[0], slice);
        if (g8_node_is(source, "Concat") && source->input_count <= MOST_PARTS &&
            counts[source->outputs[0]] == pass->uses[source->outputs[0]].count)
            G8_TRY(read_parts(pass, slice, source, ranks));
    }
    return G8_OK;
}
