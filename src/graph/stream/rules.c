/* The rules that follow from what an operator says of its axes: kept, windowed or spread. */
#include "graph/stream/streamer.h"
#include "ops/elementwise/formula.h"

static bool has_time_axis(const g8_streamer *s, size_t input) {
    return g8_has_time_axis(s, s->node->inputs[input]);
}

static g8_axis_use use_of(const g8_streamer *s, size_t input, size_t axis, size_t output) {
    return g8_axis_use_of(&s->probe->base, s->node, input, axis, output);
}

static g8_axis_use use_of_time(const g8_streamer *s, size_t input, size_t output) {
    return use_of(s, input, g8_note_of(s, s->node->inputs[input])->frames.axis, output);
}

static void refuse_mixing(g8_streamer *s) {
    if (strcmp(g8_text_attribute(s->node->attributes, "direction", "forward"), "forward") != 0)
        g8_refuse_stream(s,
                         "it runs backwards too, and so needs future frames. Use a one-way layer");
    g8_refuse_stream(s, "its result depends on future frames, or on more of the clip than can be "
                        "carried. Stream what comes before it, and do the rest outside");
}

static void refuse_length(g8_streamer *s) {
    g8_refuse_stream(s, "it depends on the length of the whole clip, and so on future frames");
}

/* An input without frames must be the same for every frame of an output with time on `axis`. */
static void check_timeless_input(g8_streamer *s, size_t input, size_t output, size_t axis) {
    const g8_id id = s->node->inputs[input];
    const g8_tensor *x = g8_probed(s->probe, id);
    if (g8_note_of(s, id)->role == G8_LATEST)
        g8_refuse_stream(s, "it applies something from the end of the clip to every frame, and so "
                            "needs future frames");
    if (g8_note_of(s, id)->role == G8_SIZES)
        refuse_length(s);
    for (size_t own = 0; own < x->rank && !g8_is_value_input(s->node->op, input); own++) {
        const g8_axis_use use = use_of(s, input, own, output);
        if (use.kind == G8_AXIS_KEPT && use.axis == axis && x->shape[own] != 1 &&
            (s->time || !x->data || !g8_is_one_value(x)))
            g8_refuse_stream(s, "an operand has a value of its own for each frame of a clip, and "
                                "none for future frames");
    }
}

/* The output's time axis, if the node keeps that of each input. G8_NO_AXIS if it ignores
 * them all. */
static size_t kept_axis(g8_streamer *s, size_t output) {
    size_t axis = G8_NO_AXIS;
    for (size_t i = 0; i < s->node->input_count; i++) {
        const g8_axis_use use = has_time_axis(s, i) ? use_of_time(s, i, output) : G8_IGNORED;
        if (use.kind == G8_AXIS_IGNORED)
            continue;
        if (use.kind != G8_AXIS_KEPT || (axis != G8_NO_AXIS && use.axis != axis))
            refuse_mixing(s);
        axis = use.axis;
    }
    for (size_t i = 0; axis != G8_NO_AXIS && i < s->node->input_count; i++)
        if (g8_probed(s->probe, s->node->inputs[i]) && !has_time_axis(s, i))
            check_timeless_input(s, i, output, axis);
    return axis;
}

static bool brings_frames(const g8_streamer *s, size_t input) {
    return has_time_axis(s, input) && g8_note_of(s, s->node->inputs[input])->role == G8_FRAMES &&
           use_of_time(s, input, 0).kind != G8_AXIS_IGNORED;
}

/* Delays the inputs with frames until they meet. Fills in `values`, and returns one of them. */
static g8_frames align(g8_streamer *s, g8_id *values) {
    g8_id *ids = g8_stream_take(s, s->node->input_count, sizeof *ids);
    size_t count = 0;
    for (size_t i = 0; ids && i < s->node->input_count; i++)
        if (brings_frames(s, i))
            ids[count++] = s->node->inputs[i];
    const g8_frames *all = g8_aligned(s, ids, count, false), *next = all;
    if (g8_has_failed(s))
        return (g8_frames){0};
    for (size_t i = 0; i < s->node->input_count; i++)
        if (brings_frames(s, i))
            values[i] = (next++)->value;
    return all[0];
}

