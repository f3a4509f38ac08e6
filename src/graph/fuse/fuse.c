#include "graph/fuse/fuse.h"

#include "graph/fuse/passes.h"
#include "graph/loops.h"

static g8_pass_fn *const PASSES[] = {
    g8_fuse_into_layers,    g8_keep_channels_last,      g8_fuse_pools,
    g8_fuse_spectra,        g8_fuse_data_movement,      g8_fuse_sliced_concats,
    g8_fuse_normalizations, g8_fuse_elementwise_chains,
};

g8_status g8_fuse(g8_graph *graph, g8_error *error) {
    G8_TRY(g8_graph_prune(graph, error));
    for (size_t i = 0; i < G8_COUNT(PASSES) && graph->node_count > 1; i++)
        G8_TRY(g8_run_pass(graph, PASSES[i], error));
    return g8_check_loops(graph, error); /* pruning may have left one end of a useless loop */
}
