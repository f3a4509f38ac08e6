/* Nodes that take a target shape. One of its sizes follows the clip, and must follow the call. */
#include "graph/stream/streamer.h"

static size_t lowest_bit(uint32_t mask) {
    return (size_t)__builtin_ctz(mask);
}

static bool any_axis_varies(const g8_streamer *s, g8_id id, size_t first) {
    bool varies = false;
    for (size_t axis = first; axis < g8_probed(s->probe, id)->rank; axis++)
        varies = varies || g8_axis_varies(s, id, axis);
    return varies;
}

static void refuse_shuffling(g8_streamer *s) {
    g8_refuse_stream(
        s, "it deals the clip's frames out over several axes, and so needs future frames");
}

/* Each frame of `behind` elements becomes frames of `new_behind`, or joins others in one. */
static g8_frames rescaled(g8_streamer *s, g8_frames frames, size_t behind, size_t new_behind) {
    const int64_t common = g8_common_divisor((int64_t)behind, (int64_t)new_behind);
    const int64_t times = (int64_t)behind / common, over = (int64_t)new_behind / common;
    if (over < 1 || !g8_require_multiple(s, frames.rate, over))
        return frames;
    const int64_t lag = (frames.lag + over - 1) / over * over;
    frames = g8_reframe(s, frames, lag, (frames.extra + lag - frames.lag) / over * over);
    if ((int64_t)g8_size_offset(frames.length, 0) % over)
        g8_refuse_stream(s, "it cannot take a clip of whole chunks of %lld frames",
                         (long long)s->plan.chunk);
    for (int64_t r = 0; r < s->plan.chunk; r++)
        s->any_length = s->any_length && (int64_t)g8_size_offset(frames.length, r) % over == 0;
    const g8_size groups = g8_size_floor(
        &s->algebra, g8_size_ratio(&s->algebra, frames.length, g8_fixed_size((double)over)));
    frames.length = g8_size_times(&s->algebra, groups, (double)times);
    frames.rate = frames.rate / over * times;
    frames.lag = frames.lag / over * times;
    frames.extra = frames.extra / over * times;
    return frames;
}

/* The target with `size` on the time axis. G8_NONE stands for the size of `frames`. */
static g8_id emit_target(g8_streamer *s, const g8_frames *frames, g8_id size) {
    const g8_id target = s->node->inputs[1], output = s->node->outputs[0];
    const g8_tensor *y = g8_probed(s->probe, output);
    size_t open = G8_NO_AXIS;
    for (size_t axis = 0; axis < y->rank; axis++) {
        const g8_size given = g8_size_at(s, target, axis);
        open =
            axis != frames->axis && given.kind == G8_SIZE_FIXED && given.number == -1 ? axis : open;
    }
    const uint32_t time = 1U << frames->axis;
    if (size == G8_NONE && open != G8_NO_AXIS && !g8_axis_varies(s, output, open)) {
        const g8_id rest = g8_emit_integer(s, -1),
                    known = g8_emit_integer(s, (int64_t)y->shape[open]);
        return g8_emit_list(s, target, time | 1U << open,
                            open < frames->axis ? (g8_id[]){known, rest} : (g8_id[]){rest, known});
    }
    if (size == G8_NONE && open == G8_NO_AXIS) {
        size = g8_emit_integer(s, -1);
    } else if (size == G8_NONE && g8_require_plain_axis(s, frames)) {
        size = G8_EMIT(s, "Mul", s->chunks, g8_emit_integer(s, frames->rate));
        size = G8_EMIT(s, "Add", size, g8_emit_integer(s, frames->extra));
    }
    return g8_emit_list(s, target, time, &size);
}

static void emit_reshape(g8_streamer *s, const g8_frames *frames, g8_id size) {
    const bool has_target = g8_node_is(s->node, "Reshape");
    const g8_id target = has_target ? emit_target(s, frames, size) : G8_NONE;
    /* A Squeeze of every axis of size 1 would take time too, from a chunk of one frame. */
    int64_t ones[G8_MAX_RANK];
    size_t count = 0;
    const g8_tensor *x = g8_probed(s->probe, s->node->inputs[0]);
    for (size_t axis = 0; axis < x->rank; axis++)
        if (x->shape[axis] == 1)
            ones[count++] = (int64_t)axis;
    const bool is_bare = g8_node_is(s->node, "Squeeze") && g8_node_input(s->node, 1) == G8_NONE;
    const g8_id second = is_bare ? g8_emit_integers(&s->out, ones, count) : target;
    g8_node *node = g8_emit_on(s, frames->value);
    if (has_target || is_bare)
        g8_set_stream_input(s, node, 1, second);
}

