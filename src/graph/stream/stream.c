/* The order of the pass: the inputs, each node by its rule, and the outputs; again from the start
 * whenever a rule finds that the chunk must be longer, or that the signal's end matters. */
#include "graph/stream/stream.h"

#include "graph/loops.h"
#include "graph/stream/streamer.h"
#include "ops/layers/layers.h"
#include "ops/stream/stream_ops.h"

/* The probe's length, if the graph takes it: long enough for every time axis to have several
 * frames. */
enum { PROBED_LENGTH = 4096, LONGEST_FIXED_CHUNK = 1 << 20 };

static void mark_lengths(g8_streamer *s) {
    const g8_graph *graph = s->source;
    bool *reaches = g8_stream_take(s, graph->value_count, sizeof *reaches);
    for (size_t n = graph->node_count; reaches && n-- > 0;) {
        const g8_node *node = &graph->nodes[n];
        for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
            if (node->inputs[i] != G8_NONE &&
                (reaches[node->outputs[0]] ||
                 (i == G8_RECURRENT_LENGTHS && g8_is_recurrent_layer(node))))
                reaches[node->inputs[i]] = true;
    }
    for (size_t i = 0; reaches && i < graph->port_count[G8_INPUT]; i++) {
        g8_note *note = g8_note_of(s, graph->ports[G8_INPUT][i].value);
        note->from_lengths = note->input && reaches[graph->ports[G8_INPUT][i].value];
        s->takes_lengths = s->takes_lengths || note->from_lengths;
    }
}

/* Whether anything needs the elements of the node's outputs, and not only their shapes. */
static bool is_read(const g8_streamer *s, const g8_node *node) {
    bool any = false;
    for (size_t i = 0; i < node->output_count; i++)
        any = any || g8_note_of(s, node->outputs[i])->is_read;
    return any;
}

static void start_notes(g8_streamer *s) {
    const g8_graph *graph = s->source;
    for (g8_id id = 0; id < graph->value_count; id++)
        g8_note_of(s, id)->frames.value = g8_probed(s->probe, id) ? id : G8_NONE;
    for (size_t i = 0; i < g8_result_count(graph); i++)
        g8_note_of(s, g8_result(graph, i))->is_read = true;
    for (size_t n = graph->node_count; n-- > 0;) {
        const g8_node *node = &graph->nodes[n];
        for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
            if (node->inputs[i] != G8_NONE && (is_read(s, node) || g8_is_value_input(node->op, i)))
                g8_note_of(s, node->inputs[i])->is_read = true;
        if (node->guard != G8_NONE)
            g8_note_of(s, node->guard)->is_read = true;
    }
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++)
        g8_note_of(s, graph->ports[G8_STATE][i].value)->from_state = true;
}

static void emit_signal(g8_streamer *s, const g8_binding *input, size_t axis) {
    const g8_id inputs[] = {input->value, s->plan.has_end ? g8_stream_clock(s) : G8_NONE};
    const g8_attribute attributes[] = {G8_INT_ATTRIBUTE("axis", axis),
                                       G8_INT_ATTRIBUTE("chunk", s->plan.chunk)};
    const g8_id value = g8_emit_node(&s->out, "StreamInput", inputs, s->plan.has_end ? 2 : 1,
                                     (g8_attributes){attributes, G8_COUNT(attributes)});
    g8_binding *own = &s->out.graph->ports[G8_INPUT][input - s->source->ports[G8_INPUT]];
    own->example[axis] = g8_round_up(own->example[axis], (size_t)s->plan.chunk);
    s->time_name = own->port.axis_names[axis];
    g8_note *note = g8_note_of(s, input->value);
    note->role = G8_FRAMES;
    note->frames = (g8_frames){.value = value,
                               .like = input->value,
                               .axis = axis,
                               .rate = s->plan.chunk,
                               .length = g8_clip_length(&s->algebra),
                               .outer = 1,
                               .inner = 1};
    if (s->chunks == G8_NONE)
        s->chunks =
            G8_EMIT(s, "Div", g8_emit_axis_size(s, value, axis), g8_emit_integer(s, s->plan.chunk));
}

