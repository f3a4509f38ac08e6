/* Each value is compared between the two inferences. A known one is checked element by element. One
 * that depends on the data must be joined along one axis, and come from a node that keeps that
 * axis (ops/axes.h). */
#include "graph/batching.h"

#include <string.h>

#include "graph/loops.h"

/* What a value may be other than joined along an axis. */
#define SAME (SIZE_MAX - 1)  /* absent in both, or equal in both */
#define SIZES (SIZE_MAX - 2) /* known, and depends on the number of streams */
#define MIXED SIZE_MAX

typedef struct comparison {
    const g8_inference *alone, *joined;
    size_t count;
    bool *shared; /* by value: not known, but no stream's data reaches it; a loop's step is one */
} comparison;

size_t g8_joined_axis(const g8_tensor *alone, const g8_tensor *joined, size_t count) {
    size_t found = SIZE_MAX;
    if (alone->dtype != joined->dtype || alone->rank != joined->rank)
        return SIZE_MAX;
    for (size_t axis = 0; axis < alone->rank; axis++) {
        if (alone->shape[axis] == joined->shape[axis])
            continue;
        if (found != SIZE_MAX || g8_mul(alone->shape[axis], count) != joined->shape[axis])
            return SIZE_MAX;
        found = axis;
    }
    return found;
}

static bool repeats_along(const g8_tensor *alone, const g8_tensor *joined, size_t axis,
                          size_t count) {
    if (!g8_elements(alone) || alone->dtype == G8_INT4)
        return !g8_elements(alone);
    const size_t outer = g8_extent(alone, 0, axis), bytes = g8_bytes(alone) / outer;
    for (size_t i = 0; i < outer * count; i++)
        if (memcmp((const char *)joined->data + i * bytes,
                   (const char *)alone->data + i / count * bytes, bytes) != 0)
            return false;
    return true;
}

static size_t axis_of(const comparison *c, g8_id id) {
    if (id == G8_NONE)
        return SAME;
    const g8_knowledge knowledge = c->alone->facts[id].knowledge;
    const g8_tensor *alone = &c->alone->facts[id].tensor, *joined = &c->joined->facts[id].tensor;
    if (knowledge != c->joined->facts[id].knowledge || knowledge == G8_UNKNOWN)
        return MIXED;
    if (knowledge == G8_ABSENT || (knowledge == G8_SHAPED && c->shared[id]))
        return SAME;
    const size_t axis = g8_joined_axis(alone, joined, c->count);
    if (knowledge == G8_SHAPED)
        return axis;
    if (axis != SIZE_MAX)
        return repeats_along(alone, joined, axis, c->count) ? axis : SIZES;
    const bool equal =
        alone->dtype == joined->dtype && g8_same_shape(alone, joined) &&
        (alone->data == joined->data || !memcmp(alone->data, joined->data, g8_bytes(alone)));
    return equal ? SAME : SIZES;
}

/* Whether an input, which is joined along `axis`, arrives on the output's joined axis. */
static bool reaches_joined_axis(const comparison *c, const g8_node *node, size_t input, size_t axis,
                                size_t output) {
    const g8_fact *facts = c->alone->facts;
    const size_t wanted = axis_of(c, node->outputs[output]);
    const g8_axis_use use = g8_axis_use_of(c->joined, node, input, axis, output);
    if (use.kind == G8_AXIS_RESHAPED)
        return g8_extent(&facts[node->inputs[input]].tensor, 0, axis) ==
               g8_extent(&facts[node->outputs[output]].tensor, 0, wanted);
    if (use.kind != G8_AXIS_KEPT)
        return use.kind == G8_AXIS_IGNORED;
    return use.axis == wanted &&
           g8_axis_use_of(c->alone, node, input, axis, output).kind == G8_AXIS_KEPT;
}

static bool output_keeps_rows_apart(const comparison *c, const g8_node *node, size_t output) {
    for (size_t i = 0; i < node->input_count; i++) {
        const size_t axis = axis_of(c, node->inputs[i]);
        if (axis == SAME || (i < 64 && (node->op->shape_inputs & G8_BIT(i))))
            continue;
        if (axis >= SIZES || !reaches_joined_axis(c, node, i, axis, output))
            return false;
    }
    return true;
}

static bool are_same(const comparison *c, const g8_id *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (axis_of(c, ids[i]) != SAME)
            return false;
    return true;
}

/* All streams must take the same steps, and each carried value must stay joined as it was. */
static bool loop_keeps_rows_apart(const comparison *c, const g8_node *node) {
    const bool begins = g8_begins_loop(node->op);
    if (!are_same(c, node->inputs, begins ? G8_BEGIN_INITIAL : G8_END_CURRENT))
        return false;
    for (size_t i = 0; !begins && i < g8_carried_count(node->attributes); i++)
        if (axis_of(c, node->inputs[G8_END_CURRENT + i]) !=
            axis_of(c, g8_loop_source(node, G8_END_FINAL + i)))
            return false;
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_id id = node->outputs[i];
        c->shared[id] = axis_of(c, g8_loop_source(node, i)) == SAME;
        if (!c->shared[id] && (axis_of(c, id) == MIXED || !output_keeps_rows_apart(c, node, i)))
            return false;
    }
    return true;
}

static bool node_keeps_rows_apart(const comparison *c, const g8_node *node) {
    if (g8_bounds_loop(node->op))
        return loop_keeps_rows_apart(c, node);
    const bool shared = are_same(c, node->inputs, node->input_count);
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_id id = node->outputs[i];
        c->shared[id] = shared;
        if (axis_of(c, id) == MIXED ||
            (c->alone->facts[id].knowledge == G8_SHAPED && !output_keeps_rows_apart(c, node, i)))
            return false;
    }
    return true;
}

static bool ports_are_joined(const comparison *c) {
    const g8_graph *graph = c->alone->graph;
    for (size_t kind = G8_INPUT; kind <= G8_STATE; kind++) {
        for (size_t i = 0; i < graph->port_count[kind]; i++) {
            const g8_binding *binding = &graph->ports[kind][i];
            const bool left_out =
                kind == G8_INPUT && c->alone->facts[binding->value].knowledge == G8_ABSENT;
            if (left_out ? axis_of(c, binding->value) != SAME : axis_of(c, binding->value) >= SIZES)
                return false;
            if (kind == G8_STATE && axis_of(c, binding->next) >= SIZES)
                return false;
        }
    }
    return true;
}

g8_status g8_keeps_rows_apart(const g8_inference *alone, const g8_inference *joined, size_t count,
                              bool *apart, g8_error *error) {
    const comparison c = {
        alone, joined, count,
        g8_arena_take(joined->arena, alone->graph->value_count, sizeof(bool), error)};
    if (!c.shared)
        return G8_ERROR_MEMORY;
    *apart = ports_are_joined(&c);
    for (size_t n = 0; *apart && n < alone->graph->node_count; n++)
        *apart = node_keeps_rows_apart(&c, &alone->graph->nodes[n]);
    return G8_OK;
}
