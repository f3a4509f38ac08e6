/* An Einsum, a MatMul, a Mul, a ReduceSum, a Transpose and an Unsqueeze are each a sum of products
 * of their inputs: an expression. One whose consumers are all expressions can be substituted into
 * them. That is done wherever it lowers the estimated work, and the longer expressions are then
 * written out a pair of factors at a time, so that a large tensor in between is never built. */
#include "graph/rewrite/pass.h"
#include "graph/simplify/expression.h"
#include "graph/simplify/passes.h"
#include "graph/simplify/shape_probe.h"

/* A reordering of products must save this share of the work, since the sizes are guesses. */
static const double LEAST_SAVING = 0.2;

typedef struct link {
    g8_expression *expression; /* NULL if the node is none, or has been substituted */
    bool in_chain;             /* it is an einsum or an outer product, or comes from one */
    bool is_einsum;
    bool changed;
} link;

typedef struct chains {
    g8_graph *graph;
    g8_arena *arena;
    g8_tensor *estimates;   /* by value */
    bool *pinned;           /* by value: something other than an expression needs it */
    link *links;            /* by node */
    const link **producers; /* by value: NULL unless it is an expression's */
    g8_error *error;
} chains;

static g8_term counted_term(size_t first, size_t count) {
    g8_term term = {.count = (uint8_t)count};
    for (size_t axis = 0; axis < count; axis++)
        term.labels[axis] = (uint8_t)(first + axis);
    return term;
}

/* The distinct axes that the node's second input lists; none if it is no valid list. */
static g8_labels listed_axes(const g8_graph *graph, const g8_node *node, size_t rank) {
    const g8_tensor *list = g8_constant(graph, g8_node_input(node, 1));
    if (!list || (list->dtype != G8_INT64 && list->dtype != G8_INT32) || rank > G8_MAX_RANK)
        return 0;
    g8_labels axes = 0;
    for (size_t i = 0; i < g8_elements(list); i++) {
        int64_t axis = g8_integer_at(list, i);
        axis += axis < 0 ? (int64_t)rank : 0;
        if (axis < 0 || axis >= (int64_t)rank || g8_has_label(axes, (size_t)axis))
            return 0;
        axes |= g8_label((size_t)axis);
    }
    return axes;
}

static bool read_sum(const g8_graph *graph, const g8_node *node, size_t rank, g8_term *output) {
    const bool sums_all = g8_node_input(node, 1) == G8_NONE &&
                          !g8_int_attribute(node->attributes, "noop_with_empty_axes", 0);
    const g8_labels axes = sums_all ? ~(g8_labels)0 : listed_axes(graph, node, rank);
    for (size_t axis = 0; axis < rank; axis++)
        if (!g8_has_label(axes, axis))
            output->labels[output->count++] = (uint8_t)axis;
        else if (g8_int_attribute(node->attributes, "keepdims", 1))
            output->labels[output->count++] = (uint8_t)(G8_MAX_RANK + axis);
    return axes != 0;
}

static bool read_unsqueeze(const g8_graph *graph, const g8_node *node, size_t rank,
                           g8_term *output) {
    const g8_tensor *list = g8_constant(graph, g8_node_input(node, 1));
    const size_t longer = list ? g8_add(rank, g8_elements(list)) : rank;
    const g8_labels axes = listed_axes(graph, node, longer);
    for (size_t axis = 0, old = 0; axes && axis < longer; axis++)
        output->labels[output->count++] =
            (uint8_t)(g8_has_label(axes, axis) ? G8_MAX_RANK + axis : old++);
    return axes != 0;
}

static bool read_transpose(const g8_node *node, size_t rank, g8_term *output) {
    size_t count = 0;
    const int64_t *order = g8_ints_attribute(node->attributes, "perm", &count);
    if (order && count != rank)
        return false;
    for (size_t axis = 0; axis < rank; axis++) {
        const uint64_t source = order ? (uint64_t)order[axis] : rank - 1 - axis;
        if (source >= rank)
            return false;
        output->labels[output->count++] = (uint8_t)source;
    }
    return g8_term_labels(output) == g8_label(rank) - 1;
}

static g8_tensor typical_tensor(size_t rank) {
    g8_tensor tensor = {.dtype = G8_FLOAT32, .rank = rank};
    for (size_t axis = 0; axis < rank; axis++)
        tensor.shape[axis] = G8_TYPICAL_SIZE;
    return tensor;
}

