/* A plan places the values between steps. Firmware has no memory to spare, so each step's scratch
 * and the next state go into the gaps between those, and state is written in place where it can be.
 */
#include "firmware/lowering.h"

#include <string.h>

#include "firmware/tied_weights.h"
#include "ops/control/loop.h"
#include "ops/layers/product.h"

#define NEVER SIZE_MAX

/* Bytes of the arena that are taken from one step to another. The copies count as a last step. */
typedef struct span {
    size_t start, end;
    size_t first, last;
} span;

typedef struct state_use {
    bool spoils_a_read; /* some of the old value is read after the next has been written there */
    size_t first_write; /* of the next value, or NEVER */
    g8_address next;    /* where that is put together */
} state_use;

typedef struct lowerer {
    const g8_plan *plan;
    const g8_graph *graph;
    const g8_tensor *state;
    g8_lowered *out;
    span *spans;
    size_t span_count;
    state_use *uses;
    g8_arena *arena;
    g8_error *error;
} lowerer;

static const g8_node *node_at(const lowerer *l, size_t step) {
    return &l->graph->nodes[l->plan->steps[step]];
}

static const g8_tensor *tensor_of(const lowerer *l, g8_id id) {
    return &l->plan->inference.facts[id].tensor;
}

static size_t add_constant(const lowerer *l, g8_firmware_constant constant) {
    g8_lowered *out = l->out;
    if (!constant.bytes)
        return 0;
    for (const g8_firmware_constant *old = out->constants;
         old < out->constants + out->constant_count; old++)
        if (old->bytes == constant.bytes && !memcmp(old->data, constant.data, constant.bytes))
            return old->offset;
    constant.offset = out->constant_bytes;
    out->constant_bytes =
        g8_add(constant.offset, g8_round_up(constant.bytes, G8_FIRMWARE_ALIGNMENT));
    out->constants[out->constant_count++] = constant;
    return constant.offset;
}

static void take_span(lowerer *l, span taken) {
    l->spans[l->span_count++] = taken;
    l->out->arena_bytes = g8_max(l->out->arena_bytes, taken.end);
}

/* The lowest place in the arena where `bytes` are free from step `first` to step `last`. */
static size_t take_gap(lowerer *l, size_t bytes, size_t first, size_t last) {
    bytes = g8_round_up(bytes, G8_FIRMWARE_ALIGNMENT);
    size_t start = 0;
    for (size_t tried = NEVER; tried != start;) {
        tried = start;
        for (const span *s = l->spans; s < l->spans + l->span_count; s++)
            if (s->first <= last && first <= s->last && s->start < g8_add(start, bytes) &&
                start < s->end)
                start = s->end;
    }
    take_span(l, (span){start, g8_add(start, bytes), first, last});
    return start;
}

static void note_read(const lowerer *l, g8_id id, size_t step) {
    const g8_place place = l->plan->places[id];
    /* It reads what was written there last. */
    for (size_t i = l->span_count; place.region == G8_IN_ARENA && i-- > 0;)
        if (l->spans[i].start <= place.offset && place.offset < l->spans[i].end) {
            l->spans[i].last = step;
            return;
        }
}

static void note_write(lowerer *l, g8_id id, size_t step, size_t last) {
    const g8_place place = l->plan->places[id];
    const size_t bytes = g8_round_up(g8_bytes(tensor_of(l, id)), G8_FIRMWARE_ALIGNMENT);
    if (place.region == G8_IN_NEXT)
        l->uses[place.index].first_write = g8_min(l->uses[place.index].first_write, step);
    if (place.region == G8_IN_ARENA)
        take_span(l, (span){place.offset, g8_add(place.offset, bytes), step, last});
}

/* Whether `old` is a part of some state that `next`, a part of its next value, would lie on. */
static bool lies_under(const lowerer *l, g8_id old, g8_id next) {
    const g8_place *places = l->plan->places;
    return old != G8_NONE && places[old].region == G8_IN_STATE &&
           places[old].index == places[next].index &&
           places[old].offset < places[next].offset + g8_bytes(tensor_of(l, next)) &&
           places[next].offset < places[old].offset + g8_bytes(tensor_of(l, old));
}

