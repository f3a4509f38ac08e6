/* Operators that cost nothing at run time: their outputs are views, or known with the shapes. */
#include <string.h>

#include "ops/arguments.h"
#include "ops/axes.h"
#include "ops/elements.h"

static g8_status prepare_identity(g8_prepare *prepare) {
    g8_output_like(prepare, prepare->inputs[0]);
    return g8_yield_view(prepare, 0, 0);
}

static g8_status prepare_if(g8_prepare *prepare) {
    const g8_tensor *condition = prepare->inputs[0];
    G8_TRY(g8_expect_dtype(prepare, 0, G8_BOOL, "condition"));
    if (g8_elements(condition) != 1)
        return g8_reject(prepare, "the condition must be one value, not of shape %s",
                         g8_shape_text(condition).text);
    g8_view *views = g8_views(prepare);
    if (!views)
        return G8_ERROR_MEMORY;
    const size_t first = g8_integer_at(condition, 0) ? 1 : 1 + prepare->output_count;
    for (size_t i = 0; i < prepare->output_count; i++) {
        if (!g8_input(prepare, first + i))
            return g8_reject(prepare, "the branch that is taken gives no output %zu", i);
        prepare->outputs[i] = *prepare->inputs[first + i];
        prepare->outputs[i].data = NULL;
        views[i].input = first + i;
    }
    return G8_OK;
}

/* Output 0, with input 0's dtype and as yet no axis. */
static g8_tensor *begin_shape(g8_prepare *prepare) {
    return g8_output_like(prepare, &(g8_tensor){.dtype = prepare->inputs[0]->dtype});
}

static g8_status prepare_reshape(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    const bool zero_copies = !g8_int_attribute(prepare->attributes, "allowzero", 0);
    g8_list sizes;
    G8_TRY(g8_read_list(prepare, 1, "shape", &sizes));
    g8_tensor *y = begin_shape(prepare);
    size_t open = SIZE_MAX;
    for (size_t axis = 0; axis < sizes.count; axis++) {
        int64_t size = sizes.items[axis];
        if (size == 0 && zero_copies && axis < x->rank)
            size = (int64_t)x->shape[axis];
        if (size == -1 && open == SIZE_MAX) {
            open = axis;
            size = 1;
        }
        G8_TRY(g8_append_axis(prepare, y, size));
    }
    const size_t given = g8_elements(y);
    if (open != SIZE_MAX && given)
        y->shape[open] = g8_elements(x) / given;
    if (g8_elements(y) != g8_elements(x))
        return g8_reject(prepare, "shape %s cannot become %s", g8_shape_text(x).text,
                         g8_shape_text(y).text);
    return g8_yield_view(prepare, 0, 0);
}

static g8_status prepare_flatten(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t axis = x->rank;
    if (g8_int_attribute(prepare->attributes, "axis", 1) != (int64_t)x->rank)
        G8_TRY(g8_axis_attribute(prepare, 1, x->rank, &axis));
    prepare->outputs[0] =
        (g8_tensor){x->dtype, 2, {g8_extent(x, 0, axis), g8_extent(x, axis, x->rank)}, NULL};
    return g8_yield_view(prepare, 0, 0);
}

static g8_status prepare_squeeze(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    g8_list axes;
    unsigned mask;
    G8_TRY(g8_read_list(prepare, 1, "axes", &axes));
    G8_TRY(g8_resolve_axes(prepare, &axes, x->rank, &mask));
    g8_tensor *y = begin_shape(prepare);
    for (size_t axis = 0; axis < x->rank; axis++) {
        const bool dropped = g8_input(prepare, 1) ? mask >> axis & 1 : x->shape[axis] == 1;
        if (!dropped)
            y->shape[y->rank++] = x->shape[axis];
        else if (x->shape[axis] != 1)
            return g8_reject(prepare, "axis %zu of shape %s cannot be squeezed: its size is not 1",
                             axis, g8_shape_text(x).text);
    }
    return g8_yield_view(prepare, 0, 0);
}

