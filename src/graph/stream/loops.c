/* A loop along time is a scan: its carried values become state. A loop along another axis treats
 * each frame apart, if every node of its body does. */
#include "graph/loops.h"

#include "graph/stream/streamer.h"

typedef struct g8_time_loop {
    const g8_node *begin;
    g8_frames frames;
    g8_stretch_in_call inside;
    g8_new_state *states; /* by carried value; `value` is G8_NONE if the model carries it itself */
} g8_time_loop;

static size_t carried_of(const g8_node *node) {
    return g8_carried_count(node->attributes);
}

static const g8_node *other_end(const g8_streamer *s, const g8_node *node) {
    return &s->source->nodes[g8_other_end(s->source, (size_t)(node - s->source->nodes))];
}

static size_t scanned_axis(const g8_node *node, size_t index, const g8_tensor *whole) {
    const int64_t axis = g8_scan_direction_at(node->attributes, index).axis;
    return (size_t)(axis < 0 ? axis + (int64_t)whole->rank : axis);
}

bool g8_loop_scans(const g8_probe *probe, const g8_node *node, size_t input, size_t axis) {
    const size_t first = G8_BEGIN_INITIAL + carried_of(node);
    return g8_begins_loop(node->op) && input >= first &&
           axis == scanned_axis(node, input - first, g8_probed(probe, node->inputs[input]));
}

static bool scans_time(const g8_streamer *s, size_t input) {
    const g8_id id = s->node->inputs[input];
    return g8_has_time_axis(s, id) &&
           g8_loop_scans(s->probe, s->node, input, g8_note_of(s, id)->frames.axis);
}

/* Lists the values with a time axis that the nodes from `first` to `end` read, once each. */
static g8_id *timed_reads(g8_streamer *s, const g8_node *first, const g8_node *end, size_t *count) {
    g8_id *ids = g8_stream_take(s, s->source->value_count, sizeof *ids);
    *count = 0;
    for (const g8_node *node = first; ids && node <= end; node++)
        for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++) {
            size_t place = 0;
            while (place < *count && ids[place] != node->inputs[i])
                place++;
            if (place == *count && g8_has_time_axis(s, node->inputs[i]))
                ids[(*count)++] = node->inputs[i];
        }
    return ids;
}

static bool body_reads(const g8_node *begin, const g8_node *end, g8_id id) {
    for (const g8_node *node = begin + 1; node <= end; node++)
        for (size_t i = node == end ? G8_END_GO_ON : 0; i < node->input_count; i++)
            if (node->inputs[i] == id)
                return true;
    return false;
}

static void check_time_loop(g8_streamer *s, const g8_node *end) {
    const g8_node *begin = s->node;
    const size_t first = G8_BEGIN_INITIAL + carried_of(begin);
    for (size_t i = first; i < begin->input_count; i++) {
        if (!scans_time(s, i))
            g8_refuse_stream(
                s, "it runs along time, and along a sequence that has no future frames too");
        if (g8_scan_direction_at(begin->attributes, i - first).reversed)
            g8_refuse_stream(s, "it runs backwards, and so needs future frames");
    }
    for (size_t i = G8_END_FINAL + carried_of(end); i < end->output_count; i++)
        if (g8_scan_direction_at(end->attributes, i - G8_END_FINAL - carried_of(end)).reversed)
            g8_refuse_stream(s, "it stacks its results backwards, and so needs future frames");
    if (g8_node_input(begin, G8_BEGIN_LIMIT) != G8_NONE ||
        g8_node_input(end, G8_END_GO_ON) != G8_NONE ||
        g8_note_of(s, end->outputs[G8_END_TAKEN])->is_read)
        g8_refuse_stream(s, "it may stop before the clip does");
    for (const g8_node *node = begin + 1; node <= end; node++)
        for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
            if (node->inputs[i] != G8_NONE && g8_note_of(s, node->inputs[i])->role >= G8_LATEST)
                g8_refuse_stream(s, "each of its steps reads the whole clip, and so future frames");
}

/* The number of the call's first step in the whole clip. */
static g8_id emit_first_step(g8_streamer *s, const g8_frames *frames) {
    const g8_id first = G8_EMIT(s, "Max", g8_emit_first_frame(s, frames), g8_emit_integer(s, 0));
    return G8_EMIT(s, "Gather", first, g8_emit_scalar(s, G8_INT64, 0));
}

