/* Each round probes the shapes once, and gives each loop one rewrite, the inner loops first. */
#include "graph/simplify/loops/rounds.h"

#include "graph/simplify/loops/editor.h"
#include "graph/simplify/shape_probe.h"

enum { MOST_ROUNDS = 64 }; /* a cell in a body takes two or three */

/* Drops the carried values, sequences and stacks that nothing needs. */
static void drop_unused(g8_loop_editor *loop) {
    const bool *needed = g8_find_needed(loop, G8_NONE, NULL);
    if (!needed)
        return;
    size_t carried = 0, sequences = 0, stacks = 0;
    for (const g8_carried *one = loop->carried; one < loop->carried + loop->carried_count; one++)
        if (needed[one->current] || loop->values[one->final].uses)
            loop->carried[carried++] = *one;
    for (size_t i = 0; i < loop->sequence_count; i++)
        if (needed[loop->sequences[i].part])
            loop->sequences[sequences++] = loop->sequences[i];
    if (!sequences && loop->sequence_count)
        sequences = 1; /* it may be what gives the count */
    for (size_t i = 0; i < loop->stack_count; i++)
        if (loop->values[loop->stacks[i].whole].uses)
            loop->stacks[stacks++] = loop->stacks[i];
    loop->changed = carried + sequences + stacks <
                    loop->carried_count + loop->sequence_count + loop->stack_count;
    loop->carried_count = carried;
    loop->sequence_count = sequences;
    loop->stack_count = stacks;
}

static void (*const REWRITES[])(g8_loop_editor *) = {
    drop_unused,     g8_split_joined_product, g8_extract_recurrent_layer,
    g8_hoist_mapped, g8_sink_product,
};

static g8_status rewrite_loop(g8_loop_editor *loop, g8_graph *graph, size_t begin,
                              g8_error *error) {
    G8_TRY(g8_open_loop(loop, graph, begin, error));
    for (size_t i = 0; i < G8_COUNT(REWRITES) && !loop->changed; i++) {
        REWRITES[i](loop);
        G8_TRY(loop->emitter.status);
    }
    return loop->changed ? g8_close_loop(loop) : G8_OK;
}

/* A model may refuse the typical size, as one that frames a waveform does. */
static g8_status probe(const g8_graph *graph, g8_arena *arena, g8_tensor **shapes,
                       g8_error *error) {
    G8_TRY(g8_probe_shapes(graph, G8_TYPICAL_SIZE, arena, shapes, error));
    for (const g8_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (g8_ends_loop(node->op) && !(*shapes)[node->outputs[G8_END_TAKEN]].dtype)
            return g8_probe_shapes(graph, G8_EXAMPLE_SIZES, arena, shapes, error);
    return G8_OK;
}

static g8_status run_round(g8_graph *graph, g8_arena *arena, bool *changed, g8_error *error) {
    g8_tensor *shapes;
    const size_t probed = graph->value_count;
    G8_TRY(probe(graph, arena, &shapes, error));
    size_t edited =
        SIZE_MAX; /* where the last change was; a loop round it waits for the next probe */
    for (size_t index = graph->node_count; index-- > 0;) {
        if (!g8_begins_loop(graph->nodes[index].op) || g8_other_end(graph, index) >= edited)
            continue;
        g8_arena own = {.memory = arena->memory};
        g8_loop_editor loop = {.arena = &own, .shapes = shapes, .probed = probed};
        const g8_status status = rewrite_loop(&loop, graph, index, error);
        g8_arena_free(&own);
        G8_TRY(status);
        edited = loop.changed ? index : edited;
        *changed = *changed || loop.changed;
    }
    return g8_graph_prune(graph, error);
}

g8_status g8_simplify_loops(g8_graph *graph, g8_error *error) {
    bool changed = true;
    for (size_t round = 0; changed && round < MOST_ROUNDS; round++) {
        if (!g8_count_nodes(graph, g8_begins_loop))
            break;
        g8_arena arena = {.memory = graph->arena.memory};
        changed = false;
        const g8_status status = run_round(graph, &arena, &changed, error);
        g8_arena_free(&arena);
        G8_TRY(status);
    }
    return G8_OK;
}
