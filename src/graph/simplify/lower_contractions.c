/* A product of x with a constant becomes: x arranged as [free..., groups, summed], a Linear layer,
 * and its result arranged as the output. Each arrangement that changes nothing is left out. */
#include <string.h>

#include "graph/rewrite/emit_shapes.h"
#include "graph/rewrite/pass.h"
#include "graph/simplify/passes.h"
#include "graph/simplify/shape_probe.h"
#include "ops/layers/layers.h"

/* The matrix that was last made of a weight. An unrolled loop asks for it at every step. */
typedef struct made_matrix {
    bool is_made;
    g8_id value;
    g8_term from, channels, summed;
} made_matrix;

typedef struct lowering {
    g8_emitter emitter;
    g8_arena *arena;
    made_matrix *matrices; /* by weight */
    bool is_matmul;
    g8_id x, weight_id;
    g8_tensor weight;
    const g8_tensor *estimate, *smaller_estimate; /* of x, at two values of the free sizes */
    g8_term x_term, weight_term, output;
    size_t sizes[G8_LABELS]; /* of the weight's labels */
    g8_term groups;          /* on x, the weight and the output */
    g8_term summed;          /* on x and the weight */
    g8_term channels;        /* on the weight and the output */
} lowering;

static bool is_contraction(const g8_op *op) {
    return !strcmp(op->name, "MatMul") || !strcmp(op->name, "Einsum");
}

static bool has_ellipsis(const g8_term *term) {
    return g8_has_label(g8_term_labels(term), G8_ELLIPSIS);
}

static g8_term joined(const g8_term *first, const g8_term *second) {
    g8_term both = *first;
    g8_term_extend(&both, second, ~(g8_labels)0);
    return both;
}

static size_t extent(const lowering *work, const g8_term *term) {
    size_t count = 1;
    for (size_t i = 0; i < term->count; i++)
        count *= work->sizes[term->labels[i]];
    return count;
}

/* Fits the equation to the ranks. If x's is not known, it is taken to have the weight's broadcast
 * axes, and an ellipsis stays in front of those for any more. */
static bool expand_ellipses(lowering *work, g8_equation *equation, size_t x_at) {
    const g8_term *x = &equation->operands[x_at], *weight = &equation->operands[1 - x_at];
    const bool open = !work->estimate->dtype && has_ellipsis(x);
    const size_t broadcast = has_ellipsis(weight) ? work->weight.rank + 1 - weight->count : 0;
    size_t rank = work->estimate->dtype ? work->estimate->rank : x->count;
    if (open)
        rank += broadcast; /* with one axis that stands for the ellipsis */
    if (rank > G8_MAX_RANK || broadcast > G8_MAX_RANK)
        return false;
    const g8_tensor ones = g8_ones_shape(rank);
    const g8_tensor *operands[2];
    operands[x_at] = &ones;
    operands[1 - x_at] = &work->weight;
    if (g8_fit_equation(equation, operands, work->sizes, NULL) != G8_OK)
        return false;
    if (!g8_use_letters(equation, open ? G8_ELLIPSIS - 1 - broadcast : G8_ELLIPSIS))
        return false;
    work->x_term = *x;
    work->weight_term = *weight;
    work->output = equation->output;
    for (size_t axis = 0; axis < weight->count; axis++)
        work->sizes[weight->labels[axis]] = work->weight.shape[axis];
    return true;
}

/* False for a node that is no product with one constant, or whose own `prepare` will refuse it. */
static bool read_node(lowering *work, const g8_node *node, const g8_tensor *estimates,
                      const g8_tensor *smaller_estimates) {
    const g8_graph *graph = work->emitter.graph;
    work->is_matmul = g8_node_is(node, "MatMul");
    if (!is_contraction(node->op) || node->input_count != 2)
        return false;
    const size_t x_at = g8_constant(graph, node->inputs[0]) != NULL;
    work->x = node->inputs[x_at];
    work->weight_id = node->inputs[1 - x_at];
    const g8_tensor *weight = g8_constant(graph, work->weight_id);
    if (!weight || weight->dtype != G8_FLOAT32 || g8_elements(weight) < 2 || work->x == G8_NONE ||
        g8_constant(graph, work->x))
        return false;
    work->weight = *weight;
    work->estimate = &estimates[work->x];
    work->smaller_estimate = &smaller_estimates[work->x];

    g8_equation equation;
    if (work->is_matmul) {
        /* Against a plain matrix, x's rows need no label, and x may be a vector. */
        const bool plain = !x_at && weight->rank <= 2;
        const size_t rank = work->estimate->dtype ? work->estimate->rank : 2;
        if (plain)
            g8_parse_equation(weight->rank == 2 ? "...k,kj" : "...k,k", 2, &equation, NULL);
        else
            equation = x_at ? g8_matmul_equation(weight->rank, rank)
                            : g8_matmul_equation(rank, weight->rank);
    } else if (g8_parse_equation(g8_text_attribute(node->attributes, "equation", ""), 2, &equation,
                                 NULL) != G8_OK) {
        return false;
    }
    return expand_ellipses(work, &equation, x_at);
}

