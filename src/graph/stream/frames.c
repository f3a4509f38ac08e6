/* Moving frames in time: history, delay lines, and padding at the two ends of the signal. */
#include "graph/stream/streamer.h"
#include "ops/stream/stream_ops.h"

/* Where the frames of a call end, relative to those of a value with no lag. */
static int64_t horizon(const g8_frames *frames) {
    return frames->extra - frames->lag;
}

static bool starts_blank(const g8_frames *frames) {
    return !frames->lag || frames->starts_blank;
}

static bool pads_the_end(const g8_time_padding *padding) {
    return padding->after.kind != G8_SIZE_FIXED || padding->after.number != 0;
}

bool g8_has_padding(const g8_frames *frames) {
    return frames->padding.before || pads_the_end(&frames->padding);
}

g8_size g8_padded_length(g8_streamer *s, const g8_frames *frames) {
    const g8_size length = g8_size_plus(&s->algebra, frames->length, frames->padding.before);
    return pads_the_end(&frames->padding) ? g8_size_sum(&s->algebra, length, frames->padding.after)
                                          : length;
}

bool g8_require_plain_axis(g8_streamer *s, const g8_frames *frames) {
    if (frames->outer != 1 || frames->inner != 1)
        g8_refuse_stream(s, "it needs other frames than the one at hand, but a reshape has merged "
                            "time with another axis. Keep time on an axis of its own here");
    return !g8_has_failed(s);
}

g8_frames g8_frames_of(g8_streamer *s, g8_id id) {
    const g8_note *note = g8_note_of(s, id);
    g8_frames frames = note->frames;
    if (note->role != G8_UNIFORM)
        return frames;
    frames.rate = (int64_t)frames.length.slope;
    if (frames.length.kind != G8_SIZE_TIMED || frames.rate < 1) {
        g8_refuse_stream(s, "the length of its input does not follow the clip's in a simple way");
        return frames;
    }
    const g8_id count = G8_EMIT(s, "Mul", s->chunks, g8_emit_integer(s, frames.rate));
    frames.value = g8_emit_repeated(s, frames.value, g8_probed(s->probe, frames.like)->rank,
                                    frames.axis, count);
    frames.lag = g8_larger(0, -g8_least_offset(&s->algebra, frames.length));
    return frames;
}

static bool length_fits(const g8_streamer *s, g8_size length, g8_length_rule rule) {
    for (int64_t r = 0; r < s->plan.chunk; r++)
        if ((double)g8_apply_length_rule(rule, r) != g8_size_offset(length, r))
            return false;
    return true;
}

/* If no rule fits every length, one that fits the whole chunks must do. */
static g8_length_rule find_length_rule(g8_streamer *s, const g8_frames *frames) {
    const int64_t chunk = s->plan.chunk, first = (int64_t)g8_size_offset(frames->length, 0);
    int64_t first_step = 1;
    while (first_step < chunk && g8_size_offset(frames->length, first_step) == (double)first)
        first_step++;
    for (int64_t divisor = first_step; divisor <= chunk; divisor++) {
        const g8_length_rule rule = {(int32_t)(divisor - first_step), (int32_t)divisor,
                                     (int32_t)(frames->rate * divisor / chunk), (int32_t)first};
        if (chunk % divisor == 0 && frames->rate * divisor % chunk == 0 &&
            length_fits(s, frames->length, rule))
            return rule;
    }
    s->any_length = false;
    return (g8_length_rule){0, (int32_t)chunk, (int32_t)frames->rate, (int32_t)first};
}

