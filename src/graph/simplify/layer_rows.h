/* A layer as its product sees it: rows on the last axis. A pass that has a better way to multiply
 * those rows emits the nodes around it with these. */
#ifndef G8_GRAPH_SIMPLIFY_LAYER_ROWS_H
#define G8_GRAPH_SIMPLIFY_LAYER_ROWS_H

#include "graph/rewrite/emit_shapes.h"

typedef enum g8_row_source {
    G8_ROWS_AS_GIVEN,    /* Linear */
    G8_ROWS_OF_CHANNELS, /* a convolution with one tap */
    G8_ROWS_OF_FRAMES,   /* a convolution of one channel along one axis */
    G8_ROWS_OVERLAPPED   /* a transposed convolution into one channel, along its last axis */
} g8_row_source;

typedef struct g8_layer_rows {
    g8_id x, bias;
    g8_row_source source;
    size_t rank; /* of a convolution's input */
    size_t axis; /* along which the taps lie */
    int64_t taps, stride;
    int64_t before, after; /* what pads the input, or is cut from a transposed one's output */
    const char *pad_mode;  /* as Pad names it */
} g8_layer_rows;

/* False for a layer of any other form. The node must have a table: see g8_layer_table. */
bool g8_read_layer_rows(const g8_graph *graph, const g8_node *node, g8_layer_rows *layer);

/* Whether both multiply the same rows. */
bool g8_have_same_rows(const g8_layer_rows *a, const g8_layer_rows *b);

g8_id g8_emit_rows(g8_emitter *emitter, const g8_layer_rows *layer);

/* Turns the rows' products into the layer's output, and ends the replacement. */
g8_status g8_finish_layer(g8_emitter *emitter, const g8_layer_rows *layer, g8_id products);

#endif
