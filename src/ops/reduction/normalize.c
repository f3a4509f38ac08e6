/* Softmax and the normalizations that take their statistics from the input. */
#include <string.h>

#include "ops/axes.h"
#include "ops/elementwise/formula.h"
#include "ops/reduction/normalize_run.h"
#include "ops/reduction/reduce.h"
#include "ops/reduction/softmax_run.h"

static g8_status prepare_softmax(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    const int64_t order = g8_int_attribute(prepare->attributes, "p", 2);
    size_t axis;
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    G8_TRY(g8_axis_attribute(prepare, -1, x->rank, &axis));
    if (order != 1 && order != 2)
        return g8_reject(prepare, "p must be 1 or 2");
    g8_softmax_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->lines = g8_lines_of(x, axis, axis + 1);
    params->scaling = order == 1 ? G8_UNIT_L1 : (uint32_t)prepare->op->variant;
    const size_t part = g8_largest_part(params->lines);
    const size_t totals = g8_min(part, (size_t)params->lines.outer * params->lines.inner);
    prepare->scratch =
        g8_mul(totals + (params->scaling == G8_LOG_SOFTMAX ? totals + part : 0), sizeof(float));
    prepare->overwrites = G8_BIT(0);
    g8_output_like(prepare, x);
    return G8_OK;
}

enum { X, SCALE, BIAS };
enum { CENTRED, UNCENTRED };

static g8_status plan_scaling(g8_prepare *prepare) {
    g8_formula formula = {0};
    const g8_formula_term scaled =
        g8_binary(&formula, G8_MULTIPLY, g8_input_term(X), g8_input_term(SCALE));
    if (g8_input(prepare, BIAS))
        g8_binary(&formula, G8_ADD, scaled, g8_input_term(BIAS));
    G8_TRY(g8_plan_formula(prepare, &formula, G8_FLOAT32));
    if (!g8_same_shape(&prepare->outputs[0], prepare->inputs[X]))
        return g8_reject(prepare, "the scale and the bias must broadcast to the input's shape %s",
                         g8_shape_text(prepare->inputs[X]).text);
    return G8_OK;
}

/* `inputs` stands in for the node's, with scale and bias shaped to broadcast. */
static g8_status plan_normalization(g8_prepare *prepare, g8_lines lines,
                                    const g8_tensor *const *inputs) {
    for (size_t i = 0; i < prepare->input_count; i++)
        G8_TRY(g8_expect_dtype(prepare, i, G8_FLOAT32, "input"));
    if (!lines.count && prepare->output_count > 1)
        return g8_reject(prepare, "an empty axis has no mean");
    g8_output_like(prepare, inputs[X]);
    g8_prepare scaling = *prepare;
    scaling.inputs = inputs;
    if (g8_input(prepare, SCALE))
        G8_TRY(plan_scaling(&scaling));

    g8_normalize_params *params = g8_params(prepare, sizeof *params + scaling.params_size);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_normalize_params){lines, scaling.params_size > 0, prepare->op->variant == CENTRED,
                                    (uint32_t)prepare->output_count,
                                    g8_float_attribute(prepare->attributes, "epsilon", 1e-5f)};

    if (params->scales)
        memcpy(params + 1, scaling.params, scaling.params_size);
    prepare->scratch = g8_max(scaling.scratch, g8_min(lines.outer, G8_LINES_TILE) * sizeof(float));
    prepare->overwrites = G8_BIT(X);
    return G8_OK;
}

static g8_status prepare_layer_norm(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[X];
    size_t axis;
    G8_TRY(g8_axis_attribute(prepare, -1, x->rank, &axis));
    for (size_t i = 1; i < prepare->output_count; i++)
        prepare->outputs[i] = g8_reduced_shape(x, ~0U << axis, true);
    return plan_normalization(prepare, g8_lines_of(x, axis, x->rank), prepare->inputs);
}

static g8_status prepare_group_norm(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[X];
    const size_t channels = g8_elements(prepare->inputs[SCALE]);
    if (x->rank < 2 || x->shape[1] != channels || g8_elements(prepare->inputs[BIAS]) != channels)
        return g8_reject(prepare, "it has %zu channels, but the input has shape %s", channels,
                         g8_shape_text(x).text);
    const int64_t groups = g8_int_attribute(prepare->attributes, "num_groups", (int64_t)channels);
    if (groups < 1 || groups > (int64_t)channels || (int64_t)channels % groups)
        return g8_reject(prepare, "%zu channels do not divide into %lld groups", channels,
                         (long long)groups);
    const g8_tensor lined_up = {G8_FLOAT32, x->rank, {1, channels, 1, 1, 1, 1, 1, 1}, NULL};
    const g8_lines lines = {(uint32_t)(x->shape[0] * (size_t)groups),
                            (uint32_t)(g8_extent(x, 1, x->rank) / (size_t)groups), 1};
    return plan_normalization(prepare, lines, (const g8_tensor *[]){x, &lined_up, &lined_up});
}

static g8_axis_use layer_norm_axes(const g8_axis_query *query) {
    /* The scale and the bias may broadcast along the axes in front too. */
    const size_t rank = query->node->inputs[0]->rank;
    if (query->x->rank > rank)
        return G8_MIXED;
    const size_t axis = query->axis + rank - query->x->rank;
    return axis < g8_named_axis(query, -1, rank) ? g8_kept_as(axis) : G8_MIXED;
}

#define SCALES(op_name, scaling)                                                                   \
    .name = (op_name), .inputs = 1, .outputs = 1, .variant = (scaling),                            \
    .prepare = prepare_softmax, .axes = g8_axes_but_named_or_last,                                 \
    .runner = G8_RUNNER(g8_run_softmax, g8_softmax_params, "ops/reduction/softmax_run")
#define NORMALIZES(op_name, function)                                                              \
    .name = (op_name), .outputs = 1, .prepare = (function),                                        \
    .runner = G8_RUNNER(g8_run_normalize, g8_normalize_params, "ops/reduction/normalize_run")

static const g8_op OPS[] = {
    {SCALES("Softmax", G8_SOFTMAX), .attributes = "axis"},
    {SCALES("LogSoftmax", G8_LOG_SOFTMAX), .attributes = "axis"},
    {SCALES("LpNormalization", G8_UNIT_L2), .attributes = "axis p"},
    {NORMALIZES("LayerNormalization", prepare_layer_norm), .axes = layer_norm_axes, .inputs = 2,
     .optional_inputs = 1, .optional_outputs = 2, .attributes = "axis epsilon stash_type"},
    {NORMALIZES("RMSNormalization", prepare_layer_norm), .axes = layer_norm_axes, .inputs = 2,
     .variant = UNCENTRED, .attributes = "axis epsilon stash_type"},
    {NORMALIZES("InstanceNormalization", prepare_group_norm), .axes = g8_batch_axis_only,
     .inputs = 3, .attributes = "epsilon"},
    {NORMALIZES("GroupNormalization", prepare_group_norm), .axes = g8_batch_axis_only, .inputs = 3,
     .attributes = "epsilon num_groups stash_type"},
};

const g8_op_family g8_normalize_ops = {OPS, G8_COUNT(OPS)};

const g8_op g8_standardize_ops[2] = {
    {NORMALIZES("Standardize", prepare_layer_norm), .axes = layer_norm_axes, .inputs = 1,
     .attributes = "axis epsilon"},
    {NORMALIZES("Standardize", prepare_layer_norm), .axes = layer_norm_axes, .inputs = 1,
     .variant = UNCENTRED, .attributes = "axis epsilon"},
};
