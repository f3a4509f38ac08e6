#include "firmware/tied_weights.h"

#include <string.h>

#include "firmware/tied_table_run.h"
#include "ops/layers/layers.h"

const g8_runner g8_tied_table_runner =
    G8_RUNNER(g8_run_tied_table, g8_embedding_params, "firmware/tied_table_run");

static const g8_node *node_at(const g8_plan *plan, size_t step) {
    return &plan->inference.graph->nodes[plan->steps[step]];
}

static bool is_operator(const g8_node *node, const char *name) {
    return !strcmp(node->op->name, name);
}

static bool share_slot(const g8_node *a, const g8_node *b, size_t slot) {
    return g8_node_input(a, G8_LAYER_PRODUCT + slot) == g8_node_input(b, G8_LAYER_PRODUCT + slot);
}

/* NULL unless the step is a Linear of one group that multiplies integers. */
static const g8_product *linear_at(const g8_plan *plan, size_t step) {
    const g8_product *product = plan->inference.nodes[plan->steps[step]].weights;
    return is_operator(node_at(plan, step), "Linear") && product->groups == 1 &&
                   product->activations != 32
               ? product
               : NULL;
}

size_t g8_step_holding_matrix(const g8_plan *plan, size_t step) {
    const g8_node *node = node_at(plan, step);
    const bool is_table = is_operator(node, "Embedding");
    for (size_t other = 0; (is_table || linear_at(plan, step)) && other < plan->step_count;
         other++) {
        const g8_product *product = linear_at(plan, other);
        if (!product || !share_slot(node, node_at(plan, other), G8_SLOT_WEIGHT))
            continue;
        const bool is_dense = product->form == G8_DENSE_8 || product->form == G8_DENSE_4;
        if (!is_table || (is_dense && product->planes == 1 &&
                          share_slot(node, node_at(plan, other), G8_SLOT_SCALE)))
            return other;
    }
    return step;
}
