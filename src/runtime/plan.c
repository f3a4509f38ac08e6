/* Memory planning. A step's output starts a block; views of it, and outputs that overwrite it,
 * share that block. A block that is a whole result lies in the result's buffer; the others take the
 * first gap in the arena that is free for as long as they live. */
#include "runtime/plan.h"

#include <string.h>

#include "graph/loops.h"
#include "runtime/ports.h"

#define FOREVER SIZE_MAX

typedef struct usage {
    g8_id block;     /* the value whose place this one shares; itself if it has its own */
    size_t offset;   /* within that */
    size_t last_use; /* of a block: the last step that reads it */
    size_t written;  /* the step that computes it */
    bool computed;   /* a step writes it */
} usage;

typedef struct span {
    size_t start, end, last_use;
} span;

typedef struct planner {
    g8_plan *plan;
    const g8_graph *graph;
    usage *usages;
    span *live; /* in the order of their places */
    size_t live_count;
} planner;

static size_t bytes_of(const planner *p, g8_id id) {
    return g8_bytes(&p->plan->inference.facts[id].tensor);
}

/* The outputs, then the next state. */
static g8_transfer result_at(const planner *p, size_t index) {
    const size_t outputs = p->graph->port_count[G8_OUTPUT];
    const g8_id id = g8_result(p->graph, index);
    const g8_place to = index < outputs ? (g8_place){G8_IN_OUTPUT, index, 0}
                                        : (g8_place){G8_IN_NEXT, index - outputs, 0};
    return (g8_transfer){id, to, bytes_of(p, id)};
}

static g8_status take_sources(const g8_model *model, const g8_tensor *tensors, g8_port_kind kind,
                              g8_plan *plan, g8_error *error) {
    for (size_t i = 0; i < model->fused->port_count[kind]; i++) {
        const g8_id id = model->fused->ports[kind][i].value;
        g8_fact *fact = &plan->inference.facts[id];
        *fact = (g8_fact){tensors[i].dtype ? G8_SHAPED : G8_ABSENT, tensors[i]};
        fact->tensor.data = NULL;
        if (fact->knowledge == G8_ABSENT)
            continue;
        plan->places[id] = (g8_place){kind == G8_INPUT ? G8_IN_INPUT : G8_IN_STATE, i, 0};
        if (!model->shape_determining[id])
            continue;
        G8_TRY(g8_check_data(kind, g8_model_port(model, kind, i), &tensors[i], error));
        fact->knowledge = G8_KNOWN;
        fact->tensor.data =
            g8_arena_copy(plan->inference.arena, tensors[i].data, g8_bytes(&tensors[i]), 1, error);
        if (!fact->tensor.data)
            return G8_ERROR_MEMORY;
    }
    return G8_OK;
}

static g8_status check_results(const g8_plan *plan, g8_port_kind kind, g8_error *error) {
    const g8_graph *graph = plan->inference.graph;
    for (size_t i = 0; i < graph->port_count[kind]; i++) {
        const g8_binding *binding = &graph->ports[kind][i];
        g8_port port = binding->port;
        if (kind == G8_OUTPUT) /* exporters often declare sizes that only held for their example */
            port.rank = G8_ANY_RANK;
        const g8_id id = kind == G8_STATE ? binding->next : binding->value;
        G8_TRY(g8_check_port(kind, &port, &plan->inference.facts[id].tensor, error));
    }
    return G8_OK;
}

static const g8_node *node_at(const planner *p, size_t step) {
    return &p->graph->nodes[p->plan->steps[step]];
}

/* They lie in the plan's own arena. */
static g8_loop_params *loop_params_at(const planner *p, size_t step) {
    return (g8_loop_params *)p->plan->inference.nodes[p->plan->steps[step]].params;
}

