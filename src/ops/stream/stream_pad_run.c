#include "ops/stream/stream_pad_run.h"

#include <string.h>

enum { CONSTANT, REFLECT, EDGE }; /* as in g8_padding */

static void fill_frame(const g8_stream_pad_params *p, const g8_call *call, char *frame) {
    if (!p->fill_size)
        memset(frame, 0, p->frame_bytes);
    for (size_t at = 0; p->fill_size && at < p->frame_bytes; at += p->fill_size)
        memcpy(frame + at, call->inputs[G8_STREAM_FILL], p->fill_size);
}

/* The frame of the signal that padding shows at `index`, which lies outside it. */
static int64_t source_of(uint32_t mode, int64_t index, int64_t length) {
    if (mode == EDGE || length < 2)
        return index < 0 ? 0 : length - 1;
    const int64_t period = 2 * (length - 1), folded = (index < 0 ? -index : index) % period;
    return folded < length ? folded : period - folded;
}

static void pad_frame(const g8_stream_pad_params *p, const g8_call *call, size_t frame,
                      int64_t source) {
    if (p->mode == EDGE && source < 0)
        source = 0;
    if (p->mode != CONSTANT && (source < 0 || source >= p->frames || (size_t)source == frame))
        return;
    char *line = call->outputs[0];
    for (size_t i = 0; i < p->outer; i++, line += (size_t)p->frames * p->frame_bytes) {
        if (p->mode == CONSTANT)
            fill_frame(p, call, line + frame * p->frame_bytes);
        else
            memcpy(line + frame * p->frame_bytes, line + (size_t)source * p->frame_bytes,
                   p->frame_bytes);
    }
}

bool g8_run_stream_pad(const void *params, const g8_call *call) {
    const g8_stream_pad_params *p = params;
    const int64_t *clock = call->inputs[G8_STREAM_CLOCK];
    for (size_t i = 0; i < G8_CLOCK_FIELDS; i++)
        if (clock[i] < 0 || clock[i] > G8_LONGEST_SIGNAL)
            return g8_report_fault(
                call, (g8_fault){"the stream's clock", clock[i], 0, G8_LONGEST_SIGNAL});
    if (call->outputs[0] != call->inputs[G8_STREAM_X])
        memcpy(call->outputs[0], call->inputs[G8_STREAM_X],
               (size_t)p->outer * p->frames * p->frame_bytes);
    const int64_t first =
        clock[G8_CLOCK_POSITION] / p->timing.chunk * p->timing.rate - p->timing.lag;
    if (first >= 0 && !clock[G8_CLOCK_LENGTH])
        return true;
    const int64_t length = clock[G8_CLOCK_LENGTH]
                               ? g8_apply_length_rule(p->timing.length, clock[G8_CLOCK_LENGTH])
                               : G8_LONGEST_SIGNAL;
    for (size_t frame = 0; frame < p->frames; frame++) {
        const int64_t index = first + (int64_t)frame;
        if (index < 0 || index >= length)
            pad_frame(
                p, call, frame,
                source_of(p->mode, index, length < G8_LONGEST_SIGNAL ? length : G8_LONGEST_SIGNAL) -
                    first);
    }
    return true;
}
