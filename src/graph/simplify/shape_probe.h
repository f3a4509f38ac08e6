/* Shapes for passes that must work while batch and length are still free. */
#ifndef G8_GRAPH_SIMPLIFY_SHAPE_PROBE_H
#define G8_GRAPH_SIMPLIFY_SHAPE_PROBE_H

#include "graph/infer.h"

/* What a free size is taken to be, to judge what is faster. */
#define G8_TYPICAL_SIZE ((size_t)32)

/* As a probe's `free_size`: the size that each input had at export, where that is known. */
#define G8_EXAMPLE_SIZES ((size_t)0)

/* Yields a tensor for each value, from a probe with `free_size` for each free size; its dtype is 0
 * where that did not get far enough, or where the rank may depend on the sizes. Dtypes and ranks
 * hold for every input. Sizes do not: take one as fixed only if two different probes agree. */
g8_status g8_probe_shapes(const g8_graph *graph, size_t free_size, g8_arena *arena,
                          g8_tensor **shapes, g8_error *error);

#endif
