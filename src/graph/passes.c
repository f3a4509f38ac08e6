#include "graph/passes.h"

g8_status g8_simplify(g8_graph *graph, g8_error *error) {
    return g8_graph_prune(graph, error);
}

g8_status g8_fuse(g8_graph *graph, g8_error *error) {
    return g8_graph_prune(graph, error);
}
