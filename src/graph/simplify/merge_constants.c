#include <string.h>

#include "graph/simplify/passes.h"

/* Of some bytes from all over the tensor. */
static size_t hash_of(const g8_tensor *tensor) {
    const uint8_t *data = tensor->data;
    const size_t bytes = g8_bytes(tensor);
    uint64_t hash = bytes;
    for (size_t i = 0; i < bytes; i += bytes / 256 | 1)
        hash = (hash ^ data[i]) * 0x100000001b3U;
    return (size_t)(hash ^ hash >> 32);
}

static bool are_equal(const g8_tensor *a, const g8_tensor *b) {
    return a->dtype == b->dtype && g8_same_shape(a, b) && !memcmp(a->data, b->data, g8_bytes(a));
}

g8_status g8_merge_constants(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    const size_t slots = g8_max(g8_mul(graph->value_count, 2), 1);
    g8_id *table = g8_arena_take(pass->arena, slots, sizeof *table, pass->error);
    if (!table)
        return G8_ERROR_MEMORY;
    for (size_t slot = 0; slot < slots; slot++)
        table[slot] = G8_NONE;
    for (g8_id id = 0; id < graph->value_count; id++) {
        const g8_tensor *constant = g8_constant(graph, id);
        if (!constant)
            continue;
        size_t slot = hash_of(constant) % slots;
        while (table[slot] != G8_NONE && !are_equal(g8_constant(graph, table[slot]), constant))
            slot = (slot + 1) % slots;
        if (table[slot] == G8_NONE)
            table[slot] = id;
        pass->replacements[id] = table[slot];
    }
    return G8_OK;
}
