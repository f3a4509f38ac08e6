/* Finds which outputs of a graph are the next values of which inputs, from its nodes alone. */
#ifndef G8_GRAPH_STATE_PAIRS_H
#define G8_GRAPH_STATE_PAIRS_H

#include "graph/graph.h"

typedef struct g8_state_pair {
    size_t output;   /* SIZE_MAX if the input is no state */
    bool is_certain; /* if not, the input may be state, and `output` is one that it may follow */
} g8_state_pair;

/* `pairs` has room for each input. At least one input and one output stay unpaired. */
g8_status g8_find_state_pairs(const g8_graph *graph, g8_state_pair *pairs, g8_error *error);

#endif