/* Whether the time axis, and no other, follows the length. */
static bool only_axis_follows(const g8_streamer *s, g8_id id, size_t time) {
    for (size_t axis = 0; s->time && axis < g8_probed(s->probe, id)->rank; axis++)
        if (g8_axis_follows(s->probe, s->time, id, axis) != (axis == time))
            return false;
    return true;
}

void g8_stream_reshape(g8_streamer *s) {
    const g8_id input = s->node->inputs[0], output = s->node->outputs[0];
    const g8_tensor *x = g8_probed(s->probe, input), *y = g8_probed(s->probe, output);
    g8_frames frames = g8_note_of(s, input)->frames;
    const size_t in_front = g8_extent(x, 0, frames.axis) * frames.outer;
    const size_t behind = g8_extent(x, frames.axis + 1, x->rank) * frames.inner;
    const size_t axis = g8_axis_after_reshape(y, in_front);
    if (axis == G8_NO_AXIS || !behind || in_front % g8_extent(y, 0, axis) ||
        !only_axis_follows(s, output, axis)) {
        refuse_shuffling(s);
        return;
    }
    if (g8_note_of(s, input)->role == G8_UNIFORM && x->shape[frames.axis] == y->shape[axis]) {
        frames.axis = axis;
        emit_reshape(s, &frames, g8_emit_integer(s, 1));
        frames.value = output;
        g8_yield_uniform(s, 0, frames);
        return;
    }
    const size_t outer = in_front / g8_extent(y, 0, axis),
                 new_behind = g8_extent(y, axis + 1, y->rank);
    const bool merges =
        behind != new_behind && (frames.inner != 1 || any_axis_varies(s, input, frames.axis + 1) ||
                                 any_axis_varies(s, output, axis + 1));
    frames = g8_input_frames(s, 0);
    if (outer != 1 || behind != new_behind)
        frames = g8_plain_frames(s, frames);
    if (merges ? behind % new_behind != 0 : outer == 1 && g8_axis_varies(s, output, axis))
        refuse_shuffling(s);
    if (!merges && behind != new_behind && !g8_has_failed(s))
        frames = rescaled(s, frames, behind, new_behind);
    frames.axis = axis;
    frames.outer = outer;
    frames.inner = merges ? behind / new_behind : 1;
    emit_reshape(s, &frames, G8_NONE);
    frames.value = output;
    g8_yield_frames(s, 0, frames);
}

bool g8_stream_broadcast(g8_streamer *s) {
    const g8_node *node = s->node;
    const bool has_data = g8_node_is(node, "Expand") || g8_node_is(node, "Tile");
    if (!has_data && !g8_node_is(node, "ConstantOfShape"))
        return false;
    const g8_id list = node->inputs[has_data];
    const uint32_t timed = g8_timed_elements(s, list);
    if (!timed)
        return false;
    const size_t rank = g8_probed(s->probe, node->outputs[0])->rank;
    const size_t axis = rank - g8_elements(g8_probed(s->probe, list)) + lowest_bit(timed);
    const g8_note *data = has_data ? g8_note_of(s, node->inputs[0]) : &(g8_note){0};
    const g8_tensor *x = has_data ? g8_probed(s->probe, node->inputs[0]) : &(g8_tensor){0};
    const size_t added = rank - x->rank;
    const bool has_time = data->role == G8_FRAMES || data->role == G8_UNIFORM;
    const bool fits =
        has_time ? g8_node_is(node, "Expand") && data->frames.axis + added == axis
                 : data->role == G8_STATIC && (axis < added || x->shape[axis - added] == 1);
    if (!fits) {
        g8_refuse_stream(
            s, "it repeats something that depends on the whole clip, and so on future frames");
        return true;
    }
    const g8_id one = g8_emit_integer(s, 1);
    const g8_id target = g8_emit_list(s, list, timed & ~(timed - 1), &one);
    g8_set_stream_input(s, g8_emit_as_is(s), has_data, target);
    g8_frames frames =
        has_time
            ? data->frames
            : (g8_frames){.length = g8_size_at(s, list, lowest_bit(timed)), .outer = 1, .inner = 1};
    frames.value = node->outputs[0];
    frames.axis = axis;
    (data->role == G8_FRAMES ? g8_yield_frames : g8_yield_uniform)(s, 0, frames);
    return true;
}