/* A flush has no inputs, so one that has no time axis keeps its last value. */
static void emit_held(g8_streamer *s, const g8_binding *input) {
    const g8_id length =
        G8_EMIT(s, "Gather", g8_stream_clock(s), g8_emit_scalar(s, G8_INT64, G8_CLOCK_LENGTH));
    const g8_id position =
        G8_EMIT(s, "Gather", s->clock, g8_emit_scalar(s, G8_INT64, G8_CLOCK_POSITION));
    const g8_id goes_on = G8_EMIT(s, "Equal", length, g8_emit_scalar(s, G8_INT64, 0));
    const g8_id is_given = G8_EMIT(s, "Or", goes_on, G8_EMIT(s, "Less", position, length));
    const g8_new_state last =
        g8_add_state(s, &(g8_state_request){"last", input->value, G8_NO_AXIS, 0, G8_NONE, 0});
    const g8_id held = G8_EMIT(s, "Where", is_given, input->value, last.value);
    g8_set_next_state(s, last, held);
    g8_note_of(s, input->value)->frames.value = held;
    if (g8_probed(s->probe, input->value)->data)
        g8_refuse_stream(s,
                         "the values of its input %s decide a shape, and it looks ahead too. Make "
                         "that input a constant",
                         input->port.name);
}

static void stream_inputs(g8_streamer *s, const g8_time_axis *time) {
    for (size_t i = 0; i < s->source->port_count[G8_INPUT]; i++) {
        const g8_binding *input = &s->source->ports[G8_INPUT][i];
        const size_t axis = g8_time_axis_of(time, &input->port);
        s->out.name = input->port.name;
        if (axis != G8_NO_AXIS) {
            emit_signal(s, input, axis);
            continue;
        }
        g8_note_of(s, input->value)->input = input->port.name;
        if (s->plan.has_end)
            emit_held(s, input);
    }
    mark_lengths(s);
}

/* For every clip that is long enough. */
static bool guard_holds(g8_streamer *s) {
    const g8_tensor *probed = g8_probed(s->probe, s->node->guard);
    if (!probed)
        return s->node->guard == G8_NONE;
    const g8_size guard = g8_size_at(s, s->node->guard, 0);
    if (guard.kind != G8_SIZE_FIXED || (guard.number != 0) != (g8_integer_at(probed, 0) != 0))
        g8_refuse_stream(s, "it lies in a branch that depends on an input or on a size. Make that "
                            "input a constant with fixed=, or fix that size");
    g8_rely_on(s, guard);
    return guard.number != 0;
}

static bool runs(g8_streamer *s) {
    const g8_node *node = s->node;
    (void)guard_holds(s);
    if (s->probe->base.facts[node->outputs[0]].knowledge == G8_UNKNOWN)
        g8_refuse_stream(s, "the shape of its result depends on the data");
    return !g8_has_failed(s) && g8_probed(s->probe, node->outputs[0]);
}

/* What the outputs depend on, and the latest role among the inputs. */
static g8_note inherited(const g8_streamer *s) {
    const g8_node *node = s->node;
    g8_note all = {0};
    for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++) {
        const g8_note *note =
            g8_probed(s->probe, node->inputs[i]) ? g8_note_of(s, node->inputs[i]) : &all;
        all.role = note->role > all.role ? note->role : all.role;
        all.input = all.input ? all.input : note->input;
        all.from_state |= note->from_state;
        all.from_other_sizes |= note->from_other_sizes;
        all.from_lengths |= note->from_lengths;
        all.counts_in_call |= note->counts_in_call;
    }
    if (all.from_lengths && all.counts_in_call &&
        g8_lists_word("Less LessOrEqual Greater GreaterOrEqual", node->op->name))
        all.from_lengths = all.counts_in_call = false; /* a mask of the frames that count */
    return all;
}

static void stream_if(g8_streamer *s) {
    const g8_node *node = s->node;
    const size_t first =
        g8_integer_at(g8_probed(s->probe, node->inputs[0]), 0) ? 1 : 1 + node->output_count;
    if (g8_size_at(s, node->inputs[0], 0).kind != G8_SIZE_FIXED)
        g8_refuse_stream(s, "its branch depends on an input or on a size. Make that input a "
                            "constant with fixed=, or fix that size");
    g8_rely_on_inputs(s);
    for (size_t i = 0; i < node->output_count; i++)
        *g8_note_of(s, node->outputs[i]) = *g8_note_of(s, node->inputs[first + i]);
}