static void stream_kept(g8_streamer *s) {
    const g8_node *node = s->node;
    g8_id *values = g8_stream_take(s, node->input_count, sizeof *values);
    size_t *axes = g8_stream_take(s, node->output_count, sizeof *axes);
    for (size_t i = 0; axes && i < node->output_count; i++)
        axes[i] = kept_axis(s, i);
    if (!values || !axes || g8_has_failed(s))
        return;
    size_t with_frames = 0, leader = 0;
    for (size_t i = node->input_count; i-- > 0;) {
        with_frames += brings_frames(s, i);
        leader = brings_frames(s, i) || (!with_frames && has_time_axis(s, i)) ? i : leader;
        values[i] =
            node->inputs[i] == G8_NONE ? G8_NONE : g8_note_of(s, node->inputs[i])->frames.value;
    }
    /* Padding that repeats the signal may wait, since the node treats every frame alike. */
    g8_frames frames = g8_note_of(s, node->inputs[leader])->frames;
    const bool padding_waits =
        frames.padding.mode != G8_PADDING_CONSTANT || g8_node_is(node, "Transpose");
    if (with_frames > 1 || (with_frames && !padding_waits))
        frames = align(s, values);
    for (size_t i = 0; with_frames && !g8_is_element_wise(node->op) && i < node->input_count; i++) {
        const g8_note *note = has_time_axis(s, i) ? g8_note_of(s, node->inputs[i]) : NULL;
        if (note && note->role == G8_UNIFORM)
            values[i] = g8_emit_repeated(s, values[i], g8_probed(s->probe, node->inputs[i])->rank,
                                         note->frames.axis,
                                         g8_emit_axis_size(s, frames.value, frames.axis));
    }
    g8_node *emitted = g8_emit_as_is(s);
    for (size_t i = 0; i < node->input_count; i++)
        g8_set_stream_input(s, emitted, i, values[i]);
    frames.starts_blank = frames.starts_blank && g8_node_is(node, "Transpose");
    for (size_t i = 0; i < node->output_count; i++) {
        frames.value = frames.like = node->outputs[i];
        frames.axis = axes[i];
        if (axes[i] != G8_NO_AXIS && with_frames)
            g8_yield_frames(s, i, frames);
        else if (axes[i] != G8_NO_AXIS)
            g8_yield_uniform(s, i, frames);
    }
}

/* The window at the sizes that a clip of whole chunks gives. */
static g8_axis_window window_for_whole_chunks(g8_streamer *s, const g8_frames *frames,
                                              g8_axis_window window) {
    if (!window.follows_length)
        return window;
    s->any_length = false;
    size_t *size = &s->probe->base.facts[s->node->inputs[0]].tensor.shape[frames->axis];
    const size_t probed = *size;
    const int64_t offset = (int64_t)g8_size_offset(g8_padded_length(s, frames), 0) % window.stride;
    *size = g8_round_up(probed, (size_t)window.stride) + (size_t)(offset + window.stride);
    const g8_axis_use use = use_of(s, 0, frames->axis, 0);
    *size = probed;
    if (use.kind != G8_AXIS_WINDOW)
        refuse_mixing(s);
    return use.window;
}

/* Gives the node explicit pads: these along time, and those that it had on the other axes. A
 * negative `after` is output padding. */
static void set_pads(g8_streamer *s, g8_node *node, size_t time, int64_t before, int64_t after) {
    const g8_attributes old = s->node->attributes;
    const size_t count = g8_probed(s->probe, s->node->inputs[0])->rank - 2;
    const char *automatic = g8_text_attribute(old, "auto_pad", "NOTSET");
    int64_t pads[2 * G8_MAX_RANK] = {0}, added[G8_MAX_RANK] = {0};
    size_t given, given_added;
    const int64_t *old_pads = g8_ints_attribute(old, "pads", &given);
    const int64_t *old_added = g8_ints_attribute(old, "output_padding", &given_added);
    bool adds = given_added > 0;
    for (size_t i = 0; i < count; i++) {
        g8_axis_window window = {.before = before, .after = after};
        if (i + 2 != time && !strncmp(automatic, "SAME", 4)) {
            const g8_axis_use use = use_of(s, 0, i + 2, 0);
            window = use.window;
            if (use.kind == G8_AXIS_MIXED ||
                (window.follows_length && g8_axis_varies(s, s->node->inputs[0], i + 2)))
                g8_refuse_stream(
                    s, "its automatic padding depends on a free size. Give it explicit pads");
        } else if (i + 2 != time) {
            const bool is_padded = given && !strcmp(automatic, "NOTSET");
            pads[i] = is_padded ? old_pads[i] : 0;
            pads[count + i] = is_padded ? old_pads[count + i] : 0;
            added[i] = given_added ? old_added[i] : 0;
            continue;
        }
        pads[i] = window.before;
        pads[count + i] = g8_larger(window.after, 0);
        added[i] = g8_larger(-window.after, 0);
        adds = adds || added[i];
    }
    g8_set_stream_attribute(s, node, (g8_attribute){"pads", G8_INTS, 2 * count, pads});
    if (adds)
        g8_set_stream_attribute(s, node, (g8_attribute){"output_padding", G8_INTS, count, added});
    if (strcmp(automatic, "NOTSET") != 0)
        g8_set_stream_attribute(s, node,
                                (g8_attribute){"auto_pad", G8_TEXT, strlen("NOTSET"), "NOTSET"});
}