g8_id g8_emit_stream_pad(g8_streamer *s, const char *op, const g8_frames *frames, g8_padding mode,
                         double fill) {
    if (g8_has_failed(s))
        return G8_NONE;
    const g8_length_rule rule = find_length_rule(s, frames);
    const int64_t length[] = {rule.shift, rule.divisor, rule.factor, rule.offset};
    const char *mode_name = g8_padding_names[mode];
    const g8_attribute attributes[] = {G8_INT_ATTRIBUTE("axis", frames->axis),
                                       G8_INT_ATTRIBUTE("chunk", s->plan.chunk),
                                       G8_INT_ATTRIBUTE("rate", frames->rate),
                                       G8_INT_ATTRIBUTE("lag", frames->lag),
                                       {"length", G8_INTS, G8_COUNT(length), length},
                                       {"mode", G8_TEXT, strlen(mode_name), mode_name}};
    const g8_id clock = g8_stream_clock(s);
    const g8_id inputs[] = {
        frames->value, clock,
        fill != 0 ? g8_emit_scalar(s, g8_probed(s->probe, frames->like)->dtype, fill) : G8_NONE};
    return g8_emit_node(&s->out, op, inputs, fill != 0 ? 3 : 2,
                        (g8_attributes){attributes, G8_COUNT(attributes)});
}

/* Puts the `count` frames that precede the call's in front of them. With `patch`, frames outside
 * the clip then become the padding, and are remembered as that. */
static g8_frames with_history(g8_streamer *s, g8_frames frames, int64_t count, bool patch) {
    const g8_time_padding padding = frames.padding;
    const int64_t extra = frames.extra;
    g8_new_state history = {0};
    if (count && g8_require_plain_axis(s, &frames)) {
        history = g8_add_state(s, &(g8_state_request){"history", frames.like, frames.axis, count,
                                                      G8_NONE, padding.fill});
        frames.value = g8_emit_concat(s, history.value, frames.value, frames.axis);
        frames.starts_blank = starts_blank(&frames) && padding.fill == 0;
        frames.lag += count;
        frames.extra += count;
    }
    if (patch) {
        frames.value = g8_emit_stream_pad(s, "StreamPad", &frames, padding.mode, padding.fill);
        frames.starts_blank = padding.mode == G8_PADDING_CONSTANT && padding.fill == 0;
    }
    if (count)
        g8_set_next_state(s, history, g8_emit_last(s, frames.value, frames.axis, count, extra));
    return frames;
}

g8_frames g8_reframe(g8_streamer *s, g8_frames frames, int64_t lag, int64_t extra) {
    if ((lag == frames.lag && extra == frames.extra) || !g8_require_plain_axis(s, &frames))
        return frames;
    frames = with_history(s, frames, g8_larger(lag - frames.lag, 0), false);
    frames.value = g8_emit_crop(s, frames.value, frames.axis, frames.lag - lag,
                                horizon(&frames) - (extra - lag));
    frames.lag = lag;
    frames.extra = extra;
    return frames;
}

/* Holds back frames that the clip may lack, and drops those that the last call had already. */
static g8_frames settled(g8_streamer *s, g8_frames frames) {
    if (frames.length.kind != G8_SIZE_TIMED || frames.length.slope != (double)frames.rate)
        g8_refuse_stream(s, "the length of its result does not grow in step with the clip's");
    if (g8_has_failed(s))
        return frames;
    g8_rely_on(s, frames.length);
    s->shortest = g8_larger(s->shortest, g8_shortest_clip_for(&s->algebra, frames.length, 1));
    const int64_t sure = g8_least_offset(&s->algebra, frames.length);
    const int64_t end = horizon(&frames) < sure ? horizon(&frames) : sure;
    const g8_time_padding padding = frames.padding;
    frames.padding = (g8_time_padding){0};
    frames = g8_reframe(s, frames, g8_larger(-end, 0), g8_larger(end, 0));
    frames.padding = padding;
    return frames;
}

