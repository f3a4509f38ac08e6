/* Gathers and scatters. */
#include "ops/arguments.h"
#include "ops/axes.h"
#include "ops/indexing/gather_run.h"

enum { DATA, INDICES, UPDATES };

/* Checks what all of them share. `dense` is the shape of a gather's result, or of the updates. */
static g8_status plan_access(g8_prepare *prepare, const g8_tensor *dense, g8_indexing *common) {
    static const char *const REDUCTIONS[] = {"none", "add", "mul", "max", "min", "mean"};
    const g8_tensor *data = prepare->inputs[DATA], *updates = g8_input(prepare, UPDATES);
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_expect_indices(prepare, INDICES, "indices"));
    *common = (g8_indexing){G8_READ, data->dtype, g8_element_size(data),
                            prepare->inputs[INDICES]->dtype, (uint32_t)g8_elements(data)};
    g8_output_like(prepare, updates ? data : dense)->dtype = data->dtype;
    if (!updates)
        return G8_OK;
    G8_TRY(g8_expect_dtype(prepare, UPDATES, data->dtype, "updates, like the data,"));
    if (!g8_same_shape(updates, dense))
        return g8_reject(prepare, "the updates must have shape %s, not %s",
                         g8_shape_text(dense).text, g8_shape_text(updates).text);
    const int reduction =
        g8_choice_attribute(prepare->attributes, "reduction", REDUCTIONS, G8_COUNT(REDUCTIONS));
    if (reduction < 0)
        return g8_reject(prepare, "the reduction must be none, add, mul, max, min or mean");
    common->access = (uint32_t)(G8_WRITE + reduction);
    if (common->access == G8_WRITE_MEAN)
        prepare->scratch = g8_mul(common->elements, sizeof(uint32_t));
    prepare->overwrites = G8_BIT(DATA);
    return G8_OK;
}

static g8_status append_axes(const g8_prepare *prepare, g8_tensor *to, const g8_tensor *from,
                             size_t first, size_t last) {
    for (size_t axis = first; axis < last; axis++)
        G8_TRY(g8_append_axis(prepare, to, (int64_t)from->shape[axis]));
    return G8_OK;
}

/* The first of the indices if they are known to count up from it, within `size`; else -1. */
static int64_t start_of_run(const g8_tensor *indices, int64_t size) {
    const int64_t count = (int64_t)g8_elements(indices);
    if (!indices->data || !count)
        return -1;
    const int64_t first = g8_integer_at(indices, 0);
    if (first < -size || first > (first < 0 ? 0 : size) - count)
        return -1;
    for (int64_t i = 1; i < count; i++)
        if (g8_integer_at(indices, (size_t)i) != first + i)
            return -1;
    return first < 0 ? first + size : first;
}

static g8_status prepare_gather(g8_prepare *prepare) {
    const g8_tensor *data = prepare->inputs[DATA], *indices = prepare->inputs[INDICES];
    size_t axis;
    G8_TRY(g8_axis_attribute(prepare, 0, data->rank, &axis));
    g8_tensor dense = {.dtype = data->dtype};
    G8_TRY(append_axes(prepare, &dense, data, 0, axis));
    G8_TRY(append_axes(prepare, &dense, indices, 0, indices->rank));
    G8_TRY(append_axes(prepare, &dense, data, axis + 1, data->rank));
    g8_slabs_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_slabs_params){.outer = (uint32_t)g8_extent(data, 0, axis),
                                .count = (uint32_t)g8_elements(indices),
                                .depth = 1,
                                .slab = (uint32_t)g8_extent(data, axis + 1, data->rank),
                                .shared = true,
                                .sizes = {(uint32_t)data->shape[axis]}};
    G8_TRY(plan_access(prepare, &dense, &params->common));
    const int64_t start = params->outer == 1 ? start_of_run(indices, params->sizes[0]) : -1;
    if (start < 0)
        return G8_OK;
    return g8_yield_view(prepare, DATA, (size_t)start * params->slab * g8_element_size(data));
}

static g8_status prepare_tuples(g8_prepare *prepare) {
    const g8_tensor *data = prepare->inputs[DATA], *indices = prepare->inputs[INDICES];
    const uint64_t given = (uint64_t)g8_int_attribute(prepare->attributes, "batch_dims", 0);
    const size_t batch = given < G8_MAX_RANK ? (size_t)given : G8_MAX_RANK;
    bool fits = batch < indices->rank && batch + indices->shape[indices->rank - 1] <= data->rank;
    for (size_t axis = 0; fits && axis < batch; axis++)
        fits = data->shape[axis] == indices->shape[axis];
    if (!fits)
        return g8_reject(prepare, "indices of shape %s do not fit data of shape %s",
                         g8_shape_text(indices).text, g8_shape_text(data).text);
    const size_t depth = indices->shape[indices->rank - 1];
    g8_tensor dense = {.dtype = data->dtype};
    G8_TRY(append_axes(prepare, &dense, indices, 0, indices->rank - 1));
    G8_TRY(append_axes(prepare, &dense, data, batch + depth, data->rank));
    g8_slabs_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->outer = (uint32_t)g8_extent(data, 0, batch);
    params->count = (uint32_t)g8_extent(indices, batch, indices->rank - 1);
    params->depth = (uint32_t)depth;
    params->slab = (uint32_t)g8_extent(data, batch + depth, data->rank);
    for (size_t axis = 0; axis < depth; axis++)
        params->sizes[axis] = (uint32_t)data->shape[batch + axis];
    return plan_access(prepare, &dense, &params->common);
}

