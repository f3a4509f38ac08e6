#include "graph/simplify/simplify.h"

#include "graph/loops.h"
#include "graph/simplify/loops/rounds.h"
#include "graph/simplify/passes.h"

g8_status g8_simplify(g8_graph *graph, g8_error *error) {
    G8_TRY(g8_graph_prune(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    G8_TRY(g8_fold_einsum_chains(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    G8_TRY(g8_lower_contractions(graph, error));
    G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    if (g8_count_nodes(graph, g8_begins_loop)) {
        G8_TRY(g8_simplify_loops(graph, error));
        G8_TRY(g8_run_pass(graph, g8_fold_constants, error));
    }
    G8_TRY(g8_lower_fixed_tables(graph, error));
    G8_TRY(g8_lower_one_hots(graph, error));
    return g8_run_pass(graph, g8_merge_constants, error);
}
