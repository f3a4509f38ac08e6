/* Nodes that cut, pad, join or count frames. Their arguments are sizes, which may follow the clip's
 * length, so no answer about their axes at one length would do. */
#include "graph/stream/streamer.h"

enum { STARTS = 1, ENDS, AXES, STEPS }; /* of Slice */
enum { PADS = 1, PAD_VALUE };           /* of Pad, which has AXES too */
static const double BEYOND_ANY_CLIP = 0x1p30;

static const g8_note *input_note(const g8_streamer *s, size_t index) {
    return g8_note_of(s, s->node->inputs[index]);
}

static const g8_tensor *probed_input(const g8_streamer *s, size_t index) {
    return g8_probed(s->probe, g8_node_input(s->node, index));
}

static g8_size element(const g8_streamer *s, size_t input, size_t index) {
    return g8_size_at(s, s->node->inputs[input], index);
}

static bool is_number(g8_size size, double number) {
    return size.kind == G8_SIZE_FIXED && size.number == number;
}

static bool has_time(const g8_note *note) {
    return note->role == G8_FRAMES || note->role == G8_UNIFORM;
}

/* Axis `index` of those that the node names, counted from the front. */
static size_t named_axis(const g8_streamer *s, size_t index) {
    const int64_t axis =
        probed_input(s, AXES) ? g8_integer_at(probed_input(s, AXES), index) : (int64_t)index;
    return (size_t)(axis < 0 ? axis + (int64_t)probed_input(s, 0)->rank : axis);
}

/* The place of input 0's time axis among the `count` that the node names, or `count`. */
static size_t place_of_time(const g8_streamer *s, size_t count) {
    size_t place = 0;
    while (place < count && named_axis(s, place) != input_note(s, 0)->frames.axis)
        place++;
    return place;
}

static size_t axis_attribute(const g8_streamer *s) {
    const int64_t axis = g8_int_attribute(s->node->attributes, "axis", 0);
    return (size_t)(axis < 0 ? axis + (int64_t)probed_input(s, 0)->rank : axis);
}

/* What is added or dropped in front must be settled before the clip's length is. */
static int64_t amount_in_front(g8_streamer *s, g8_size size) {
    if (!g8_has_formula(size) || size.slope != 0 || g8_size_offset(size, 0) >= BEYOND_ANY_CLIP) {
        g8_refuse_stream(
            s, "where it starts depends on the length of the clip, and so on future frames");
        return 0;
    }
    g8_rely_on(s, size);
    s->any_length = s->any_length && size.kind == G8_SIZE_FIXED;
    return (int64_t)g8_size_offset(size, 0);
}

/* A value whose last `count` frames are the last that the clip has so far. */
static g8_id emit_latest(g8_streamer *s, g8_frames frames, int64_t count) {
    frames = g8_plain_frames(s, frames);
    if (g8_require_plain_axis(s, &frames))
        g8_need_to_the_end(s, &frames);
    if (count > (s->plan.has_end ? 1 : frames.rate + frames.extra))
        g8_refuse_stream(s,
                         "it takes the clip's last %lld frames, and which those are depends on "
                         "future frames. Only the very last can be streamed",
                         (long long)count);
    if (s->plan.has_end)
        frames = g8_plain_frames(s, g8_pad_frames(s, frames,
                                                  (g8_time_padding){.after = g8_fixed_size(1),
                                                                    .mode = G8_PADDING_EDGE}));
    g8_note_of(s, s->node->outputs[0])->role = G8_LATEST;
    return frames.value;
}

/* A bound of a slice, or an index, counted from the front. */
static g8_size from_the_front(g8_streamer *s, g8_size bound, g8_size length) {
    if (!g8_has_formula(bound))
        return G8_UNKNOWN_SIZE;
    if (bound.kind == G8_SIZE_FIXED &&
        (bound.number >= BEYOND_ANY_CLIP || bound.number <= -BEYOND_ANY_CLIP))
        return bound.number > 0 ? length : g8_fixed_size(0);
    if (bound.slope > 0 || (bound.slope == 0 && g8_least_offset(&s->algebra, bound) >= 0))
        return bound;
    if (bound.slope == 0 && g8_greatest_offset(&s->algebra, bound) >= 0)
        return G8_UNKNOWN_SIZE;
    return g8_size_sum(&s->algebra, length, bound);
}

