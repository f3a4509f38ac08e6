#include "graph/simplify/passes.h"

/* About what a node takes in a file, and a constant too small to think about. */
enum { NODE_BYTES = 96, SMALL_BYTES = 256 };

typedef struct value_note {
    size_t stored_bytes;  /* of the constants and nodes from which a known value comes */
    bool absence_matters; /* something would notice if it were there while its guard is false */
    bool is_weight;
    bool folds;        /* it is known, and becomes a constant if anything that stays reads it */
    bool is_read;      /* by a port, or by a node that stays */
    bool follows_data; /* it depends on the contents of an input or of state */
    bool makes_weight; /* a constant weight is computed from it */
    const g8_port *port;
    g8_fact sizes; /* of a Shape of a port: its value, with 0 for each free size */
} value_note;

typedef struct folding {
    g8_pass *pass;
    g8_fact *facts;
    value_note *notes;
} folding;

static void annotate_values(const folding *f) {
    const g8_graph *graph = f->pass->graph;
    for (g8_id id = 0; id < graph->value_count; id++)
        f->notes[id].stored_bytes = g8_constant(graph, id) ? g8_bytes(g8_constant(graph, id)) : 0;
    for (size_t kind = G8_INPUT; kind <= G8_STATE; kind++) {
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++) {
            const g8_binding *binding = &graph->ports[kind][i];
            if (!binding->port.optional && binding->port.rank <= G8_MAX_RANK)
                f->notes[binding->value].port = &binding->port;
        }
    }
    for (size_t i = 0; i < g8_result_count(graph); i++)
        f->notes[g8_result(graph, i)].absence_matters = true;
    for (size_t n = 0; n < graph->node_count; n++) {
        const g8_node *node = &graph->nodes[n];
        const bool multiplies = g8_node_is(node, "MatMul") || g8_node_is(node, "Einsum");
        if (node->guard != G8_NONE)
            f->notes[node->guard].absence_matters = true;
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == G8_NONE)
                continue;
            value_note *note = &f->notes[node->inputs[i]];
            note->absence_matters |= node->guard == G8_NONE && !(i && g8_node_is(node, "If"));
            note->is_weight |=
                multiplies || (node->op->products.count && i >= node->op->products.first);
        }
    }
}

/* Whether an output is a constant weight, or leads to one. */
static bool makes_weight(const folding *f, const g8_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const value_note *note = &f->notes[node->outputs[i]];
        if (!note->follows_data && (note->is_weight || note->makes_weight))
            return true;
    }
    return false;
}

static void mark_sources_of_weights(const folding *f) {
    const g8_graph *graph = f->pass->graph;
    for (g8_id id = 0; id < graph->value_count; id++)
        f->notes[id].follows_data = !g8_constant(graph, id);
    for (size_t n = 0; n < graph->node_count; n++) {
        const g8_node *node = &graph->nodes[n];
        bool follows = false;
        for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
            follows |= node->inputs[i] != G8_NONE && f->notes[node->inputs[i]].follows_data;
        for (size_t i = 0; i < node->output_count; i++)
            f->notes[node->outputs[i]].follows_data = follows;
    }
    for (size_t n = graph->node_count; n-- > 0;) {
        const g8_node *node = &graph->nodes[n];
        if (node->op->reads_shapes_only || !makes_weight(f, node))
            continue;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != G8_NONE)
                f->notes[node->inputs[i]].makes_weight = true;
    }
}

static bool is_absent(const folding *f, g8_id id) {
    return id != G8_NONE && f->facts[id].knowledge == G8_ABSENT;
}

/* 1 or 0 for a known condition; else -1. */
static int truth_of(const folding *f, g8_id id) {
    const g8_tensor *value = g8_shape_of(f->pass, id);
    if (!value || !value->data || value->dtype != G8_BOOL || g8_elements(value) != 1)
        return -1;
    return g8_integer_at(value, 0) != 0;
}