/* For an output of step `writer`, in a loop from step `first` on or in none. */
static bool spoils_a_read(const lowerer *l, size_t writer, size_t output, size_t first) {
    const g8_plan *plan = l->plan;
    const g8_id next = node_at(l, writer)->outputs[output];
    const size_t updated = output < G8_MOST_UPDATES && first == writer
                               ? plan->inference.nodes[plan->steps[writer]].updates[output]
                               : 0;
    for (size_t step = first; step < plan->step_count; step++)
        for (size_t i = 0; i < node_at(l, step)->input_count; i++) {
            const g8_id old = node_at(l, step)->inputs[i];
            const bool is_update = step == writer && i && i == updated;
            if (lies_under(l, old, next) &&
                !(is_update && plan->places[old].offset == plan->places[next].offset))
                return true;
        }
    for (size_t i = 0; i < plan->transfer_count; i++)
        if (lies_under(l, plan->transfers[i].value, next))
            return true;
    return false;
}

static void find_lifetimes(lowerer *l) {
    const g8_plan *plan = l->plan;
    for (size_t i = 0; i < l->graph->port_count[G8_STATE]; i++)
        l->uses[i].first_write = NEVER;
    size_t first = 0, last = 0; /* a whole loop counts as one step, since its steps come again */
    for (size_t step = 0; step < plan->step_count; step++) {
        const g8_node *node = node_at(l, step);
        if (!step || step > last) {
            first = step;
            last = g8_begins_loop(node->op) ? g8_loop_end_step(plan, step) : step;
        }
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != G8_NONE)
                note_read(l, node->inputs[i], last);
        for (size_t i = 0; i < node->output_count; i++) {
            const g8_place place = plan->places[node->outputs[i]];
            note_write(l, node->outputs[i], first, last);
            if (place.region == G8_IN_NEXT && spoils_a_read(l, step, i, first))
                l->uses[place.index].spoils_a_read = true;
        }
    }
    for (const g8_transfer *t = plan->transfers; t < plan->transfers + plan->transfer_count; t++) {
        note_read(l, t->value, plan->step_count);
        /* One piece of state may move into another that moves too, so it waits in the arena. */
        if (t->to.region == G8_IN_NEXT && plan->places[t->value].region == G8_IN_STATE)
            l->uses[t->to.index].first_write = plan->step_count;
    }
}

static uint32_t port_base(const lowerer *l, g8_port_kind kind, size_t index) {
    for (size_t earlier = 0; earlier < (size_t)kind; earlier++)
        index += l->graph->port_count[earlier];
    return (uint32_t)(G8_BASE_PORTS + index);
}

/* State is overwritten only when nothing reads it any more, and nothing can fail any more. */
static void place_next_state(lowerer *l) {
    const size_t copying = l->plan->step_count;
    size_t failures_end = copying;
    while (failures_end && !g8_takes_integers(l->plan, node_at(l, failures_end - 1)))
        failures_end--;
    for (size_t i = 0; i < l->graph->port_count[G8_STATE]; i++) {
        state_use *use = &l->uses[i];
        use->next = (g8_address){port_base(l, G8_STATE, i), 0};
        if (use->first_write == copying || use->spoils_a_read || use->first_write < failures_end)
            use->next = (g8_address){G8_BASE_ARENA, (uint32_t)take_gap(l, g8_bytes(&l->state[i]),
                                                                       use->first_write, copying)};
    }
}

static g8_address address_of(const lowerer *l, g8_place place) {
    g8_address address = {G8_BASE_ABSENT, 0};
    switch (place.region) {
    case G8_NOWHERE:
        return address;
    case G8_IN_CONSTANT: {
        const g8_tensor *tensor = tensor_of(l, (g8_id)place.index);
        const g8_firmware_constant constant = {tensor->data, g8_bytes(tensor), 0, "constant",
                                               l->graph->values[place.index].name};
        address = (g8_address){G8_BASE_CONSTANTS, (uint32_t)add_constant(l, constant)};
        break;
    }
    case G8_IN_ARENA:
        address.base = G8_BASE_ARENA;
        break;
    case G8_IN_INPUT:
        address.base = port_base(l, G8_INPUT, place.index);
        break;
    case G8_IN_STATE:
        address.base = port_base(l, G8_STATE, place.index);
        break;
    case G8_IN_OUTPUT:
        address.base = port_base(l, G8_OUTPUT, place.index);
        break;
    case G8_IN_NEXT:
        address = l->uses[place.index].next;
        break;
    }
    address.offset += (uint32_t)place.offset;
    return address;
}