/* In a graph of one length, a bound near the end was written as a number. */
static g8_size from_the_end(g8_streamer *s, g8_size bound, g8_size length) {
    if (s->time || bound.kind != G8_SIZE_FIXED)
        return bound;
    return g8_size_plus(&s->algebra, length,
                        (int64_t)(bound.number - length.slope - g8_size_offset(length, 0)));
}

static bool is_last_of_fixed_length(const g8_streamer *s, g8_size bound, g8_size length) {
    return !s->time && is_number(bound, length.slope + g8_size_offset(length, 0) - 1);
}

/* Slices the axes other than time. */
static g8_frames slice_other_axes(g8_streamer *s, size_t place) {
    g8_frames frames = g8_input_frames(s, 0);
    if (g8_elements(probed_input(s, STARTS)) == 1)
        return frames;
    static const int64_t WHOLE[] = {[STARTS] = 0, [ENDS] = INT64_MAX, [STEPS] = 1};
    g8_id lists[STEPS + 1] = {0};
    for (size_t i = STARTS; i <= STEPS; i++) {
        const g8_id whole = g8_emit_integer(s, WHOLE[i]);
        lists[i] = i != AXES && probed_input(s, i)
                       ? g8_emit_list(s, s->node->inputs[i], 1U << place, &whole)
                       : G8_NONE;
    }
    lists[AXES] = probed_input(s, AXES) ? input_note(s, AXES)->frames.value : G8_NONE;
    frames.value =
        G8_EMIT(s, "Slice", frames.value, lists[STARTS], lists[ENDS], lists[AXES], lists[STEPS]);
    frames.like = s->node->outputs[0];
    return frames;
}

static void stream_slice(g8_streamer *s, size_t place) {
    g8_size_algebra *algebra = &s->algebra;
    g8_frames frames = slice_other_axes(s, place);
    const g8_size step = probed_input(s, STEPS) ? element(s, STEPS, place) : g8_fixed_size(1);
    if (step.kind != G8_SIZE_FIXED || step.number < 1 || step.number >= BEYOND_ANY_CLIP)
        g8_refuse_stream(s, "it runs backwards, and so needs future frames");
    if (g8_has_failed(s))
        return;
    const g8_size length = g8_padded_length(s, &frames);
    g8_size start = from_the_front(s, element(s, STARTS, place), length);
    const g8_size end = from_the_end(s, from_the_front(s, element(s, ENDS, place), length), length);
    const g8_size cut =
        g8_size_min(algebra, g8_size_difference(algebra, end, length), g8_fixed_size(0));
    start = is_last_of_fixed_length(s, start, length) ? from_the_end(s, start, length) : start;
    const g8_size taken = g8_size_difference(algebra, length, start);
    if (taken.kind == G8_SIZE_FIXED && taken.number >= 1 && is_number(cut, 0) && step.number == 1) {
        const g8_id latest = emit_latest(s, frames, (int64_t)taken.number);
        g8_note_of(s, s->node->outputs[0])->frames.value =
            g8_emit_last(s, latest, frames.axis, (int64_t)taken.number, 0);
        return;
    }
    const int64_t dropped = amount_in_front(s, g8_size_max(algebra, start, g8_fixed_size(0)));
    if (dropped || !is_number(cut, 0))
        frames = g8_pad_frames(s, frames, (g8_time_padding){.before = -dropped, .after = cut});
    const int64_t stride = (int64_t)step.number;
    if (stride > 1) {
        frames = g8_window_frames(s, frames, 1, stride);
        const g8_id bounds[] = {g8_emit_integer(s, 0), g8_emit_integer(s, INT64_MAX),
                                g8_emit_integer(s, (int64_t)frames.axis),
                                g8_emit_integer(s, stride)};
        frames.value =
            G8_EMIT(s, "Slice", frames.value, bounds[0], bounds[1], bounds[2], bounds[3]);
        frames = g8_frames_of_windows(s, frames, 1, stride);
    }
    g8_yield_frames(s, 0, frames);
}

