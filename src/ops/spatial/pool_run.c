#include "ops/spatial/pool_run.h"

/* The part of one window that lies in the input. */
typedef struct taps {
    size_t first, count;
    float divisor;
} taps;

/* How many of a window's taps lie less than `distance` from its start. */
static int64_t taps_within(const g8_pool_window *window, int64_t distance) {
    const int64_t count = distance <= 0           ? 0
                          : window->dilation == 1 ? distance
                                                  : (distance - 1) / window->dilation + 1;
    return count < window->kernel ? count : window->kernel;
}

static taps find_taps(const g8_pool_window *window, uint32_t pooling, int64_t position) {
    const int64_t in = window->sweep.in, out = window->sweep.out;
    if (!window->kernel) {
        const int64_t first = position * in / out;
        const int64_t count = ((position + 1) * in + out - 1) / out - first;
        return (taps){(size_t)first, (size_t)count, (float)count};
    }
    const int64_t start = position * window->stride - window->before;
    const int64_t skipped = taps_within(window, -start);
    const int64_t count = taps_within(window, in - start) - skipped;
    const int64_t counted =
        pooling == G8_POOL_MEAN ? count : taps_within(window, in + window->after - start);
    return (taps){count ? (size_t)(start + skipped * window->dilation) : 0, (size_t)count,
                  counted ? (float)counted : 1.0f};
}

G8_INLINE float join(bool largest, float result, float x) {
    const float larger = result > x ? result : x; /* on its own, this needs no branch */
    return !largest ? result + x : __builtin_expect(result != result, 0) ? result : larger;
}

/* One position of `rows` lines along the last axis. */
G8_INLINE void pool_last_axis(const g8_pool_window *window, bool largest, taps part, size_t rows,
                              const float *in, float *out) {
    for (size_t row = 0; row < rows; row++, in += window->sweep.in) {
        float result = in[0];
        for (size_t tap = 1; tap < part.count; tap++)
            result = join(largest, result, in[tap * window->dilation]);
        out[row * window->sweep.out] = largest ? result : result / part.divisor;
    }
}

static void pool_inner_axis(const g8_elementwise_kernels *kernels, const g8_pool_window *window,
                            bool largest, taps part, const float *in, float *out) {
    const size_t inner = window->sweep.inner;
    if (part.count == 1)
        kernels->unary[G8_COPY](in, out, inner);
    for (size_t tap = 1; tap < part.count; tap++)
        g8_apply(kernels, largest ? G8_MAXIMUM : G8_ADD,
                 &(g8_binary_operands){{tap == 1 ? in : out, 0, false},
                                       {in + tap * window->dilation * inner, 0, false},
                                       out,
                                       1,
                                       inner});
    for (size_t i = 0; !part.count && i < inner; i++)
        out[i] = largest ? -G8_INFINITY : 0.0f;
    if (!largest)
        g8_apply_number(kernels, G8_DIVIDE, out, inner, part.divisor);
}

static void pool_axis(const g8_elementwise_kernels *kernels, const g8_pool_window *window,
                      uint32_t pooling, const float *in, float *out) {
    const g8_sweep s = window->sweep;
    const bool largest = pooling == G8_POOL_MAX;
    for (size_t first = 0; first < s.outer; first += G8_SWEEP_ROWS) {
        const size_t rows = s.outer - first < G8_SWEEP_ROWS ? s.outer - first : G8_SWEEP_ROWS;
        for (size_t position = 0; position < s.out; position++) {
            taps part = find_taps(window, pooling, (int64_t)position);
            part.divisor = pooling == G8_POOL_NORM ? 1.0f : part.divisor;
            const float *from = in + (first * s.in + part.first) * s.inner;
            float *to = out + (first * s.out + position) * s.inner;
            if (s.inner > 1 || !part.count)
                for (size_t row = 0; row < rows; row++)
                    pool_inner_axis(kernels, window, largest, part, from + row * s.in * s.inner,
                                    to + row * s.out * s.inner);
            else if (largest)
                pool_last_axis(window, true, part, rows, from, to);
            else
                pool_last_axis(window, false, part, rows, from, to);
        }
    }
}

/* Where output `at` came from: the first of its window's elements that has its value. */
static int64_t locate(const g8_pool_params *p, const float *in, float wanted, size_t at) {
    const size_t axes = p->sweeps.count;
    taps parts[G8_MAX_RANK - 2];
    size_t window_size = 1, plane = 1;
    for (size_t axis = axes; axis-- > 0;) {
        const g8_pool_window *window = &p->windows[axis];
        parts[axis] = find_taps(window, G8_POOL_MAX, (int64_t)(at % window->sweep.out));
        at /= window->sweep.out;
        window_size *= parts[axis].count;
        plane *= window->sweep.in;
    }
    for (size_t tap = 0; tap < window_size; tap++) {
        size_t row_major = 0, column_major = 0;
        for (size_t axis = axes, rest = tap; axis-- > 0; rest /= parts[axis].count) {
            const g8_pool_window *window = &p->windows[axis];
            const size_t position = parts[axis].first + rest % parts[axis].count * window->dilation;
            row_major += position * window->sweep.inner;
            column_major = column_major * window->sweep.in + position;
        }
        const float x = in[at * plane + row_major];
        if (x == wanted || x != x)
            return (int64_t)(at * plane + (p->indices == G8_ROW_MAJOR ? row_major : column_major));
    }
    return -1;
}

bool g8_run_pool(const void *params, const g8_call *call) {
    const g8_pool_params *p = params;
    const g8_elementwise_kernels *kernels = &call->kernels->elementwise;
    const float *in = call->inputs[0];
    if (p->pooling == G8_POOL_NORM) {
        const g8_sweep first = p->windows[0].sweep;
        const size_t count = (size_t)first.outer * first.in * first.inner;
        float *powers = (float *)call->scratch + p->sweeps.half;
        kernels->unary[G8_ABS](in, powers, count);
        g8_apply_number(kernels, G8_POWER, powers, count, p->power);
        in = powers;
    }
    for (size_t i = 0; i < p->sweeps.count; i++) {
        float *out = g8_sweep_target(p->sweeps, i, call);
        pool_axis(kernels, &p->windows[i], p->pooling, in, out);
        in = out;
    }
    const g8_sweep last = p->windows[p->sweeps.count - 1].sweep;
    const size_t results = (size_t)last.outer * last.out * last.inner;
    if (p->pooling == G8_POOL_NORM)
        g8_apply_number(kernels, G8_POWER, call->outputs[0], results, 1.0f / p->power);
    for (size_t i = 0; p->indices && i < results; i++)
        ((int64_t *)call->outputs[1])[i] = locate(p, call->inputs[0], in[i], i);
    return true;
}
