#include "ops/layers/sparsity.h"

#include <string.h>

#include "base/int4.h"

#define BLOCK_ELEMENTS (G8_BLOCK_OUTPUTS * G8_BLOCK_INPUTS)

/* The part of a block that lies within its tensor. */
typedef struct block {
    size_t first; /* element */
    size_t outputs, inputs;
    size_t stride;
} block;

/* The blocks of a matrix, row by row. */
typedef struct block_walk {
    size_t outputs, inputs;
    size_t output, input;
} block_walk;

static block_walk start_walk(const g8_tensor *weight) {
    return (block_walk){.outputs = weight->shape[0], .inputs = g8_extent(weight, 1, weight->rank)};
}

static block next_block(block_walk *walk) {
    const block next = {walk->output * walk->inputs + walk->input,
                        g8_min(walk->outputs - walk->output, G8_BLOCK_OUTPUTS),
                        g8_min(walk->inputs - walk->input, G8_BLOCK_INPUTS), walk->inputs};
    walk->input += G8_BLOCK_INPUTS;
    if (walk->input >= walk->inputs) {
        walk->input = 0;
        walk->output += G8_BLOCK_OUTPUTS;
    }
    return next;
}

bool g8_weights_are_zero(const g8_tensor *weight, size_t first, size_t count) {
    int32_t any = 0;
    if (weight->dtype == G8_INT8 && count == sizeof any) { /* a load asks this of every block */
        memcpy(&any, (const int8_t *)weight->data + first, sizeof any);
        return !any;
    }
    for (size_t i = first; i < first + count; i++)
        if (weight->dtype == G8_INT8)
            any |= ((const uint8_t *)weight->data)[i];
        else
            any |= weight->dtype == G8_INT4 ? g8_int4_at(weight->data, i)
                                            : ((const int16_t *)weight->data)[i];
    return !any;
}

static bool is_kept(const g8_tensor *weight, block at) {
    for (size_t output = 0; output < at.outputs; output++)
        if (!g8_weights_are_zero(weight, at.first + output * at.stride, at.inputs))
            return true;
    return false;
}

g8_sparsity g8_sparsity_with(const g8_tensor *weight, size_t kept) {
    const g8_dtype dtype = weight->dtype;
    if (weight->rank < 2 || (dtype != G8_INT4 && dtype != G8_INT8 && dtype != G8_INT16))
        return (g8_sparsity){0};
    const block_walk walk = start_walk(weight);
    const size_t blocks =
        g8_divide_up(walk.outputs, G8_BLOCK_OUTPUTS) * g8_divide_up(walk.inputs, G8_BLOCK_INPUTS);
    return (g8_sparsity){blocks, kept, g8_divide_up(blocks, 8),
                         g8_mul(kept, BLOCK_ELEMENTS * g8_dtype_bits(dtype) / 8)};
}

g8_sparsity g8_sparsity_of(const g8_tensor *weight) {
    const size_t blocks = g8_sparsity_with(weight, 0).blocks;
    if (!blocks)
        return (g8_sparsity){0};
    block_walk walk = start_walk(weight);
    size_t kept = 0;
    for (size_t i = 0; i < blocks; i++)
        kept += is_kept(weight, next_block(&walk));
    return g8_sparsity_with(weight, kept);
}

bool g8_is_stored_sparse(const g8_tensor *weight, g8_sparsity sparsity) {
    /* A few blocks that happen to be zero leave a model dense, and so readable by every release. */
    enum { LEAST_SHARE = 8, LEAST_BYTES = 512 };
    const size_t dense = g8_bytes(weight),
                 sparse = g8_add(sparsity.mask_bytes, sparsity.kept_bytes);
    return sparsity.blocks && g8_add(sparse, g8_max(dense / LEAST_SHARE, LEAST_BYTES)) <= dense;
}

size_t g8_stored_bytes(const g8_tensor *tensor, g8_sparsity sparsity) {
    return g8_is_stored_sparse(tensor, sparsity) ? sparsity.mask_bytes + sparsity.kept_bytes
                                                 : g8_bytes(tensor);
}

/* Into zeros. */
static void copy_weights(g8_dtype dtype, const void *from, size_t from_at, void *to, size_t to_at,
                         size_t count) {
    const size_t size = g8_dtype_bits(dtype) / 8;
    if (dtype != G8_INT4) {
        memcpy((char *)to + to_at * size, (const char *)from + from_at * size, count * size);
        return;
    }
    for (size_t i = 0; i < count; i++)
        g8_int4_set(to, to_at + i, g8_int4_at(from, from_at + i));
}

void g8_compress_blocks(const g8_tensor *weight, uint8_t *mask, void *kept) {
    const g8_sparsity sparsity = g8_sparsity_of(weight);
    block_walk walk = start_walk(weight);
    memset(mask, 0, sparsity.mask_bytes);
    memset(kept, 0, sparsity.kept_bytes);
    for (size_t i = 0, place = 0; i < sparsity.blocks; i++) {
        const block at = next_block(&walk);
        if (!is_kept(weight, at))
            continue;
        mask[i / 8] |= (uint8_t)(1U << i % 8);
        for (size_t output = 0; output < at.outputs; output++)
            copy_weights(weight->dtype, weight->data, at.first + output * at.stride, kept,
                         place + output * G8_BLOCK_INPUTS, at.inputs);
        place += BLOCK_ELEMENTS;
    }
}

static bool is_set(const uint8_t *mask, size_t index) {
    return mask[index / 8] >> index % 8 & 1;
}

size_t g8_count_mask(const uint8_t *mask, size_t blocks) {
    if (blocks % 8 && mask[blocks / 8] >> blocks % 8)
        return SIZE_MAX;
    size_t count = 0;
    for (size_t i = 0; i < blocks; i++)
        count += is_set(mask, i);
    return count;
}

void g8_expand_blocks(const uint8_t *mask, const void *kept, const g8_tensor *weight) {
    const size_t blocks = g8_sparsity_with(weight, 0).blocks;
    block_walk walk = start_walk(weight);
    for (size_t i = 0, place = 0; i < blocks; i++) {
        const block at = next_block(&walk);
        if (!is_set(mask, i))
            continue;
        for (size_t output = 0; output < at.outputs; output++)
            copy_weights(weight->dtype, kept, place + output * G8_BLOCK_INPUTS, weight->data,
                         at.first + output * at.stride, at.inputs);
        place += BLOCK_ELEMENTS;
    }
}