/* Tells both ends how far to jump, and keeps what the loop reads from outside until its end. */
static void close_loop(const planner *p, size_t end) {
    const size_t begin = p->usages[node_at(p, end)->inputs[G8_END_STEP]].written;
    loop_params_at(p, begin)->distance = (int32_t)(end - begin);
    loop_params_at(p, end)->distance = -(int32_t)(end - begin);
    for (size_t step = begin; step < end; step++) {
        const g8_node *node = node_at(p, step);
        for (size_t i = 0; i < node->input_count; i++) {
            usage *block =
                node->inputs[i] == G8_NONE ? NULL : &p->usages[p->usages[node->inputs[i]].block];
            if (block && block->written < begin)
                block->last_use = end;
        }
    }
}

/* Lists the steps, resolves views, and finds when each block is last read. */
static void find_lifetimes(const planner *p) {
    g8_plan *plan = p->plan;
    for (g8_id id = 0; id < p->graph->value_count; id++) {
        p->usages[id].block = id;
        if (plan->inference.facts[id].knowledge == G8_KNOWN)
            plan->places[id] = (g8_place){G8_IN_CONSTANT, id, 0};
    }
    for (size_t index = 0; index < p->graph->node_count; index++) {
        const g8_node *node = &p->graph->nodes[index];
        const g8_prepared *prepared = &plan->inference.nodes[index];
        if (!prepared->pending)
            continue;
        for (size_t i = 0; i < node->output_count; i++) {
            usage *output = &p->usages[node->outputs[i]];
            plan->arena_bound =
                g8_add(plan->arena_bound, g8_round_up(bytes_of(p, node->outputs[i]), G8_ALIGNMENT));
            if (prepared->views) {
                const usage *source = &p->usages[node->inputs[prepared->views[i].input]];
                output->block = source->block;
                output->offset = source->offset + prepared->views[i].offset;
            } else {
                output->computed = true;
                output->written = output->last_use = plan->step_count;
            }
        }
        /* A view counts as a read by the next step, so that a hook finds its data intact. */
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != G8_NONE)
                p->usages[p->usages[node->inputs[i]].block].last_use = plan->step_count;
        if (prepared->views)
            continue;
        plan->scratch_size = g8_max(plan->scratch_size, prepared->scratch);
        plan->steps[plan->step_count++] = index;
        if (g8_ends_loop(node->op))
            close_loop(p, plan->step_count - 1);
    }
    for (size_t i = 0; i < g8_result_count(p->graph); i++)
        p->usages[p->usages[g8_result(p->graph, i)].block].last_use = FOREVER;
}

/* A view may point at a block that has since joined another. */
static g8_id block_of(const planner *p, g8_id id) {
    return p->usages[p->usages[id].block].block;
}

static bool may_overwrite(const planner *p, size_t step, size_t input) {
    const g8_node *node = node_at(p, step);
    const g8_id id = node->inputs[input];
    if (id == G8_NONE)
        return false;
    const g8_id block = block_of(p, id);
    if (!p->usages[block].computed || p->usages[block].last_use != step ||
        bytes_of(p, block) != bytes_of(p, id) || bytes_of(p, id) != bytes_of(p, node->outputs[0]))
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (i != input && node->inputs[i] != G8_NONE && block_of(p, node->inputs[i]) == block)
            return false;
    return true;
}

static void join_overwritten_blocks(const planner *p) {
    for (size_t step = 0; step < p->plan->step_count; step++) {
        const g8_node *node = node_at(p, step);
        const uint64_t allowed = p->plan->inference.nodes[p->plan->steps[step]].overwrites;
        for (size_t i = 0; i < g8_min(node->input_count, 64); i++)
            if ((allowed & G8_BIT(i)) && may_overwrite(p, step, i)) {
                usage *output = &p->usages[node->outputs[0]];
                output->block = block_of(p, node->inputs[i]);
                p->usages[output->block].last_use = output->last_use;
                break;
            }
    }
}

