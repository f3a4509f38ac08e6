/* What a copy of the stored graph goes through at each load, for speed alone. */
#ifndef G8_GRAPH_FUSE_FUSE_H
#define G8_GRAPH_FUSE_FUSE_H

#include "graph/graph.h"

/* Changes no bit of any result, keeps each layer's `origin`, and may use operators that no file
 * holds. The graph must be valid; after a failure it can only be freed. */
g8_status g8_fuse(g8_graph *graph, g8_error *error);

#endif
