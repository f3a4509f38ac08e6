/* Turns connected element-wise nodes into one node that evaluates a formula, a tile at a time. */
#include "graph/fuse/passes.h"
#include "ops/elementwise/chain.h"

enum { MOST_NODES = 16 };

/* Nodes, the last first, of which only the last has a result that anything else reads. */
typedef struct group {
    g8_node *nodes[MOST_NODES];
    size_t count;
} group;

/* A group as one formula, and the values that it reads. */
typedef struct chain {
    g8_formula formula;
    g8_id inputs[G8_CHAIN_INPUTS];
    size_t input_count; /* past G8_CHAIN_INPUTS if they did not fit */
} chain;

static bool can_join(const g8_pass *pass, const bool *floats, const g8_node *node) {
    if (!node->op || !g8_is_arithmetic(node->op) || !g8_has_valid_approximation(node->attributes) ||
        pass->inference.facts[node->outputs[0]].knowledge == G8_KNOWN)
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_id id = node->inputs[i];
        /* An optional input must be there always, or never. */
        if (id == G8_NONE ? !g8_node_is(node, "Clip")
                          : !floats[id] || (i >= node->op->inputs && !g8_shape_of(pass, id)))
            return false;
    }
    return true;
}

static g8_formula_term term_for(const group *members, const g8_formula_term *results, g8_id id,
                                chain *compiled) {
    for (size_t m = 0; m < members->count; m++)
        if (members->nodes[m]->outputs[0] == id)
            return results[m];
    for (size_t i = 0; i < g8_min(compiled->input_count, G8_CHAIN_INPUTS); i++)
        if (compiled->inputs[i] == id)
            return g8_input_term(i);
    const size_t index = g8_min(compiled->input_count++, G8_CHAIN_INPUTS - 1);
    compiled->inputs[index] = id;
    return g8_input_term(index);
}

/* Returns whether it fits. */
static bool compile_group(const group *members, chain *compiled) {
    g8_formula_term results[MOST_NODES] = {0};
    *compiled = (chain){0};
    for (size_t m = members->count; m-- > 0;) {
        const g8_node *node = members->nodes[m];
        g8_formula_term terms[G8_FORMULA_INPUTS];
        g8_arithmetic_node use = {node->op, node->attributes, {0}, node->input_count};
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != G8_NONE) {
                terms[i] = term_for(members, results, node->inputs[i], compiled);
                use.inputs[i] = &terms[i];
            }
        }
        results[m] = g8_append_operator(&compiled->formula, &use);
    }
    return compiled->formula.count <= G8_FORMULA_STEPS && compiled->input_count <= G8_CHAIN_INPUTS;
}

static size_t uses_within(const group *members, g8_id id) {
    size_t count = 0;
    for (size_t m = 0; m < members->count; m++)
        for (size_t i = 0; i < members->nodes[m]->input_count; i++)
            count += members->nodes[m]->inputs[i] == id;
    return count;
}

/* A result that broadcasts is computed again for each tile, which only a cheap one can afford. */
static bool is_worth_joining(const g8_pass *pass, const g8_node *node, const g8_node *last) {
    const g8_tensor *own = g8_shape_of(pass, node->outputs[0]);
    const g8_tensor *whole = g8_shape_of(pass, last->outputs[0]);
    const int function = node->op->variant;
    float exponent;
    return function <= G8_SQRT || (function >= G8_ADD && function < G8_POWER) ||
           (function == G8_POWER && g8_is_number(pass->graph, node->inputs[1], &exponent) &&
            exponent == 2.0f) ||
           (own && whole && g8_elements(own) == g8_elements(whole));
}

/* The latest node before the group that could join it, or NULL. */
static g8_node *next_member(const g8_pass *pass, const bool *floats, const group *members) {
    const g8_node *last = members->nodes[0];
    g8_node *best = NULL;
    for (size_t m = 0; m < members->count; m++) {
        for (size_t i = 0; i < members->nodes[m]->input_count; i++) {
            const g8_id id = members->nodes[m]->inputs[i];
            g8_node *producer = g8_producer(pass, id, last);
            if (producer && producer < members->nodes[members->count - 1] &&
                (!best || producer > best) && can_join(pass, floats, producer) &&
                is_worth_joining(pass, producer, last) &&
                uses_within(members, id) == pass->uses[id].count)
                best = producer;
        }
    }
    return best;
}

static g8_status fuse_group(g8_pass *pass, const bool *floats, g8_node *last) {
    group members = {{last}, 1};
    while (members.count < MOST_NODES &&
           (members.nodes[members.count] = next_member(pass, floats, &members)))
        members.count++;
    chain compiled;
    while (members.count > 1 && !compile_group(&members, &compiled))
        members.count--;
    if (members.count == 1)
        return G8_OK;
    for (size_t m = 1; m < members.count; m++)
        members.nodes[m]->op = NULL;
    G8_TRY(g8_rewrite(pass, last, g8_chain_op(compiled.input_count), compiled.inputs,
                      compiled.input_count));
    const g8_attribute steps = g8_chain_attribute(&compiled.formula);
    return g8_graph_set_attribute(pass->graph, last, &steps, pass->error);
}

g8_status g8_fuse_elementwise_chains(g8_pass *pass) {
    if (g8_count_nodes(pass->graph, g8_is_arithmetic) < 2)
        return G8_OK;
    const bool *floats = g8_find_floats(pass);
    if (!floats)
        return G8_ERROR_MEMORY;
    for (size_t n = pass->graph->node_count; n-- > 0;)
        if (can_join(pass, floats, &pass->graph->nodes[n]))
            G8_TRY(fuse_group(pass, floats, &pass->graph->nodes[n]));
    return G8_OK;
}
