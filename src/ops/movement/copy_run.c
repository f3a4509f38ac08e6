#include "ops/movement/copy_run.h"

#include <string.h>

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
        else
            for (ptrdiff_t i = 0; i < (ptrdiff_t)inner.count; i++)
                memcpy(target + i * inner.to * size, source + i * inner.from * size, (size_t)size);
    }
}

static void copy_axes(const g8_kernels *kernels, const g8_copy_axis *axes, size_t rank,
                      ptrdiff_t size, const char *from, char *to) {
    if (rank > 2) {
        const g8_copy_axis axis = axes[rank - 1];
        for (ptrdiff_t i = 0; i < (ptrdiff_t)axis.count; i++)
            copy_axes(kernels, axes, rank - 1, size, from + i * axis.from * size,
                      to + i * axis.to * size);
    } else if (size != sizeof(float)) {
        copy_plane(axes[0], axes[1], size, from, to);
    } else if (axes[0].to == 1 && axes[1].from == 1 && axes[0].from > 1 && axes[1].count >= 4) {
        kernels->transpose((const float *)from, (size_t)axes[0].from, axes[0].count, axes[1].count,
                           (float *)to, (size_t)axes[1].to);
    } else {
        copy_plane(axes[0], axes[1], sizeof(float), from, to);
    }
}

bool g8_run_copy(const void *params, const g8_call *call) {
    static const int64_t ZERO = 0;
    const g8_copy_params *copy = params;
    const size_t size = copy->element_size;
    const g8_block *block = (const g8_block *)(copy + 1);
    for (size_t i = 0; i < copy->blocks; i++, block = g8_next_block(block)) {
        char *to = call->outputs[block->output];
        const char *from = block->input == G8_FROM_ZERO     ? (const char *)&ZERO
                           : block->input == G8_FROM_OUTPUT ? to
                                                            : call->inputs[block->input];
        copy_axes(call->kernels, g8_block_axes(block), block->rank, (ptrdiff_t)size,
                  from + block->from * size, to + block->to * size);
    }
    return true;
}