static void place_results(const planner *p) {
    g8_plan *plan = p->plan;
    for (size_t i = 0; i < g8_result_count(p->graph); i++) {
        const g8_transfer result = result_at(p, i);
        const g8_id block = block_of(p, result.value);
        if (p->usages[block].computed && plan->places[block].region == G8_NOWHERE &&
            bytes_of(p, block) == result.bytes && result.bytes)
            plan->places[block] = result.to;
        else if (result.bytes)
            plan->transfers[plan->transfer_count++] = result;
    }
}

static void place_in_arena(planner *p, g8_id block, size_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < p->live_count; i++)
        if (p->live[i].last_use >= step)
            p->live[kept++] = p->live[i];
    const size_t bytes = g8_round_up(bytes_of(p, block), G8_ALIGNMENT);
    size_t start = 0, gap = 0;
    for (; gap < kept && p->live[gap].start - start < bytes; gap++)
        start = p->live[gap].end;
    memmove(p->live + gap + 1, p->live + gap, (kept - gap) * sizeof *p->live);
    p->live[gap] = (span){start, g8_add(start, bytes), p->usages[block].last_use};
    p->live_count = kept + 1;
    p->plan->places[block] = (g8_place){G8_IN_ARENA, 0, start};
    p->plan->arena_size = g8_max(p->plan->arena_size, p->live[gap].end);
}

static void place_outputs(planner *p, const g8_node *node, size_t step) {
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_id id = node->outputs[i];
        if (block_of(p, id) == id && p->plan->places[id].region == G8_NOWHERE)
            place_in_arena(p, id, step);
    }
}

static void place_the_rest(planner *p) {
    g8_plan *plan = p->plan;
    for (size_t step = 0; step < plan->step_count; step++) {
        place_outputs(p, node_at(p, step), step);
        if (g8_begins_loop(node_at(p, step)->op)) /* a loop's results fill up as it runs */
            place_outputs(p, node_at(p, g8_loop_end_step(plan, step)), step);
    }
    for (g8_id id = 0; id < p->graph->value_count; id++)
        if (block_of(p, id) != id && plan->places[id].region == G8_NOWHERE) {
            plan->places[id] = plan->places[block_of(p, id)];
            plan->places[id].offset += p->usages[id].offset;
        }
}

size_t g8_loop_end_step(const g8_plan *plan, size_t begin) {
    const g8_loop_params *loop = plan->inference.nodes[plan->steps[begin]].params;
    return begin + (size_t)loop->distance;
}

g8_status g8_plan_build(const g8_model *model, const g8_tensor *inputs, g8_plan *plan,
                        g8_error *error) {
    const g8_graph *graph = model->fused;
    g8_arena *arena = plan->inference.arena;
    *plan = (g8_plan){.inference = {.graph = graph,
                                    .kernels = model->kernels,
                                    .weights = model->weights,
                                    .threads = plan->inference.threads,
                                    .observer = plan->inference.observer,
                                    .arena = arena},
                      .places = g8_arena_take(arena, graph->value_count, sizeof(g8_place), error),
                      .steps = g8_arena_take(arena, graph->node_count, sizeof(size_t), error),
                      .transfers =
                          g8_arena_take(arena, g8_result_count(graph), sizeof(g8_transfer), error)};
    planner p = {plan, graph, g8_arena_take(arena, graph->value_count, sizeof(usage), error),
                 g8_arena_take(arena, graph->value_count, sizeof(span), error), 0};
    if (!plan->places || !plan->steps || !plan->transfers || !p.usages || !p.live)
        return G8_ERROR_MEMORY;

    G8_TRY(g8_inference_start(&plan->inference, error));
    G8_TRY(take_sources(model, inputs, G8_INPUT, plan, error));
    G8_TRY(take_sources(model, inputs + graph->port_count[G8_INPUT], G8_STATE, plan, error));
    G8_TRY(g8_infer(&plan->inference, error));
    G8_TRY(check_results(plan, G8_OUTPUT, error));
    G8_TRY(check_results(plan, G8_STATE, error));

    find_lifetimes(&p);
    join_overwritten_blocks(&p);
    place_results(&p);
    place_the_rest(&p);
    return G8_OK;
}
