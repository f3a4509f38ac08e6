#include "ops/indexing/gather_run.h"

#include <string.h>

#include "ops/elements.h"

static bool read_index(const g8_indexing *how, const g8_call *call, size_t at, int64_t size,
                       size_t *index) {
    const int64_t given = g8_load_element(call->inputs[1], how->index_dtype, at);
    if (given < -size || given >= size)
        return g8_report_fault(call, (g8_fault){"index", given, -size, size - 1});
    *index = (size_t)(given < 0 ? given + size : given);
    return true;
}

static int64_t combine(const g8_indexing *how, int64_t old, int64_t update) {
    const bool floats = how->dtype == G8_FLOAT32;
    const float a = g8_element_as_float(old), b = g8_element_as_float(update);
    if (how->access == G8_WRITE_SUM || how->access == G8_WRITE_MEAN)
        return floats ? g8_float_bits(a + b) : g8_wrapping_add(old, update);
    if (how->access == G8_WRITE_PRODUCT)
        return floats ? g8_float_bits(a * b) : g8_wrapping_multiply(old, update);
    const bool largest = how->access == G8_WRITE_MAX;
    return g8_rank_key(how->dtype, update, largest) > g8_rank_key(how->dtype, old, largest) ? update
                                                                                            : old;
}

/* Moves `count` elements between the data at `indexed` and the dense side at `dense`. */
G8_INLINE void move(const g8_indexing *how, const g8_call *call, size_t indexed, size_t dense,
                    size_t count) {
    const size_t size = how->element_size;
    char *out = call->outputs[0];
    if (how->access > G8_WRITE) {
        for (size_t i = 0; how->access == G8_WRITE_MEAN && i < count; i++)
            ((uint32_t *)call->scratch)[indexed + i]++;
        for (size_t i = 0; i < count; i++)
            g8_store_element(out, how->dtype, indexed + i,
                             combine(how, g8_load_element(out, how->dtype, indexed + i),
                                     g8_load_element(call->inputs[2], how->dtype, dense + i)));
        return;
    }
    const bool reads = how->access == G8_READ;
    const char *from = (const char *)call->inputs[reads ? 0 : 2] + (reads ? indexed : dense) * size;
    char *to = out + (reads ? dense : indexed) * size;
    if (count * size == sizeof(float))
        memcpy(to, from, sizeof(float));
    else
        memcpy(to, from, count * size);
}

static void start_scatter(const g8_indexing *how, const g8_call *call) {
    if (how->access != G8_READ && call->outputs[0] != call->inputs[0])
        memcpy(call->outputs[0], call->inputs[0], (size_t)how->elements * how->element_size);
    if (how->access == G8_WRITE_MEAN)
        memset(call->scratch, 0, how->elements * sizeof(uint32_t));
}

/* The data's own element counts too, and an integer mean rounds down. */
static void finish_scatter(const g8_indexing *how, const g8_call *call) {
    for (size_t i = 0; how->access == G8_WRITE_MEAN && i < how->elements; i++) {
        const uint32_t count = ((const uint32_t *)call->scratch)[i] + 1;
        const int64_t sum = g8_load_element(call->outputs[0], how->dtype, i);
        const int64_t mean = how->dtype == G8_FLOAT32
                                 ? g8_float_bits(g8_element_as_float(sum) / (float)count)
                                 : sum / count - (sum % count < 0);
        g8_store_element(call->outputs[0], how->dtype, i, mean);
    }
}

bool g8_run_slabs(const void *params, const g8_call *call) {
    const g8_slabs_params *p = params;
    start_scatter(&p->common, call);
    for (size_t outer = 0; outer < p->outer; outer++) {
        for (size_t i = 0; i < p->count; i++) {
            const size_t dense = outer * p->count + i;
            size_t slab = outer;
            for (size_t axis = 0, index = 0; axis < p->depth; axis++) {
                if (!read_index(&p->common, call, (p->shared ? i : dense) * p->depth + axis,
                                p->sizes[axis], &index))
                    return false;
                slab = slab * p->sizes[axis] + index;
            }
            move(&p->common, call, slab * p->slab, dense * p->slab, p->slab);
        }
    }
    finish_scatter(&p->common, call);
    return true;
}

bool g8_run_elements(const void *params, const g8_call *call) {
    const g8_elements_params *p = params;
    start_scatter(&p->common, call);
    uint32_t position[G8_MAX_RANK] = {0};
    for (size_t i = 0, start = 0, index = 0; i < p->count; i++) {
        if (!read_index(&p->common, call, i, p->size, &index))
            return false;
        move(&p->common, call, start + index * p->stride, i, 1);
        for (size_t axis = p->rank; axis-- > 0;) {
            start += p->strides[axis];
            if (++position[axis] < p->shape[axis])
                break;
            start -= (size_t)p->strides[axis] * p->shape[axis];
            position[axis] = 0;
        }
    }
    finish_scatter(&p->common, call);
    return true;
}
