#include "graph/simplify/loops/editor.h"

void *g8_loop_take(g8_loop_editor *loop, size_t count, size_t size) {
    void *block = g8_arena_take(loop->arena, count, size, loop->emitter.error);
    if (!block)
        loop->emitter.status = G8_ERROR_MEMORY;
    return block;
}

const g8_tensor *g8_probed_shape(const g8_loop_editor *loop, g8_id id) {
    return id < loop->probed && loop->shapes[id].dtype ? &loop->shapes[id] : NULL;
}

const g8_node *g8_made_by(const g8_loop_editor *loop, g8_id id, const char *op) {
    const g8_node *node = id < loop->value_count ? loop->values[id].producer : NULL;
    const g8_id guard = loop->nodes[loop->begin].guard;
    return g8_node_is(node, op) && (node->guard == guard || node->guard == G8_NONE) ? node : NULL;
}

const g8_scanned *g8_sequence_of(const g8_loop_editor *loop, g8_id slice) {
    for (size_t i = 0; i < loop->sequence_count; i++)
        if (loop->sequences[i].part == slice)
            return &loop->sequences[i];
    return NULL;
}

static void read_ends(g8_loop_editor *loop) {
    const g8_node *begin = &loop->nodes[loop->begin], *end = &loop->nodes[loop->end];
    const size_t carried = loop->carried_count;
    for (size_t i = 0; i < carried; i++)
        loop->carried[i] =
            (g8_carried){begin->inputs[G8_BEGIN_INITIAL + i], begin->outputs[G8_BEGIN_CURRENT + i],
                         g8_loop_source(end, G8_END_FINAL + i), end->outputs[G8_END_FINAL + i]};
    for (size_t at = G8_BEGIN_CURRENT + carried, i = 0; at < begin->output_count; at++, i++)
        loop->sequences[loop->sequence_count++] =
            (g8_scanned){g8_loop_source(begin, at), begin->outputs[at],
                         g8_scan_direction_at(begin->attributes, i)};
    for (size_t at = G8_END_FINAL + carried, i = 0; at < end->output_count; at++, i++)
        loop->stacks[loop->stack_count++] = (g8_scanned){end->outputs[at], g8_loop_source(end, at),
                                                         g8_scan_direction_at(end->attributes, i)};
    loop->reversed = loop->sequence_count && loop->sequences[0].direction.reversed;
    loop->may_stop =
        begin->inputs[G8_BEGIN_LIMIT] != G8_NONE || end->inputs[G8_END_GO_ON] != G8_NONE;
}

static void count_use(const g8_loop_editor *loop, g8_id id) {
    if (id != G8_NONE)
        loop->values[id].uses++;
}

static void find_uses(const g8_loop_editor *loop, const g8_graph *graph) {
    for (g8_id id = 0; id < loop->value_count; id++)
        loop->values[id].all_steps = G8_NONE;
    for (const g8_node *node = loop->nodes; node < loop->nodes + graph->node_count; node++) {
        count_use(loop, node->guard);
        for (size_t i = 0; i < node->input_count; i++)
            count_use(loop, node->inputs[i]);
        for (size_t i = 0; i < node->output_count; i++)
            loop->values[node->outputs[i]].producer = node;
    }
    for (size_t i = 0; i < g8_result_count(graph); i++)
        count_use(loop, g8_result(graph, i));
}

static g8_dependence dependence_of(const g8_loop_editor *loop, const g8_node *node) {
    if (g8_bounds_loop(node->op) ||
        (node->guard != G8_NONE && loop->values[node->guard].dependence != G8_INVARIANT))
        return G8_SERIAL;
    g8_dependence most = G8_INVARIANT;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != G8_NONE && loop->values[node->inputs[i]].dependence > most)
            most = loop->values[node->inputs[i]].dependence;
    return most == G8_MAPPED && !g8_can_map(loop, node) ? G8_SERIAL : most;
}

/* Also moves the invariant nodes in front of the loop, in both lists. */
static void find_dependence(g8_loop_editor *loop, g8_graph *graph) {
    const g8_node *begin = &loop->nodes[loop->begin];
    for (size_t i = 0; i < begin->output_count; i++)
        loop->values[begin->outputs[i]].dependence = G8_SERIAL;
    for (const g8_scanned *one = loop->sequences; one < loop->sequences + loop->sequence_count;
         one++)
        if (one->direction.reversed == loop->reversed && g8_probed_shape(loop, one->part))
            loop->values[one->part].dependence = G8_MAPPED;
    for (size_t n = loop->begin + 1; n < loop->end; n++) {
        const g8_node node = loop->nodes[n];
        const g8_dependence dependence = dependence_of(loop, &node);
        for (size_t i = 0; i < node.output_count; i++)
            loop->values[node.outputs[i]].dependence = dependence;
        if (dependence == G8_INVARIANT) {
            g8_node *first = &loop->nodes[loop->begin];
            memmove(first + 1, first, (n - loop->begin++) * sizeof node);
            *first = node;
        }
    }
    memcpy(graph->nodes, loop->nodes, loop->end * sizeof(g8_node));
}

