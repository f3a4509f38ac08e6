#include "ops/movement/copy.h"

#include <string.h>

g8_copy g8_copy_between(const g8_tensor *from, const g8_tensor *to, const g8_tensor *shape) {
    g8_copy copy = {.block.rank = (uint32_t)shape->rank};
    for (size_t axis = 0; axis < shape->rank; axis++)
        copy.axes[axis] =
            (g8_copy_axis){(uint32_t)shape->shape[axis], (int32_t)g8_stride(from, axis),
                           (int32_t)g8_stride(to, axis)};
    return copy;
}

g8_status g8_copies_begin(g8_prepare *prepare, size_t count, size_t rank) {
    G8_TRY(g8_expect_whole_bytes(prepare));
    const size_t each = sizeof(g8_copy_block) + g8_max(rank, 2) * sizeof(g8_copy_axis);
    g8_copy_params *params = g8_params(prepare, g8_add(sizeof *params, g8_mul(count, each)));
    if (!params)
        return G8_ERROR_MEMORY;
    params->element_size = g8_element_size(&prepare->outputs[0]);
    prepare->params_size = sizeof *params;
    return G8_OK;
}

/* Drops axes of one element, sorts the rest from the output's innermost, and joins neighbours. */
static size_t simplify_axes(const g8_copy *copy, g8_copy_axis *axes) {
    size_t sorted = 0;
    for (size_t i = 0; i < copy->block.rank; i++) {
        if (copy->axes[i].count == 1)
            continue;
        size_t at = sorted++;
        for (; at > 0 && axes[at - 1].to > copy->axes[i].to; at--)
            axes[at] = axes[at - 1];
        axes[at] = copy->axes[i];
    }
    size_t rank = sorted > 0;
    for (size_t i = 1; i < sorted; i++) {
        g8_copy_axis *inner = &axes[rank - 1];
        if (axes[i].from == (int64_t)inner->from * inner->count &&
            axes[i].to == (int64_t)inner->to * inner->count)
            inner->count *= axes[i].count;
        else
            axes[rank++] = axes[i];
    }
    for (; rank < 2; rank++)
        axes[rank] = (g8_copy_axis){1, 1, 1};
    return rank;
}

static void swap_axes(g8_copy_axis *a, g8_copy_axis *b) {
    const g8_copy_axis kept = *a;
    *a = *b;
    *b = kept;
}

/* Puts a transposition's two axes innermost, and keeps the innermost loop from being tiny. */
static void order_for_speed(g8_copy_axis *axes, size_t rank) {
    for (size_t i = 2; i < rank && axes[0].from != 1; i++)
        if (axes[i].from == 1)
            swap_axes(&axes[1], &axes[i]);
    if (axes[0].count < 4 && axes[1].count > axes[0].count)
        swap_axes(&axes[0], &axes[1]);
}

void g8_copies_add(g8_prepare *prepare, const g8_copy *copy) {
    for (size_t i = 0; i < copy->block.rank; i++)
        if (!copy->axes[i].count)
            return;
    g8_copy_axis axes[G8_COUNT(copy->axes)];
    g8_copy_block block = copy->block;
    block.rank = (uint32_t)simplify_axes(copy, axes);
    order_for_speed(axes, block.rank);

    g8_copy_params *params = (g8_copy_params *)prepare->params;
    char *end = (char *)params + prepare->params_size;
    memcpy(end, &block, sizeof block);
    memcpy(end + sizeof block, axes, block.rank * sizeof *axes);
    prepare->params_size += sizeof block + block.rank * sizeof *axes;
    params->blocks++;
}

static bool is_view(const g8_prepare *prepare, const g8_copy_block *block) {
    const g8_copy_axis *inner = g8_block_axes(block);
    return block->input < prepare->input_count && inner->from == 1 &&
           inner->count == g8_elements(&prepare->outputs[block->output]);
}

g8_status g8_copies_end(g8_prepare *prepare) {
    const g8_copy_params *params = prepare->params;
    const g8_copy_block *const first = (const g8_copy_block *)(params + 1);
    const g8_copy_block *block = first;
    for (size_t i = 0; i < params->blocks; i++, block = g8_next_block(block))
        if (!is_view(prepare, block))
            return G8_OK;
    if (!params->blocks)
        return G8_OK;
    g8_view *views = g8_views(prepare);
    if (!views)
        return G8_ERROR_MEMORY;
    block = first;
    for (size_t i = 0; i < params->blocks; i++, block = g8_next_block(block))
        views[block->output] = (g8_view){block->input, (size_t)block->from * params->element_size};
    return G8_OK;
}

g8_status g8_copy_once(g8_prepare *prepare, const g8_copy *copy) {
    G8_TRY(g8_copies_begin(prepare, 1, copy->block.rank));
    g8_copies_add(prepare, copy);
    return g8_copies_end(prepare);
}

g8_attribute g8_copies_attribute(const g8_copy *copies, size_t count) {
    return (g8_attribute){"copies", G8_FLOATS, count * sizeof *copies / sizeof(float), copies};
}

static g8_status prepare_rearrange(g8_prepare *prepare) {
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = G8_FLOAT32});
    const int64_t *shape = g8_ints_attribute(prepare->attributes, "shape", &y->rank);
    for (size_t axis = 0; axis < y->rank; axis++)
        y->shape[axis] = (size_t)shape[axis];
    const g8_attribute *given = g8_find_attribute(prepare->attributes, "copies", G8_FLOATS);
    const g8_copy *copies = given->data;
    const size_t count = g8_attribute_bytes(given) / sizeof *copies;
    G8_TRY(g8_copies_begin(prepare, count, G8_MAX_RANK));
    for (size_t i = 0; i < count; i++)
        g8_copies_add(prepare, &copies[i]);
    return g8_copies_end(prepare);
}

const g8_op g8_rearrange_op = {.name = "Rearrange",
                               .inputs = 1,
                               .optional_inputs = G8_MANY - 1,
                               .outputs = 1,
                               .attributes = "copies shape",
                               .prepare = prepare_rearrange,
                               .runner = G8_COPY_RUNNER};