static g8_status prepare_unsqueeze(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    g8_list axes;
    unsigned mask;
    G8_TRY(g8_read_list(prepare, 1, "axes", &axes));
    const size_t rank = x->rank + axes.count;
    G8_TRY(g8_resolve_axes(prepare, &axes, rank, &mask));
    g8_tensor *y = begin_shape(prepare);
    for (size_t axis = 0, kept = 0; axis < rank; axis++)
        G8_TRY(g8_append_axis(prepare, y, mask >> axis & 1 ? 1 : (int64_t)x->shape[kept++]));
    return g8_yield_view(prepare, 0, 0);
}

static size_t shape_bound(const g8_prepare *prepare, const char *name, int64_t fallback) {
    const int64_t rank = (int64_t)prepare->inputs[0]->rank;
    const int64_t bound = g8_int_attribute(prepare->attributes, name, fallback);
    return (size_t)g8_clamp_integer(bound < 0 ? bound + rank : bound, 0, rank);
}

static g8_status prepare_shape(g8_prepare *prepare) {
    const size_t start = shape_bound(prepare, "start", 0);
    const size_t end = g8_max(start, shape_bound(prepare, "end", G8_MAX_RANK));
    prepare->outputs[0] = (g8_tensor){G8_INT64, 1, {end - start}, NULL};
    int64_t *sizes = g8_known_output(prepare, 0);
    if (!sizes)
        return G8_ERROR_MEMORY;
    const g8_tensor *x = prepare->inputs[0];
    /* Only g8_fuse may set "channels_last". The sizes are still given with the channels second. */
    const bool moved = g8_int_attribute(prepare->attributes, "channels_last", 0) != 0;
    for (size_t axis = start; axis < end; axis++) {
        const size_t place = axis == 1 ? x->rank - 1 : axis - 1;
        sizes[axis - start] = (int64_t)x->shape[moved && axis ? place : axis];
    }
    return G8_OK;
}

static g8_status prepare_size(g8_prepare *prepare) {
    prepare->outputs[0] = (g8_tensor){.dtype = G8_INT64};
    int64_t *size = g8_known_output(prepare, 0);
    if (!size)
        return G8_ERROR_MEMORY;
    *size = (int64_t)g8_elements(prepare->inputs[0]);
    return G8_OK;
}

static g8_status prepare_constant_of_shape(g8_prepare *prepare) {
    const char *name = g8_text_attribute(prepare->attributes, "dtype", "float32");
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = G8_FLOAT32});
    while (y->dtype != G8_INT4 && strcmp(g8_dtype_name(y->dtype), name) != 0)
        y->dtype++;
    if (y->dtype == G8_INT4)
        return g8_reject(prepare, "a constant cannot have the dtype \"%s\"", name);
    g8_list sizes;
    G8_TRY(g8_read_list(prepare, 0, "shape", &sizes));
    for (size_t axis = 0; axis < sizes.count; axis++)
        G8_TRY(g8_append_axis(prepare, y, sizes.items[axis]));
    void *data = g8_known_output(prepare, 0);
    if (!data)
        return G8_ERROR_MEMORY;

    const float real = g8_float_attribute(prepare->attributes, "value",
                                          (float)g8_int_attribute(prepare->attributes, "value", 0));
    const int64_t whole = g8_int_attribute(prepare->attributes, "value", g8_truncate(real));
    const int64_t value = y->dtype == G8_FLOAT32 ? g8_float_bits(real)
                          : y->dtype == G8_BOOL  ? real != 0.0f
                                                 : whole;
    for (size_t i = 0, count = value ? g8_elements(y) : 0; i < count; i++)
        g8_store_element(data, y->dtype, i, value);
    return G8_OK;
}

static g8_status float_range(g8_prepare *prepare) {
    const float start = *(const float *)prepare->inputs[0]->data;
    const float limit = *(const float *)prepare->inputs[1]->data;
    const float step = *(const float *)prepare->inputs[2]->data;
    const float steps = (limit - start) / step;
    if (!g8_is_finite(steps))
        return g8_reject(prepare, "a range needs finite ends and a step that is not 0");
    const int64_t whole = g8_truncate(g8_abs(steps) < 0x1p40f ? steps : steps > 0 ? 0x1p40f : 0);
    g8_tensor *y = begin_shape(prepare);
    G8_TRY(g8_append_axis(prepare, y, steps > 0.0f ? whole + ((float)whole < steps) : 0));
    float *values = g8_known_output(prepare, 0);
    if (!values)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < y->shape[0]; i++)
        values[i] = start + (float)i * step;
    return G8_OK;
}

