/* A one-hot row times a matrix is one row of that matrix, so such a Linear becomes an Embedding.
 * The table has the bias added in, and one more row, the bias alone, for an index that matches
 * nothing. */
#include "graph/rewrite/emitter.h"
#include "graph/simplify/passes.h"
#include "graph/simplify/shape_probe.h"
#include "ops/layers/layers.h"

typedef struct search {
    g8_graph *graph;
    size_t *producers;    /* by value: its node, plus 1; or 0 */
    g8_tensor *shapes[2]; /* from two probes */
} search;

/* What a Linear's rows are made from. */
typedef struct one_hot {
    g8_id indices; /* G8_NONE if they are not one-hot */
    g8_dtype dtype;
    bool has_axis; /* the indices have a last axis of 1, in place of the row's */
    bool wraps;    /* a negative index counts from the end */
} one_hot;

static const one_hot NOT_ONE_HOT = {.indices = G8_NONE};

static const g8_node *producer_of(const search *s, g8_id id, const g8_node *user) {
    const g8_node *node = s->producers[id] ? &s->graph->nodes[s->producers[id] - 1] : NULL;
    return node && node->guard == user->guard ? node : NULL;
}

static double number_at(const g8_tensor *tensor, size_t index) {
    return tensor->dtype == G8_FLOAT32 ? ((const float *)tensor->data)[index]
                                       : (double)g8_integer_at(tensor, index);
}

/* Whether it is a constant that counts from 0 to `count` - 1 along its last axis. */
static bool counts_up(const g8_tensor *constant, size_t count) {
    if (!constant || !constant->rank || g8_elements(constant) != count ||
        constant->shape[constant->rank - 1] != count)
        return false;
    for (size_t i = 0; i < count; i++)
        if (number_at(constant, i) != (double)i)
            return false;
    return true;
}

static bool holds_indices(const g8_tensor *shape) {
    return shape->dtype == G8_INT32 || shape->dtype == G8_INT64;
}

static one_hot read_one_hot(const search *s, const g8_node *node, size_t depth) {
    const g8_tensor *given = g8_constant(s->graph, node->inputs[1]);
    const g8_tensor *indices = &s->shapes[0][node->inputs[0]];
    const int64_t axis = g8_int_attribute(node->attributes, "axis", -1);
    if (!given || g8_elements(given) != 1 || number_at(given, 0) != (double)depth ||
        !counts_up(g8_constant(s->graph, node->inputs[2]), 2) || !holds_indices(indices) ||
        (axis != -1 && axis != (int64_t)indices->rank))
        return NOT_ONE_HOT;
    return (one_hot){node->inputs[0], indices->dtype, .wraps = true};
}

static one_hot read_comparison(const search *s, const g8_node *node, size_t depth) {
    for (size_t side = 0; side < 2; side++) {
        const g8_tensor *range = g8_constant(s->graph, node->inputs[1 - side]);
        const g8_id id = node->inputs[side];
        const g8_tensor *first = &s->shapes[0][id], *second = &s->shapes[1][id];
        if (counts_up(range, depth) && holds_indices(first) && range->dtype == first->dtype &&
            second->dtype && first->rank >= range->rank && first->shape[first->rank - 1] == 1 &&
            second->shape[first->rank - 1] == 1)
            return (one_hot){id, first->dtype, .has_axis = true};
    }
    return NOT_ONE_HOT;
}

/* The OneHot or Equal in front of a plain float Linear, through any casts; or NULL. */
static const g8_node *source_of_rows(const search *s, const g8_node *linear) {
    if (!g8_node_is(linear, "Linear") || g8_int_attribute(linear->attributes, "groups", 0))
        return NULL;
    const g8_node *node = producer_of(s, linear->inputs[G8_LAYER_X], linear);
    while (g8_node_is(node, "Cast"))
        node = producer_of(s, node->inputs[0], node);
    return g8_node_is(node, "OneHot") || g8_node_is(node, "Equal") ? node : NULL;
}

/* The product would turn a weight that is not finite into NaN in every row. */
static bool has_plain_weights(const g8_graph *graph, const g8_node *linear) {
    const g8_tensor *weight = g8_constant(graph, linear->inputs[G8_LAYER_PRODUCT]);
    const g8_id bias_id = g8_node_input(linear, G8_LAYER_PRODUCT + G8_SLOT_BIAS);
    const g8_tensor *bias = g8_constant(graph, bias_id);
    if (!weight || weight->dtype != G8_FLOAT32 || weight->rank != 2 || !g8_elements(weight) ||
        g8_node_input(linear, G8_LAYER_PRODUCT + G8_SLOT_BALANCE) != G8_NONE)
        return false;
    if (bias_id != G8_NONE &&
        (!bias || bias->dtype != G8_FLOAT32 || g8_elements(bias) != weight->shape[0]))
        return false;
    for (size_t i = 0, count = g8_elements(weight); i < count; i++)
        if (!g8_is_finite(((const float *)weight->data)[i]))
            return false;
    return true;
}