g8_frames g8_pad_frames(g8_streamer *s, g8_frames frames, g8_time_padding padding) {
    g8_size_algebra *algebra = &s->algebra;
    const g8_size zero = g8_fixed_size(0);
    if (!g8_has_formula(padding.after) || padding.after.slope != 0)
        g8_refuse_stream(
            s,
            "the number of frames that it adds or drops at the end depends on the clip's length");
    if (!g8_require_plain_axis(s, &frames))
        return frames;
    g8_rely_on(s, padding.after);
    const bool adds = padding.before > 0 || g8_greatest_offset(algebra, padding.after) > 0;
    if (adds && padding.mode == G8_PADDING_WRAP)
        g8_refuse_stream(s, "circular padding puts the end of the clip in front. Pad with zeros");
    const g8_time_padding *old = &frames.padding;
    const bool joins = old->mode == G8_PADDING_CONSTANT && padding.mode == old->mode &&
                       padding.fill == old->fill && g8_least_offset(algebra, padding.after) >= 0;
    const bool only_shortens =
        !adds && g8_least_offset(algebra, g8_size_sum(algebra, old->after, padding.after)) >= 0;
    if (g8_has_padding(&frames) && padding.before >= 0 && (joins || only_shortens)) {
        frames.padding.before += padding.before;
        frames.padding.after = g8_size_sum(algebra, old->after, padding.after);
        return frames;
    }
    frames = g8_plain_frames(s, frames);
    const int64_t dropped = g8_larger(-padding.before, 0);
    frames.starts_blank = starts_blank(&frames) && !dropped;
    frames.lag += dropped;
    frames.length = g8_size_sum(algebra, g8_size_plus(algebra, frames.length, -dropped),
                                g8_size_min(algebra, padding.after, zero));
    frames = settled(s, frames);
    if (adds)
        frames.padding =
            (g8_time_padding){padding.before + dropped, g8_size_max(algebra, padding.after, zero),
                              padding.mode, padding.fill};
    return frames;
}

/* How many frames of the signal the padding of `count` frames is made from. */
static int64_t frames_behind(g8_padding mode, int64_t count) {
    return !count || mode == G8_PADDING_CONSTANT ? 0 : mode == G8_PADDING_EDGE ? 1 : count + 1;
}

g8_frames g8_window_frames(g8_streamer *s, g8_frames frames, int64_t span, int64_t stride) {
    if (!g8_require_plain_axis(s, &frames) || !g8_require_multiple(s, frames.rate, stride))
        return frames;
    const g8_time_padding padding = frames.padding;
    const int64_t before = padding.before;
    const int64_t after = s->plan.has_end ? g8_greatest_offset(&s->algebra, padding.after) : 0;

    /* The first window waits for its last frame, and for those that its padding is made from. */
    const int64_t awaited = frames_behind(padding.mode, before);
    const int64_t least_lag =
        g8_larger(span - before, awaited ? awaited : INT32_MIN) - stride - horizon(&frames);
    const int64_t lag = (g8_larger(least_lag, 0) + stride - 1) / stride * stride;
    const int64_t extra = awaited ? span - stride : horizon(&frames) + lag + before;

    const int64_t reach_back =
        padding.mode == G8_PADDING_REFLECT ? 2 * after : frames_behind(padding.mode, after);
    const bool front_is_ready =
        !before || (!awaited && (!frames.lag || (frames.starts_blank && padding.fill == 0)));
    const g8_size length = g8_padded_length(s, &frames);
    frames = with_history(s, frames, g8_larger(lag + before - frames.lag, reach_back),
                          !front_is_ready || after);
    frames.padding = (g8_time_padding){0};
    frames.length = length;
    frames.lag -= before;
    return g8_reframe(s, frames, lag, extra);
}

g8_frames g8_frames_of_windows(g8_streamer *s, g8_frames frames, int64_t span, int64_t stride) {
    const g8_size room = g8_size_plus(&s->algebra, frames.length, stride - span);
    frames.length =
        g8_size_floor(&s->algebra, g8_size_ratio(&s->algebra, room, g8_fixed_size((double)stride)));
    frames.extra = (frames.extra + stride - span) / stride;
    frames.lag /= stride;
    frames.rate /= stride;
    frames.starts_blank = false;
    return frames;
}

g8_frames g8_plain_frames(g8_streamer *s, g8_frames frames) {
    return g8_has_padding(&frames) ? g8_window_frames(s, frames, 1, 1) : frames;
}

