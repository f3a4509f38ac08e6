/* Nodes that run along time and hand something from step to step, which becomes state. */
#include "graph/stream/streamer.h"
#include "ops/layers/layers.h"

g8_stretch_in_call g8_emit_stretch(g8_streamer *s, g8_frames frames, bool final_is_read) {
    g8_stretch_in_call result = {G8_NONE, G8_NONE, G8_NONE};
    if (final_is_read)
        g8_need_to_the_end(s, &frames);
    if (!frames.lag && !(s->plan.has_end && final_is_read))
        return result;
    const g8_id size = G8_EMIT(s, "Mul", s->chunks, g8_emit_integer(s, frames.rate));
    frames.value = G8_EMIT(s, "Expand", g8_emit_integer(s, 1), size);
    frames.axis = 0;
    const g8_id inside = g8_emit_stream_pad(s, "StreamPad", &frames, G8_PADDING_CONSTANT, 0);
    result.count = G8_EMIT(s, "ReduceSum", inside);
    if (frames.lag) {
        const g8_id first = G8_EMIT(s, "ArgMax", inside), places = g8_emit_range(s, size);
        result.forward = G8_EMIT(s, "Mod", G8_EMIT(s, "Add", places, first), size);
        result.back = G8_EMIT(s, "Mod", G8_EMIT(s, "Sub", places, first), size);
    }
    return result;
}

g8_id g8_emit_rotated(g8_streamer *s, g8_id value, size_t axis, g8_id order) {
    return order == G8_NONE
               ? value
               : g8_with(s, G8_EMIT(s, "Gather", value, order), G8_INT_ATTRIBUTE("axis", axis));
}

static size_t state_count(const g8_node *layer) {
    return g8_node_is(layer, "LSTM") ? 2 : 1;
}

g8_new_state g8_add_carried_state(g8_streamer *s, const char *kind, g8_id like, g8_id first) {
    const g8_tensor *probed = g8_probed(s->probe, first);
    const g8_note *note = probed ? g8_note_of(s, first) : &(g8_note){0};
    if (note->role != G8_STATIC)
        g8_refuse_stream(s, "its first state is made from the clip, and so from future frames");
    if (note->from_state)
        return (g8_new_state){.value = G8_NONE};
    if (note->input || (probed && !probed->data))
        g8_refuse_stream(s,
                         "its first state comes from %s. Pair that input with the final state "
                         "through state=, or leave it out of the example",
                         note->input ? note->input : "an input");
    return g8_add_state(
        s, &(g8_state_request){kind, like, G8_NO_AXIS, 0, probed ? first : G8_NONE, 0});
}

void g8_emit_carried_layer(g8_streamer *s, g8_id x, g8_id lengths) {
    static const char *const KINDS[] = {"hidden", "cell"};
    const g8_node *layer = s->node;
    g8_new_state states[2] = {{.value = G8_NONE}, {.value = G8_NONE}};
    for (size_t i = 0; i < state_count(layer); i++)
        states[i] = g8_add_carried_state(s, KINDS[i], layer->outputs[1 + i],
                                         g8_node_input(layer, G8_RECURRENT_HIDDEN + i));
    g8_node *node = g8_emit_on(s, x);
    if (lengths != G8_NONE)
        g8_set_stream_input(s, node, G8_RECURRENT_LENGTHS, lengths);
    for (size_t i = 0; i < state_count(layer); i++)
        if (states[i].value != G8_NONE)
            g8_set_stream_input(s, node, G8_RECURRENT_HIDDEN + i, states[i].value);
    for (size_t i = 0; i < state_count(layer); i++)
        if (states[i].value != G8_NONE)
            g8_set_next_state(s, states[i], layer->outputs[1 + i]);
}

static void stream_recurrent_layer(g8_streamer *s, g8_frames frames) {
    const g8_node *layer = s->node;
    bool final_is_read = false;
    for (size_t i = 1; i < layer->output_count; i++) {
        final_is_read = final_is_read || g8_note_of(s, layer->outputs[i])->is_read;
        g8_note_of(s, layer->outputs[i])->role = G8_LATEST;
    }
    const bool has_lengths =
        g8_probed(s->probe, g8_node_input(layer, G8_RECURRENT_LENGTHS)) != NULL;
    const g8_stretch_in_call inside = g8_emit_stretch(s, frames, final_is_read);
    const g8_id lengths = inside.count == G8_NONE
                              ? G8_NONE
                              : G8_EMIT(s, "Expand", inside.count,
                                        g8_emit_axis_size(s, frames.value, 1 - frames.axis));
    if (has_lengths &&
        (lengths != G8_NONE || !g8_note_of(s, layer->inputs[G8_RECURRENT_LENGTHS])->input))
        g8_refuse_stream(s, "it takes the lengths of its sequences, which a stream with a delay, "
                            "or with constant lengths, cannot apply. Pass plain tensors");
    g8_emit_carried_layer(s, g8_emit_rotated(s, frames.value, frames.axis, inside.forward),
                          lengths);
    for (size_t i = 0; i < layer->output_count; i++)
        g8_note_of(s, layer->outputs[i])->from_lengths =
            g8_note_of(s, layer->inputs[0])->from_lengths;
    frames.value = g8_emit_rotated(s, layer->outputs[0], frames.axis, inside.back);
    g8_yield_frames(s, 0, frames);
}

/* The total so far goes in front of the call's frames. A wide sum gives it as several frames. */
static void stream_running_sum(g8_streamer *s, g8_frames frames) {
    const g8_id output = s->node->outputs[0];
    const bool is_wide = s->node->output_count > 1;
    const int64_t parts =
        is_wide ? (int64_t)g8_probed(s->probe, s->node->outputs[1])->shape[frames.axis] : 1;
    if (is_wide && g8_note_of(s, s->node->outputs[1])->is_read)
        g8_refuse_stream(s, "its total is read too");
    if (frames.lag)
        frames.value = g8_emit_stream_pad(s, "StreamPad", &frames, G8_PADDING_CONSTANT, 0);
    const g8_new_state total =
        g8_add_state(s, &(g8_state_request){"total", output, frames.axis, parts, G8_NONE, 0});
    g8_node *node = g8_emit_on(s, g8_emit_concat(s, total.value, frames.value, frames.axis));
    const bool is_exclusive = g8_int_attribute(s->node->attributes, "exclusive", 0);
    if (is_exclusive)
        g8_set_stream_attribute(s, node, G8_INT_ATTRIBUTE("exclusive", 0));
    g8_set_next_state(s, total,
                      is_wide ? s->node->outputs[1] : g8_emit_last(s, output, frames.axis, 1, 0));
    frames.value = g8_emit_crop(s, output, frames.axis, parts - is_exclusive, is_exclusive);
    g8_yield_frames(s, 0, frames);
}

void g8_stream_scan(g8_streamer *s) {
    g8_frames frames = g8_plain_frames(s, g8_input_frames(s, 0));
    if (!g8_require_plain_axis(s, &frames))
        return;
    frames = g8_reframe(s, frames, frames.lag, 0);
    frames.starts_blank = false;
    if (g8_is_recurrent_layer(s->node))
        stream_recurrent_layer(s, frames);
    else if (g8_node_is(s->node, "CumSum"))
        stream_running_sum(s, frames);
    else
        g8_refuse_stream(s, "it is not known what it hands from step to step");
}