static g8_status prepare_elements(g8_prepare *prepare) {
    const g8_tensor *data = prepare->inputs[DATA], *indices = prepare->inputs[INDICES];
    size_t indexed;
    G8_TRY(g8_axis_attribute(prepare, 0, data->rank, &indexed));
    g8_elements_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    for (size_t axis = 0; axis < data->rank; axis++) {
        if (indices->rank != data->rank ||
            (axis != indexed && indices->shape[axis] > data->shape[axis]))
            return g8_reject(prepare, "indices of shape %s do not fit data of shape %s",
                             g8_shape_text(indices).text, g8_shape_text(data).text);
        params->shape[axis] = (uint32_t)indices->shape[axis];
        params->strides[axis] = (uint32_t)g8_extent(data, axis + 1, data->rank);
    }
    params->rank = (uint32_t)data->rank;
    params->count = (uint32_t)g8_elements(indices);
    params->size = (uint32_t)data->shape[indexed];
    params->stride = params->strides[indexed];
    params->strides[indexed] = 0;
    return plan_access(prepare, indices, &params->common);
}

static g8_axis_use gather_axes(const g8_axis_query *query) {
    const g8_tensor *const *inputs = query->node->inputs;
    const size_t indexed = g8_named_axis(query, 0, inputs[DATA]->rank);
    if (query->input == INDICES)
        return g8_kept_as(indexed + query->axis);
    if (query->axis > indexed)
        return g8_kept_as(query->axis + inputs[INDICES]->rank - 1);
    return g8_kept_if(query, query->axis < indexed);
}

/* The axes behind the indexed ones are kept, and so are those that list a gather's tuples. */
static g8_axis_use tuples_axes(const g8_axis_query *query) {
    const g8_tensor *data = query->node->inputs[DATA], *indices = query->node->inputs[INDICES];
    const size_t batch = (size_t)g8_int_attribute(query->node->attributes, "batch_dims", 0);
    if (query->input == INDICES)
        return g8_kept_if(query,
                          !g8_input(query->node, UPDATES) && query->axis + 1 < indices->rank);
    const size_t slab_rank = data->rank - batch - indices->shape[indices->rank - 1];
    const size_t behind = query->x->rank - query->axis;
    if (behind <= slab_rank)
        return g8_kept_as(query->y->rank - behind);
    return g8_kept_if(query, query->axis < batch);
}

static g8_axis_use elements_axes(const g8_axis_query *query) {
    const g8_tensor *const *inputs = query->node->inputs;
    if (query->axis == g8_named_axis(query, 0, query->x->rank))
        return g8_kept_if(query, query->input == INDICES && !g8_input(query->node, UPDATES));
    return g8_kept_if(query,
                      inputs[DATA]->shape[query->axis] == inputs[INDICES]->shape[query->axis]);
}

#define SLABS G8_RUNNER(g8_run_slabs, g8_slabs_params, "ops/indexing/gather_run")
#define ELEMENTS G8_RUNNER(g8_run_elements, g8_elements_params, "ops/indexing/gather_run")

static const g8_op OPS[] = {
    {.name = "Gather",
     .inputs = 2,
     .outputs = 1,
     .attributes = "axis",
     .prepare = prepare_gather,
     .axes = gather_axes,
     .runner = SLABS},
    {.name = "GatherND",
     .inputs = 2,
     .outputs = 1,
     .attributes = "batch_dims",
     .prepare = prepare_tuples,
     .axes = tuples_axes,
     .runner = SLABS},
    {.name = "GatherElements",
     .inputs = 2,
     .outputs = 1,
     .attributes = "axis",
     .prepare = prepare_elements,
     .axes = elements_axes,
     .runner = ELEMENTS},
    {.name = "ScatterND",
     .inputs = 3,
     .outputs = 1,
     .attributes = "reduction",
     .prepare = prepare_tuples,
     .axes = tuples_axes,
     .runner = SLABS},
    {.name = "ScatterElements",
     .inputs = 3,
     .outputs = 1,
     .attributes = "axis reduction",
     .prepare = prepare_elements,
     .axes = elements_axes,
     .runner = ELEMENTS},
};

const g8_op_family g8_gather_ops = {OPS, G8_COUNT(OPS)};
