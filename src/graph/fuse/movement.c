/* Each element that enters a web of moving nodes gets a number, and the nodes' own run halves then
 * move the numbers. What arrives in a value says where each of its elements comes from, whatever
 * the operators were. Number 0 is the zero that padding writes. */
#include "graph/fuse/blocks.h"
#include "graph/passes/rewrites.h"
#include "ops/indexing/gather_run.h"

/* These bound the time that a load takes. Large copies have little overhead to lose anyway. */
enum { MOST_ELEMENTS = 1 << 16, MOST_IN_ALL = 1 << 22, MOST_COPIES = 48, MOST_OPERANDS = 64 };

/* A value that is there at run time, and its first element's number. */
typedef struct root {
    g8_id value;
    uint32_t first;
} root;

typedef struct tracing {
    g8_survey *survey;
    bool *moves;        /* by node */
    bool *leaves;       /* by value: something other than a moving node needs it */
    uint32_t **numbers; /* by value; a view shares its source's */
    root *roots;
    size_t root_count;
    uint32_t next_number;
    size_t largest;         /* of the traced values, in elements */
    g8_provenance *sources; /* room for that */
    g8_copy *copies;
} tracing;

static const g8_prepared *prepared_of(const g8_survey *survey, const g8_node *node) {
    return &survey->inference.nodes[node - survey->graph->nodes];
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

/* The elements that tracing the node takes; 0 if it cannot be traced. */
static size_t tracing_work(const tracing *t, const g8_node *node) {
    const g8_prepared *prepared = prepared_of(t->survey, node);
    if (!g8_shape_of(t->survey, node->outputs[0]) || !prepared->pending || !only_moves(prepared) ||
        node->input_count > MOST_OPERANDS || node->output_count > MOST_OPERANDS)
        return 0;
    size_t work = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_tensor *x = g8_shape_of(t->survey, node->inputs[i]);
        if (x && (x->dtype == G8_FLOAT32 ? g8_elements(x) > MOST_ELEMENTS : !x->data))
            return 0;
        work += x && x->dtype == G8_FLOAT32 ? g8_elements(x) : 0;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_tensor *y = g8_shape_of(t->survey, node->outputs[i]);
        /* A node can be rewritten to give one value only. */
        if (!y || y->dtype != G8_FLOAT32 || !g8_elements(y) || g8_elements(y) > MOST_ELEMENTS ||
            (node->output_count > 1 && t->leaves[node->outputs[i]]))
            return 0;
        work += g8_elements(y);
    }
    return work;
}

/* Returns how many nodes move. */
static size_t find_webs(tracing *t) {
    const g8_graph *graph = t->survey->graph;
    for (size_t i = 0; i < g8_result_count(graph); i++)
        t->leaves[g8_result(graph, i)] = true;
    size_t count = 0, total = 0;
    for (size_t n = graph->node_count; n-- > 0;) {
        const g8_node *node = &graph->nodes[n];
        const size_t work = tracing_work(t, node);
        t->moves[n] = work && total + work <= MOST_IN_ALL;
        total += t->moves[n] ? work : 0;
        count += t->moves[n];
        t->largest = g8_max(t->largest, g8_min(work, MOST_ELEMENTS));
        for (size_t i = 0; i < node->input_count && !t->moves[n]; i++)
            if (node->inputs[i] != G8_NONE)
                t->leaves[node->inputs[i]] = true;
    }
    return count;
}

static g8_status make_room(const tracing *t, g8_id id) {
    t->numbers[id] = g8_arena_take(t->survey->arena, g8_elements(g8_shape_of(t->survey, id)),
                                   sizeof(uint32_t), t->survey->error);
    return t->numbers[id] ? G8_OK : G8_ERROR_MEMORY;
}

static void make_root(tracing *t, g8_id id) {
    t->roots[t->root_count++] = (root){id, t->next_number};
    for (size_t i = 0, count = g8_elements(g8_shape_of(t->survey, id)); i < count; i++)
        t->numbers[id][i] = t->next_number++;
}

/* Leaves the outputs without numbers if an index is out of range: a run will report that. */
static g8_status trace(tracing *t, const g8_node *node) {
    const g8_prepared *prepared = prepared_of(t->survey, node);
    const void *inputs[MOST_OPERANDS] = {0};
    void *outputs[MOST_OPERANDS] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_id id = node->inputs[i];
        const g8_tensor *x = g8_shape_of(t->survey, id);
        if (x && x->dtype == G8_FLOAT32 && !t->numbers[id]) {
            G8_TRY(make_room(t, id));
            make_root(t, id);
        }
        inputs[i] = !x ? NULL : x->dtype == G8_FLOAT32 ? t->numbers[id] : x->data;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_id id = node->outputs[i];
        if (prepared->views)
            t->numbers[id] = t->numbers[node->inputs[prepared->views[i].input]] +
                             prepared->views[i].offset / sizeof(float);
        else
            G8_TRY(make_room(t, id));
        outputs[i] = t->numbers[id];
    }
    g8_fault fault;
    const g8_call call = {.kernels = t->survey->inference.kernels,
                          .inputs = inputs,
                          .outputs = outputs,
                          .fault = &fault};
    if (!prepared->views && !prepared->runner->run(prepared->params, &call))
        t->numbers[node->outputs[0]] = NULL;
    return G8_OK;
}

