#include "ops/contraction/family.h"

#include "ops/axes.h"
#include "ops/contraction/bag_run.h"
#include "ops/contraction/equation.h"
#include "ops/contraction/integer_einsum_run.h"
#include "ops/layers/product.h"

/* An axis is kept if its label is in the output, and only once in its own operand. */
static g8_axis_use product_axes(const g8_axis_query *query) {
    const g8_prepare *node = query->node;
    g8_equation equation;
    size_t sizes[G8_LABELS];
    if (node->op->prepare == g8_prepare_matmul)
        equation = g8_matmul_equation(node->inputs[0]->rank, node->inputs[1]->rank);
    else if (g8_parse_equation(g8_text_attribute(node->attributes, "equation", ""),
                               node->input_count, &equation, NULL) != G8_OK)
        return G8_MIXED;
    if (g8_fit_equation(&equation, node->inputs, sizes, NULL) != G8_OK)
        return G8_MIXED;
    const g8_term *term = &equation.operands[query->input];
    const uint8_t label = term->labels[query->axis];
    for (size_t axis = 0; axis < term->count; axis++)
        if (axis != query->axis && term->labels[axis] == label)
            return G8_MIXED;
    for (size_t axis = 0; axis < equation.output.count; axis++)
        if (equation.output.labels[axis] == label)
            return g8_kept_as(axis);
    return G8_MIXED;
}

static g8_axis_use bag_axes(const g8_axis_query *query) {
    const bool has_rows = query->input == G8_BAG_INDICES || query->input == G8_BAG_WEIGHTS;
    return g8_kept_if(query, has_rows && !query->axis && !g8_input(query->node, G8_BAG_OFFSETS));
}

#define FLOAT_RUNNER G8_RUNNER(g8_run_einsum, g8_einsum_params, "ops/contraction/einsum_run")

static const g8_op OPS[] = {
    {.name = "MatMul",
     .inputs = 2,
     .outputs = 1,
     .attributes = "",
     .prepare = g8_prepare_matmul,
     .axes = product_axes,
     .runner = FLOAT_RUNNER},
    {.name = "Einsum",
     .inputs = 1,
     .optional_inputs = G8_MAX_OPERANDS - 1,
     .outputs = 1,
     .attributes = "equation",
     .prepare = g8_prepare_einsum,
     .axes = product_axes,
     .runner = FLOAT_RUNNER},
    {.name = "IntegerEinsum",
     .inputs = 2,
     .outputs = 1,
     .attributes = "equation",
     .variant = G8_INTEGER_EINSUM,
     .prepare = g8_prepare_einsum,
     .runner =
         G8_RUNNER(g8_run_integer_einsum, g8_einsum_params, "ops/contraction/integer_einsum_run")},
    {.name = "EmbeddingBag",
     .inputs = 2,
     .optional_inputs = G8_BAG_WEIGHTS - 1,
     .outputs = 1,
     .attributes = G8_LAYER_ATTRIBUTES " mode padding_idx include_last_offset",
     .products = {G8_BAG_TABLE, 1, G8_SUMS_NOTHING},
     .prepare = g8_prepare_bag,
     .axes = bag_axes,
     .runner = G8_RUNNER(g8_run_bag, g8_bag_params, "ops/contraction/bag_run")},
};

const g8_op_family g8_contraction_ops = {OPS, G8_COUNT(OPS)};