/* An Einsum's terms give away the ranks that the estimate lacks. */
static bool read_einsum(const chains *work, const g8_node *node, g8_equation *equation) {
    if (g8_parse_equation(g8_text_attribute(node->attributes, "equation", ""), node->input_count,
                          equation, NULL) != G8_OK)
        return false;
    for (size_t i = 0; i < equation->count; i++) {
        const g8_term *term = &equation->operands[i];
        if (node->inputs[i] == G8_NONE)
            return false;
        if (!work->estimates[node->inputs[i]].dtype &&
            !g8_has_label(g8_term_labels(term), G8_ELLIPSIS))
            work->estimates[node->inputs[i]] = typical_tensor(term->count);
    }
    return true;
}

/* Replaces each ellipsis, going by the ranks alone. */
static bool fit_ranks(const chains *work, const g8_node *node, g8_equation *equation) {
    g8_tensor ones[G8_MAX_OPERANDS];
    const g8_tensor *operands[G8_MAX_OPERANDS];
    for (size_t i = 0; i < equation->count; i++) {
        const g8_tensor *estimate = &work->estimates[node->inputs[i]];
        if (estimate->dtype != G8_FLOAT32)
            return false;
        ones[i] = g8_ones_shape(estimate->rank);
        operands[i] = &ones[i];
    }
    size_t sizes[G8_LABELS];
    return g8_fit_equation(equation, operands, sizes, NULL) == G8_OK &&
           g8_use_letters(equation, G8_ELLIPSIS);
}

static bool read_equation(const chains *work, const g8_node *node, g8_equation *equation) {
    if (g8_node_is(node, "Einsum"))
        return read_einsum(work, node, equation) && fit_ranks(work, node, equation);
    const g8_id first = g8_node_input(node, 0);
    if (first == G8_NONE || work->estimates[first].dtype != G8_FLOAT32)
        return false;
    const size_t rank = work->estimates[first].rank;
    if (g8_node_is(node, "MatMul")) {
        *equation = g8_matmul_equation(rank, work->estimates[node->inputs[1]].rank);
        return fit_ranks(work, node, equation);
    }
    if (g8_node_is(node, "Mul"))
        return g8_parse_equation("...,...", 2, equation, NULL) == G8_OK &&
               fit_ranks(work, node, equation);
    *equation = (g8_equation){.count = 1, .operands = {counted_term(0, rank)}};
    if (g8_node_is(node, "ReduceSum"))
        return read_sum(work->graph, node, rank, &equation->output);
    if (g8_node_is(node, "Unsqueeze"))
        return read_unsqueeze(work->graph, node, rank, &equation->output);
    return g8_node_is(node, "Transpose") && read_transpose(node, rank, &equation->output);
}

/* An axis that Unsqueeze adds would look like an index that its factor needs to the end. */
static void see_through_unsqueezes(const chains *work, const g8_node *node,
                                   g8_expression *expression) {
    for (size_t i = 0; i < node->input_count; i++) {
        const link *source = work->producers[node->inputs[i]];
        const g8_node *producer = source ? &work->graph->nodes[source - work->links] : NULL;
        g8_expression merged = *expression;
        if (producer && g8_node_is(producer, "Unsqueeze") && producer->guard == node->guard &&
            g8_substitute(&merged, node->inputs[i], source->expression))
            *expression = merged;
    }
}

static g8_status read_link(chains *work, size_t index) {
    const g8_node *node = &work->graph->nodes[index];
    g8_expression expression;
    if (!read_equation(work, node, &expression.equation)) {
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != G8_NONE)
                work->pinned[node->inputs[i]] = true;
        return G8_OK;
    }
    link *here = &work->links[index];
    here->in_chain = here->is_einsum = g8_node_is(node, "Einsum") || g8_node_is(node, "MatMul");
    size_t largest = 0;
    for (size_t i = 0; i < expression.equation.count; i++) {
        const g8_id id = node->inputs[i];
        expression.factors[i] =
            (g8_factor){id, work->estimates[id], node->name, g8_constant(work->graph, id) != NULL};
        largest = g8_max(largest, g8_elements(&work->estimates[id]));
        const link *source = work->producers[id];
        if (source && source->in_chain && !g8_is_layer(source->expression))
            here->in_chain = true;
    }
    g8_tensor *result = &work->estimates[node->outputs[0]];
    *result = g8_expression_shape(&expression);
    here->in_chain = here->in_chain || g8_elements(result) > largest;
    see_through_unsqueezes(work, node, &expression);
    work->producers[node->outputs[0]] = here;
    here->expression = g8_arena_copy(work->arena, &expression, 1, sizeof expression, work->error);
    return here->expression ? G8_OK : G8_ERROR_MEMORY;
}

