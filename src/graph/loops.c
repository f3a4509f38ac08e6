#include "graph/loops.h"

size_t g8_other_end(const g8_graph *graph, size_t index) {
    const g8_op *own = graph->nodes[index].op;
    for (size_t open = 1; open;) {
        index = g8_begins_loop(own) ? index + 1 : index - 1;
        if (graph->nodes[index].op == own)
            open++;
        else if (g8_bounds_loop(graph->nodes[index].op))
            open--;
    }
    return index;
}

g8_id g8_loop_source(const g8_node *node, size_t output) {
    if (g8_begins_loop(node->op))
        return output < G8_BEGIN_CURRENT
                   ? G8_NONE
                   : node->inputs[G8_BEGIN_INITIAL + output - G8_BEGIN_CURRENT];
    const size_t first_next = G8_END_CURRENT + g8_carried_count(node->attributes);
    return output < G8_END_FINAL ? G8_NONE : node->inputs[first_next + output - G8_END_FINAL];
}

typedef struct scope {
    const g8_node *begin; /* of the innermost loop that makes the value; NULL outside all */
    uint8_t depth;        /* how many loops lie round that one */
    uint8_t varies;       /* a bit for the depth of each loop whose steps change the value */
} scope;

typedef struct checker {
    const g8_graph *graph;
    scope *scopes; /* by value */
    const g8_node *open[G8_MAX_LOOP_DEPTH];
    size_t depth;
    g8_error *error;
} checker;

static g8_status check_read(const checker *check, g8_id id, bool decides_plan) {
    if (id == G8_NONE)
        return G8_OK;
    const scope *made = &check->scopes[id];
    const char *name = check->graph->values[id].name;
    if (made->begin && (made->depth >= check->depth || check->open[made->depth] != made->begin))
        return g8_fail(check->error, G8_ERROR_MODEL,
                       "value '%s' is read outside the loop that makes it", name);
    if (decides_plan && made->varies)
        return g8_fail(check->error, G8_ERROR_UNSUPPORTED,
                       "value '%s' changes from step to step of a loop, so it cannot decide a "
                       "shape, a branch or a layer's weights",
                       name);
    return G8_OK;
}

static g8_status open_loop(checker *check, const g8_node *begin) {
    if (check->depth == G8_MAX_LOOP_DEPTH)
        return g8_fail(check->error, G8_ERROR_LIMIT, "loops nest at most %d deep",
                       G8_MAX_LOOP_DEPTH);
    const size_t parts = begin->output_count - G8_BEGIN_CURRENT;
    if (begin->input_count != G8_BEGIN_INITIAL + parts ||
        g8_carried_count(begin->attributes) > parts)
        return g8_fail(check->error, G8_ERROR_MODEL,
                       "it needs an input and an output for each carried value and sequence");
    check->open[check->depth++] = begin;
    return G8_OK;
}

static bool ends_match(const g8_node *begin, const g8_node *end) {
    const size_t carried = g8_carried_count(begin->attributes);
    const size_t parts = end->output_count - G8_END_FINAL;
    bool match = g8_carried_count(end->attributes) == carried && carried <= parts &&
                 end->input_count == G8_END_CURRENT + carried + parts &&
                 end->guard == begin->guard &&
                 end->inputs[G8_END_STEPS] == begin->outputs[G8_BEGIN_STEPS] &&
                 end->inputs[G8_END_STEP] == begin->outputs[G8_BEGIN_STEP];
    for (size_t i = 0; match && i < carried; i++)
        match = end->inputs[G8_END_CURRENT + i] == begin->outputs[G8_BEGIN_CURRENT + i];
    return match;
}

static g8_status close_loop(checker *check, const g8_node *end) {
    if (!check->depth || !ends_match(check->open[check->depth - 1], end))
        return g8_fail(check->error, G8_ERROR_MODEL, "it does not match the LoopBegin before it");
    check->depth--;
    return G8_OK;
}

static g8_status check_node(checker *check, const g8_node *node) {
    unsigned varies = 0;
    G8_TRY(check_read(check, node->guard, true));
    for (size_t i = 0; i < node->input_count; i++) {
        G8_TRY(check_read(check, node->inputs[i], g8_is_value_input(node->op, i)));
        if (node->inputs[i] != G8_NONE && !node->op->reads_shapes_only)
            varies |= check->scopes[node->inputs[i]].varies;
    }
    if (g8_begins_loop(node->op)) {
        varies |= 1U << check->depth;
        G8_TRY(open_loop(check, node));
    } else if (g8_ends_loop(node->op)) {
        G8_TRY(close_loop(check, node));
        varies &= ~(1U << check->depth);
    }
    for (size_t i = 0; check->depth && i < node->output_count; i++)
        check->scopes[node->outputs[i]] =
            (scope){check->open[check->depth - 1], (uint8_t)(check->depth - 1), (uint8_t)varies};
    return G8_OK;
}

static g8_status check_graph(checker *check) {
    const g8_graph *graph = check->graph;
    for (const g8_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const g8_status status = check_node(check, node);
        if (status != G8_OK) {
            g8_locate_node(check->error, node);
            return status;
        }
    }
    if (check->depth)
        return g8_fail(check->error, G8_ERROR_MODEL, "loop '%s' has no end", check->open[0]->name);
    for (size_t i = 0; i < g8_result_count(graph); i++)
        G8_TRY(check_read(check, g8_result(graph, i), false));
    return G8_OK;
}

static bool has_loop(const g8_graph *graph) {
    for (size_t n = 0; n < graph->node_count; n++)
        if (g8_bounds_loop(graph->nodes[n].op))
            return true;
    return false;
}

g8_status g8_check_loops(const g8_graph *graph, g8_error *error) {
    if (!has_loop(graph))
        return G8_OK;
    const g8_memory *memory = &graph->arena.memory;
    checker check = {.graph = graph,
                     .scopes = g8_allocate_zeros(memory, graph->value_count, sizeof(scope), error),
                     .error = error};
    if (!check.scopes)
        return G8_ERROR_MEMORY;
    const g8_status status = check_graph(&check);
    g8_release(memory, check.scopes);
    return status;
}
