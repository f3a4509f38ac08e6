/* An output can follow an input only if it has its type and shape. Among those, the evidence
 * counts, and the strongest pairs are settled first:
 *
 * 1. The input is a recurrent layer's first state and the output its final one, or the input is put
 *    in front of new frames and the output is cut from the result.
 * 2. The output is cut from those new frames alone.
 * 3. The output is computed from the input, by the fewest nodes, and other outputs are computed
 * from it in turn. That tells a hand-written cell's state from a signal that is masked. */
#include "graph/state_pairs.h"

#include "graph/loops.h"
#include "graph/probe.h"
#include "graph/rewrite/pass.h"
#include "ops/layers/layers.h"

enum { CARRIED = 1, CUT_FROM_NEW_FRAMES, COMPUTED, MERELY_DEPENDS = INT32_MAX - 1, UNRELATED };

/* How a value comes from the input at hand. To move is to copy, cut, join or reshape. */
typedef struct trace {
    bool moved, carried, beside;
    bool marked;
    uint32_t distance; /* 1 + the nodes that compute on the shortest way; 0 if there is none */
} trace;

typedef struct search {
    const g8_graph *graph;
    g8_probe probe;
    trace *traces;      /* by value */
    uint32_t *evidence; /* by input, then by output: the lower, the stronger */
    size_t inputs, outputs;
} search;

static bool only_moves(const g8_node *node) {
    return g8_lists_word(
        "Identity If LoopBegin LoopEnd Reshape Flatten Squeeze Unsqueeze Transpose Slice Split "
        "Concat Gather ScatterND Expand Cast",
        node->op->name);
}

/* Whether the input's elements, and not only its shape or its role as a setting, reach the
 * outputs. */
static bool is_data(const search *s, const g8_node *node, size_t input) {
    return g8_probed(&s->probe, node->inputs[input]) && g8_probed(&s->probe, node->outputs[0]) &&
           !node->op->reads_shapes_only && !g8_is_value_input(node->op, input);
}

/* A node that only moves may take an input to just one of its outputs. */
static bool reaches(const search *s, const g8_node *node, size_t input, size_t output) {
    return !only_moves(node) || !g8_probed(&s->probe, node->inputs[input])->rank ||
           g8_axis_use_of(&s->probe.base, node, input, 0, output).kind != G8_AXIS_IGNORED;
}

/* The output in which a recurrent layer, a cell or a loop hands this input on; SIZE_MAX if it is
 * none. */
static size_t final_state_of(const g8_node *node, size_t input) {
    if (g8_begins_loop(node->op)) /* and its LoopEnd moves that on */
        return input < G8_BEGIN_INITIAL + g8_carried_count(node->attributes) ? input : SIZE_MAX;
    const bool is_cell = g8_lists_word("GRUCell LSTMCell RNNCell", node->op->name);
    if ((input != G8_RECURRENT_HIDDEN && input != G8_RECURRENT_CELL) ||
        (!is_cell && !g8_lists_word("GRU LSTM RNN", node->op->name)))
        return SIZE_MAX;
    return input - G8_RECURRENT_HIDDEN + !is_cell;
}

static void trace_node(const search *s, const g8_node *node, size_t input) {
    const trace from = s->traces[node->inputs[input]];
    const bool moves = only_moves(node);
    const bool leads = g8_node_is(node, "Concat") && input + 1 < node->input_count;
    for (size_t i = 0; from.distance && i < node->output_count; i++) {
        if (!reaches(s, node, input, i))
            continue;
        trace *to = &s->traces[node->outputs[i]];
        const uint32_t distance = from.distance + !moves;
        to->distance = to->distance && to->distance < distance ? to->distance : distance;
        to->moved |= moves && from.moved;
        to->carried |=
            (moves && from.carried) || (from.moved && (leads || i == final_state_of(node, input)));
    }
    if (leads && from.moved)
        s->traces[node->inputs[node->input_count - 1]].beside = true;
}

static bool *beside_of(trace *one) {
    return &one->beside;
}

