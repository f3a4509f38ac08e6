/* Reading and checking the small arguments that many operators share. */
#ifndef G8_OPS_ARGUMENTS_H
#define G8_OPS_ARGUMENTS_H

#include "ops/op.h"

/* Fails with a message about this node's inputs or attributes. */
#define g8_reject(prepare, ...) g8_fail((prepare)->error, G8_ERROR_INPUT, __VA_ARGS__)

/* The bytes of one element. */
static inline uint32_t g8_element_size(const g8_tensor *tensor) {
    return (uint32_t)(g8_dtype_bits(tensor->dtype) / 8);
}

/* Fails if any input is int4, which only layers can read. */
g8_status g8_expect_whole_bytes(const g8_prepare *prepare);

/* Fails unless the input is absent, int32 or int64. */
g8_status g8_expect_indices(const g8_prepare *prepare, size_t index, const char *role);

/* A number for each axis, or for each end of each. */
typedef struct g8_list {
    size_t count;
    int64_t items[2 * G8_MAX_RANK];
} g8_list;

/* Reads one of the operator's `value_inputs`; an absent one is empty. */
g8_status g8_read_list(const g8_prepare *prepare, size_t index, const char *role, g8_list *list);

/* The same for an input of one element. An absent one leaves `*number` as it is. */
g8_status g8_read_number(const g8_prepare *prepare, size_t index, const char *role,
                         int64_t *number);

/* Counts a negative axis from the end, and checks it. */
g8_status g8_resolve_axis(const g8_prepare *prepare, int64_t axis, size_t rank, size_t *resolved);

/* The same for the attribute "axis". */
g8_status g8_axis_attribute(const g8_prepare *prepare, int64_t fallback, size_t rank, size_t *axis);

/* The same for a list, in place; an axis may come only once. Sets a bit of `*mask` for each. */
g8_status g8_resolve_axes(const g8_prepare *prepare, g8_list *axes, size_t rank, unsigned *mask);

/* Output 0, with this tensor's dtype and shape. */
g8_tensor *g8_output_like(g8_prepare *prepare, const g8_tensor *tensor);

/* Appends an axis, or fails on a negative size or past the limits. */
g8_status g8_append_axis(const g8_prepare *prepare, g8_tensor *tensor, int64_t size);

/* Widens `shape` to what it and `other` broadcast to. */
g8_status g8_broadcast(const g8_prepare *prepare, g8_tensor *shape, const g8_tensor *other);

/* Makes output 0 a view of input `index`, from `offset` bytes on. */
g8_status g8_yield_view(g8_prepare *prepare, size_t index, size_t offset);

static inline int64_t g8_clamp_integer(int64_t x, int64_t low, int64_t high) {
    return x < low ? low : x > high ? high : x;
}

#endif