static g8_id emit_table(g8_emitter *out, g8_tensor weight, const float *bias) {
    const size_t width = weight.shape[0], depth = weight.shape[1];
    const g8_id id = g8_emit_constant(out, &(g8_tensor){G8_FLOAT32, 2, {depth + 1, width}, NULL});
    if (out->status != G8_OK)
        return id;
    float *table = out->graph->values[id].constant.data;
    for (size_t row = 0; row <= depth; row++)
        for (size_t i = 0; i < width; i++) {
            const float chosen = row < depth ? ((const float *)weight.data)[i * depth + row] : 0.0f;
            *table++ = (0.0f + chosen) + (bias ? bias[i] : 0.0f);
        }
    return id;
}

static g8_id emit_number(g8_emitter *out, g8_dtype dtype, int64_t number) {
    int32_t narrow = (int32_t)number;
    return g8_emit_constant(
        out, &(g8_tensor){.dtype = dtype, .data = dtype == G8_INT32 ? (void *)&narrow : &number});
}

static g8_status emit_lookup(g8_graph *graph, size_t position, one_hot rows, g8_error *error) {
    const g8_attributes none = {0};
    const g8_node linear = graph->nodes[position];
    const g8_tensor weight = *g8_constant(graph, linear.inputs[G8_LAYER_PRODUCT]);
    const g8_tensor *bias =
        g8_constant(graph, g8_node_input(&linear, G8_LAYER_PRODUCT + G8_SLOT_BIAS));
    g8_emitter out = g8_start_emitting(graph, position, error);
    const g8_id table = emit_table(&out, weight, bias ? bias->data : NULL);
    const g8_id depth = emit_number(&out, rows.dtype, (int64_t)weight.shape[1]);
    g8_id x = rows.indices;
    if (rows.has_axis)
        x = g8_emit_node(&out, "Squeeze", (g8_id[]){x, g8_emit_integers(&out, &(int64_t){-1}, 1)},
                         2, none);
    if (rows.wraps) {
        const g8_id negative =
            g8_emit_node(&out, "Less", (g8_id[]){x, emit_number(&out, rows.dtype, 0)}, 2, none);
        const g8_id wrapped = g8_emit_node(&out, "Add", (g8_id[]){x, depth}, 2, none);
        x = g8_emit_node(&out, "Where", (g8_id[]){negative, wrapped, x}, 3, none);
    }
    /* Both -1 and `depth` name the last row. */
    x = g8_emit_node(&out, "Clip", (g8_id[]){x, emit_number(&out, rows.dtype, -1), depth}, 3, none);
    const g8_attribute wrap = {"wrap", G8_INTS, 1, &(int64_t){1}};
    x = g8_emit_node(&out, "Embedding", (g8_id[]){x, table}, 2, (g8_attributes){&wrap, 1});
    return g8_finish_emitting(&out, x, linear.outputs[0]);
}

static g8_status lower_all(g8_graph *graph, g8_arena *arena, g8_error *error) {
    search s = {graph, g8_arena_take(arena, graph->value_count, sizeof(size_t), error), {NULL}};
    if (!s.producers)
        return G8_ERROR_MEMORY;
    bool any = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        any = any || source_of_rows(&s, &graph->nodes[n]);
        for (size_t i = 0; i < graph->nodes[n].output_count; i++)
            s.producers[graph->nodes[n].outputs[i]] = n + 1;
    }
    if (!any)
        return G8_OK;
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE, arena, &s.shapes[0], error));
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE / 2, arena, &s.shapes[1], error));
    for (size_t n = graph->node_count; n-- > 0;) { /* so that what is inserted lies behind */
        const g8_node *linear = &graph->nodes[n], *source = source_of_rows(&s, linear);
        if (!source || !has_plain_weights(graph, linear))
            continue;
        const size_t depth = g8_constant(graph, linear->inputs[G8_LAYER_PRODUCT])->shape[1];
        const one_hot rows = g8_node_is(source, "OneHot") ? read_one_hot(&s, source, depth)
                                                          : read_comparison(&s, source, depth);
        if (rows.indices != G8_NONE)
            G8_TRY(emit_lookup(graph, n, rows, error));
    }
    return g8_graph_prune(graph, error);
}

g8_status g8_lower_one_hots(g8_graph *graph, g8_error *error) {
    g8_arena arena = {.memory = graph->arena.memory};
    const g8_status status = lower_all(graph, &arena, error);
    g8_arena_free(&arena);
    return status;
}
