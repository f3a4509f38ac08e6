/* A convolution takes over a pool whose windows lie side by side, and pools each block of results
 * while it is in cache. The large tensor between the two is then never written. */
#include "graph/fuse/passes.h"

enum { MOST_TAPS = 64 };

static bool lists_only(const g8_node *node, const char *name, size_t wanted, int64_t value) {
    size_t count;
    const int64_t *values = g8_ints_attribute(node->attributes, name, &count);
    for (size_t i = 0; i < count; i++)
        if (values[i] != value)
            return false;
    return !count || count == wanted;
}

/* The sizes of such a pool's window, along `axes` axes; NULL for any other node. */
static const int64_t *tiling_window(const g8_node *pool, size_t axes) {
    if (!g8_node_is(pool, "MaxPool") && !g8_node_is(pool, "AveragePool"))
        return NULL;
    size_t count, stride_count;
    const int64_t *sizes = g8_ints_attribute(pool->attributes, "kernel_shape", &count);
    const int64_t *strides = g8_ints_attribute(pool->attributes, "strides", &stride_count);
    const char *padding = g8_text_attribute(pool->attributes, "auto_pad", "NOTSET");
    if (count != axes || stride_count != axes || !g8_lists_word("NOTSET VALID", padding) ||
        !lists_only(pool, "pads", 2 * axes, 0) || !lists_only(pool, "dilations", axes, 1) ||
        g8_int_attribute(pool->attributes, "ceil_mode", 0) ||
        !g8_int_attribute(pool->attributes, "channels_last", 0))
        return NULL;
    int64_t taps = 1;
    for (size_t i = 0; i < axes; i++) {
        if (sizes[i] < 1 || sizes[i] > MOST_TAPS || strides[i] != sizes[i])
            return NULL;
        taps *= sizes[i];
    }
    return taps > 1 && taps <= MOST_TAPS ? sizes : NULL;
}

g8_status g8_fuse_pools(g8_pass *pass) {
    for (size_t n = 0; n < pass->graph->node_count; n++) {
        g8_node *conv = &pass->graph->nodes[n];
        if (!g8_node_is(conv, "Conv") ||
            !g8_int_attribute(conv->attributes, "channels_last_out", 0))
            continue;
        const g8_tensor *weight = g8_constant(pass->graph, g8_node_input(conv, 1));
        g8_node *pool = g8_only_consumer(pass, conv);
        const bool known = weight && (weight->rank == 3 || weight->rank == 4);
        const int64_t *sizes = known ? tiling_window(pool, weight->rank - 2) : NULL;
        if (!sizes)
            continue;
        const int64_t averages = g8_node_is(pool, "AveragePool");
        G8_TRY(g8_set_ints(pass, conv, "pool", sizes, weight->rank - 2));
        G8_TRY(g8_set_ints(pass, conv, "pool_averages", &averages, 1));
        conv->outputs[0] = pool->outputs[0];
        pool->op = NULL;
    }
    return G8_OK;
}
