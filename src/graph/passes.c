#include "graph/passes.h"

#include "graph/passes/rewrites.h"
#include "graph/simplify/contractions.h"

g8_status g8_simplify(g8_graph *graph, g8_error *error) {
    G8_TRY(g8_graph_prune(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    G8_TRY(g8_fold_einsum_chains(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    G8_TRY(g8_lower_contractions(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    return g8_run_pass(graph, g8_merge_constants, error);
}

g8_status g8_fuse(g8_graph *graph, g8_error *error) {
    static g8_pass *const PASSES[] = {g8_fuse_layers, g8_fuse_layouts, g8_fuse_movement,
                                      g8_fuse_statistics, g8_fuse_arithmetic};
    G8_TRY(g8_graph_prune(graph, error));
    for (size_t i = 0; i < G8_COUNT(PASSES) && graph->node_count > 1; i++)
        G8_TRY(g8_run_pass(graph, PASSES[i], error));
    return G8_OK;
}