static void stream_gather(g8_streamer *s) {
    const g8_frames frames = g8_input_frames(s, 0);
    const g8_tensor *indices = probed_input(s, 1);
    const g8_size length = g8_padded_length(s, &frames);
    const g8_size index =
        g8_elements(indices) == 1 ? from_the_front(s, element(s, 1, 0), length) : G8_UNKNOWN_SIZE;
    if (!is_number(g8_size_difference(&s->algebra, length, index), 1) &&
        !is_last_of_fixed_length(s, index, length))
        g8_refuse_stream(s, "it picks frames by their place in the clip, and may need future "
                            "frames. Only the very last can be streamed");
    if (g8_has_failed(s))
        return;
    const g8_id latest = emit_latest(s, frames, 1);
    g8_tensor last = *indices;
    last.dtype = G8_INT64;
    last.data = &(int64_t){-1};
    const g8_id index_of_last = g8_emit_constant(&s->out, &last);
    g8_set_stream_input(s, g8_emit_on(s, latest), 1, index_of_last);
}

static double fill_of(g8_streamer *s) {
    const g8_tensor *value = probed_input(s, PAD_VALUE);
    const g8_size fill = value && g8_elements(value) ? element(s, PAD_VALUE, 0) : g8_fixed_size(0);
    if (fill.kind != G8_SIZE_FIXED)
        g8_refuse_stream(s, "the value that it pads with is no constant");
    return fill.number;
}

/* Cuts a call to the longest of its sequences, as it does a clip. */
static void stream_pad_by_lengths(g8_streamer *s) {
    g8_frames frames = g8_input_frames(s, 0);
    if (frames.lag || frames.extra || g8_has_padding(&frames))
        g8_refuse_stream(
            s, "it goes by the sequences' lengths, but its frames are shifted against them");
    g8_emit_as_is(s);
    frames.value = s->node->outputs[0];
    g8_note_of(s, frames.value)->from_lengths = input_note(s, 0)->from_lengths;
    g8_yield_frames(s, 0, frames);
}

static bool stream_pad(g8_streamer *s) {
    const size_t count = g8_elements(probed_input(s, PADS)) / 2, place = place_of_time(s, count);
    if (place == count ||
        (is_number(element(s, PADS, place), 0) && is_number(element(s, PADS, count + place), 0)))
        return false;
    if (input_note(s, PADS)->from_lengths) {
        stream_pad_by_lengths(s);
        return true;
    }
    g8_frames frames = g8_input_frames(s, 0);
    bool pads_others = false;
    for (size_t i = 0; i < 2 * count; i++)
        pads_others = pads_others || (i % count != place && !is_number(element(s, PADS, i), 0));
    if (pads_others) {
        frames = g8_plain_frames(s, frames);
        const g8_id none = g8_emit_integer(s, 0);
        const g8_id pads = g8_emit_list(s, s->node->inputs[PADS],
                                        1U << place | 1U << (count + place), (g8_id[]){none, none});
        g8_set_stream_input(s, g8_emit_on(s, frames.value), PADS, pads);
        frames.value = frames.like = s->node->outputs[0];
        frames.starts_blank = frames.starts_blank && fill_of(s) == 0;
    }
    const g8_padding mode = (g8_padding)g8_choice_attribute(
        s->node->attributes, "mode", g8_padding_names, G8_COUNT(g8_padding_names));
    const g8_time_padding padding = {amount_in_front(s, element(s, PADS, place)),
                                     element(s, PADS, count + place), mode,
                                     mode == G8_PADDING_CONSTANT ? fill_of(s) : 0};
    if (!g8_has_failed(s))
        g8_yield_frames(s, 0, g8_pad_frames(s, frames, padding));
    return true;
}

