/* Finds the strided copies that do what a list of single elements' moves does. */
#ifndef G8_GRAPH_FUSE_STRIDED_BLOCKS_H
#define G8_GRAPH_FUSE_STRIDED_BLOCKS_H

#include "ops/movement/copy.h"

/* Where an element of the output comes from. */
typedef struct g8_provenance {
    uint32_t input; /* or G8_FROM_ZERO, with `from` 0 */
    uint32_t from;
} g8_provenance;

/* Writes up to `*count` copies, and sets `*count` to how many it takes, which may be more. */
g8_status g8_find_blocks(const g8_memory *memory, const g8_provenance *sources, size_t elements,
                         g8_copy *copies, size_t *count, g8_error *error);

#endif