static void sort_labels(lowering *work) {
    const g8_labels on_x = g8_term_labels(&work->x_term), kept = g8_term_labels(&work->output);
    g8_labels on_weight = g8_term_labels(&work->weight_term);
    for (size_t label = 0; label < G8_LETTERS; label++) {
        const bool may_broadcast = !work->is_matmul || g8_has_label(kept, label);
        if (g8_has_label(on_x & on_weight, label) && work->sizes[label] == 1 && may_broadcast)
            on_weight &= ~g8_label(label);
    }
    g8_term_extend(&work->groups, &work->x_term, on_weight & kept);
    g8_term_extend(&work->summed, &work->x_term, on_weight & ~kept);
    g8_term_extend(&work->channels, &work->output, on_weight & ~on_x);
}

static void find_strides(const g8_term *term, const size_t *shape, size_t *strides) {
    size_t stride = 1;
    for (size_t axis = term->count; axis--; stride *= shape[axis])
        strides[term->labels[axis]] += shape[axis] > 1 ? stride : 0;
}

/* A constant of `result`'s shape that holds `source` with its labels in the order of `to`: summed
 * over those that `to` lacks, and repeated along those that it adds. */
static g8_id emit_rearranged(lowering *work, const g8_tensor *source, const g8_term *from,
                             const g8_term *to, g8_tensor result) {
    size_t read[G8_LABELS] = {0}, written[G8_LABELS] = {0}, shape[G8_MAX_RANK];
    for (size_t axis = 0; axis < to->count; axis++)
        shape[axis] = work->sizes[to->labels[axis]];
    find_strides(from, source->shape, read);
    find_strides(to, shape, written);
    g8_term loops = *to;
    for (size_t label = 0; label < G8_LETTERS; label++)
        g8_term_extend(&loops, from, read[label] ? g8_label(label) : 0);

    const float *in = source->data; /* `source` may move when the graph gains a value */
    const g8_id id = g8_emit_constant(&work->emitter, &result);
    if (work->emitter.status != G8_OK)
        return G8_NONE;
    float *out = work->emitter.graph->values[id].constant.data;
    for (size_t i = 0, count = extent(work, to); i < count; i++)
        out[i] = -0.0f; /* so that a lone term keeps its bits */
    size_t index[G8_LABELS] = {0}, in_at = 0, out_at = 0;
    for (size_t turn = extent(work, &loops); turn; turn--) {
        out[out_at] += in[in_at];
        for (size_t axis = loops.count; axis--;) {
            const size_t label = loops.labels[axis];
            in_at += read[label];
            out_at += written[label];
            if (++index[label] < work->sizes[label])
                break;
            in_at -= index[label] * read[label];
            out_at -= index[label] * written[label];
            index[label] = 0;
        }
    }
    return id;
}

static g8_id emit_arranged(lowering *work, g8_id value, const g8_term *from, const g8_term *to) {
    return g8_emit_einsum(&work->emitter, &(g8_equation){1, {*from}, *to}, &value);
}

static g8_id emit_sizes(lowering *work, const g8_term *term) {
    int64_t sizes[G8_MAX_RANK];
    for (size_t i = 0; i < term->count; i++)
        sizes[i] = (int64_t)work->sizes[term->labels[i]];
    return g8_emit_integers(&work->emitter, sizes, term->count);
}

/* Whether x may have size 1 where the weight has more. */
static bool may_broadcast(const lowering *work, const g8_term *shared) {
    if (work->is_matmul && !work->groups.count)
        return false;
    if (!work->estimate->dtype || !work->smaller_estimate->dtype)
        return true;
    for (size_t axis = 0; axis < work->x_term.count; axis++) {
        const size_t label = work->x_term.labels[axis];
        if (g8_has_label(g8_term_labels(shared), label) &&
            (work->estimate->shape[axis] != work->sizes[label] ||
             work->smaller_estimate->shape[axis] != work->sizes[label]))
            return true;
    }
    return false;
}