/* Frames in front of the signal that are no mere padding: a learned start, or the model's own
 * cache. */
static g8_frames with_prefix(g8_streamer *s, g8_frames frames, size_t input) {
    const g8_id id = s->node->inputs[input];
    const int64_t count = (int64_t)probed_input(s, input)->shape[frames.axis];
    frames = g8_plain_frames(s, frames);
    if (frames.lag || (input_note(s, input)->from_state && (frames.extra || s->plan.has_end)))
        g8_refuse_stream(s, "the frames that it puts in front cannot wait for a signal that is "
                            "delayed. Pad with one value");
    if (!g8_require_plain_axis(s, &frames))
        return frames;
    if (input_note(s, input)->from_state) {
        frames.value =
            g8_emit_concat(s, input_note(s, input)->frames.value, frames.value, frames.axis);
    } else {
        const g8_new_state history =
            g8_add_state(s, &(g8_state_request){"history", id, frames.axis, count, id, 0});
        frames.value = g8_emit_concat(s, history.value, frames.value, frames.axis);
        g8_set_next_state(s, history,
                          g8_emit_last(s, frames.value, frames.axis, count, frames.extra));
    }
    frames.extra += count;
    frames.length = g8_size_plus(&s->algebra, frames.length, count);
    return frames;
}

static g8_frames joined_with(g8_streamer *s, g8_frames frames, size_t input, bool in_front) {
    const g8_note *note = input_note(s, input);
    const g8_tensor *part = probed_input(s, input);
    const int64_t count = (int64_t)part->shape[frames.axis];
    const bool is_constant = note->role == G8_STATIC && part->data && !note->input;
    if (note->role == G8_STATIC && !count)
        return frames;
    if (is_constant && g8_is_one_value(part) &&
        !g8_axis_varies(s, s->node->inputs[input], frames.axis)) {
        const g8_time_padding padding = {in_front ? count : 0,
                                         g8_fixed_size(in_front ? 0 : (double)count),
                                         G8_PADDING_CONSTANT, g8_number_at(part, 0)};
        return g8_pad_frames(s, frames, padding);
    }
    if (in_front && (is_constant || (note->role == G8_STATIC && note->from_state)))
        return with_prefix(s, frames, input);
    if (in_front && note->role == G8_STATIC && note->input)
        g8_refuse_stream(s,
                         "the frames that it puts in front come from %s. Pair that input with its "
                         "next value through state=",
                         note->input);
    g8_refuse_stream(s, "it joins parts of the clip end to end, and so needs future frames");
    return frames;
}

static bool stream_concat(g8_streamer *s) {
    size_t signal = 0;
    while (signal < s->node->input_count &&
           !(has_time(input_note(s, signal)) &&
             input_note(s, signal)->frames.axis == axis_attribute(s)))
        signal++;
    if (signal == s->node->input_count)
        return false;
    g8_frames frames = g8_input_frames(s, signal);
    for (size_t i = signal; i-- > 0 && !g8_has_failed(s);)
        frames = joined_with(s, frames, i, true);
    for (size_t i = signal + 1; i < s->node->input_count && !g8_has_failed(s); i++)
        frames = joined_with(s, frames, i, false);
    g8_yield_frames(s, 0, frames);
    return true;
}

/* int64: each frame's place in a value of this length. It is 0 outside the clip. */
static g8_frames emit_positions(g8_streamer *s, g8_size length) {
    g8_frames frames = {.like = s->node->outputs[0],
                        .rate = (int64_t)length.slope,
                        .length = length,
                        .outer = 1,
                        .inner = 1};
    if (length.kind != G8_SIZE_TIMED || frames.rate < 1) {
        g8_refuse_stream(s, "it counts in a way that depends on the length of the whole clip");
        return frames;
    }
    frames.lag = g8_larger(0, -g8_least_offset(&s->algebra, length));
    const g8_id rate = g8_emit_integer(s, frames.rate);
    const g8_id first = g8_emit_first_frame(s, &frames);
    frames.value = G8_EMIT(s, "Add", g8_emit_range(s, G8_EMIT(s, "Mul", s->chunks, rate)), first);
    if (s->plan.has_end || frames.lag)
        frames.value = g8_emit_stream_pad(s, "StreamPad", &frames, G8_PADDING_CONSTANT, 0);
    return frames;
}