static bool *marked_of(trace *one) {
    return &one->marked;
}

/* An empty slice of the signal has data too, and still shows where the signal goes. */
static bool is_constant(const g8_tensor *tensor) {
    return tensor->data && g8_elements(tensor);
}

/* Spreads a flag back to what the flagged values are moved from. */
static void spread_back(const search *s, bool *(*flag)(trace *)) {
    for (size_t n = s->graph->node_count; n-- > 0;) {
        const g8_node *node = &s->graph->nodes[n];
        for (size_t k = 0; k < node->output_count && only_moves(node); k++)
            for (size_t i = 0; *flag(&s->traces[node->outputs[k]]) && i < node->input_count; i++)
                if (is_data(s, node, i) && reaches(s, node, i, k) &&
                    !is_constant(g8_probed(&s->probe, node->inputs[i])))
                    *flag(&s->traces[node->inputs[i]]) = true;
    }
}

static void spread_forward(const search *s, bool *(*flag)(trace *), bool through_any) {
    for (const g8_node *node = s->graph->nodes; node < s->graph->nodes + s->graph->node_count;
         node++)
        for (size_t i = 0; i < node->input_count; i++)
            if (is_data(s, node, i) && *flag(&s->traces[node->inputs[i]]) &&
                (through_any || only_moves(node)))
                for (size_t k = 0; k < node->output_count; k++)
                    *flag(&s->traces[node->outputs[k]]) |= reaches(s, node, i, k);
}

static g8_id output_value(const search *s, size_t output) {
    return s->graph->ports[G8_OUTPUT][output].value;
}

static bool feeds_another_output(const search *s, size_t output) {
    for (g8_id id = 0; id < s->graph->value_count; id++)
        s->traces[id].marked = id == output_value(s, output);
    spread_back(s, marked_of);
    spread_forward(s, marked_of, true);
    for (size_t i = 0; i < s->outputs; i++)
        if (i != output && s->traces[output_value(s, i)].marked)
            return true;
    return false;
}

/* The Slice that gives an output, whatever reshapes follow it; or NULL. */
static const g8_node *slice_of(const search *s, size_t output) {
    g8_id id = output_value(s, output);
    for (size_t n = s->graph->node_count; n-- > 0;) {
        const g8_node *node = &s->graph->nodes[n];
        if (node->outputs[0] != id)
            continue;
        if (!g8_lists_word("Identity Reshape Squeeze Unsqueeze", node->op->name))
            return g8_node_is(node, "Slice") && g8_probed(&s->probe, id) ? node : NULL;
        id = node->inputs[0];
    }
    return NULL;
}

/* Whether the output is the head of a tensor of which another output is cut from further on. In an
 * overlap-add the head is finished signal, and the tail is kept. */
static bool is_head_of_another(const search *s, size_t output) {
    const g8_node *head = slice_of(s, output);
    for (size_t i = 0; head && i < s->outputs; i++) {
        const g8_node *tail = slice_of(s, i);
        if (tail && tail->inputs[0] == head->inputs[0] &&
            g8_elements(g8_probed(&s->probe, head->inputs[1])) == 1 &&
            g8_elements(g8_probed(&s->probe, tail->inputs[1])) == 1 &&
            !g8_integer_at(g8_probed(&s->probe, head->inputs[1]), 0) &&
            g8_integer_at(g8_probed(&s->probe, tail->inputs[1]), 0))
            return true;
    }
    return false;
}

static bool fits(const search *s, g8_id input, g8_id output) {
    const g8_tensor *x = g8_probed(&s->probe, input), *y = g8_probed(&s->probe, output);
    return x && y && x->dtype == y->dtype && g8_same_shape(x, y);
}

