/* How a model's inputs and outputs lie in time, as its stream operators say: ops/stream/. */
#ifndef G8_RUNTIME_TIMING_H
#define G8_RUNTIME_TIMING_H

#include "graph/graph.h"
#include "ops/axes.h"
#include "ops/stream/stream_ops.h"

typedef struct g8_port_timing {
    size_t axis;            /* G8_NO_AXIS if it has no time axis, or none that the model knows of */
    g8_frame_timing frames; /* an output's `lag` is its delay */
} g8_port_timing;

typedef struct g8_timing {
    g8_port_timing *ports[2]; /* by G8_INPUT and G8_OUTPUT */
    int64_t chunk;
    bool has_end; /* it must be flushed; only then do the rest count */
    size_t clock; /* among the pieces of state */
    int64_t tail[2];
    int64_t shortest;
    bool any_length;
} g8_timing;

/* `arena` holds the result. The graph is valid, but may come from anywhere. */
g8_status g8_read_timing(const g8_graph *graph, g8_arena *arena, g8_timing *timing,
                         g8_error *error);

/* The chunks of input that a signal of this length takes, until every output has ended. */
int64_t g8_chunks_to_the_end(const g8_timing *timing, int64_t length);

#endif