/* In a model of one step, no axis is known to be time, so its padding cannot become history. */
static void check_one_step(g8_streamer *s) {
    const g8_node *node = s->node;
    const g8_tensor *x = g8_probed(s->probe, g8_node_input(node, 0));
    if (g8_begins_loop(node->op) &&
        g8_probed(s->probe, node->outputs[G8_BEGIN_STEPS])->shape[0] == 1)
        g8_refuse_stream(
            s, "it takes one step, which may or may not be one in time. Leave the length free");
    for (size_t axis = 0; x && !x->data && axis < x->rank; axis++) {
        const g8_axis_use use = g8_axis_use_of(&s->probe->base, node, 0, axis, 0);
        const bool is_padded = g8_node_is(node, "Pad")
                                   ? use.kind != G8_AXIS_KEPT
                                   : use.window.before > 0 && use.kind == G8_AXIS_WINDOW;
        if (x->shape[axis] == 1 && is_padded)
            g8_refuse_stream(
                s, "the model works at one length only, so no axis is time. Leave the length free");
    }
}

/* As in zeros_like(x[:, 0]): the node drops time, and only the shape of its result counts. */
static bool gives_timeless_shape(const g8_streamer *s) {
    const g8_node *node = s->node;
    if (node->op->reads_shapes_only || is_read(s, node) || node->output_count > 1 ||
        !g8_has_time_axis(s, g8_node_input(node, 0)))
        return false;
    const size_t time = g8_note_of(s, node->inputs[0])->frames.axis;
    const g8_tensor *x = g8_probed(s->probe, node->inputs[0]),
                    *y = g8_probed(s->probe, node->outputs[0]);
    return g8_axis_use_of(&s->probe->base, node, 0, time, 0).kind == G8_AXIS_MIXED &&
           g8_elements(y) * x->shape[time] == g8_elements(x);
}

static void stream_node(g8_streamer *s, const g8_time_axis *time) {
    const g8_node *node = s->node;
    const g8_note all = inherited(s);
    for (size_t i = 0; i < node->output_count; i++) {
        g8_note *note = g8_note_of(s, node->outputs[i]);
        const bool was_read = note->is_read;
        *note = all;
        note->role = G8_STATIC;
        note->frames.value = node->outputs[i];
        note->is_read = was_read;
    }
    if (time->kind == G8_ONE_STEP)
        check_one_step(s);
    if (g8_node_is(node, "If")) {
        stream_if(s);
    } else if (g8_bounds_loop(node->op)) {
        g8_stream_loop(s);
    } else if (time->kind == G8_ONE_STEP && g8_takes_one_step(s->probe, node)) {
        g8_emit_carried_layer(s, g8_note_of(s, node->inputs[0])->frames.value, G8_NONE);
    } else if (gives_timeless_shape(s)) {
        g8_emit_as_is(s);
    } else if (g8_stream_movement(s) || g8_stream_broadcast(s)) {
        g8_rely_on_inputs(s);
    } else if (all.role <= G8_SIZES) {
        g8_stream_sizes(s);
    } else if (all.role == G8_LATEST) {
        g8_stream_latest(s);
    } else {
        g8_rely_on_inputs(s);
        g8_stream_by_axes(s);
    }
}

/* A size that could not be worked out may only have needed a longer chunk. */
static void check_algebra(g8_streamer *s) {
    const bool was_refused = s->out.status == G8_ERROR_UNSUPPORTED && !s->must_restart;
    if (s->algebra.lacks_memory) {
        s->out.status = g8_fail(s->out.error, G8_ERROR_MEMORY, "out of memory");
    } else if (s->algebra.wanted_factor > 1 && s->time && was_refused) {
        s->out.status = G8_OK;
        g8_require_multiple(s, 1, s->algebra.wanted_factor);
    }
}

static void check_result(g8_streamer *s, const g8_note *note, const char *name) {
    if (note->role == G8_SIZES)
        g8_refuse_stream(s, "%s depends on the length of the whole clip", name);
    if (note->role != G8_STATIC && (note->from_lengths || note->counts_in_call))
        g8_refuse_stream(s,
                         "%s depends on the sequences' lengths, or on positions within them, and a "
                         "call gives only its own",
                         name);
}

/* The axis has the name that it has in the input, if it has the same size. */
static void declare_time(const g8_streamer *s, g8_port *port, const g8_frames *frames) {
    if (port->rank != g8_probed(s->probe, frames->like)->rank)
        return;
    port->shape[frames->axis] = s->time ? G8_FREE : frames->rate;
    port->axis_names[frames->axis] = frames->rate == s->plan.chunk ? s->time_name : "";
}