static void begin_time_loop(g8_streamer *s) {
    const g8_node *begin = s->node, *end = other_end(s, begin);
    const size_t carried = carried_of(begin), first = G8_BEGIN_INITIAL + carried,
                 count = begin->input_count - first;
    check_time_loop(s, end);
    g8_time_loop *loop = s->time_loop = g8_stream_take(s, 1, sizeof *loop);
    g8_new_state *states = g8_stream_take(s, carried, sizeof *states);
    g8_frames *sequences = g8_aligned(s, begin->inputs + first, count, true);
    if (g8_has_failed(s) || !g8_require_plain_axis(s, sequences))
        return;
    bool final_is_read = false;
    for (size_t i = 0; i < carried; i++) {
        const g8_id initial = begin->inputs[G8_BEGIN_INITIAL + i];
        final_is_read = final_is_read || g8_note_of(s, end->outputs[G8_END_FINAL + i])->is_read;
        states[i] = g8_add_carried_state(s, "carried", initial, initial);
    }
    *loop = (g8_time_loop){begin, sequences[0], g8_emit_stretch(s, sequences[0], final_is_read),
                           states};
    for (size_t i = 0; i < count; i++)
        sequences[i].value =
            g8_emit_rotated(s, sequences[i].value, sequences[i].axis, loop->inside.forward);
    const g8_id step = begin->outputs[G8_BEGIN_STEP];
    const g8_id first_step = body_reads(begin, end, step) ? emit_first_step(s, sequences) : G8_NONE;
    g8_node *node = g8_emit_as_is(s);
    g8_set_stream_input(s, node, G8_BEGIN_COUNT, G8_NONE);
    g8_set_stream_input(s, node, G8_BEGIN_LIMIT, loop->inside.count);
    for (size_t i = 0; i < carried; i++)
        if (states[i].value != G8_NONE)
            g8_set_stream_input(s, node, G8_BEGIN_INITIAL + i, states[i].value);
    for (size_t i = 0; i < count; i++)
        g8_set_stream_input(s, node, first + i, sequences[i].value);
    if (first_step != G8_NONE)
        g8_note_of(s, step)->frames.value = G8_EMIT(s, "Add", step, first_step);
}

static void end_time_loop(g8_streamer *s) {
    const g8_node *end = s->node;
    const g8_time_loop *loop = s->time_loop;
    const size_t carried = carried_of(end);
    for (size_t i = G8_END_CURRENT; i < end->input_count; i++)
        if (g8_note_of(s, end->inputs[i])->role != G8_STATIC)
            g8_refuse_stream(
                s, "its steps depend on the length of the whole clip, and so on future frames");
    g8_set_stream_input(s, g8_emit_as_is(s), G8_END_STEP, end->inputs[G8_END_STEP]);
    for (size_t i = 0; i < carried; i++) {
        g8_note_of(s, end->outputs[G8_END_FINAL + i])->role = G8_LATEST;
        if (loop->states[i].value != G8_NONE)
            g8_set_next_state(s, loop->states[i], end->outputs[G8_END_FINAL + i]);
    }
    for (size_t i = G8_END_FINAL + carried; i < end->output_count; i++) {
        g8_frames frames = loop->frames;
        frames.axis =
            scanned_axis(end, i - G8_END_FINAL - carried, g8_probed(s->probe, end->outputs[i]));
        frames.value = g8_emit_rotated(s, end->outputs[i], frames.axis, loop->inside.back);
        frames.starts_blank = false;
        g8_yield_frames(s, i, frames);
    }
}

/* An output of either end holds the elements of one input, and has its time axis. */
static void pass_frames_on(g8_streamer *s) {
    const g8_node *node = s->node;
    for (size_t output = 0; output < node->output_count; output++) {
        const g8_id source = g8_loop_source(node, output);
        if (source != G8_NONE && !g8_has_time_axis(s, source))
            g8_note_of(s, node->outputs[output])->role = g8_note_of(s, source)->role;
        if (!g8_has_time_axis(s, source))
            continue;
        g8_frames frames = g8_note_of(s, source)->frames;
        g8_axis_use use = G8_MIXED;
        for (size_t i = 0; i < node->input_count && use.kind != G8_AXIS_KEPT; i++)
            use = node->inputs[i] == source
                      ? g8_axis_use_of(&s->probe->base, node, i, frames.axis, output)
                      : use;
        if (use.kind != G8_AXIS_KEPT || g8_note_of(s, source)->role != G8_FRAMES ||
            g8_has_padding(&frames))
            g8_refuse_stream(s, "its steps do not treat each frame apart");
        frames.value = node->outputs[output];
        frames.axis = use.axis;
        frames.starts_blank = false;
        g8_yield_frames(s, output, frames);
    }
}