/* Whether the input has gone into the packed weights, and so need not be stored again. */
static bool is_packed(const g8_node *node, size_t input) {
    return node->op->pack && g8_is_value_input(node->op, input);
}

static void add_operands(const lowerer *l, g8_lowered_step *step) {
    const g8_node *node = step->node;
    size_t inputs = step->runner == &g8_tied_table_runner ? 1 : node->input_count;
    while (inputs && is_packed(node, inputs - 1))
        inputs--;
    for (size_t i = 0; i < inputs + node->output_count; i++) {
        const g8_id id = i < inputs ? node->inputs[i] : node->outputs[i - inputs];
        const bool needed = id != G8_NONE && (i >= inputs || !is_packed(node, i));
        l->out->operands[l->out->operand_count++] =
            address_of(l, needed ? l->plan->places[id] : (g8_place){0});
    }
    step->fields.inputs = (uint16_t)inputs;
    step->fields.outputs = (uint16_t)node->output_count;
}

/* How often a call runs the step, at most. */
static size_t repeats_of(const lowerer *l, size_t at) {
    size_t repeats = 1;
    for (size_t step = 0; step < at; step++)
        if (g8_begins_loop(node_at(l, step)->op) && g8_loop_end_step(l->plan, step) > at) {
            const g8_loop_params *loop = l->plan->inference.nodes[l->plan->steps[step]].params;
            repeats = g8_mul(repeats, loop->count);
        }
    return repeats;
}

static g8_status record_usage(const lowerer *l, size_t at, g8_kernel_usage *usage) {
    if (g8_bounds_loop(node_at(l, at)->op))
        return G8_OK; /* they call no kernel, and cannot be tried alone */
    const uint64_t before = usage->multiply_adds;
    G8_TRY(g8_record_kernel_usage(l->plan, at, usage, l->error));
    if (usage->multiply_adds != before)
        usage->multiply_adds = before + (usage->multiply_adds - before) * repeats_of(l, at);
    return G8_OK;
}

static uint32_t add_block(const lowerer *l, size_t step) {
    const g8_prepared *prepared = &l->plan->inference.nodes[l->plan->steps[step]];
    const g8_firmware_constant block = {prepared->weights, prepared->weights_size, 0, "weights",
                                        node_at(l, step)->name};
    return (uint32_t)add_constant(l, block);
}

/* A tied Linear keeps what lies ahead of its matrix: its own header, bias, scales and balance. */
static g8_status add_weights(const lowerer *l, size_t at, g8_lowered_step *step) {
    const g8_prepared *nodes = l->plan->inference.nodes;
    const size_t holder = g8_step_holding_matrix(l->plan, at);
    const g8_product *own = nodes[l->plan->steps[at]].weights,
                     *held = nodes[l->plan->steps[holder]].weights;
    step->fields.weights = add_block(l, holder);
    if (holder != at && !own)
        step->runner = &g8_tied_table_runner;
    if (!own || own == held)
        return G8_OK;
    g8_product *head = g8_arena_take(l->arena, own->weights_at, 1, l->error);
    if (!head)
        return G8_ERROR_MEMORY;
    memcpy(head, own, own->weights_at);
    const size_t matrix = step->fields.weights + held->weights_at;
    head->weights_shift =
        (int32_t)((int64_t)matrix - (int64_t)(l->out->constant_bytes + own->weights_at));
    step->fields.weights = (uint32_t)add_constant(
        l, (g8_firmware_constant){head, own->weights_at, 0, "weights", step->node->name});
    return G8_OK;
}

static g8_status add_step(lowerer *l, size_t at) {
    const size_t index = l->plan->steps[at];
    const g8_prepared *prepared = &l->plan->inference.nodes[index];
    g8_lowered_step *step = &l->out->steps[l->out->step_count++];
    *step = (g8_lowered_step){.node = node_at(l, at), .runner = prepared->runner};
    const g8_firmware_constant params = {prepared->params, prepared->params_size, 0,
                                         prepared->runner->params, step->node->name};
    step->fields.params = (uint32_t)add_constant(l, params);
    step->fields.tasks = (uint32_t)prepared->tasks;
    G8_TRY(add_weights(l, at, step));
    add_operands(l, step);

    const size_t lasting = l->span_count;
    const size_t operands = (size_t)step->fields.inputs + step->fields.outputs;
    step->fields.scratch = (uint32_t)take_gap(l, prepared->scratch, at, at);
    step->fields.pointers = (uint32_t)take_gap(l, operands * G8_POINTER_ROOM, at, at);
    l->span_count = lasting;

    return record_usage(l, at, &l->out->usage);
}

