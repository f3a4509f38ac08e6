/* Trilu, OneHot and ReverseSequence. */
#include "ops/arguments.h"
#include "ops/axes.h"
#include "ops/elements.h"
#include "ops/indexing/patterns_run.h"

static g8_status prepare_triangle(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    int64_t diagonal = 0;
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_read_number(prepare, 1, "diagonal", &diagonal));
    if (x->rank < 2)
        return g8_reject(prepare, "it needs matrices, not shape %s", g8_shape_text(x).text);
    g8_triangle_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_triangle_params){
        .matrices = (uint32_t)g8_extent(x, 0, x->rank - 2),
        .rows = (uint32_t)x->shape[x->rank - 2],
        .columns = (uint32_t)x->shape[x->rank - 1],
        .element_size = g8_element_size(x),
        .upper = g8_int_attribute(prepare->attributes, "upper", 1) != 0,
        .diagonal = (int32_t)g8_clamp_integer(diagonal, INT32_MIN, INT32_MAX),
    };
    g8_output_like(prepare, x);
    prepare->overwrites = G8_BIT(0);
    return G8_OK;
}

static g8_status prepare_one_hot(g8_prepare *prepare) {
    const g8_tensor *indices = prepare->inputs[0], *given = prepare->inputs[1];
    const g8_tensor *values = prepare->inputs[2];
    G8_TRY(g8_expect_whole_bytes(prepare));
    if (g8_elements(given) != 1 || g8_elements(values) != 2)
        return g8_reject(prepare, "it needs one depth, and two values: off and on");
    const int64_t depth = given->dtype == G8_FLOAT32 ? g8_truncate(*(const float *)given->data)
                                                     : g8_integer_at(given, 0);
    size_t added;
    G8_TRY(g8_axis_attribute(prepare, -1, indices->rank + 1, &added));
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = values->dtype});
    for (size_t axis = 0, kept = 0; axis <= indices->rank; axis++)
        G8_TRY(g8_append_axis(prepare, y, axis == added ? depth : (int64_t)indices->shape[kept++]));
    g8_one_hot_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params =
        (g8_one_hot_params){(uint32_t)g8_extent(y, 0, added), (uint32_t)depth,
                            (uint32_t)g8_extent(y, added + 1, y->rank), y->dtype, indices->dtype};
    return G8_OK;
}

static g8_status prepare_reversal(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    const int64_t time = g8_int_attribute(prepare->attributes, "time_axis", 0);
    const int64_t batch = g8_int_attribute(prepare->attributes, "batch_axis", 1);
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_expect_indices(prepare, 1, "lengths"));
    if (x->rank < 2 || (time != 0 && time != 1) || batch != 1 - time)
        return g8_reject(prepare, "time and batch must be the input's first two axes");
    if (g8_elements(prepare->inputs[1]) != x->shape[batch])
        return g8_reject(prepare, "%zu lengths are given for %zu sequences",
                         g8_elements(prepare->inputs[1]), x->shape[batch]);
    g8_reversal_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_reversal_params){
        .steps = (uint32_t)x->shape[time],
        .sequences = (uint32_t)x->shape[batch],
        .step_stride = time ? 1 : (uint32_t)x->shape[1],
        .sequence_stride = batch ? 1 : (uint32_t)x->shape[1],
        .slab = (uint32_t)g8_extent(x, 2, x->rank),
        .element_size = g8_element_size(x),
        .length_dtype = prepare->inputs[1]->dtype,
    };
    g8_output_like(prepare, x);
    return G8_OK;
}

static g8_axis_use triangle_axes(const g8_axis_query *query) {
    return g8_kept_if(query, !query->input && query->axis + 2 < query->x->rank);
}

static g8_axis_use one_hot_axes(const g8_axis_query *query) {
    if (query->input)
        return G8_MIXED;
    const size_t added = g8_named_axis(query, -1, query->y->rank);
    return g8_kept_as(query->axis < added ? query->axis : query->axis + 1);
}

static g8_axis_use reversal_axes(const g8_axis_query *query) {
    const size_t batch = (size_t)g8_int_attribute(query->node->attributes, "batch_axis", 1);
    if (query->input)
        return query->x->rank == 1 ? g8_kept_as(batch) : G8_MIXED;
    return g8_kept_if(query, query->axis != 1 - batch);
}

#define SOURCE "ops/indexing/patterns_run"

static const g8_op OPS[] = {
    {.name = "Trilu",
     .inputs = 1,
     .optional_inputs = 1,
     .outputs = 1,
     .value_inputs = G8_BIT(1),
     .attributes = "upper",
     .prepare = prepare_triangle,
     .axes = triangle_axes,
     .runner = G8_RUNNER(g8_run_triangle, g8_triangle_params, SOURCE)},
    {.name = "OneHot",
     .inputs = 3,
     .outputs = 1,
     .value_inputs = G8_BIT(1),
     .attributes = "axis",
     .changes_dtype = true,
     .prepare = prepare_one_hot,
     .axes = one_hot_axes,
     .runner = G8_RUNNER(g8_run_one_hot, g8_one_hot_params, SOURCE)},
    {.name = "ReverseSequence",
     .inputs = 2,
     .outputs = 1,
     .attributes = "batch_axis time_axis",
     .prepare = prepare_reversal,
     .axes = reversal_axes,
     .runner = G8_RUNNER(g8_run_reversal, g8_reversal_params, SOURCE)},
};

const g8_op_family g8_pattern_ops = {OPS, G8_COUNT(OPS)};
