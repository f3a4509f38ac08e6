#include "base/tensor.h"

#include <stdio.h>
#include <string.h>

#include "base/int4.h"
#include "base/status.h"

static const struct {
    const char *name;
    size_t bits;
} DTYPES[] = {
    [G8_FLOAT32] = {"float32", 32}, [G8_INT64] = {"int64", 64}, [G8_INT32] = {"int32", 32},
    [G8_BOOL] = {"bool", 8},        [G8_INT8] = {"int8", 8},    [G8_UINT8] = {"uint8", 8},
    [G8_INT16] = {"int16", 16},     [G8_INT4] = {"int4", 4},
};

const char *g8_dtype_name(g8_dtype dtype) {
    return (size_t)dtype < G8_COUNT(DTYPES) ? DTYPES[dtype].name : NULL;
}

size_t g8_dtype_bits(g8_dtype dtype) {
    return (size_t)dtype < G8_COUNT(DTYPES) ? DTYPES[dtype].bits : 0;
}

size_t g8_extent(const g8_tensor *tensor, size_t first, size_t last) {
    size_t count = 1;
    for (size_t axis = first; axis < last; axis++)
        count = g8_mul(count, tensor->shape[axis]);
    return count;
}

size_t g8_elements(const g8_tensor *tensor) {
    return g8_extent(tensor, 0, tensor->rank);
}

size_t g8_bytes(const g8_tensor *tensor) {
    const size_t count = g8_elements(tensor);
    if (tensor->dtype == G8_INT4)
        return g8_divide_up(count, 2);
    return g8_mul(count, g8_dtype_bits(tensor->dtype) / 8);
}

bool g8_same_shape(const g8_tensor *a, const g8_tensor *b) {
    if (a->rank != b->rank)
        return false;
    for (size_t axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    return true;
}

g8_status g8_check_tensor(const g8_tensor *tensor, g8_error *error) {
    if (!g8_dtype_name(tensor->dtype))
        return g8_fail(error, G8_ERROR_INPUT, "%d is no dtype", (int)tensor->dtype);
    if (tensor->rank > G8_MAX_RANK)
        return g8_fail(error, G8_ERROR_LIMIT, "rank %zu is past the limit of %d", tensor->rank,
                       G8_MAX_RANK);
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        count = g8_mul(count, g8_max(tensor->shape[axis], 1));
    if (count > G8_MAX_ELEMENTS)
        return g8_fail(error, G8_ERROR_LIMIT,
                       "shape %s is past the limit of %zu elements; run it in smaller pieces",
                       g8_shape_text(tensor).text, G8_MAX_ELEMENTS);
    return G8_OK;
}

int64_t g8_integer_at(const g8_tensor *tensor, size_t index) {
    switch (tensor->dtype) {
    case G8_INT64:
        return ((const int64_t *)tensor->data)[index];
    case G8_INT32:
        return ((const int32_t *)tensor->data)[index];
    case G8_INT16:
        return ((const int16_t *)tensor->data)[index];
    case G8_INT8:
        return ((const int8_t *)tensor->data)[index];
    case G8_INT4:
        return g8_int4_at(tensor->data, index);
    default:
        return ((const uint8_t *)tensor->data)[index];
    }
}

static g8_text list_sizes(size_t rank, const char (*sizes)[22]) {
    g8_text list = {"("};
    size_t used = 1;
    for (size_t axis = 0; axis < rank; axis++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s",
                                 axis ? ", " : "", sizes[axis]);
    list.text[used] = ')';
    return list;
}

g8_text g8_shape_text(const g8_tensor *tensor) {
    char sizes[G8_MAX_RANK][22];
    const size_t rank = g8_min(tensor->rank, G8_MAX_RANK);
    for (size_t axis = 0; axis < rank; axis++)
        snprintf(sizes[axis], sizeof sizes[axis], "%zu", tensor->shape[axis]);
    return list_sizes(rank, (const char(*)[22])sizes);
}

g8_text g8_port_text(const g8_port *port) {
    if (port->rank > G8_MAX_RANK)
        return (g8_text){"(any shape)"};
    char sizes[G8_MAX_RANK][22];
    for (size_t axis = 0; axis < port->rank; axis++) {
        const char *name = port->axis_names[axis];
        if (port->shape[axis] == G8_FREE)
            snprintf(sizes[axis], sizeof sizes[axis], "%s", name && *name ? name : "any");
        else
            snprintf(sizes[axis], sizeof sizes[axis], "%lld", (long long)port->shape[axis]);
    }
    return list_sizes(port->rank, (const char(*)[22])sizes);
}