static g8_status integer_range(g8_prepare *prepare) {
    int64_t start = 0, limit = 0, step = 0;
    G8_TRY(g8_read_number(prepare, 0, "start", &start));
    G8_TRY(g8_read_number(prepare, 1, "limit", &limit));
    G8_TRY(g8_read_number(prepare, 2, "step", &step));
    if (step == 0)
        return g8_reject(prepare, "a range needs a step that is not 0");
    uint64_t count = 0;
    if (step > 0 && limit > start)
        count = ((uint64_t)limit - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && limit < start)
        count = ((uint64_t)start - (uint64_t)limit - 1) / -(uint64_t)step + 1;
    g8_tensor *y = begin_shape(prepare);
    G8_TRY(g8_append_axis(prepare, y, count < INT64_MAX ? (int64_t)count : INT64_MAX));
    void *values = g8_known_output(prepare, 0);
    if (!values)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        g8_store_element(values, y->dtype, i, (int64_t)((uint64_t)start + i * (uint64_t)step));
    return G8_OK;
}

static g8_status prepare_range(g8_prepare *prepare) {
    if (prepare->inputs[0]->dtype != G8_FLOAT32)
        return integer_range(prepare);
    for (size_t i = 0; i < 3; i++)
        if (prepare->inputs[i]->dtype != G8_FLOAT32 || g8_elements(prepare->inputs[i]) != 1)
            return g8_reject(prepare, "start, limit and step must be single numbers of one dtype");
    return float_range(prepare);
}

static g8_axis_use reshaped_axes(const g8_axis_query *query) {
    return query->input ? G8_MIXED : (g8_axis_use){.kind = G8_AXIS_RESHAPED};
}

static g8_axis_use if_axes(const g8_axis_query *query) {
    const size_t first =
        g8_integer_at(query->node->inputs[0], 0) ? 1 : 1 + query->node->output_count;
    if (query->input == first + query->output)
        return g8_kept_as(query->axis);
    return query->input ? G8_IGNORED : G8_MIXED;
}

#define FREE(op_name, function) .name = (op_name), .outputs = 1, .prepare = (function)

static const g8_op OPS[] = {
    {FREE("Identity", prepare_identity), .inputs = 1, .axes = g8_broadcast_axes},
    {FREE("If", prepare_if), .axes = if_axes, .changes_dtype = true, .inputs = 1,
     .optional_inputs = G8_MANY - 1, .optional_outputs = G8_MANY / 2 - 2,
     .value_inputs = G8_BIT(0)},
    {FREE("Reshape", prepare_reshape), .axes = reshaped_axes, .shape_inputs = G8_BIT(1),
     .inputs = 2, .value_inputs = G8_BIT(1), .attributes = "allowzero"},
    {FREE("Flatten", prepare_flatten), .axes = reshaped_axes, .inputs = 1, .attributes = "axis"},
    {FREE("Squeeze", prepare_squeeze), .axes = reshaped_axes, .inputs = 1, .optional_inputs = 1,
     .value_inputs = G8_BIT(1)},
    {FREE("Unsqueeze", prepare_unsqueeze), .axes = reshaped_axes, .inputs = 2,
     .value_inputs = G8_BIT(1)},
    {FREE("Shape", prepare_shape), .changes_dtype = true, .inputs = 1, .reads_shapes_only = true,
     .attributes = "start end"},
    {FREE("Size", prepare_size), .changes_dtype = true, .inputs = 1, .reads_shapes_only = true},
    {FREE("ConstantOfShape", prepare_constant_of_shape), .shape_inputs = G8_BIT(0),
     .changes_dtype = true, .inputs = 1, .value_inputs = G8_BIT(0), .attributes = "dtype value"},
    {FREE("Range", prepare_range), .inputs = 3, .value_inputs = G8_BIT(0) | G8_BIT(1) | G8_BIT(2)},
};

const g8_op_family g8_shape_ops = {OPS, G8_COUNT(OPS)};
