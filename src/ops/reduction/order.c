/* ArgMax, ArgMin, TopK and CumSum. */
#include "ops/axes.h"
#include "ops/reduction/order_run.h"
#include "ops/reduction/reduce.h"

#define SOURCE "ops/reduction/order_run"

static const g8_runner WIDE_RUNNING_SUM =
    G8_RUNNER(g8_run_wide_running_sum, g8_running_sum_params, SOURCE);

static g8_status prepare_best(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t axis;
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_axis_attribute(prepare, 0, x->rank, &axis));
    if (!x->shape[axis])
        return g8_reject(prepare, "axis %zu is empty", axis);
    g8_ranking_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_ranking_params){
        .lines = g8_lines_of(x, axis, axis + 1),
        .dtype = x->dtype,
        .largest = (uint32_t)prepare->op->variant,
        .last_wins = g8_int_attribute(prepare->attributes, "select_last_index", 0) != 0,
    };
    prepare->outputs[0] =
        g8_reduced_shape(x, 1U << axis, g8_int_attribute(prepare->attributes, "keepdims", 1));
    prepare->outputs[0].dtype = G8_INT64;
    return G8_OK;
}

static g8_status prepare_top(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t axis;
    int64_t kept = 0;
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_axis_attribute(prepare, -1, x->rank, &axis));
    G8_TRY(g8_read_number(prepare, 1, "k", &kept));
    if (kept < 0 || kept > (int64_t)x->shape[axis])
        return g8_reject(prepare, "k is %lld, but axis %zu has %zu elements", (long long)kept, axis,
                         x->shape[axis]);
    g8_ranking_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_ranking_params){
        .lines = g8_lines_of(x, axis, axis + 1),
        .dtype = x->dtype,
        .largest = g8_int_attribute(prepare->attributes, "largest", 1) != 0,
        .kept = (uint32_t)kept,
    };
    prepare->scratch = g8_mul((size_t)kept, sizeof(g8_candidate));
    g8_output_like(prepare, x)->shape[axis] = (size_t)kept;
    prepare->outputs[1] = prepare->outputs[0];
    prepare->outputs[1].dtype = G8_INT64;
    return G8_OK;
}

static g8_status prepare_running_sum(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    int64_t given = 0;
    size_t axis;
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_read_number(prepare, 1, "axis", &given));
    G8_TRY(g8_resolve_axis(prepare, given, x->rank, &axis));
    g8_running_sum_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_running_sum_params){
        .lines = g8_lines_of(x, axis, axis + 1),
        .dtype = x->dtype,
        .exclusive = g8_int_attribute(prepare->attributes, "exclusive", 0) != 0,
        .reverse = g8_int_attribute(prepare->attributes, "reverse", 0) != 0,
    };
    g8_output_like(prepare, x);
    prepare->overwrites = G8_BIT(0);
    const bool wide = x->dtype == G8_FLOAT32 && g8_int_attribute(prepare->attributes, "wide", 0);
    if (wide)
        prepare->runner = &WIDE_RUNNING_SUM;
    if (prepare->output_count > 1) {
        if (!wide)
            return g8_reject(prepare, "only a wide sum of floats gives its total");
        params->gives_total = 1;
        prepare->outputs[1] = prepare->outputs[0];
        prepare->outputs[1].shape[axis] = G8_TOTAL_PARTS;
    }
    return G8_OK;
}

static g8_axis_use best_axes(const g8_axis_query *query) {
    return g8_reduced_axis(query, 1U << g8_named_axis(query, 0, query->x->rank));
}

static g8_axis_use running_sum_axes(const g8_axis_query *query) {
    if (query->input)
        return G8_MIXED;
    if (g8_place_among_axes(query, 1, 1) != 0)
        return g8_kept_as(query->axis);
    if (g8_int_attribute(query->node->attributes, "reverse", 0))
        return G8_MIXED;
    return (g8_axis_use){.kind = G8_AXIS_SCANNED, .axis = query->output ? G8_NO_AXIS : query->axis};
}

#define BEST(op_name, largest)                                                                     \
    .name = (op_name), .inputs = 1, .outputs = 1, .attributes = "axis keepdims select_last_index", \
    .variant = (largest), .changes_dtype = true, .prepare = prepare_best, .axes = best_axes,       \
    .runner = G8_RUNNER(g8_run_best, g8_ranking_params, SOURCE)

static const g8_op OPS[] = {
    {BEST("ArgMax", true)},
    {BEST("ArgMin", false)},
    {.name = "TopK",
     .inputs = 2,
     .outputs = 2,
     .value_inputs = G8_BIT(1),
     .attributes = "axis largest sorted",
     .changes_dtype = true,
     .prepare = prepare_top,
     .axes = g8_axes_but_named_or_last,
     .runner = G8_RUNNER(g8_run_top, g8_ranking_params, SOURCE)},
    {.name = "CumSum",
     .inputs = 2,
     .outputs = 1,
     .optional_outputs = 1,
     .value_inputs = G8_BIT(1),
     .attributes = "exclusive reverse wide",
     .prepare = prepare_running_sum,
     .axes = running_sum_axes,
     .runner = G8_RUNNER(g8_run_running_sum, g8_running_sum_params, SOURCE)},
};

const g8_op_family g8_order_ops = {OPS, G8_COUNT(OPS)};