static void stream_window(g8_streamer *s, g8_axis_use use) {
    g8_frames frames = g8_input_frames(s, 0);
    if (g8_has_failed(s) || !g8_require_multiple(s, frames.rate, use.window.stride))
        return;
    const g8_axis_window window = window_for_whole_chunks(s, &frames, use.window);
    if (window.before || window.after)
        frames = g8_pad_frames(s, frames,
                               (g8_time_padding){window.before, g8_fixed_size((double)window.after),
                                                 window.padding, window.fill});
    if (g8_has_failed(s))
        return;
    /* A window of one frame needs no others, so its axis may be a merged one. */
    if (window.span > 1 || window.stride > 1 || g8_has_padding(&frames))
        frames = g8_window_frames(s, frames, window.span, window.stride);
    if (window.follows_length) /* it may round up, so leave it no frames over */
        frames =
            g8_reframe(s, frames, frames.lag,
                       frames.extra - (frames.extra + window.stride - window.span) % window.stride);
    g8_node *node = g8_emit_on(s, frames.value);
    if (window.has_pads)
        set_pads(s, node, frames.axis, 0, 0);
    frames = g8_frames_of_windows(s, frames, window.span, window.stride);
    frames.value = s->node->outputs[0];
    frames.axis = use.axis;
    g8_yield_frames(s, 0, frames);
}

/* The frames whose tails overlap this call's outputs are spread again, so that each output is one
 * sum, in the order that it has in the whole clip. */
static void stream_spread(g8_streamer *s, g8_axis_use use) {
    const g8_axis_window window = use.window;
    const int64_t overlapping = (window.span - 1) / window.stride,
                  spill = window.span - window.stride;
    g8_frames frames = g8_input_frames(s, 0);
    if (spill < 0 && !window.has_pads)
        g8_refuse_stream(s, "its step is longer than its frames");
    if (g8_has_failed(s))
        return;
    const g8_size length = g8_size_plus(
        &s->algebra,
        g8_size_times(&s->algebra, g8_padded_length(s, &frames), (double)window.stride),
        spill - window.after);
    if (overlapping || window.after < 0)
        frames = g8_pad_frames(s, frames,
                               (g8_time_padding){.before = overlapping, .after = g8_fixed_size(1)});
    if (window.span > 1 || window.stride > 1 || g8_has_padding(&frames))
        frames = g8_window_frames(s, frames, overlapping + 1, 1);
    g8_node *node = g8_emit_on(s, frames.value);
    frames.value = frames.like = s->node->outputs[0];
    if (window.has_pads)
        set_pads(s, node, frames.axis, overlapping * window.stride, spill);
    else
        frames.value = g8_emit_crop(s, frames.value, use.axis, overlapping * window.stride, spill);
    frames.axis = use.axis;
    frames.rate *= window.stride;
    frames.lag = frames.lag * window.stride + window.before;
    frames.extra = (frames.extra - overlapping) * window.stride;
    frames.length = g8_size_plus(&s->algebra, length, -window.before);
    frames.starts_blank = false;
    g8_yield_frames(s, 0, frames);
}

void g8_stream_by_axes(g8_streamer *s) {
    const g8_node *node = s->node;
    const g8_axis_use use = has_time_axis(s, 0) ? use_of_time(s, 0, 0) : G8_IGNORED;
    if (use.kind == G8_AXIS_RESHAPED) {
        g8_stream_reshape(s);
        return;
    }
    if (use.kind < G8_AXIS_WINDOW) {
        stream_kept(s);
        return;
    }
    for (size_t i = 1; i < node->input_count; i++)
        if (g8_probed(s->probe, node->inputs[i]) &&
            g8_note_of(s, node->inputs[i])->role != G8_STATIC)
            refuse_mixing(s);
    if (use.kind != G8_AXIS_SCANNED && node->output_count > 1)
        refuse_mixing(s);
    if (g8_has_failed(s))
        return;
    if (use.kind == G8_AXIS_SCANNED)
        g8_stream_scan(s);
    else if (use.kind == G8_AXIS_WINDOW)
        stream_window(s, use);
    else
        stream_spread(s, use);
}

void g8_stream_latest(g8_streamer *s) {
    for (size_t i = 0; i < s->node->input_count; i++)
        if (g8_probed(s->probe, s->node->inputs[i]) &&
            g8_note_of(s, s->node->inputs[i])->role == G8_SIZES)
            refuse_length(s);
    g8_rely_on_inputs(s);
    g8_emit_as_is(s);
    for (size_t i = 0; i < s->node->output_count; i++)
        g8_note_of(s, s->node->outputs[i])->role = G8_LATEST;
}
