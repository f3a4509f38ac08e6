/* The Reduce operators, and the global pools. */
#include "ops/reduction/reduce.h"

#include "ops/axes.h"
#include "ops/reduction/reduce_run.h"

#define VARIANT(reduction, finish) ((finish)*G8_REDUCE_END + (reduction))

g8_tensor g8_reduced_shape(const g8_tensor *x, unsigned mask, bool keep) {
    g8_tensor y = {.dtype = x->dtype};
    for (size_t axis = 0; axis < x->rank; axis++)
        if (keep || !(mask >> axis & 1))
            y.shape[y.rank++] = mask >> axis & 1 ? 1 : x->shape[axis];
    return y;
}

static void find_lines(const g8_tensor *x, unsigned mask, g8_reduce_params *params) {
    size_t first = x->rank, last = x->rank, count = 1;
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (mask >> axis & 1 && x->shape[axis] != 1) {
            first = g8_min(first, axis);
            last = axis + 1;
            count *= x->shape[axis];
        }
    }
    params->lines = g8_lines_of(x, first, last);
    if (count && params->lines.count == count)
        return;
    const g8_tensor y = g8_reduced_shape(x, mask, true);
    params->lines = (g8_lines){(uint32_t)g8_elements(&y), (uint32_t)count, 1};
    for (unsigned reduced = 0; count && reduced < 2; reduced++) {
        for (size_t axis = 0; axis < x->rank; axis++) {
            if ((mask >> axis & 1) == reduced && x->shape[axis] != 1) {
                params->axes[params->rank].count = (uint32_t)x->shape[axis];
                params->axes[params->rank++].stride = (uint32_t)g8_extent(x, axis + 1, x->rank);
            }
        }
    }
}

static g8_status plan_reduction(g8_prepare *prepare, unsigned mask, bool keep) {
    const g8_tensor *x = prepare->inputs[0];
    g8_reduce_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->reduction = (uint32_t)(prepare->op->variant % G8_REDUCE_END);
    params->finish = (uint32_t)(prepare->op->variant / G8_REDUCE_END);
    params->dtype = x->dtype;
    G8_TRY(g8_expect_whole_bytes(prepare));
    if (params->finish > G8_AS_MEAN)
        G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    find_lines(x, mask, params);
    prepare->outputs[0] = g8_reduced_shape(x, mask, keep);
    if (params->rank || params->finish == G8_AS_LOG_SUM_EXP)
        prepare->scratch = g8_add(g8_bytes(x), g8_bytes(&prepare->outputs[0]));
    return G8_OK;
}

static g8_status read_mask(const g8_prepare *prepare, unsigned *mask) {
    g8_list axes;
    G8_TRY(g8_read_list(prepare, 1, "axes", &axes));
    G8_TRY(g8_resolve_axes(prepare, &axes, prepare->inputs[0]->rank, mask));
    if (!axes.count && !g8_int_attribute(prepare->attributes, "noop_with_empty_axes", 0))
        *mask = ~0U;
    return G8_OK;
}

static g8_status prepare_reduce(g8_prepare *prepare) {
    unsigned mask;
    G8_TRY(read_mask(prepare, &mask));
    return plan_reduction(prepare, mask, g8_int_attribute(prepare->attributes, "keepdims", 1));
}

static g8_status prepare_global_pool(g8_prepare *prepare) {
    const size_t rank = prepare->inputs[0]->rank;
    /* Only g8_fuse may set "channels_last". */
    const bool last = rank > 2 && g8_int_attribute(prepare->attributes, "channels_last", 0);
    return plan_reduction(prepare, ~(1U | 1U << (last ? rank - 1 : 1)), true);
}

static g8_axis_use reduce_axes(const g8_axis_query *query) {
    unsigned mask;
    return read_mask(query->node, &mask) == G8_OK ? g8_reduced_axis(query, mask) : G8_MIXED;
}

static g8_axis_use global_pool_axes(const g8_axis_query *query) {
    return g8_reduced_axis(query, ~3U);
}

#define REDUCES(op_name, reduction, finish)                                                        \
    .name = (op_name), .inputs = 1, .outputs = 1, .variant = VARIANT(reduction, finish),           \
    .runner = G8_RUNNER(g8_run_reduce, g8_reduce_params, "ops/reduction/reduce_run")
#define OVER_AXES                                                                                  \
    .optional_inputs = 1, .value_inputs = G8_BIT(1),                                               \
    .attributes = "keepdims noop_with_empty_axes", .prepare = prepare_reduce, .axes = reduce_axes

static const g8_op OPS[] = {
    {REDUCES("ReduceSum", G8_REDUCE_SUM, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceMean", G8_REDUCE_SUM, G8_AS_MEAN), OVER_AXES},
    {REDUCES("ReduceMax", G8_REDUCE_MAX, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceMin", G8_REDUCE_MIN, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceProd", G8_REDUCE_PRODUCT, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceL1", G8_REDUCE_ABS, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceL2", G8_REDUCE_SQUARES, G8_AS_ROOT), OVER_AXES},
    {REDUCES("ReduceSumSquare", G8_REDUCE_SQUARES, G8_AS_REDUCED), OVER_AXES},
    {REDUCES("ReduceLogSum", G8_REDUCE_SUM, G8_AS_LOG), OVER_AXES},
    {REDUCES("ReduceLogSumExp", G8_REDUCE_MAX, G8_AS_LOG_SUM_EXP), OVER_AXES},
    {REDUCES("GlobalAveragePool", G8_REDUCE_SUM, G8_AS_MEAN), .prepare = prepare_global_pool,
     .axes = global_pool_axes},
    {REDUCES("GlobalMaxPool", G8_REDUCE_MAX, G8_AS_REDUCED), .prepare = prepare_global_pool,
     .axes = global_pool_axes},
};

const g8_op_family g8_reduce_ops = {OPS, G8_COUNT(OPS)};

const g8_op g8_mean_square_op = {REDUCES("ReduceMeanSquare", G8_REDUCE_SQUARES, G8_AS_MEAN),
                                 OVER_AXES};
