/* Pads a stream's frames at the two ends of its signal: see stream_ops.h. */
#ifndef G8_OPS_STREAM_STREAM_PAD_RUN_H
#define G8_OPS_STREAM_STREAM_PAD_RUN_H

#include "ops/run.h"

enum { G8_CLOCK_POSITION, G8_CLOCK_LENGTH, G8_CLOCK_FIELDS };
enum { G8_STREAM_X, G8_STREAM_CLOCK, G8_STREAM_FILL };

/* With these limits nothing overflows, and a signal at 48 kHz may last for eight months. */
#define G8_LONGEST_SIGNAL ((int64_t)1 << 40)
#define G8_HIGHEST_RATE ((int64_t)1 << 22)

/* A value has `factor * ((T + shift) / divisor) + offset` frames if the signal has T. */
typedef struct g8_length_rule {
    int32_t shift, divisor, factor, offset;
} g8_length_rule;

static inline int64_t g8_apply_length_rule(g8_length_rule rule, int64_t signal_length) {
    return (signal_length + rule.shift) / rule.divisor * rule.factor + rule.offset;
}

typedef struct g8_frame_timing {
    int32_t chunk, rate, lag;
    g8_length_rule length;
} g8_frame_timing;

typedef struct g8_stream_pad_params {
    g8_frame_timing timing;
    uint32_t outer, frames, frame_bytes;
    uint32_t mode;      /* a g8_padding */
    uint32_t fill_size; /* in bytes; 0 for zeros */
} g8_stream_pad_params;

g8_run_fn g8_run_stream_pad;

#endif