static void stream_range(g8_streamer *s) {
    const g8_id output = s->node->outputs[0];
    if (s->takes_lengths) {
        g8_emit_as_is(s);
        g8_note_of(s, output)->counts_in_call = true;
        g8_note_of(s, output)->from_lengths = false;
        g8_yield_frames(s, 0,
                        (g8_frames){.value = output,
                                    .rate = s->plan.chunk,
                                    .length = g8_clip_length(&s->algebra),
                                    .outer = 1,
                                    .inner = 1});
        return;
    }
    const g8_size start = element(s, 0, 0), step = element(s, 2, 0);
    const g8_size steps =
        g8_size_ratio(&s->algebra, g8_size_difference(&s->algebra, element(s, 1, 0), start), step);
    g8_frames frames = emit_positions(
        s, start.kind == G8_SIZE_FIXED ? g8_size_ceil(&s->algebra, steps) : G8_UNKNOWN_SIZE);
    const g8_id first = input_note(s, 0)->frames.value;
    frames.value = G8_EMIT(s, "CastLike", frames.value, first);
    frames.value =
        G8_EMIT(s, "Add", G8_EMIT(s, "Mul", frames.value, input_note(s, 2)->frames.value), first);
    g8_yield_frames(s, 0, frames);
}

/* The first rows of a table, one for each frame. A stream that outlasts the table fails there. */
static bool stream_table(g8_streamer *s) {
    if (g8_elements(probed_input(s, STARTS)) != 1 || element(s, ENDS, 0).slope <= 0 ||
        element(s, STARTS, 0).kind != G8_SIZE_FIXED || element(s, STARTS, 0).number < 0 ||
        (probed_input(s, STEPS) && !is_number(element(s, STEPS, 0), 1)))
        return false;
    g8_frames frames = emit_positions(
        s, g8_size_difference(&s->algebra, element(s, ENDS, 0), element(s, STARTS, 0)));
    const g8_id rows = G8_EMIT(s, "Add", frames.value,
                               g8_emit_integer(s, g8_whole_number(element(s, STARTS, 0).number)));
    frames.axis = named_axis(s, 0);
    frames.value = g8_with(s, G8_EMIT(s, "Gather", input_note(s, 0)->frames.value, rows),
                           G8_INT_ATTRIBUTE("axis", frames.axis));
    g8_yield_frames(s, 0, frames);
    return true;
}

bool g8_stream_movement(g8_streamer *s) {
    const g8_node *node = s->node;
    if (g8_node_is(node, "Range") &&
        (input_note(s, 1)->role == G8_SIZES || input_note(s, 1)->from_lengths)) {
        stream_range(s);
        return true;
    }
    if (g8_node_is(node, "Concat"))
        return stream_concat(s);
    if (g8_node_is(node, "Slice") && input_note(s, 0)->role == G8_STATIC)
        return stream_table(s);
    if (!node->input_count || !probed_input(s, 0) || !has_time(input_note(s, 0)))
        return false;
    if (g8_node_is(node, "Pad"))
        return stream_pad(s);
    if (g8_node_is(node, "Gather") && axis_attribute(s) == input_note(s, 0)->frames.axis) {
        stream_gather(s);
        return true;
    }
    const size_t count = g8_node_is(node, "Slice") ? g8_elements(probed_input(s, STARTS)) : 0;
    if (!count || place_of_time(s, count) == count)
        return false;
    stream_slice(s, place_of_time(s, count));
    return true;
}
