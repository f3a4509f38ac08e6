/* Each value is compared between the two inferences. A known one is checked element by element. One
 * that depends on the data must be joined along one axis, and come from a node whose rule says
 * that it then keeps the streams apart. An operator that has no rule here does not. */
#include "graph/batching.h"

#include <string.h>

#include "ops/contraction/equation.h"
#include "ops/elementwise/formula.h"
#include "ops/layers/layers.h"

/* What a value may be other than joined along an axis. */
#define SAME (SIZE_MAX - 1)  /* absent in both, or known and equal */
#define SIZES (SIZE_MAX - 2) /* known, and depends on the number of streams */
#define MIXED SIZE_MAX

typedef struct comparison {
    const g8_inference *alone, *joined;
    size_t count;
    const g8_node *node;
    size_t axis; /* along which its first output that depends on the data is joined */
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
    if (knowledge == G8_ABSENT)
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

static size_t input_axis(const comparison *c, size_t index) {
    return axis_of(c, g8_node_input(c->node, index));
}

/* For one stream; NULL if it is absent. */
static const g8_tensor *input(const comparison *c, size_t index) {
    const g8_id id = g8_node_input(c->node, index);
    return id == G8_NONE || c->alone->facts[id].knowledge == G8_ABSENT
               ? NULL
               : &c->alone->facts[id].tensor;
}

static const g8_tensor *output(const comparison *c) {
    return &c->alone->facts[c->node->outputs[0]].tensor;
}

/* The rules. Each may count on the node's being sound, and on its outputs' being joined. */

/* The shapes alone prove it: an axis that was summed or cut would not grow with the streams. */
static bool always(const comparison *c) {
    (void)c;
    return true;
}

static bool on_the_first_axis(const comparison *c) {
    /* MaxPool's second output holds indices that count across the batch. */
    return input_axis(c, 0) == 0 && c->axis == 0 && c->node->output_count == 1;
}

static bool keeps_what_is_in_front(const comparison *c) {
    const size_t axis = input_axis(c, 0);
    return axis < SIZES && g8_extent(input(c, 0), 0, axis) == g8_extent(output(c), 0, c->axis);
}

/* Every input but the settings has the output's axis, at the output's size. */
static bool keeps_the_axis(const comparison *c) {
    for (size_t i = 0; i < c->node->input_count; i++) {
        if (input(c, i) && !g8_is_value_input(c->node->op, i) &&
            (input_axis(c, i) != c->axis ||
             input(c, i)->shape[c->axis] != output(c)->shape[c->axis]))
            return false;
    }
    return true;
}

static size_t counted_from_the_front(const comparison *c, int64_t axis) {
    return (size_t)(axis < 0 ? axis + (int64_t)input(c, 0)->rank : axis);
}

static size_t named_axis(const comparison *c, int64_t fallback) {
    return counted_from_the_front(c, g8_int_attribute(c->node->attributes, "axis", fallback));
}

static bool off_its_axis_or_the_first(const comparison *c) {
    return keeps_the_axis(c) && named_axis(c, 0) != c->axis;
}

static bool off_its_axis_or_the_last(const comparison *c) {
    return keeps_the_axis(c) && named_axis(c, -1) != c->axis;
}

static bool before_its_axis(const comparison *c) {
    return c->axis < named_axis(c, -1);
}

static bool before_the_matrices(const comparison *c) {
    return c->axis + 2 < output(c)->rank;
}

static bool not_summed_along(const comparison *c) {
    return counted_from_the_front(c, g8_integer_at(input(c, 1), 0)) != c->axis;
}

/* The joined axis's place among the `count` that Slice or Pad names in input 3, or `count`. */
static size_t place_among_axes(const comparison *c, size_t count) {
    size_t i = 0;
    while (i < count &&
           c->axis != (input(c, 3) ? counted_from_the_front(c, g8_integer_at(input(c, 3), i)) : i))
        i++;
    return i;
}

static bool slices_other_axes(const comparison *c) {
    const size_t count = g8_elements(input(c, 1)), i = place_among_axes(c, count);
    return keeps_the_axis(c) && (i == count || !input(c, 4) || g8_integer_at(input(c, 4), i) > 0);
}

static bool pads_other_axes(const comparison *c) {
    const size_t count = g8_elements(input(c, 1)) / 2, i = place_among_axes(c, count);
    return i == count || (!g8_integer_at(input(c, 1), i) && !g8_integer_at(input(c, 1), count + i));
}

static bool joins_data_or_indices(const comparison *c) {
    return input_axis(c, 0) == SAME || input_axis(c, 1) == SAME;
}

static bool behind_the_indexed_axes(const comparison *c) {
    return input_axis(c, 0) >= input(c, 1)->shape[input(c, 1)->rank - 1];
}

static bool on_the_batch_of_sequences(const comparison *c) {
    return input_axis(c, G8_RECURRENT_X) ==
           !g8_int_attribute(c->node->attributes, "batch_first", 0);
}

/* Every joined operand is joined along the label that the output is. */
static bool on_one_label(const comparison *c) {
    const size_t count = c->node->input_count;
    const char *text = g8_text_attribute(c->node->attributes, "equation", NULL);
    const g8_tensor *operands[G8_MAX_OPERANDS];
    for (size_t i = 0; i < count; i++)
        operands[i] = input(c, i);
    g8_equation equation;
    size_t sizes[G8_LABELS];
    if (!text && count == 2 && !strcmp(c->node->op->name, "MatMul"))
        equation = g8_matmul_equation(input(c, 0)->rank, input(c, 1)->rank);
    else if (!text || g8_parse_equation(text, count, &equation, NULL) != G8_OK)
        return false;
    if (g8_fit_equation(&equation, operands, sizes, NULL) != G8_OK)
        return false;
    for (size_t i = 0; i < count; i++)
        if (input_axis(c, i) != SAME &&
            equation.operands[i].labels[input_axis(c, i)] != equation.output.labels[c->axis])
            return false;
    return true;
}

#define FIRST G8_BIT(0)
#define ALL UINT64_MAX
#define SEQUENCES (G8_BIT(G8_RECURRENT_PRODUCTS) - 1)

typedef struct rule {
    const char *names;
    bool (*holds)(const comparison *c);
    uint64_t joined; /* the inputs that may be; the operator's `value_inputs` never may */
    uint64_t shapes; /* those that may be anything: they decide the output's shape and no more */
} rule;

static const rule ELEMENT_WISE = {"", always, ALL, 0};
static const rule RULES[] = {
    {"Identity If GRUCell LSTMCell RNNCell", always, ALL, 0},
    {"Transpose BatchNormalization Linear Embedding OneHot ArgMax ArgMin TopK GlobalAveragePool "
     "GlobalMaxPool ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 "
     "ReduceSumSquare ReduceLogSum ReduceLogSumExp",
     always, FIRST, 0},
    {"Expand", always, FIRST, G8_BIT(1)},
    {"Reshape", keeps_what_is_in_front, FIRST, G8_BIT(1)},
    {"Flatten Squeeze Unsqueeze", keeps_what_is_in_front, FIRST, 0},
    {"Conv ConvTranspose MaxPool AveragePool LpPool AdaptiveMaxPool AdaptiveAveragePool "
     "InstanceNormalization GroupNormalization DepthToSpace SpaceToDepth",
     on_the_first_axis, FIRST, 0},
    {"GRU LSTM RNN", on_the_batch_of_sequences, SEQUENCES, 0},
    {"Concat Split GatherElements ScatterElements", off_its_axis_or_the_first, ALL, 0},
    {"Softmax LogSoftmax LpNormalization", off_its_axis_or_the_last, FIRST, 0},
    {"LayerNormalization RMSNormalization", before_its_axis, FIRST, 0},
    {"Tile", keeps_the_axis, FIRST, 0},
    {"Trilu", before_the_matrices, FIRST, 0},
    {"CumSum", not_summed_along, FIRST, 0},
    {"Slice", slices_other_axes, FIRST, 0},
    {"Pad", pads_other_axes, FIRST, 0},
    {"Gather", joins_data_or_indices, ALL, 0},
    {"ScatterND", behind_the_indexed_axes, FIRST | G8_BIT(2), 0},
    {"MatMul Einsum", on_one_label, ALL, 0},
};

static const rule *rule_for(const g8_op *op) {
    for (size_t i = 0; i < G8_COUNT(RULES); i++)
        if (g8_lists_word(RULES[i].names, op->name))
            return &RULES[i];
    return g8_is_element_wise(op) ? &ELEMENT_WISE : NULL;
}

static bool node_keeps_rows_apart(comparison *c) {
    const g8_node *node = c->node;
    c->axis = SAME;
    for (size_t i = node->output_count; i-- > 0;) {
        const size_t axis = axis_of(c, node->outputs[i]);
        if (axis == MIXED)
            return false;
        c->axis = c->alone->facts[node->outputs[i]].knowledge == G8_SHAPED ? axis : c->axis;
    }
    if (c->axis == SAME)
        return true;
    const rule *found = rule_for(node->op);
    for (size_t i = 0; found && i < node->input_count; i++) {
        const uint64_t bit = G8_BIT(g8_min(i, 63));
        const size_t axis = input_axis(c, i);
        if (axis != SAME && !(found->shapes & bit) &&
            (axis >= SIZES || !(found->joined & ~node->op->value_inputs & bit)))
            return false;
    }
    return found && found->holds(c);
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
    (void)error;
    comparison c = {.alone = alone, .joined = joined, .count = count};
    *apart = ports_are_joined(&c);
    for (size_t n = 0; *apart && n < alone->graph->node_count; n++) {
        c.node = &alone->graph->nodes[n];
        *apart = node_keeps_rows_apart(&c);
    }
    return G8_OK;
}