static g8_status read_links(chains *work) {
    const g8_graph *graph = work->graph;
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE, work->arena, &work->estimates, work->error));
    work->pinned = g8_arena_take(work->arena, graph->value_count, sizeof(bool), work->error);
    work->links = g8_arena_take(work->arena, graph->node_count, sizeof(link), work->error);
    work->producers = g8_arena_take(work->arena, graph->value_count, sizeof(link *), work->error);
    if (!work->pinned || !work->links || !work->producers)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < g8_result_count(graph); i++)
        work->pinned[g8_result(graph, i)] = true;
    for (size_t index = 0; index < graph->node_count; index++)
        G8_TRY(read_link(work, index));
    return G8_OK;
}

static bool reads(const link *consumer, g8_id value) {
    for (size_t i = 0; consumer->expression && i < consumer->expression->equation.count; i++)
        if (consumer->expression->factors[i].value == value)
            return true;
    return false;
}

static bool substitution_pays(const chains *work, size_t index) {
    const g8_node *nodes = work->graph->nodes;
    const link *source = &work->links[index];
    const g8_id value = nodes[index].outputs[0];
    if (!source->expression || work->pinned[value] || g8_is_layer(source->expression))
        return false;
    const bool multiplies = source->expression->equation.count > 1;
    double before = g8_expression_cost(source->expression), after = 0;
    for (size_t later = index + 1; later < work->graph->node_count; later++) {
        const link *consumer = &work->links[later];
        if (!reads(consumer, value))
            continue;
        /* Plain element-wise code is left to the passes that fuse it. */
        const bool takes_views = consumer->is_einsum && !g8_is_layer(consumer->expression);
        if ((!source->in_chain && (multiplies || !takes_views)) ||
            nodes[later].guard != nodes[index].guard)
            return false;
        g8_expression merged = *consumer->expression;
        if (!g8_substitute(&merged, value, source->expression))
            return false;
        before += g8_expression_cost(consumer->expression);
        after += g8_expression_cost(&merged);
    }
    return after <= before * (multiplies ? 1 - LEAST_SAVING : 1);
}

static void substitute(chains *work, size_t index) {
    link *source = &work->links[index];
    const g8_id value = work->graph->nodes[index].outputs[0];
    for (size_t later = index + 1; later < work->graph->node_count; later++) {
        link *consumer = &work->links[later];
        if (!reads(consumer, value))
            continue;
        g8_substitute(consumer->expression, value, source->expression);
        consumer->changed = true;
        consumer->is_einsum = consumer->is_einsum || consumer->expression->equation.count > 1;
    }
    source->expression = NULL;
}

static g8_status fold_all(chains *work) {
    g8_graph *graph = work->graph;
    G8_TRY(read_links(work));
    /* From the end: a sum must have reached an einsum before substituting that einsum can pay. */
    for (size_t index = graph->node_count; index--;)
        if (substitution_pays(work, index))
            substitute(work, index);
    for (size_t index = graph->node_count; index--;) {
        const link *here = &work->links[index];
        if (!here->expression || (!here->changed && here->expression->equation.count <= 2) ||
            g8_expression_cost(here->expression) >= G8_IMPOSSIBLE)
            continue;
        const g8_id output = graph->nodes[index].outputs[0];
        g8_emitter emitter = g8_start_emitting(graph, index, work->error);
        G8_TRY(
            g8_finish_emitting(&emitter, g8_emit_expression(&emitter, here->expression), output));
    }
    return g8_graph_prune(graph, work->error);
}

g8_status g8_fold_einsum_chains(g8_graph *graph, g8_error *error) {
    g8_arena arena = {.memory = graph->arena.memory};
    const g8_status status = fold_all(&(chains){.graph = graph, .arena = &arena, .error = error});
    g8_arena_free(&arena);
    return status;
}
