/* Emits the nodes that only change a shape. */
#ifndef G8_GRAPH_REWRITE_EMIT_SHAPES_H
#define G8_GRAPH_REWRITE_EMIT_SHAPES_H

#include "graph/rewrite/emitter.h"

/* A node whose second input is one integer, such as Squeeze. */
g8_id g8_emit_with_integer(g8_emitter *emitter, const char *op, g8_id value, int64_t integer);

g8_id g8_emit_slice(g8_emitter *emitter, g8_id value, int64_t axis, int64_t start, int64_t end);

/* Gives the last `axes` axes of a value of any rank the shape `sizes`. */
g8_id g8_emit_reshaped(g8_emitter *emitter, g8_id value, size_t axes, g8_id sizes);

#endif