/* First the copies that leave the state alone, since they may read it; then those into it. */
static void add_copies(const lowerer *l) {
    const g8_plan *plan = l->plan;
    g8_lowered *out = l->out;
    const uint32_t first_state = port_base(l, G8_STATE, 0);
    for (int into_state = 0; into_state < 2; into_state++)
        for (size_t i = 0; i < plan->transfer_count; i++) {
            const g8_transfer *transfer = &plan->transfers[i];
            const g8_address to = address_of(l, transfer->to);
            if ((to.base >= first_state) == into_state)
                out->copies[out->copy_count++] = (g8_program_copy){
                    address_of(l, plan->places[transfer->value]), to, (uint32_t)transfer->bytes};
        }
    for (size_t i = 0; i < l->graph->port_count[G8_STATE]; i++)
        if (l->uses[i].next.base == G8_BASE_ARENA)
            out->copies[out->copy_count++] = (g8_program_copy){
                l->uses[i].next, {port_base(l, G8_STATE, i), 0}, (uint32_t)g8_bytes(&l->state[i])};
}

static void add_initial_state(const lowerer *l) {
    for (size_t i = 0; i < l->graph->port_count[G8_STATE]; i++) {
        const unsigned char *data = l->state[i].data;
        const g8_firmware_constant constant = {data, g8_bytes(&l->state[i]), 0, "initial state",
                                               l->graph->ports[G8_STATE][i].port.name};
        size_t zeros = 0;
        while (zeros < constant.bytes && !data[zeros])
            zeros++;
        l->out->initial[i] = zeros == constant.bytes ? SIZE_MAX : add_constant(l, constant);
    }
}

g8_status g8_lower(const g8_plan *plan, const g8_tensor *state, g8_arena *arena,
                   g8_lowered *lowered, g8_error *error) {
    const g8_graph *graph = plan->inference.graph;
    const size_t states = graph->port_count[G8_STATE], steps = plan->step_count;
    size_t operands = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        operands += graph->nodes[i].input_count + graph->nodes[i].output_count;
    const size_t constants = graph->value_count + 2 * steps + states;
    *lowered = (g8_lowered){
        .steps = g8_arena_take(arena, steps, sizeof(g8_lowered_step), error),
        .operands = g8_arena_take(arena, operands, sizeof(g8_address), error),
        .copies =
            g8_arena_take(arena, plan->transfer_count + states, sizeof(g8_program_copy), error),
        .constants = g8_arena_take(arena, constants, sizeof(g8_firmware_constant), error),
        .initial = g8_arena_take(arena, states, sizeof(size_t), error)};
    lowerer l = {.plan = plan,
                 .graph = graph,
                 .state = state,
                 .out = lowered,
                 .spans = g8_arena_take(arena, operands + states + 2, sizeof(span), error),
                 .uses = g8_arena_take(arena, states, sizeof(state_use), error),
                 .arena = arena,
                 .error = error};
    if (!lowered->steps || !lowered->operands || !lowered->copies || !lowered->constants ||
        !lowered->initial || !l.spans || !l.uses)
        return G8_ERROR_MEMORY;

    find_lifetimes(&l);
    place_next_state(&l);
    for (size_t step = 0; step < steps; step++)
        G8_TRY(add_step(&l, step));
    add_copies(&l);
    add_initial_state(&l);
    /* C has no empty arrays. */
    lowered->constant_bytes = g8_max(lowered->constant_bytes, G8_FIRMWARE_ALIGNMENT);
    lowered->arena_bytes = g8_max(lowered->arena_bytes, G8_FIRMWARE_ALIGNMENT);
    if (g8_max(lowered->constant_bytes, lowered->arena_bytes) > INT32_MAX)
        return g8_fail(error, G8_ERROR_LIMIT,
                       "exported C holds at most 2 GiB of weights and of working memory. "
                       "Choose smaller shapes");
    return G8_OK;
}