/* Drops a guard that is true and inputs that are absent. Returns false if the node never runs. */
static bool drop_known_guard_and_inputs(const folding *f, g8_node *node) {
    if (is_absent(f, node->guard) || truth_of(f, node->guard) == 0)
        return false;
    if (truth_of(f, node->guard) == 1)
        node->guard = G8_NONE;
    for (size_t i = 0; i < node->input_count; i++) {
        if (is_absent(f, node->inputs[i])) {
            node->inputs[i] = G8_NONE;
            if (i < node->op->inputs)
                return false;
        }
    }
    return true;
}

/* Sets `*result` to what the node would give if input 0 were `assumed`. With no 0 in it, it has no
 * free size, and stays as the fact of the node's output. */
static g8_status try_with(const folding *f, const g8_node *node, g8_fact assumed, g8_fact *result) {
    const g8_fact kept = f->facts[node->inputs[0]];
    f->facts[node->inputs[0]] = assumed;
    const g8_status status = g8_infer_node(f->pass, node, G8_NONE);
    f->facts[node->inputs[0]] = kept;
    g8_fact *fact = &f->facts[node->outputs[0]];
    *result = *fact;
    bool certain = fact->knowledge == G8_KNOWN;
    for (size_t i = 0; certain && i < g8_elements(&fact->tensor); i++)
        certain = g8_integer_at(&fact->tensor, i) != 0;
    if (!certain)
        *fact = (g8_fact){0};
    return status == G8_ERROR_MEMORY ? status : G8_OK;
}

/* A port's fixed sizes are known even if its others are free. */
static g8_status infer_fixed_sizes(const folding *f, const g8_node *node) {
    const value_note *source = &f->notes[node->inputs[0]];
    g8_fact *sizes = &f->notes[node->outputs[0]].sizes;
    if (source->port && g8_node_is(node, "Shape"))
        return try_with(f, node, (g8_fact){G8_SHAPED, g8_port_shape(source->port, 0)}, sizes);
    if (source->sizes.knowledge == G8_KNOWN &&
        (g8_node_is(node, "Gather") || g8_node_is(node, "Slice")))
        return try_with(f, node, source->sizes, sizes);
    return G8_OK;
}

/* Under a guard that is not known yet, this finds what the node gives if it runs; it need not work.
 */
static g8_status infer(const folding *f, const g8_node *node) {
    size_t unlimited = SIZE_MAX; /* a weight that is not folded cannot be quantized */
    f->pass->inference.allowance = makes_weight(f, node) ? &unlimited : &f->pass->allowance;
    const g8_status status = g8_infer_node(f->pass, node, G8_NONE);
    f->pass->inference.allowance = &f->pass->allowance;
    if (status == G8_ERROR_MEMORY || (status != G8_OK && node->guard == G8_NONE))
        return status;
    if (node->op->inputs && f->facts[node->outputs[0]].knowledge == G8_UNKNOWN)
        return infer_fixed_sizes(f, node);
    return G8_OK;
}

/* The input that output `index` merely passes on, or G8_NONE. */
static g8_id passed_on(const folding *f, const g8_node *node, size_t index) {
    if (g8_node_is(node, "Identity") || (g8_node_is(node, "Concat") && node->input_count == 1))
        return node->inputs[0];
    if (g8_node_is(node, "If") && truth_of(f, node->inputs[0]) >= 0)
        return g8_node_input(node,
                             1 + index + (truth_of(f, node->inputs[0]) ? 0 : node->output_count));
    const g8_view *views = f->pass->inference.nodes[node - f->pass->graph->nodes].views;
    const g8_tensor *output = g8_shape_of(f->pass, node->outputs[index]);
    const g8_id input = views && output ? node->inputs[views[index].input] : G8_NONE;
    const g8_tensor *shape = g8_shape_of(f->pass, input);
    return shape && g8_same_shape(shape, output) ? input : G8_NONE;
}

/* A known value that is much larger than the constants and nodes that compute it is not stored:
 * a session computes it once, when it plans. */
