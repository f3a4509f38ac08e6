/* Each element that enters a connected group of nodes that only move data gets a number, and the
 * nodes' own run halves then move the numbers. What arrives in a value says where each of its
 * elements comes from, whatever the operators were. Number 0 is the zero that padding writes. */
#include "graph/fuse/passes.h"
#include "graph/fuse/strided_blocks.h"
#include "ops/indexing/gather_run.h"

/* These bound the time that a load takes. Large copies have little overhead to lose anyway. */
enum { MOST_ELEMENTS = 1 << 16, MOST_IN_ALL = 1 << 22, MOST_COPIES = 48, MOST_OPERANDS = 64 };

/* A value that is there at run time, and its first element's number. */
typedef struct root {
    g8_id value;
    uint32_t first;
} root;

typedef struct numbering {
    g8_pass *pass;
    bool *moves;        /* by node */
    bool *escapes;      /* by value: something other than a moving node needs it */
    uint32_t **numbers; /* by value; a view shares its source's */
    root *roots;
    size_t root_count;
    uint32_t next_number;
    size_t largest;         /* of the numbered values, in elements */
    g8_provenance *sources; /* room for that */
    g8_copy *copies;
} numbering;

static const g8_prepared *prepared_of(const g8_pass *pass, const g8_node *node) {
    return &pass->inference.nodes[node - pass->graph->nodes];
}

static bool uses_indices(g8_run_fn *run) {
    return run == g8_run_slabs || run == g8_run_elements;
}

static bool copies(const g8_op *op) {
    return op->runner.run == g8_run_copy || uses_indices(op->runner.run);
}

static bool only_moves(const g8_prepared *prepared) {
    g8_run_fn *const run = prepared->runner->run;
    if (prepared->views || run == g8_run_copy)
        return true;
    return uses_indices(run) && ((const g8_indexing *)prepared->params)->access <= G8_WRITE;
}

/* The elements that numbering the node takes; 0 if it cannot be numbered. */
static size_t numbering_work(const numbering *state, const g8_node *node) {
    const g8_prepared *prepared = prepared_of(state->pass, node);
    if (!g8_shape_of(state->pass, node->outputs[0]) || !prepared->pending ||
        !only_moves(prepared) || node->input_count > MOST_OPERANDS ||
        node->output_count > MOST_OPERANDS)
        return 0;
    size_t work = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_tensor *x = g8_shape_of(state->pass, node->inputs[i]);
        if (x && (x->dtype == G8_FLOAT32 ? g8_elements(x) > MOST_ELEMENTS : !x->data))
            return 0;
        work += x && x->dtype == G8_FLOAT32 ? g8_elements(x) : 0;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_tensor *y = g8_shape_of(state->pass, node->outputs[i]);
        /* A node can be rewritten to give one value only. */
        if (!y || y->dtype != G8_FLOAT32 || !g8_elements(y) || g8_elements(y) > MOST_ELEMENTS ||
            (node->output_count > 1 && state->escapes[node->outputs[i]]))
            return 0;
        work += g8_elements(y);
    }
    return work;
}

/* Marks the nodes that only move data, and returns how many there are. */
static size_t find_moving_nodes(numbering *state) {
    const g8_graph *graph = state->pass->graph;
    for (size_t i = 0; i < g8_result_count(graph); i++)
        state->escapes[g8_result(graph, i)] = true;
    size_t count = 0, total = 0;
    for (size_t n = graph->node_count; n-- > 0;) {
        const g8_node *node = &graph->nodes[n];
        const size_t work = numbering_work(state, node);
        state->moves[n] = work && total + work <= MOST_IN_ALL;
        total += state->moves[n] ? work : 0;
        count += state->moves[n];
        state->largest = g8_max(state->largest, g8_min(work, MOST_ELEMENTS));
        for (size_t i = 0; i < node->input_count && !state->moves[n]; i++)
            if (node->inputs[i] != G8_NONE)
                state->escapes[node->inputs[i]] = true;
    }
    return count;
}

static g8_status make_room(const numbering *state, g8_id id) {
    state->numbers[id] =
        g8_arena_take(state->pass->arena, g8_elements(g8_shape_of(state->pass, id)),
                      sizeof(uint32_t), state->pass->error);
    return state->numbers[id] ? G8_OK : G8_ERROR_MEMORY;
}

static void make_root(numbering *state, g8_id id) {
    state->roots[state->root_count++] = (root){id, state->next_number};
    for (size_t i = 0, count = g8_elements(g8_shape_of(state->pass, id)); i < count; i++)
        state->numbers[id][i] = state->next_number++;
}

