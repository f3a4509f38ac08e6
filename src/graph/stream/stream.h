/* Turns a graph of whole clips into one that is fed a chunk at a time. docs/internals/streaming.md
 * tells how. */
#ifndef G8_GRAPH_STREAM_STREAM_H
#define G8_GRAPH_STREAM_STREAM_H

#include "graph/graph.h"

/* Makes `*streaming` from a valid graph, which it leaves as it is. The outputs of the calls, joined
 * and without their first `delay` frames, have the bits that `graph` gives for the whole clip.
 *
 * Whatever no rule proves is refused, with G8_ERROR_UNSUPPORTED. If a node is the cause, `*refused`
 * is its index and the message does not name it; otherwise `*refused` is SIZE_MAX. */
g8_status g8_make_streaming(const g8_graph *graph, g8_graph **streaming, size_t *refused,
                            g8_error *error);

#endif