/* A body can keep no history, so all that it reads is delayed to meet beforehand. */
static void align_reads(g8_streamer *s, const g8_node *end) {
    size_t count;
    const g8_id *ids = timed_reads(s, s->node, end, &count);
    g8_id *with_frames = g8_stream_take(s, count, sizeof *with_frames);
    size_t leaders = 0;
    for (size_t i = 0; with_frames && i < count; i++)
        if (g8_note_of(s, ids[i])->role == G8_FRAMES)
            with_frames[leaders++] = ids[i];
    const g8_frames *aligned = g8_aligned(s, with_frames, leaders, false);
    for (size_t i = 0; !g8_has_failed(s) && i < leaders; i++)
        g8_note_of(s, with_frames[i])->frames = aligned[i];
    for (size_t i = 0; !g8_has_failed(s) && leaders && i < count; i++) {
        g8_note *note = g8_note_of(s, ids[i]);
        if (note->role != G8_UNIFORM)
            continue;
        g8_frames frames = aligned[0];
        frames.value =
            g8_emit_repeated(s, note->frames.value, g8_probed(s->probe, ids[i])->rank,
                             note->frames.axis, g8_emit_axis_size(s, frames.value, frames.axis));
        frames.like = ids[i];
        frames.axis = note->frames.axis;
        frames.starts_blank = false;
        note->frames = frames;
        note->role = G8_FRAMES;
    }
}

static void check_carried_alike(g8_streamer *s) {
    const g8_node *end = s->node;
    for (size_t i = 0; i < carried_of(end); i++) {
        const g8_note *now = g8_note_of(s, end->inputs[G8_END_CURRENT + i]);
        const g8_note *next = g8_note_of(s, end->inputs[G8_END_CURRENT + carried_of(end) + i]);
        if ((now->role >= G8_UNIFORM || next->role >= G8_UNIFORM) &&
            (now->role != next->role || now->frames.axis != next->frames.axis ||
             now->frames.lag != next->frames.lag || now->frames.extra != next->frames.extra))
            g8_refuse_stream(s, "its steps do not treat each frame apart");
    }
}

/* The count, the limit and the condition must be the same for every frame and every length. */
static void check_controls(g8_streamer *s, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const g8_id id = g8_node_input(s->node, i);
        if (id != G8_NONE && g8_note_of(s, id)->role != G8_STATIC)
            g8_refuse_stream(
                s, "how many steps it takes depends on the whole clip, and so on future frames");
    }
}

/* What the last step gives depends on all that any step reads. */
static void share_latest_role(const g8_streamer *s) {
    g8_role most = G8_STATIC;
    for (size_t i = G8_END_CURRENT; i < s->node->input_count; i++) {
        const g8_role role = g8_note_of(s, s->node->inputs[i])->role;
        most = role > most && role <= G8_LATEST ? role : most;
    }
    if (most != G8_STATIC)
        for (size_t i = 0; i < s->node->output_count; i++) {
            g8_note *note = g8_note_of(s, s->node->outputs[i]);
            note->role = note->role >= G8_UNIFORM || most == G8_SIZES ? G8_SIZES : G8_LATEST;
        }
}

void g8_stream_loop(g8_streamer *s) {
    const g8_node *node = s->node;
    g8_rely_on_inputs(s);
    if (g8_ends_loop(node->op) && s->time_loop && s->time_loop->begin == other_end(s, node)) {
        s->loop_depth--;
        end_time_loop(s);
        return;
    }
    if (g8_ends_loop(node->op)) {
        s->loop_depth--;
        check_controls(s, G8_END_CURRENT);
        check_carried_alike(s);
        g8_emit_as_is(s);
        pass_frames_on(s);
        share_latest_role(s);
        return;
    }
    bool runs_along_time = false;
    for (size_t i = 0; i < node->input_count; i++)
        runs_along_time = runs_along_time || scans_time(s, i);
    if (runs_along_time) {
        begin_time_loop(s);
    } else {
        check_controls(s, G8_BEGIN_INITIAL);
        align_reads(s, other_end(s, node));
        g8_emit_as_is(s);
        pass_frames_on(s);
    }
    s->loop_depth++;
}