static void stream_output(g8_streamer *s, size_t index) {
    const g8_binding *output = &s->source->ports[G8_OUTPUT][index];
    const g8_note *note = g8_note_of(s, output->value);
    g8_id value = note->frames.value;
    s->out.name = output->port.name;
    check_result(s, note, output->port.name);
    if (note->role == G8_FRAMES || note->role == G8_UNIFORM) {
        g8_frames frames = g8_plain_frames(s, g8_frames_of(s, output->value));
        if (frames.outer != 1)
            g8_refuse_stream(
                s, "%s has time merged with an axis in front of it, so its chunks cannot be joined",
                output->port.name);
        frames = g8_reframe(s, frames, frames.lag, 0);
        g8_need_to_the_end(s, &frames);
        if (s->plan.has_end && g8_require_plain_axis(s, &frames)) {
            value = g8_emit_stream_pad(s, "StreamOutput", &frames, G8_PADDING_CONSTANT, 0);
        } else {
            const g8_attribute attributes[] = {G8_INT_ATTRIBUTE("axis", frames.axis),
                                               G8_INT_ATTRIBUTE("chunk", s->plan.chunk),
                                               G8_INT_ATTRIBUTE("rate", frames.rate)};
            value = g8_emit_node(&s->out, "StreamOutput", &frames.value, 1,
                                 (g8_attributes){attributes, G8_COUNT(attributes)});
        }
        declare_time(s, &s->out.graph->ports[G8_OUTPUT][index].port, &frames);
    }
    s->out.graph->ports[G8_OUTPUT][index].value = value;
}

static void stream_results(g8_streamer *s) {
    for (size_t i = 0; i < s->source->port_count[G8_OUTPUT] && !g8_has_failed(s); i++)
        stream_output(s, i);
    for (size_t i = 0; i < s->source->port_count[G8_STATE]; i++) {
        const g8_binding *state = &s->source->ports[G8_STATE][i];
        const g8_note *note = g8_note_of(s, state->next);
        check_result(s, note, state->port.name);
        if (note->role == G8_FRAMES || note->role == G8_UNIFORM)
            g8_refuse_stream(s, "its state %s takes as many frames as a call has",
                             state->port.name);
        s->out.graph->ports[G8_STATE][i].next = note->frames.value;
    }
    if (s->takes_lengths && s->plan.has_end)
        g8_refuse_stream(
            s, "it looks ahead and takes the lengths of its sequences too. Pass plain tensors");
    g8_advance_clock(s);
    for (size_t n = 0; s->plan.has_end && n < s->out.position; n++) {
        g8_node *node = &s->out.graph->nodes[n];
        if (!g8_node_is(node, "StreamInput"))
            continue;
        g8_set_stream_attribute(s, node,
                                (g8_attribute){"tail", G8_INTS, G8_COUNT(s->tail), s->tail});
        g8_set_stream_attribute(s, node, G8_INT_ATTRIBUTE("shortest", s->shortest));
        g8_set_stream_attribute(s, node, G8_INT_ATTRIBUTE("any_length", s->any_length));
    }
}

/* Fixes each free size that cannot vary, wherever a port can say so. */
static void fix_sizes(g8_probe *probe, g8_graph *graph) {
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (g8_binding *binding = graph->ports[kind];
             binding < graph->ports[kind] + graph->port_count[kind]; binding++)
            for (size_t axis = 0; binding->port.rank != G8_ANY_RANK && axis < binding->port.rank;
                 axis++) {
                const g8_free_size *size = g8_find_free_size(probe, binding->port.axis_names[axis]);
                const g8_tensor *initial = g8_constant(graph, binding->initial);
                if (size && !size->can_vary && (!initial || initial->shape[axis] == size->size)) {
                    binding->port.shape[axis] = (int64_t)size->size;
                    binding->port.axis_names[axis] = "";
                }
            }
}

static g8_status attempt(g8_streamer *s, const g8_time_axis *time) {
    const g8_graph *source = s->source;
    G8_TRY(g8_graph_copy(source, &s->out.graph, s->out.error));
    s->out.graph->node_count = 0;
    fix_sizes(s->probe, s->out.graph);
    s->notes = g8_stream_take(s, source->value_count, sizeof *s->notes);
    s->spare_facts = g8_stream_take(s, source->value_count, sizeof *s->spare_facts);
    G8_TRY(s->out.status);
    start_notes(s);
    stream_inputs(s, time);
    for (size_t n = 0; n < source->node_count && !g8_has_failed(s) && !s->algebra.lacks_memory;
         n++) {
        s->node = &source->nodes[n];
        s->out.name = s->node->name;
        if (s->node->op->is_requirement && guard_holds(s) &&
            g8_probed(s->probe, s->node->inputs[0]))
            g8_stream_requirement(s);
        else if (!s->node->op->is_requirement && runs(s))
            stream_node(s, time);
    }
    if (!g8_has_failed(s) && !s->algebra.lacks_memory) {
        s->node = NULL;
        stream_results(s);
    }
    check_algebra(s);
    G8_TRY(s->out.status);
    return g8_graph_prune(s->out.graph, s->out.error);
}