/* Leaves the outputs without numbers if an index is out of range: a run will report that. */
static g8_status move_numbers(numbering *state, const g8_node *node) {
    const g8_prepared *prepared = prepared_of(state->pass, node);
    const void *inputs[MOST_OPERANDS] = {0};
    void *outputs[MOST_OPERANDS] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_id id = node->inputs[i];
        const g8_tensor *x = g8_shape_of(state->pass, id);
        if (x && x->dtype == G8_FLOAT32 && !state->numbers[id]) {
            G8_TRY(make_room(state, id));
            make_root(state, id);
        }
        inputs[i] = !x ? NULL : x->dtype == G8_FLOAT32 ? state->numbers[id] : x->data;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_id id = node->outputs[i];
        if (prepared->views)
            state->numbers[id] = state->numbers[node->inputs[prepared->views[i].input]] +
                                 prepared->views[i].offset / sizeof(float);
        else
            G8_TRY(make_room(state, id));
        outputs[i] = state->numbers[id];
    }
    g8_fault fault;
    const g8_call call = {.kernels = state->pass->inference.kernels,
                          .inputs = inputs,
                          .outputs = outputs,
                          .fault = &fault};
    if (!prepared->views && !prepared->runner->run(prepared->params, &call))
        state->numbers[node->outputs[0]] = NULL;
    return G8_OK;
}

static const root *root_of(const numbering *state, uint32_t number) {
    size_t low = 0, high = state->root_count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        *(state->roots[middle].first <= number ? &low : &high) = middle;
    }
    return &state->roots[low];
}

/* Fills `sources`, and `inputs` with the roots that they name. Returns how many; 0 for too many. */
static size_t find_sources(const numbering *state, const uint32_t *numbers, size_t elements,
                           g8_id *inputs) {
    size_t count = 0;
    uint32_t input = 0, first = 0, end = 0;
    for (size_t i = 0; i < elements; i++) {
        if (numbers[i] && (numbers[i] < first || numbers[i] >= end)) {
            const root *found = root_of(state, numbers[i]);
            first = found->first;
            end =
                found + 1 < state->roots + state->root_count ? found[1].first : state->next_number;
            for (input = 0; input < count && inputs[input] != found->value;)
                input++;
            if (input == MOST_OPERANDS)
                return 0;
            inputs[input] = found->value;
            count += input == count;
        }
        state->sources[i] = numbers[i] ? (g8_provenance){input, numbers[i] - first}
                                       : (g8_provenance){G8_FROM_ZERO, 0};
    }
    return count;
}

/* Makes the node read straight from the roots. If that takes too many copies, it stays as it is,
 * and so keeps the nodes before it. */
static g8_status read_from_roots(numbering *state, g8_node *node) {
    g8_pass *pass = state->pass;
    const g8_id id = node->outputs[0];
    const g8_tensor *y = g8_shape_of(pass, id);
    g8_id inputs[MOST_OPERANDS];
    const size_t input_count = find_sources(state, state->numbers[id], g8_elements(y), inputs);
    size_t count = MOST_COPIES;
    if (input_count)
        G8_TRY(g8_find_blocks(&pass->graph->arena.memory, state->sources, g8_elements(y),
                              state->copies, &count, pass->error));
    const bool is_view =
        input_count && count == 1 && state->copies->axes[0].count == g8_elements(y);
    if (!is_view)
        make_root(state, id);
    if (!input_count || count > MOST_COPIES)
        return G8_OK;
    if (is_view && g8_same_shape(y, g8_shape_of(pass, inputs[0]))) {
        pass->replacements[id] = inputs[0];
        return G8_OK;
    }
    int64_t shape[G8_MAX_RANK];
    for (size_t axis = 0; axis < y->rank; axis++)
        shape[axis] = (int64_t)y->shape[axis];
    G8_TRY(g8_rewrite(pass, node, &g8_rearrange_op, inputs, input_count));
    G8_TRY(g8_set_ints(pass, node, "shape", shape, y->rank));
    const g8_attribute list = g8_copies_attribute(state->copies, count);
    return g8_graph_set_attribute(pass->graph, node, &list, pass->error);
}

g8_status g8_fuse_data_movement(g8_pass *pass) {
    const g8_graph *graph = pass->graph;
    g8_arena *arena = pass->arena;
    if (!g8_count_nodes(graph, copies))
        return G8_OK;
    G8_TRY(g8_infer_static(pass));
    numbering state = {
        .pass = pass,
        .moves = g8_arena_take(arena, graph->node_count, sizeof(bool), pass->error),
        .escapes = g8_arena_take(arena, graph->value_count, sizeof(bool), pass->error),
        .numbers = g8_arena_take(arena, graph->value_count, sizeof(uint32_t *), pass->error),
        .roots = g8_arena_take(arena, graph->value_count, sizeof(root), pass->error),
        .next_number = 1,
    };
    if (!state.moves || !state.escapes || !state.numbers || !state.roots)
        return G8_ERROR_MEMORY;
    if (!find_moving_nodes(&state))
        return G8_OK;
    state.sources = g8_arena_take(arena, state.largest, sizeof(g8_provenance), pass->error);
    state.copies = g8_arena_take(arena, MOST_COPIES, sizeof(g8_copy), pass->error);
    if (!state.sources || !state.copies)
        return G8_ERROR_MEMORY;
    for (size_t n = 0; n < graph->node_count; n++) {
        g8_node *node = &graph->nodes[n];
        if (!state.moves[n])
            continue;
        G8_TRY(move_numbers(&state, node));
        if (state.numbers[node->outputs[0]] && state.escapes[node->outputs[0]])
            G8_TRY(read_from_roots(&state, node));
    }
    return G8_OK;
}
