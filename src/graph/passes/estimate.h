/* Shapes for passes that must work while batch and length are still free. */
#ifndef G8_GRAPH_PASSES_ESTIMATE_H
#define G8_GRAPH_PASSES_ESTIMATE_H

#include "graph/infer.h"

/* What each free size is taken to be. */
#define G8_TYPICAL_SIZE ((size_t)32)

/* Yields a tensor for each value, from a trial with typical sizes; its dtype is 0 where that did
 * not get far enough, or where the rank may depend on the sizes. Dtypes and ranks hold for every
 * input. Sizes do not: let them decide only what is faster. */
g8_status g8_estimate_shapes(const g8_graph *graph, g8_arena *arena, g8_tensor **shapes,
                             g8_error *error);

#endif
