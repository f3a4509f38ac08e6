/* A forward DFT takes over the nodes around it. It reads its frames where they lie in the signal,
 * and applies their window as it does. And since it computes with the real and the imaginary parts
 * apart, it writes them so if a Split, or a Slice for each, is all that reads them. */
#include "graph/fuse/passes.h"
#include "ops/arguments.h"
#include "ops/spectral/spectral.h"

enum { STARTS = 1, ENDS, AXES, STEPS };

static bool lists_one(const g8_graph *graph, const g8_node *node, size_t input, int64_t value) {
    const g8_tensor *list = g8_constant(graph, g8_node_input(node, input));
    return list && list->dtype == G8_INT64 && list->rank == 1 && list->shape[0] == 1 &&
           g8_integer_at(list, 0) == value;
}

static bool takes_part(const g8_graph *graph, const g8_node *node, int64_t part) {
    return g8_node_is(node, "Slice") && lists_one(graph, node, STARTS, part) &&
           lists_one(graph, node, ENDS, part + 1) && lists_one(graph, node, AXES, -1) &&
           (g8_node_input(node, STEPS) == G8_NONE || lists_one(graph, node, STEPS, 1));
}

static bool splits_parts(const g8_graph *graph, const g8_node *node) {
    if (!g8_node_is(node, "Split") || node->output_count != 2 ||
        g8_int_attribute(node->attributes, "axis", 0) != -1)
        return false;
    const g8_tensor *sizes = g8_constant(graph, g8_node_input(node, 1));
    return sizes ? sizes->dtype == G8_INT64 && g8_elements(sizes) == 2 &&
                       g8_integer_at(sizes, 0) == 1 && g8_integer_at(sizes, 1) == 1
                 : g8_node_input(node, 1) == G8_NONE;
}

/* The two may be one Split. */
static g8_status write_parts(g8_pass *pass, g8_node *dft, g8_node *real, g8_node *imaginary) {
    const g8_id parts[] = {real->outputs[0], imaginary->outputs[imaginary->output_count - 1]};
    g8_id *outputs = g8_arena_copy(&pass->graph->arena, parts, 2, sizeof *parts, pass->error);
    if (!outputs)
        return G8_ERROR_MEMORY;
    dft->op = &g8_fused_dft_op;
    dft->outputs = outputs;
    dft->output_count = 2;
    real->op = imaginary->op = NULL;
    return G8_OK;
}

/* The producer of input 0, if it is such a node and nothing else reads it; else NULL. */
static const g8_node *feeder(const g8_pass *pass, const g8_node *node, const char *op) {
    const g8_node *producer = g8_producer(pass, node->inputs[0], node);
    return g8_node_is(producer, op) && g8_only_consumer(pass, producer) == node ? producer : NULL;
}

/* Of a constant of one int64; else 0. */
static int64_t number_in(const g8_graph *graph, g8_id id) {
    const g8_tensor *number = g8_constant(graph, id);
    return number && number->dtype == G8_INT64 && g8_elements(number) == 1
               ? g8_integer_at(number, 0)
               : 0;
}

static g8_status take_frames(g8_pass *pass, g8_node *dft) {
    const g8_graph *graph = pass->graph;
    const g8_node *product = feeder(pass, dft, "Mul");
    const g8_node *frames = feeder(pass, product ? product : dft, "Frames");
    const int64_t length = number_in(graph, dft->inputs[G8_DFT_LENGTH]);
    if (!frames || length < 2 || length % 2 || number_in(graph, frames->inputs[1]) != length ||
        number_in(graph, frames->inputs[2]) < 1 ||
        g8_int_attribute(frames->attributes, "axis", -1) != -1 ||
        !g8_int_attribute(dft->attributes, "onesided", 0))
        return G8_OK;
    const g8_tensor *window = product ? g8_constant(graph, product->inputs[1]) : NULL;
    if (product && (!window || window->dtype != G8_FLOAT32 || window->rank != 1 ||
                    (int64_t)window->shape[0] != length))
        return G8_OK;
    const g8_id inputs[] = {frames->inputs[0], dft->inputs[G8_DFT_LENGTH], frames->inputs[2],
                            product ? product->inputs[1] : G8_NONE};
    const g8_attributes kept = dft->attributes;
    G8_TRY(g8_rewrite(pass, dft, &g8_fused_dft_op, inputs, G8_COUNT(inputs)));
    dft->attributes = kept;
    return G8_OK;
}

static bool is_forward_dft(const g8_node *node) {
    return g8_node_is(node, "DFT") && !g8_int_attribute(node->attributes, "inverse", 0);
}

/* `first` may be the first of the two slices. */
static g8_status take_slices(g8_pass *pass, g8_node *first) {
    const g8_graph *graph = pass->graph;
    g8_node *dft = g8_producer(pass, first->inputs[0], first);
    if (!is_forward_dft(dft))
        return G8_OK;
    const g8_uses uses = pass->uses[dft->outputs[0]];
    g8_node *second = uses.consumer;
    if (uses.count != 2 || !g8_node_is(second, "Slice") || first->guard != dft->guard ||
        second->guard != dft->guard || g8_producer(pass, second->inputs[0], second) != dft)
        return G8_OK;
    if (takes_part(graph, first, 0) && takes_part(graph, second, 1))
        return write_parts(pass, dft, first, second);
    if (takes_part(graph, first, 1) && takes_part(graph, second, 0))
        return write_parts(pass, dft, second, first);
    return G8_OK;
}

g8_status g8_fuse_spectra(g8_pass *pass) {
    for (size_t n = 0; n < pass->graph->node_count; n++) {
        g8_node *node = &pass->graph->nodes[n];
        if (g8_node_is(node, "Slice"))
            G8_TRY(take_slices(pass, node));
        if (!is_forward_dft(node))
            continue;
        G8_TRY(take_frames(pass, node));
        g8_node *split = g8_only_consumer(pass, node);
        if (splits_parts(pass->graph, split) && g8_producer(pass, split->inputs[0], split) == node)
            G8_TRY(write_parts(pass, node, split, split));
    }
    return G8_OK;
}