/* The only consumer of the node's output, if that is an Add of a constant; else NULL. */
static g8_node *find_add(const lowering *work, const g8_tensor **addend) {
    const g8_graph *graph = work->emitter.graph;
    const g8_node *node = &graph->nodes[work->emitter.position];
    const g8_id value = node->outputs[0];
    for (size_t i = 0; i < g8_result_count(graph); i++)
        if (g8_result(graph, i) == value)
            return NULL;
    g8_node *add = NULL;
    for (size_t index = work->emitter.position + 1; index < graph->node_count; index++) {
        g8_node *consumer = &graph->nodes[index];
        for (size_t i = 0; consumer->op && i < consumer->input_count; i++) {
            if (consumer->inputs[i] != value)
                continue;
            if (add || !g8_node_is(consumer, "Add") || consumer->guard != node->guard)
                return NULL;
            add = consumer;
            *addend = g8_constant(graph, consumer->inputs[1 - i]);
        }
    }
    return add && *addend && (*addend)->dtype == G8_FLOAT32 ? add : NULL;
}

/* Takes over an addition that varies along the layer's channels only, and its output. */
static g8_id emit_bias(lowering *work, const g8_term *channels, g8_id *output) {
    const g8_tensor *addend = NULL;
    g8_node *add = find_add(work, &addend);
    if (!add || addend->rank > work->output.count)
        return G8_NONE;
    g8_term term = {.count = (uint8_t)addend->rank};
    memcpy(term.labels, work->output.labels + work->output.count - term.count, term.count);
    for (size_t axis = 0; axis < term.count; axis++) {
        const size_t label = term.labels[axis], size = addend->shape[axis];
        const bool fits =
            g8_has_label(g8_term_labels(channels), label) && size == work->sizes[label];
        if (label == G8_ELLIPSIS || (size != 1 && !fits))
            return G8_NONE;
    }
    add->op = NULL;
    *output = add->outputs[0];
    return emit_rearranged(work, addend, &term, channels,
                           (g8_tensor){G8_FLOAT32, 1, {extent(work, channels)}, NULL});
}

static g8_attribute text_attribute(const char *name, const char *text) {
    return (g8_attribute){name, G8_TEXT, strlen(text), text};
}

static bool same_term(const g8_term *first, const g8_term *second) {
    return first->count == second->count && !memcmp(first->labels, second->labels, first->count);
}

static g8_id emit_matrix(lowering *work, const g8_term *channels) {
    made_matrix *made = &work->matrices[work->weight_id];
    if (made->is_made && same_term(&made->from, &work->weight_term) &&
        same_term(&made->channels, channels) && same_term(&made->summed, &work->summed))
        return made->value;
    const g8_term matrix = joined(channels, &work->summed);
    const g8_id value = emit_rearranged(
        work, &work->weight, &work->weight_term, &matrix,
        (g8_tensor){G8_FLOAT32, 2, {extent(work, channels), extent(work, &work->summed)}, NULL});
    *made = (made_matrix){true, value, work->weight_term, *channels, work->summed};
    return value;
}

static g8_id emit_linear(lowering *work, g8_id rows, const g8_term *channels, g8_id *output) {
    g8_id inputs[G8_LAYER_PRODUCT + G8_SLOT_BIAS + 1] = {rows, G8_NONE, G8_NONE, G8_NONE};
    inputs[G8_LAYER_PRODUCT + G8_SLOT_WEIGHT] = emit_matrix(work, channels);
    inputs[G8_LAYER_PRODUCT + G8_SLOT_BIAS] = emit_bias(work, channels, output);

    const int64_t groups = (int64_t)extent(work, &work->groups);
    g8_attribute attributes[2];
    size_t count = 0;
    if (work->groups.count)
        attributes[count++] = (g8_attribute){"groups", G8_INTS, 1, &groups};
    if (!work->is_matmul || work->groups.count)
        attributes[count++] = text_attribute("kind", work->is_matmul ? "MatMul" : "Einsum");
    return g8_emit_node(&work->emitter, "Linear", inputs, G8_COUNT(inputs),
                        (g8_attributes){attributes, count});
}

