#include "ops/spatial/resize_run.h"

#include <string.h>

/* Two neighbours in the input, and the share of the upper. */
typedef struct sample {
    size_t lower, upper;
    float share;
} sample;

static sample find_sample(const g8_resampling *stretch, uint32_t sampling, size_t position) {
    const size_t last = stretch->sweep.in - 1;
    const float x =
        ((float)position + stretch->before) * stretch->times / stretch->over + stretch->after;
    if (!(x > 0.0f))
        return (sample){0, 0, 0.0f};
    if (x >= (float)last)
        return (sample){last, last, 0.0f};
    size_t lower = (size_t)x;
    const float share = x - (float)lower;
    if (sampling == G8_INTERPOLATE)
        return (sample){lower, lower + 1, share};
    lower += sampling == G8_HALF_DOWN ? share > 0.5f
             : sampling == G8_HALF_UP ? share >= 0.5f
                                      : sampling == G8_ROUND_UP && share > 0.0f;
    return (sample){lower, lower, 0.0f};
}

G8_INLINE void sample_rows(g8_sweep s, size_t inner, sample at, size_t rows, const float *in,
                           float *out) {
    for (size_t row = 0; row < rows; row++) {
        const float *lower = in + (row * s.in + at.lower) * inner,
                    *upper = in + (row * s.in + at.upper) * inner;
        float *to = out + row * s.out * inner;
        if (at.share == 0.0f)
            memcpy(to, lower, inner * sizeof *to);
        else
            for (size_t i = 0; i < inner; i++)
                to[i] = lower[i] * (1.0f - at.share) + upper[i] * at.share;
    }
}

static void resize_axis(const g8_resampling *stretch, uint32_t sampling, const float *in,
                        float *out) {
    const g8_sweep s = stretch->sweep;
    for (size_t first = 0; first < s.outer; first += G8_SWEEP_ROWS) {
        const size_t rows = s.outer - first < G8_SWEEP_ROWS ? s.outer - first : G8_SWEEP_ROWS;
        const float *from = in + first * s.in * s.inner;
        for (size_t position = 0; position < s.out; position++) {
            const sample at = find_sample(stretch, sampling, position);
            float *to = out + (first * s.out + position) * s.inner;
            if (s.inner == 1)
                sample_rows(s, 1, at, rows, from, to);
            else
                sample_rows(s, s.inner, at, rows, from, to);
        }
    }
}

bool g8_run_resize(const void *params, const g8_call *call) {
    const g8_resize_params *p = params;
    const float *in = call->inputs[0];
    for (size_t i = 0; i < p->sweeps.count; i++) {
        float *out = g8_sweep_target(p->sweeps, i, call);
        resize_axis(&p->stretches[i], p->sampling, in, out);
        in = out;
    }
    return true;
}