static void require_same_length(g8_streamer *s, const g8_frames *a, const g8_frames *b) {
    if (a->rate != b->rate || g8_size_offset(a->length, 0) != g8_size_offset(b->length, 0) ||
        a->outer != b->outer || a->inner != b->inner)
        g8_refuse_stream(
            s, "its operands differ in length if the clip has whole chunks of %lld frames",
            (long long)s->plan.chunk);
    for (int64_t r = 0; r < s->plan.chunk; r++)
        s->any_length =
            s->any_length && g8_size_offset(a->length, r) == g8_size_offset(b->length, r);
}

g8_frames *g8_aligned(g8_streamer *s, const g8_id *ids, size_t count, bool without_extra) {
    g8_frames *all = g8_stream_take(s, count, sizeof *all);
    int64_t lag = 0, end = INT64_MAX;
    for (size_t i = 0; i < count && !g8_has_failed(s); i++) {
        all[i] = g8_plain_frames(s, g8_frames_of(s, ids[i]));
        lag = g8_larger(lag, all[i].lag);
        end = horizon(&all[i]) < end ? horizon(&all[i]) : end;
    }
    for (size_t i = 0; i < count && !g8_has_failed(s); i++) {
        require_same_length(s, &all[0], &all[i]);
        all[i] = g8_reframe(s, all[i], lag, without_extra ? 0 : end + lag);
    }
    return all;
}

g8_id g8_emit_first_frame(g8_streamer *s, const g8_frames *frames) {
    const g8_id clock = g8_stream_clock(s);
    g8_id first = G8_EMIT(s, "Gather", clock, g8_emit_integer(s, G8_CLOCK_POSITION));
    first = G8_EMIT(s, "Div", first, g8_emit_integer(s, s->plan.chunk));
    first = G8_EMIT(s, "Mul", first, g8_emit_integer(s, frames->rate));
    return G8_EMIT(s, "Sub", first, g8_emit_integer(s, frames->lag));
}

void g8_yield_frames(g8_streamer *s, size_t output, g8_frames frames) {
    const g8_id id = s->node->outputs[output];
    frames.like = id;
    if (frames.outer == 1 && frames.inner == 1)
        frames = settled(s, frames);
    if (g8_has_failed(s))
        return;
    g8_note_of(s, id)->role = G8_FRAMES;
    g8_note_of(s, id)->frames = frames;

    /* A second check: the length that the rule gave is the one that the probe found. */
    const int64_t probed = s->time ? (int64_t)s->time->size : s->plan.chunk,
                  chunks = probed / s->plan.chunk;
    const g8_size length = g8_padded_length(s, &frames);
    const double expected =
        (length.slope * (double)chunks + g8_size_offset(length, probed % s->plan.chunk)) *
        (double)(frames.outer * frames.inner);
    if (probed >= s->shortest && (s->any_length || probed % s->plan.chunk == 0) &&
        expected != (double)g8_probed(s->probe, id)->shape[frames.axis])
        g8_refuse_stream(s, "the length of its result does not grow in step with the clip's");
}

void g8_yield_uniform(g8_streamer *s, size_t output, g8_frames frames) {
    frames.like = s->node->outputs[output];
    g8_note_of(s, frames.like)->role = G8_UNIFORM;
    g8_note_of(s, frames.like)->frames = frames;
}

void g8_need_to_the_end(g8_streamer *s, const g8_frames *frames) {
    if (g8_has_failed(s))
        return;
    const int64_t left[] = {(int64_t)g8_size_offset(frames->length, 0) + frames->lag,
                            g8_greatest_offset(&s->algebra, frames->length) + frames->lag};
    for (size_t i = 0; i < G8_COUNT(left); i++)
        s->tail[i] = g8_larger(s->tail[i], (left[i] + frames->rate - 1) / frames->rate);
    if (!s->plan.has_end && (frames->lag || left[0] > frames->extra)) {
        s->plan.has_end = true;
        g8_restart(s);
    }
}