static g8_status lower_to_linear(lowering *work, g8_id output) {
    const g8_term shared = joined(&work->groups, &work->summed);
    const g8_term channels = joined(&work->groups, &work->channels);
    g8_term free_axes = {0};
    g8_term_extend(&free_axes, &work->x_term,
                   g8_term_labels(&work->output) & ~g8_term_labels(&shared));
    const g8_term before = joined(&free_axes, &shared), after = joined(&free_axes, &channels);
    const size_t grouped = work->groups.count > 0;

    g8_id value = emit_arranged(work, work->x, &work->x_term, &before);
    if (may_broadcast(work, &shared))
        value = g8_emit_node(&work->emitter, "Expand", (g8_id[]){value, emit_sizes(work, &shared)},
                             2, (g8_attributes){0});
    if (shared.count != grouped + 1) {
        const int64_t sizes[] = {(int64_t)extent(work, &work->groups),
                                 (int64_t)extent(work, &work->summed)};
        value = g8_emit_reshaped(&work->emitter, value, shared.count,
                                 g8_emit_integers(&work->emitter, sizes + !grouped, grouped + 1));
    }
    value = emit_linear(work, value, &channels, &output);
    if (work->groups.count > 1 || work->channels.count != 1)
        value = g8_emit_reshaped(&work->emitter, value, grouped + 1, emit_sizes(work, &channels));
    value = emit_arranged(work, value, &after, &work->output);
    return g8_finish_emitting(&work->emitter, value, output);
}

/* The node stays, and reads its weight from a table, which the quantizer may round. */
static g8_status lower_to_table(lowering *work) {
    enum { LEAST_ROW = 8 }; /* narrower rows would spend as much on scales as they save */
    g8_emitter *emitter = &work->emitter;
    const size_t elements = g8_elements(&work->weight), first = work->weight.shape[0];
    const size_t rows = elements / first >= LEAST_ROW ? first : 1;
    int32_t *every_row = g8_arena_take(work->arena, rows, sizeof *every_row, emitter->error);
    if (!every_row)
        return G8_ERROR_MEMORY;
    for (size_t row = 0; row < rows; row++)
        every_row[row] = (int32_t)row;
    const g8_tensor table = {G8_FLOAT32, 2, {rows, elements / rows}, work->weight.data};
    g8_id inputs[2] = {g8_emit_constant(emitter, &(g8_tensor){G8_INT32, 1, {rows}, every_row})};
    inputs[1] = g8_emit_constant(emitter, &table);
    const g8_attribute attributes[] = {
        text_attribute("kind", "Einsum"),
        text_attribute("reason", "no index is summed, so only the weight is quantized")};
    g8_id weight = g8_emit_node(emitter, "Embedding", inputs, 2, (g8_attributes){attributes, 2});
    if (!g8_same_shape(&table, &work->weight))
        weight = g8_emit_node(emitter, "Reshape",
                              (g8_id[]){weight, emit_sizes(work, &work->weight_term)}, 2,
                              (g8_attributes){0});
    g8_id *operands = emitter->graph->nodes[emitter->position].inputs;
    operands[operands[0] == work->x] = weight;
    return emitter->status;
}

static g8_status lower_all(g8_graph *graph, g8_arena *arena, g8_error *error) {
    g8_tensor *estimates = NULL, *smaller_estimates = NULL;
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE, arena, &estimates, error));
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE / 2, arena, &smaller_estimates, error));
    made_matrix *matrices = g8_arena_take(arena, graph->value_count, sizeof *matrices, error);
    if (!matrices)
        return G8_ERROR_MEMORY;
    /* From the end, so that what is written lies behind. */
    for (size_t index = graph->node_count; index--;) {
        lowering work = {.emitter = g8_start_emitting(graph, index, error),
                         .arena = arena,
                         .matrices = matrices};
        if (!read_node(&work, &graph->nodes[index], estimates, smaller_estimates))
            continue;
        sort_labels(&work);
        G8_TRY(work.summed.count ? lower_to_linear(&work, graph->nodes[index].outputs[0])
                                 : lower_to_table(&work));
    }
    return g8_graph_prune(graph, error);
}

g8_status g8_lower_contractions(g8_graph *graph, g8_error *error) {
    if (!g8_count_nodes(graph, is_contraction))
        return G8_OK;
    g8_arena arena = {.memory = graph->arena.memory};
    const g8_status status = lower_all(graph, &arena, error);
    g8_arena_free(&arena);
    return status;
}
