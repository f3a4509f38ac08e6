/* New products made of rows and columns of Linear nodes, quantized or not. */
#ifndef G8_GRAPH_SIMPLIFY_LOOPS_PRODUCTS_H
#define G8_GRAPH_SIMPLIFY_LOOPS_PRODUCTS_H

#include "graph/simplify/loops/editor.h"
#include "ops/layers/layers.h"

/* Neighbouring output channels of a Linear node. */
typedef struct g8_channels {
    const g8_node *linear;
    size_t first;
    bool negated;
    const float *addend; /* joins the bias, before that is negated; or NULL */
} g8_channels;

/* The node that makes a value if it is a Linear without groups, whose slots are constants. */
const g8_node *g8_plain_linear(const g8_loop_editor *loop, g8_id id);

const g8_tensor *g8_slot_of(const g8_loop_editor *loop, const g8_node *linear, size_t slot);

/* The bits of its activations; 32 for float. */
uint32_t g8_activations_of(const g8_loop_editor *loop, const g8_node *linear);

/* Whether `count` runs of `width` channels can be one product that gives the same sums. */
bool g8_can_join_channels(const g8_loop_editor *loop, const g8_channels *runs, size_t count,
                          size_t width);

/* Emits the constants of that product, and fills its G8_SLOTS `slots`. */
void g8_emit_joined_channels(g8_loop_editor *loop, const g8_channels *runs, size_t count,
                             size_t width, g8_id *slots);

#endif
