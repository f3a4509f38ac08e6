#include "ops/stream/stream_ops.h"

#include "ops/arguments.h"
#include "ops/axes.h"

static bool lies_within(int64_t number, int64_t least, int64_t most) {
    return number >= least && number <= most;
}

g8_status g8_read_frame_timing(g8_attributes attributes, g8_frame_timing *timing, g8_error *error) {
    const int64_t chunk = g8_int_attribute(attributes, "chunk", 1);
    const int64_t rate = g8_int_attribute(attributes, "rate", chunk);
    const int64_t lag = g8_int_attribute(attributes, "lag", 0);
    size_t count;
    const int64_t *given = g8_ints_attribute(attributes, "length", &count);
    const int64_t *rule = count ? given : (const int64_t[]){0, chunk, rate, 0};
    if (!lies_within(chunk, 1, G8_HIGHEST_RATE) || !lies_within(rate, 1, G8_HIGHEST_RATE) ||
        !lies_within(lag, 0, INT32_MAX) || (count && count != 4) ||
        !lies_within(rule[1], 1, G8_HIGHEST_RATE) || !lies_within(rule[0], 0, rule[1] - 1) ||
        !lies_within(rule[2], 1, G8_HIGHEST_RATE) || !lies_within(rule[3], INT32_MIN, INT32_MAX))
        return g8_fail(error, G8_ERROR_MODEL, "its chunk, rate, lag or length is out of range");
    *timing =
        (g8_frame_timing){(int32_t)chunk,
                          (int32_t)rate,
                          (int32_t)lag,
                          {(int32_t)rule[0], (int32_t)rule[1], (int32_t)rule[2], (int32_t)rule[3]}};
    return G8_OK;
}

static g8_status prepare_input(g8_prepare *prepare) {
    const g8_tensor *x = g8_output_like(prepare, prepare->inputs[G8_STREAM_X]);
    g8_frame_timing timing;
    size_t axis;
    G8_TRY(g8_axis_attribute(prepare, 0, x->rank, &axis));
    G8_TRY(g8_read_frame_timing(prepare->attributes, &timing, prepare->error));
    if (x->shape[axis] % (size_t)timing.chunk)
        return g8_reject(prepare, "a stream takes multiples of %d frames, not %zu",
                         (int)timing.chunk, x->shape[axis]);
    return g8_yield_view(prepare, G8_STREAM_X, 0);
}

static g8_status prepare_pad(g8_prepare *prepare) {
    const g8_tensor *x = g8_output_like(prepare, prepare->inputs[G8_STREAM_X]);
    const g8_tensor *clock = g8_input(prepare, G8_STREAM_CLOCK),
                    *fill = g8_input(prepare, G8_STREAM_FILL);
    size_t axis;
    G8_TRY(g8_expect_whole_bytes(prepare));
    G8_TRY(g8_axis_attribute(prepare, 0, x->rank, &axis));
    if (!clock)
        return g8_yield_view(prepare, G8_STREAM_X, 0);
    G8_TRY(g8_expect_dtype(prepare, G8_STREAM_CLOCK, G8_INT64, "clock"));
    G8_TRY(g8_expect_dtype(prepare, G8_STREAM_FILL, x->dtype, "fill, like the input,"));
    const int mode =
        g8_choice_attribute(prepare->attributes, "mode", g8_padding_names, G8_PADDING_WRAP);
    if (mode < 0 || g8_elements(clock) != G8_CLOCK_FIELDS || (fill && g8_elements(fill) != 1))
        return g8_reject(prepare, "it needs a clock of two numbers, at most one to fill with, and "
                                  "the mode constant, reflect or edge");
    const size_t frame_bytes = g8_extent(x, axis + 1, x->rank) * g8_element_size(x);
    if (frame_bytes > UINT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "a frame is past the limit of 4 GiB");
    g8_stream_pad_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_stream_pad_params){.outer = (uint32_t)g8_extent(x, 0, axis),
                                     .frames = (uint32_t)x->shape[axis],
                                     .frame_bytes = (uint32_t)frame_bytes,
                                     .mode = (uint32_t)mode,
                                     .fill_size = fill ? g8_element_size(x) : 0};
    prepare->overwrites = G8_BIT(G8_STREAM_X);
    return g8_read_frame_timing(prepare->attributes, &params->timing, prepare->error);
}

static g8_axis_use stream_axes(const g8_axis_query *query) {
    const bool is_time = query->axis == g8_named_axis(query, 0, query->x->rank);
    return g8_kept_if(query, query->input == G8_STREAM_X &&
                                 !(is_time && g8_input(query->node, G8_STREAM_CLOCK)));
}

#define PADS(op_name)                                                                              \
    .name = (op_name), .outputs = 1, .attributes = "axis chunk rate lag length mode",              \
    .prepare = prepare_pad, .axes = stream_axes,                                                   \
    .runner = G8_RUNNER(g8_run_stream_pad, g8_stream_pad_params, "ops/stream/stream_pad_run")

static const g8_op OPS[] = {
    {.name = "StreamInput",
     .inputs = 1,
     .optional_inputs = 1,
     .outputs = 1,
     .attributes = "axis chunk tail shortest any_length",
     .prepare = prepare_input,
     .axes = stream_axes},
    {PADS("StreamPad"), .inputs = 2, .optional_inputs = 1},
    {PADS("StreamOutput"), .inputs = 1, .optional_inputs = 1},
};

const g8_op_family g8_stream_ops = {OPS, G8_COUNT(OPS)};
