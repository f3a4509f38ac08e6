#include "ops/movement/copy_run.h"

#include <string.h>

#include "ops/movement/every_other.h"

/* Short rows cost less here than through a call. The last piece overlaps the one before it. */
G8_INLINE void copy_bytes(char *to, const char *from, size_t bytes) {
    const size_t piece = 16;
    if (bytes < piece || bytes > 16 * piece) {
        memcpy(to, from, bytes);
        return;
    }
    for (size_t i = 0; i + 2 * piece < bytes; i += 2 * piece)
        memcpy(to + i, from + i, 2 * piece);
    const size_t last = bytes < 2 * piece ? 0 : bytes - 2 * piece;
    memcpy(to + last, from + last, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

G8_INLINE void copy_plane(g8_copy_axis inner, g8_copy_axis outer, ptrdiff_t size, const char *from,
                          char *to) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)outer.count; row++) {
        const char *source = from + row * outer.from * size;
        char *target = to + row * outer.to * size;
        if (inner.from == 1 && inner.to == 1)
            copy_bytes(target, source, inner.count * (size_t)size);
        else if (inner.from == 2 && inner.to == 1 && size == sizeof(uint32_t) && inner.count > 16)
            g8_copy_every_other(target, source, inner.count);
        else
#pragma GCC unroll 4
            for (ptrdiff_t i = 0; i < (ptrdiff_t)inner.count; i++)
                memcpy(target + i * inner.to * size, source + i * inner.from * size, (size_t)size);
    }
}

G8_INLINE void copy_two_axes(const g8_kernels *kernels, const g8_copy_axis *axes, ptrdiff_t size,
                             const char *from, char *to) {
    if (size != sizeof(float))
        copy_plane(axes[0], axes[1], size, from, to);
    else if (axes[0].to == 1 && axes[1].from == 1 && axes[0].from > 1 && axes[1].count >= 4)
        kernels->transpose((const float *)from, (size_t)axes[0].from, axes[0].count, axes[1].count,
                           (float *)to, (size_t)axes[1].to);
    else
        copy_plane(axes[0], axes[1], sizeof(float), from, to);
}

static void copy_block(const g8_kernels *kernels, const g8_copy_block *block, ptrdiff_t size,
                       const char *from, char *to) {
    const g8_copy_axis *axes = g8_block_axes(block);
    uint32_t position[2 * G8_MAX_RANK] = {0};
    for (size_t axis = 0; axis < block->rank;) {
        copy_two_axes(kernels, axes, size, from, to);
        for (axis = 2; axis < block->rank; axis++) {
            const bool wraps = ++position[axis] == axes[axis].count;
            const ptrdiff_t steps = wraps ? 1 - (ptrdiff_t)axes[axis].count : 1;
            from += steps * axes[axis].from * size;
            to += steps * axes[axis].to * size;
            if (!wraps)
                break;
            position[axis] = 0;
        }
    }
}

bool g8_run_copy(const void *params, const g8_call *call) {
    static const int64_t ZERO = 0;
    const g8_copy_params *copy = params;
    const size_t size = copy->element_size;
    const g8_copy_block *block = (const g8_copy_block *)(copy + 1);
    for (size_t i = 0; i < copy->blocks; i++, block = g8_next_block(block)) {
        char *to = call->outputs[block->output];
        const char *from = block->input == G8_FROM_ZERO     ? (const char *)&ZERO
                           : block->input == G8_FROM_OUTPUT ? to
                                                            : call->inputs[block->input];
        copy_block(call->kernels, block, (ptrdiff_t)size, from + block->from * size,
                   to + block->to * size);
    }
    return true;
}