static void fold_output(const folding *f, const g8_node *node, size_t index, size_t source_bytes) {
    const g8_id id = node->outputs[index];
    g8_fact *fact = &f->facts[id];
    value_note *note = &f->notes[id];
    if (node->guard != G8_NONE && note->absence_matters) {
        *fact = (g8_fact){0};
        note->sizes = *fact;
        return;
    }
    if (fact->knowledge == G8_KNOWN && node->op->products.count) {
        fact->knowledge = G8_SHAPED;
        fact->tensor.data = NULL;
    }
    const g8_id same = passed_on(f, node, index);
    const bool known = fact->knowledge == G8_KNOWN;
    note->stored_bytes = source_bytes;
    if (same != G8_NONE && (!known || g8_constant(f->pass->graph, same) || f->notes[same].folds)) {
        f->pass->replacements[id] = same;
        f->notes[same].is_weight |= note->is_weight;
    } else if (known && (note->is_weight ||
                         g8_bytes(&fact->tensor) <= g8_add(g8_mul(source_bytes, 2), SMALL_BYTES))) {
        note->stored_bytes = g8_bytes(&fact->tensor);
        note->folds = true;
    }
}

static g8_status fold_node(const folding *f, g8_node *node) {
    g8_apply_replacements(f->pass, node);
    if (!drop_known_guard_and_inputs(f, node)) {
        for (size_t i = 0; i < node->output_count; i++)
            f->facts[node->outputs[i]].knowledge = G8_ABSENT;
        node->op = NULL;
        return G8_OK;
    }
    G8_TRY(infer(f, node));
    size_t source_bytes = NODE_BYTES;
    for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
        if (node->inputs[i] != G8_NONE)
            source_bytes = g8_add(source_bytes, f->notes[node->inputs[i]].stored_bytes);
    for (size_t i = 0; i < node->output_count; i++)
        fold_output(f, node, i, source_bytes);
    return G8_OK;
}

static void mark_read(const folding *f, g8_id id) {
    if (id != G8_NONE)
        f->notes[f->pass->replacements[id]].is_read = true;
}

/* Stores the folded values that are still read, and so none of the steps on the way to a weight. */
static g8_status store_folded(const folding *f) {
    g8_graph *graph = f->pass->graph;
    for (size_t i = 0; i < g8_result_count(graph); i++)
        mark_read(f, g8_result(graph, i));
    for (size_t n = graph->node_count; n-- > 0;) {
        g8_node *node = &graph->nodes[n];
        bool stays = node->op && node->op->is_requirement;
        for (size_t i = 0; node->op && i < node->output_count; i++) {
            const g8_id id = node->outputs[i];
            stays |= f->notes[id].is_read && !f->notes[id].folds;
            if (f->notes[id].is_read && f->notes[id].folds) {
                G8_TRY(g8_graph_set_constant(graph, id, &f->facts[id].tensor, f->pass->error));
                G8_TRY(g8_graph_add_value(graph, "", &node->outputs[i], f->pass->error));
            }
        }
        for (size_t i = 0; stays && i <= node->input_count; i++)
            mark_read(f, i < node->input_count ? node->inputs[i] : node->guard);
    }
    return G8_OK;
}

g8_status g8_fold_constants(g8_pass *pass) {
    g8_graph *graph = pass->graph;
    const folding f = {
        pass, pass->inference.facts,
        g8_arena_take(pass->arena, graph->value_count, sizeof(value_note), pass->error)};
    if (!f.notes)
        return G8_ERROR_MEMORY;
    annotate_values(&f);
    mark_sources_of_weights(&f);
    for (size_t n = 0; n < graph->node_count; n++)
        G8_TRY(fold_node(&f, &graph->nodes[n]));
    for (size_t kind = G8_OUTPUT; kind <= G8_STATE; kind++) {
        for (size_t i = 0; i < graph->port_count[kind]; i++) {
            const g8_binding *binding = &graph->ports[kind][i];
            if (is_absent(&f, kind == G8_STATE ? binding->next : binding->value))
                return g8_fail(pass->error, G8_ERROR_MODEL,
                               "%s: it is computed only in a branch that is never taken",
                               binding->port.name);
        }
    }
    return store_folded(&f);
}
