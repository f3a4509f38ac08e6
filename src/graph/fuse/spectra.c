/* An FFT computes with the real and the imaginary parts apart. If all that reads its result is a
 * slice for each part, it writes those two, and never makes the pairs. */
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

static g8_status write_parts(g8_pass *pass, g8_node *dft, g8_node *real, g8_node *imaginary) {
    const g8_id parts[] = {real->outputs[0], imaginary->outputs[0]};
    g8_id *outputs = g8_arena_copy(&pass->graph->arena, parts, 2, sizeof *parts, pass->error);
    if (!outputs)
        return G8_ERROR_MEMORY;
    dft->op = &g8_split_dft_op;
    dft->outputs = outputs;
    dft->output_count = 2;
    real->op = imaginary->op = NULL;
    return G8_OK;
}

g8_status g8_split_spectra(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    for (g8_node *first = graph->nodes; first < graph->nodes + graph->node_count; first++) {
        g8_node *dft =
            g8_node_is(first, "Slice") ? g8_producer(pass, first->inputs[0], first) : NULL;
        if (!g8_node_is(dft, "DFT") || g8_int_attribute(dft->attributes, "inverse", 0))
            continue;
        const g8_uses uses = pass->uses[dft->outputs[0]];
        g8_node *second = uses.consumer;
        if (uses.count != 2 || !g8_node_is(second, "Slice") || first->guard != dft->guard ||
            second->guard != dft->guard || g8_producer(pass, second->inputs[0], second) != dft)
            continue;
        if (takes_part(graph, first, 0) && takes_part(graph, second, 1))
            G8_TRY(write_parts(pass, dft, first, second));
        else if (takes_part(graph, first, 1) && takes_part(graph, second, 0))
            G8_TRY(write_parts(pass, dft, second, first));
    }
    return G8_OK;
}
