#include "ops/spatial/resize_run.h"

#include <string.h>

#include "base/sizes.h"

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

G8_INLINE void blend(const float *lower, const float *upper, float share, size_t count,
                     float *restrict to) {
    enum { BLOCK = 16 }; /* a fixed count, which compilers vectorise */
    if (share == 0.0f) {
        memcpy(to, lower, count * sizeof *to);
        return;
    }
    size_t done = 0;
    for (; done + BLOCK <= count; done += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            to[done + i] = lower[done + i] * (1.0f - share) + upper[done + i] * share;
    for (; done < count; done++)
        to[done] = lower[done] * (1.0f - share) + upper[done] * share;
}

/* Along the last axis, where a position is one float: some positions of every line at a time. */
static void resize_last_axis(const g8_resampling *stretch, uint32_t sampling, const float *in,
                             float *out) {
    enum { POSITIONS = 32 };
    const g8_sweep s = stretch->sweep;
    for (size_t top = 0; top < s.outer; top += G8_SWEEP_ROWS)
        for (size_t first = 0; first < s.out; first += POSITIONS) {
            const size_t count = g8_min(s.out - first, POSITIONS);
            sample samples[POSITIONS];
            for (size_t i = 0; i < count; i++)
                samples[i] = find_sample(stretch, sampling, first + i);
            for (size_t row = top; row < g8_min(top + G8_SWEEP_ROWS, s.outer); row++) {
                const float *from = in + row * s.in;
                float *to = out + row * s.out + first;
                if (sampling == G8_INTERPOLATE)
                    for (size_t i = 0; i < count; i++)
                        blend(from + samples[i].lower, from + samples[i].upper, samples[i].share, 1,
                              to + i);
                else
#pragma GCC unroll 4
                    for (size_t i = 0; i < count; i++)
                        to[i] = from[samples[i].lower];
            }
        }
}

static void resize_axis(const g8_resampling *stretch, uint32_t sampling, const float *in,
                        float *out) {
    const g8_sweep s = stretch->sweep;
    if (s.inner == 1) {
        resize_last_axis(stretch, sampling, in, out);
        return;
    }
    for (size_t row = 0; row < s.outer; row++, in += (size_t)s.in * s.inner)
        for (size_t position = 0; position < s.out; position++, out += s.inner) {
            const sample at = find_sample(stretch, sampling, position);
            blend(in + at.lower * s.inner, in + at.upper * s.inner, at.share, s.inner, out);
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