g8_status g8_open_loop(g8_loop_editor *loop, g8_graph *graph, size_t begin, g8_error *error) {
    g8_arena *arena = loop->arena;
    loop->emitter = g8_start_emitting(graph, begin, error);
    loop->begin = begin;
    loop->end = g8_other_end(graph, begin);
    loop->value_count = graph->value_count;
    loop->carried_count = g8_carried_count(graph->nodes[begin].attributes);
    loop->nodes = g8_arena_copy(arena, graph->nodes, graph->node_count, sizeof(g8_node), error);
    loop->values = g8_arena_take(arena, graph->value_count, sizeof(g8_loop_value), error);
    loop->carried = g8_arena_take(arena, loop->carried_count, sizeof(g8_carried), error);
    /* Each node of the body may become a sequence. */
    loop->sequences = g8_arena_take(arena, graph->nodes[begin].output_count + loop->end - begin,
                                    sizeof(g8_scanned), error);
    loop->stacks =
        g8_arena_take(arena, graph->nodes[loop->end].output_count, sizeof(g8_scanned), error);
    if (!loop->nodes || !loop->values || !loop->carried || !loop->sequences || !loop->stacks)
        return G8_ERROR_MEMORY;
    read_ends(loop);
    find_dependence(loop, graph);
    find_uses(loop, graph);
    loop->emitter.position = loop->begin;
    return G8_OK;
}

static g8_status set_attributes(g8_loop_editor *loop, g8_node *node, const g8_scanned *scanned,
                                size_t count) {
    int64_t *axes = g8_loop_take(loop, 2 * count, sizeof *axes);
    G8_TRY(loop->emitter.status);
    for (size_t i = 0; i < count; i++) {
        axes[i] = scanned[i].direction.axis;
        axes[count + i] = scanned[i].direction.reversed;
    }
    const int64_t carried = (int64_t)loop->carried_count;
    const g8_attribute attributes[] = {{"carried", G8_INTS, 1, &carried},
                                       {"axes", G8_INTS, count, axes},
                                       {"reversed", G8_INTS, count, axes + count}};
    for (size_t i = 0; i < G8_COUNT(attributes); i++)
        G8_TRY(
            g8_graph_set_attribute(loop->emitter.graph, node, &attributes[i], loop->emitter.error));
    return G8_OK;
}

/* Keeps the first `kept` operands, and makes room for `more`. */
static g8_status resize(const g8_loop_editor *loop, g8_id **ids, size_t *count, size_t kept,
                        size_t more) {
    g8_id *resized =
        g8_arena_take(&loop->emitter.graph->arena, kept + more, sizeof **ids, loop->emitter.error);
    if (!resized)
        return G8_ERROR_MEMORY;
    *ids = memcpy(resized, *ids, kept * sizeof **ids);
    *count = kept + more;
    return G8_OK;
}

g8_status g8_close_loop(g8_loop_editor *loop) {
    G8_TRY(loop->emitter.status);
    g8_graph *graph = loop->emitter.graph;
    g8_node *begin = &graph->nodes[loop->emitter.position];
    g8_node *end = &graph->nodes[g8_other_end(graph, loop->emitter.position)];
    const size_t carried = loop->carried_count;
    const size_t read = carried + loop->sequence_count, written = carried + loop->stack_count;
    G8_TRY(resize(loop, &begin->inputs, &begin->input_count, G8_BEGIN_INITIAL, read));
    G8_TRY(resize(loop, &begin->outputs, &begin->output_count, G8_BEGIN_CURRENT, read));
    G8_TRY(resize(loop, &end->inputs, &end->input_count, G8_END_CURRENT, carried + written));
    G8_TRY(resize(loop, &end->outputs, &end->output_count, G8_END_FINAL, written));
    for (size_t i = 0; i < carried; i++) {
        begin->inputs[G8_BEGIN_INITIAL + i] = loop->carried[i].initial;
        begin->outputs[G8_BEGIN_CURRENT + i] = loop->carried[i].current;
        end->inputs[G8_END_CURRENT + i] = loop->carried[i].current;
        end->inputs[G8_END_CURRENT + carried + i] = loop->carried[i].next;
        end->outputs[G8_END_FINAL + i] = loop->carried[i].final;
    }
    for (size_t i = 0; i < loop->sequence_count; i++) {
        begin->inputs[G8_BEGIN_INITIAL + carried + i] = loop->sequences[i].whole;
        begin->outputs[G8_BEGIN_CURRENT + carried + i] = loop->sequences[i].part;
    }
    for (size_t i = 0; i < loop->stack_count; i++) {
        end->inputs[G8_END_CURRENT + 2 * carried + i] = loop->stacks[i].part;
        end->outputs[G8_END_FINAL + carried + i] = loop->stacks[i].whole;
    }
    G8_TRY(set_attributes(loop, begin, loop->sequences, loop->sequence_count));
    return set_attributes(loop, end, loop->stacks, loop->stack_count);
}