static size_t outputs_with_final_state(const g8_node *node) {
    if (g8_is_recurrent_layer(node))
        return g8_node_is(node, "LSTM") ? 3 : 2;
    return g8_node_is(node, "CumSum") && g8_int_attribute(node->attributes, "wide", 0) ? 2 : 1;
}

/* Gives each scan the outputs for its final state, which may have been left out. */
static g8_status add_final_states(g8_graph *graph, g8_error *error) {
    for (g8_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        while (node->output_count < outputs_with_final_state(node))
            G8_TRY(g8_graph_add_output(graph, node, error));
    return G8_OK;
}

static g8_status lengthen_probe(g8_probe *probe, g8_free_size *time, g8_error *error) {
    const size_t least = time->size;
    for (size_t factor = PROBED_LENGTH / least; factor > 1; factor /= 4) {
        time->size = least * factor;
        time->least = time->size;
        if (g8_repeat_probe(probe, NULL) == G8_OK)
            return G8_OK;
    }
    time->size = least;
    time->least = least / 2;
    return g8_repeat_probe(probe, error);
}

static g8_status prepare_source(g8_graph *source, g8_probe *probe, g8_time_axis *time,
                                g8_error *error) {
    G8_TRY(g8_name_free_axes(source, error));
    G8_TRY(add_final_states(source, error));
    G8_TRY(g8_start_probe(probe, error));
    fix_sizes(probe, source);
    G8_TRY(g8_find_time_axis(probe, time, error));
    if (time->length > LONGEST_FIXED_CHUNK)
        time->kind = G8_NO_TIME;
    return time->size ? lengthen_probe(probe, time->size, error) : G8_OK;
}

static g8_status stream_source(g8_graph *source, g8_probe *probe, g8_graph **streaming,
                               size_t *refused, g8_error *error) {
    g8_time_axis time;
    G8_TRY(prepare_source(source, probe, &time, error));
    if (time.kind == G8_NO_TIME && source->port_count[G8_STATE])
        return g8_graph_copy(source, streaming, error);
    if (time.kind == G8_NO_TIME)
        return g8_fail(error, G8_ERROR_UNSUPPORTED,
                       "carry=True cannot stream this model: it finds no axis of the inputs that "
                       "is time. Leave the length free, or stream one step with state=");
    g8_stream_plan plan = {.chunk = time.kind == G8_FIXED_TIME ? (int64_t)time.length : 1};
    for (;;) {
        g8_arena arena = {.memory = source->arena.memory};
        g8_streamer s = {.source = source,
                         .probe = probe,
                         .time = time.size,
                         .plan = plan,
                         .out = {.name = "", .guard = G8_NONE, .error = error},
                         .algebra = {.chunk = plan.chunk, .longest = plan.longest, .arena = &arena},
                         .chunks = G8_NONE,
                         .clock = G8_NONE,
                         .any_length = time.size != NULL,
                         .shortest = 1};
        const g8_status status = attempt(&s, &time);
        g8_arena_free(&arena);
        if (status == G8_OK) {
            *streaming = s.out.graph;
            return G8_OK;
        }
        g8_graph_free(s.out.graph);
        if (!s.must_restart) {
            *refused = s.node ? (size_t)(s.node - source->nodes) : SIZE_MAX;
            return status;
        }
        plan = s.plan;
        if (s.must_probe_again)
            G8_TRY(g8_repeat_probe(probe, error));
    }
}

g8_status g8_make_streaming(const g8_graph *graph, g8_graph **streaming, size_t *refused,
                            g8_error *error) {
    *streaming = NULL;
    *refused = SIZE_MAX;
    for (size_t n = 0; n < graph->node_count; n++)
        if (g8_node_is(&graph->nodes[n], "StreamInput"))
            return g8_graph_copy(graph, streaming, error);
    g8_graph *source;
    G8_TRY(g8_graph_copy(graph, &source, error));
    g8_arena arena = {.memory = graph->arena.memory};
    g8_probe probe = {.graph = source, .arena = &arena};
    const g8_status status = stream_source(source, &probe, streaming, refused, error);
    g8_arena_free(&arena);
    g8_graph_free(source);
    return status;
}
