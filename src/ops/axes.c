#include "ops/axes.h"

const char *const g8_padding_names[4] = {"constant", "reflect", "edge", "wrap"};

static size_t from_the_front(int64_t axis, size_t rank) {
    return (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
}

size_t g8_named_axis(const g8_axis_query *query, int64_t fallback, size_t rank) {
    return from_the_front(g8_int_attribute(query->node->attributes, "axis", fallback), rank);
}

g8_axis_use g8_reduced_axis(const g8_axis_query *query, unsigned mask) {
    if (query->input || (mask >> query->axis & 1))
        return G8_MIXED;
    const size_t in_front = (size_t)__builtin_popcount(mask & ((1U << query->axis) - 1));
    return g8_kept_as(query->y->rank == query->x->rank ? query->axis : query->axis - in_front);
}

size_t g8_place_among_axes(const g8_axis_query *query, size_t index, size_t count) {
    const g8_tensor *axes = g8_input(query->node, index);
    for (size_t i = 0; i < count; i++)
        if (query->axis == (axes ? from_the_front(g8_integer_at(axes, i), query->x->rank) : i))
            return i;
    return count;
}

g8_axis_use g8_broadcast_axes(const g8_axis_query *query) {
    if (query->x->rank > query->y->rank || g8_is_value_input(query->node->op, query->input))
        return G8_MIXED;
    return g8_kept_as(query->axis + query->y->rank - query->x->rank);
}

g8_axis_use g8_batch_axis_only(const g8_axis_query *query) {
    return g8_kept_if(query, !query->input && !query->axis && !query->output);
}

g8_axis_use g8_axes_but_named_or_first(const g8_axis_query *query) {
    const bool is_data = !g8_is_value_input(query->node->op, query->input);
    return g8_kept_if(query, is_data && query->axis != g8_named_axis(query, 0, query->x->rank));
}

g8_axis_use g8_axes_but_named_or_last(const g8_axis_query *query) {
    const bool is_data = !g8_is_value_input(query->node->op, query->input);
    return g8_kept_if(query, is_data && query->axis != g8_named_axis(query, -1, query->x->rank));
}