static void mark(bool *needed, g8_id id) {
    if (id != G8_NONE)
        needed[id] = true;
}

static void mark_sources(const g8_loop_editor *loop, g8_id cut, bool *needed) {
    for (size_t n = loop->end; --n > loop->begin;) {
        const g8_node *node = &loop->nodes[n];
        bool runs = false;
        for (size_t i = 0; i < node->output_count; i++)
            runs = runs || (node->outputs[i] < loop->value_count && node->outputs[i] != cut &&
                            needed[node->outputs[i]]);
        for (size_t i = 0; runs && i <= node->input_count; i++)
            mark(needed, i < node->input_count ? node->inputs[i] : node->guard);
    }
}

const bool *g8_find_needed(g8_loop_editor *loop, g8_id cut, const bool *ignored) {
    bool *needed = g8_loop_take(loop, loop->value_count, sizeof *needed);
    if (!needed)
        return NULL;
    mark(needed, loop->nodes[loop->end].inputs[G8_END_GO_ON]);
    for (size_t i = 0; i < loop->stack_count; i++)
        if (loop->values[loop->stacks[i].whole].uses)
            mark(needed, loop->stacks[i].part);
    for (bool grew = true; grew;) {
        mark_sources(loop, cut, needed);
        grew = false;
        for (size_t i = 0; i < loop->carried_count; i++) {
            const g8_carried *one = &loop->carried[i];
            const bool is_read = needed[one->current] || loop->values[one->final].uses;
            if (is_read && !(ignored && ignored[i]) && !needed[one->next])
                needed[one->next] = grew = true;
        }
    }
    return needed;
}

static g8_id new_value(g8_loop_editor *loop, const char *name) {
    g8_emitter *emitter = &loop->emitter;
    g8_id id = G8_NONE;
    if (emitter->status == G8_OK)
        emitter->status = g8_graph_add_value(emitter->graph, name, &id, emitter->error);
    return id;
}

static void insert(g8_loop_editor *loop, g8_node node) {
    g8_emitter *emitter = &loop->emitter;
    node.guard = loop->nodes[loop->begin].guard;
    if (emitter->status == G8_OK)
        emitter->status =
            g8_graph_insert_node(emitter->graph, emitter->position, &node, emitter->error);
    emitter->position += emitter->status == G8_OK;
}

void g8_emit_like(g8_loop_editor *loop, const g8_node *node, const g8_id *inputs, g8_id *outputs) {
    g8_node copy = *node;
    copy.inputs = (g8_id *)inputs;
    copy.outputs = outputs;
    for (size_t i = 0; i < node->output_count; i++)
        outputs[i] = new_value(loop, node->name);
    insert(loop, copy);
}

g8_id g8_emit_moved_axis(g8_loop_editor *loop, g8_id value, size_t rank, int64_t from, int64_t to) {
    from += from < 0 ? (int64_t)rank : 0;
    to += to < 0 ? (int64_t)rank : 0;
    if (from == to)
        return value;
    int64_t order[G8_MAX_RANK], other = 0;
    for (int64_t axis = 0; axis < (int64_t)rank; axis++) {
        other += other == from;
        order[axis] = axis == to ? from : other++;
    }
    const g8_attribute perm = {"perm", G8_INTS, rank, order};
    return g8_emit_node(&loop->emitter, "Transpose", &value, 1, (g8_attributes){&perm, 1});
}

void g8_scan_in(g8_loop_editor *loop, g8_id value, g8_id all_steps) {
    const g8_node *producer = loop->values[value].producer;
    for (size_t i = 0; i < producer->output_count; i++)
        if (producer->outputs[i] == value)
            producer->outputs[i] = new_value(loop, "");
    loop->sequences[loop->sequence_count++] = (g8_scanned){all_steps, value, {0, loop->reversed}};
    loop->changed = true;
}

void g8_take_over(g8_loop_editor *loop, g8_id *output, g8_id value) {
    insert(loop, (g8_node){.op = g8_find_op("Identity"),
                           .name = loop->emitter.name,
                           .inputs = &value,
                           .input_count = 1,
                           .outputs = output,
                           .output_count = 1});
    *output = new_value(loop, "");
    loop->changed = true;
}