static const root *root_of(const tracing *t, uint32_t number) {
    size_t low = 0, high = t->root_count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        *(t->roots[middle].first <= number ? &low : &high) = middle;
    }
    return &t->roots[low];
}

/* Fills `sources`, and `inputs` with the roots that they name. Returns how many; 0 for too many. */
static size_t find_sources(const tracing *t, const uint32_t *numbers, size_t elements,
                           g8_id *inputs) {
    size_t count = 0;
    uint32_t input = 0, first = 0, end = 0;
    for (size_t i = 0; i < elements; i++) {
        if (numbers[i] && (numbers[i] < first || numbers[i] >= end)) {
            const root *found = root_of(t, numbers[i]);
            first = found->first;
            end = found + 1 < t->roots + t->root_count ? found[1].first : t->next_number;
            for (input = 0; input < count && inputs[input] != found->value;)
                input++;
            if (input == MOST_OPERANDS)
                return 0;
            inputs[input] = found->value;
            count += input == count;
        }
        t->sources[i] = numbers[i] ? (g8_provenance){input, numbers[i] - first}
                                   : (g8_provenance){G8_FROM_ZERO, 0};
    }
    return count;
}

/* Makes the node read straight from the roots. If that takes too many copies, it stays as it is,
 * and so keeps the nodes before it. */
static g8_status shorten(tracing *t, g8_node *node) {
    g8_survey *survey = t->survey;
    const g8_id id = node->outputs[0];
    const g8_tensor *y = g8_shape_of(survey, id);
    g8_id inputs[MOST_OPERANDS];
    const size_t input_count = find_sources(t, t->numbers[id], g8_elements(y), inputs);
    size_t count = MOST_COPIES;
    if (input_count)
        G8_TRY(g8_find_blocks(&survey->graph->arena.memory, t->sources, g8_elements(y), t->copies,
                              &count, survey->error));
    const bool is_view = input_count && count == 1 && t->copies->axes[0].count == g8_elements(y);
    if (!is_view)
        make_root(t, id);
    if (!input_count || count > MOST_COPIES)
        return G8_OK;
    if (is_view && g8_same_shape(y, g8_shape_of(survey, inputs[0]))) {
        survey->stand_ins[id] = inputs[0];
        return G8_OK;
    }
    int64_t shape[G8_MAX_RANK];
    for (size_t axis = 0; axis < y->rank; axis++)
        shape[axis] = (int64_t)y->shape[axis];
    G8_TRY(g8_rewrite(survey, node, &g8_rearrange_op, inputs, input_count));
    G8_TRY(g8_set_ints(survey, node, "shape", shape, y->rank));
    const g8_attribute list = g8_copies_attribute(t->copies, count);
    return g8_graph_set_attribute(survey->graph, node, &list, survey->error);
}

g8_status g8_fuse_movement(g8_survey *survey) {
    const g8_graph *graph = survey->graph;
    g8_arena *arena = survey->arena;
    if (!g8_count_nodes(graph, copies))
        return G8_OK;
    G8_TRY(g8_infer_what_can_be(survey));
    tracing t = {
        .survey = survey,
        .moves = g8_arena_take(arena, graph->node_count, sizeof(bool), survey->error),
        .leaves = g8_arena_take(arena, graph->value_count, sizeof(bool), survey->error),
        .numbers = g8_arena_take(arena, graph->value_count, sizeof(uint32_t *), survey->error),
        .roots = g8_arena_take(arena, graph->value_count, sizeof(root), survey->error),
        .next_number = 1,
    };
    if (!t.moves || !t.leaves || !t.numbers || !t.roots)
        return G8_ERROR_MEMORY;
    if (!find_webs(&t))
        return G8_OK;
    t.sources = g8_arena_take(arena, t.largest, sizeof(g8_provenance), survey->error);
    t.copies = g8_arena_take(arena, MOST_COPIES, sizeof(g8_copy), survey->error);
    if (!t.sources || !t.copies)
        return G8_ERROR_MEMORY;
    for (size_t n = 0; n < graph->node_count; n++) {
        g8_node *node = &graph->nodes[n];
        if (!t.moves[n])
            continue;
        G8_TRY(trace(&t, node));
        if (t.numbers[node->outputs[0]] && t.leaves[node->outputs[0]])
            G8_TRY(shorten(&t, node));
    }
    return G8_OK;
}
