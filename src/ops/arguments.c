#include "ops/arguments.h"

g8_status g8_expect_whole_bytes(const g8_prepare *prepare) {
    for (size_t i = 0; i < prepare->input_count; i++)
        if (prepare->inputs[i] && prepare->inputs[i]->dtype == G8_INT4)
            return g8_reject(prepare, "input %zu is int4, which only a layer's weight may be", i);
    return G8_OK;
}

g8_status g8_expect_indices(const g8_prepare *prepare, size_t index, const char *role) {
    const g8_tensor *input = g8_input(prepare, index);
    if (input && input->dtype != G8_INT64 && input->dtype != G8_INT32)
        return g8_reject(prepare, "the %s must be int64 or int32, not %s", role,
                         g8_dtype_name(input->dtype));
    return G8_OK;
}

g8_status g8_read_list(const g8_prepare *prepare, size_t index, const char *role, g8_list *list) {
    const g8_tensor *input = g8_input(prepare, index);
    *list = (g8_list){0};
    G8_TRY(g8_expect_indices(prepare, index, role));
    const size_t count = input ? g8_elements(input) : 0;
    if (count > G8_COUNT(list->items))
        return g8_fail(prepare->error, G8_ERROR_LIMIT,
                       "the %s has %zu entries, too many for a rank of at most %d", role, count,
                       G8_MAX_RANK);
    for (; list->count < count; list->count++)
        list->items[list->count] = g8_integer_at(input, list->count);
    return G8_OK;
}

g8_status g8_read_number(const g8_prepare *prepare, size_t index, const char *role,
                         int64_t *number) {
    const g8_tensor *input = g8_input(prepare, index);
    if (!input)
        return G8_OK;
    G8_TRY(g8_expect_indices(prepare, index, role));
    if (g8_elements(input) != 1)
        return g8_reject(prepare, "the %s must be one number, not of shape %s", role,
                         g8_shape_text(input).text);
    *number = g8_integer_at(input, 0);
    return G8_OK;
}

g8_status g8_resolve_axis(const g8_prepare *prepare, int64_t axis, size_t rank, size_t *resolved) {
    *resolved = 0;
    if (axis < -(int64_t)rank || axis >= (int64_t)rank)
        return g8_reject(prepare, "a tensor of rank %zu has no axis %lld", rank, (long long)axis);
    *resolved = (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
    return G8_OK;
}

g8_status g8_axis_attribute(const g8_prepare *prepare, int64_t fallback, size_t rank,
                            size_t *axis) {
    return g8_resolve_axis(prepare, g8_int_attribute(prepare->attributes, "axis", fallback), rank,
                           axis);
}

g8_status g8_resolve_axes(const g8_prepare *prepare, g8_list *axes, size_t rank, unsigned *mask) {
    *mask = 0;
    for (size_t i = 0; i < axes->count; i++) {
        size_t axis;
        G8_TRY(g8_resolve_axis(prepare, axes->items[i], rank, &axis));
        if (*mask >> axis & 1)
            return g8_reject(prepare, "axis %zu is named twice", axis);
        *mask |= 1U << axis;
        axes->items[i] = (int64_t)axis;
    }
    return G8_OK;
}

g8_tensor *g8_output_like(g8_prepare *prepare, const g8_tensor *tensor) {
    prepare->outputs[0] = *tensor;
    prepare->outputs[0].data = NULL;
    return &prepare->outputs[0];
}

g8_status g8_append_axis(const g8_prepare *prepare, g8_tensor *tensor, int64_t size) {
    if (size < 0)
        return g8_reject(prepare, "axis %zu would have the size %lld", tensor->rank,
                         (long long)size);
    if (tensor->rank == G8_MAX_RANK)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "the result's rank is past the limit of %d",
                       G8_MAX_RANK);
    tensor->shape[tensor->rank++] = (uint64_t)size < SIZE_MAX ? (size_t)size : SIZE_MAX;
    return g8_check_tensor(tensor, prepare->error);
}

g8_status g8_broadcast(const g8_prepare *prepare, g8_tensor *shape, const g8_tensor *other) {
    g8_tensor both = {.dtype = shape->dtype, .rank = g8_max(shape->rank, other->rank)};
    for (size_t back = 1; back <= both.rank; back++) {
        const size_t a = back <= shape->rank ? shape->shape[shape->rank - back] : 1;
        const size_t b = back <= other->rank ? other->shape[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return g8_reject(prepare, "shapes %s and %s do not broadcast",
                             g8_shape_text(shape).text, g8_shape_text(other).text);
        both.shape[both.rank - back] = a == 1 ? b : a;
    }
    *shape = both;
    return g8_check_tensor(shape, prepare->error);
}

g8_status g8_yield_view(g8_prepare *prepare, size_t index, size_t offset) {
    g8_view *views = g8_views(prepare);
    if (!views)
        return G8_ERROR_MEMORY;
    views[0] = (g8_view){index, offset};
    return G8_OK;
}