static void weigh_input(const search *s, size_t index) {
    const g8_graph *graph = s->graph;
    const g8_id input = graph->ports[G8_INPUT][index].value;
    memset(s->traces, 0, graph->value_count * sizeof *s->traces);
    s->traces[input] = (trace){.moved = true, .distance = 1};
    for (const g8_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (size_t i = 0; i < node->input_count; i++)
            if (is_data(s, node, i))
                trace_node(s, node, i);
    spread_back(s, beside_of);
    spread_forward(s, beside_of, false);
    for (size_t i = 0; i < s->outputs; i++) {
        const trace found = s->traces[output_value(s, i)];
        uint32_t *evidence = &s->evidence[index * s->outputs + i];
        if (!fits(s, input, output_value(s, i)) || (!found.distance && !found.beside))
            *evidence = UNRELATED;
        else if (found.carried || (found.beside && !found.moved))
            *evidence = found.carried ? CARRIED : CUT_FROM_NEW_FRAMES;
        else
            *evidence = !found.moved && feeds_another_output(s, i)
                            ? COMPUTED + 2 * found.distance + is_head_of_another(s, i)
                            : MERELY_DEPENDS;
    }
}

/* Whether another open pair is as strong, and wants the same input or the same output. */
static bool is_contested(const search *s, size_t input, size_t output) {
    const uint32_t evidence = s->evidence[input * s->outputs + output];
    for (size_t i = 0; i < s->inputs; i++)
        if (i != input && s->evidence[i * s->outputs + output] == evidence)
            return true;
    for (size_t i = 0; i < s->outputs; i++)
        if (output_value(s, i) != output_value(s, output) &&
            s->evidence[input * s->outputs + i] == evidence)
            return true;
    return false;
}

/* Takes the input, the output and its duplicates out of the running. */
static void close_pair(const search *s, size_t input, size_t output) {
    for (size_t i = 0; i < s->inputs; i++)
        for (size_t k = 0; k < s->outputs; k++)
            if (i == input || output_value(s, k) == output_value(s, output))
                s->evidence[i * s->outputs + k] = UNRELATED;
}

static void choose_pairs(const search *s, g8_state_pair *pairs) {
    for (size_t count = 0; count + 1 < g8_min(s->inputs, s->outputs); count++) {
        size_t best = 0;
        for (size_t i = 0; i < s->inputs * s->outputs; i++)
            best = s->evidence[i] <= s->evidence[best] ? i : best;
        if (s->evidence[best] == UNRELATED)
            return;
        const size_t input = best / s->outputs, output = best % s->outputs;
        pairs[input] = (g8_state_pair){output, s->evidence[best] != MERELY_DEPENDS &&
                                                   !is_contested(s, input, output)};
        close_pair(s, input, output);
    }
}

static g8_status find_pairs(g8_graph *graph, g8_arena *arena, g8_state_pair *pairs,
                            g8_error *error) {
    search s = {.graph = graph,
                .probe = {.graph = graph, .arena = arena},
                .inputs = graph->port_count[G8_INPUT],
                .outputs = graph->port_count[G8_OUTPUT]};
    s.traces = g8_arena_take(arena, graph->value_count, sizeof *s.traces, error);
    s.evidence = g8_arena_take(arena, s.inputs * s.outputs, sizeof *s.evidence, error);
    if (!s.traces || !s.evidence)
        return G8_ERROR_MEMORY;
    G8_TRY(g8_name_free_axes(graph, error));
    G8_TRY(g8_start_probe(&s.probe, error));
    for (size_t i = 0; i < s.inputs; i++)
        weigh_input(&s, i);
    choose_pairs(&s, pairs);
    return G8_OK;
}

g8_status g8_find_state_pairs(const g8_graph *graph, g8_state_pair *pairs, g8_error *error) {
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++)
        pairs[i] = (g8_state_pair){SIZE_MAX, false};
    if (graph->port_count[G8_INPUT] < 2 || graph->port_count[G8_OUTPUT] < 2)
        return G8_OK;
    g8_graph *copy;
    G8_TRY(g8_graph_copy(graph, &copy, error));
    g8_arena arena = {.memory = graph->arena.memory};
    const g8_status status = find_pairs(copy, &arena, pairs, error);
    g8_arena_free(&arena);
    g8_graph_free(copy);
    return status;
}
