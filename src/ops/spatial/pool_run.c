#include "ops/spatial/pool_run.h"

#include "base/sizes.h"

enum {
    CHUNK_FLOATS = 4096, /* between two sweeps: they stay in the first-level cache */
    /* Along the last axis, a long line at a short stride is pooled at every position, in vectors,
     * and then thinned out. */
    LEAST_DENSE_OUTPUTS = 16,
    MOST_DENSE_STRIDE = 8,
    DENSE_FLOATS = 128
};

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

/* One sweep, as it runs. */
typedef struct sweeper {
    const g8_elementwise_kernels *kernels;
    const g8_pool_window *window;
    uint32_t pooling;
} sweeper;

static taps taps_at(const sweeper *s, size_t position) {
    taps part = find_taps(s->window, s->pooling, (int64_t)position);
    part.divisor = s->pooling == G8_POOL_NORM ? 1.0f : part.divisor;
    return part;
}

/* Pools `rows` dense rows of `columns` outputs, whose first taps lie `row_stride` apart. */
static void pool_vectors(const sweeper *s, taps part, const float *in, size_t row_stride,
                         size_t rows, size_t columns, float *out) {
    const bool largest = s->pooling == G8_POOL_MAX;
    const size_t tap_stride = (size_t)s->window->dilation * s->window->sweep.inner;
    for (size_t row = 0; part.count == 1 && row < rows; row++)
        s->kernels->unary[G8_COPY](in + row * row_stride, out + row * columns, columns);
    for (size_t tap = 1; tap < part.count; tap++) {
        const g8_operand so_far = {tap == 1 ? in : out, tap == 1 ? row_stride : columns, false};
        g8_apply(s->kernels, largest ? G8_MAXIMUM : G8_ADD,
                 &(g8_binary_operands){
                     so_far, {in + tap * tap_stride, row_stride, false}, out, rows, columns});
    }
    for (size_t i = 0; !part.count && i < rows * columns; i++)
        out[i] = largest ? -G8_INFINITY : 0.0f;
    if (!largest)
        g8_apply_number(s->kernels, G8_DIVIDE, out, rows * columns, part.divisor);
}

/* `count` neighbouring positions whose windows are alike. */
static void pool_positions(const sweeper *s, taps part, const float *in, size_t count, float *out) {
    const size_t inner = s->window->sweep.inner, stride = s->window->stride;
    if (count == 1 || stride == 1) {
        pool_vectors(s, part, in, 0, 1, count * inner, out);
        return;
    }
    if (inner > 1) {
        pool_vectors(s, part, in, stride * inner, count, inner, out);
        return;
    }
    float dense[DENSE_FLOATS];
    for (size_t first = 0, some; first < count; first += some) {
        some = g8_min(count - first, DENSE_FLOATS / stride);
        pool_vectors(s, part, in + first * stride, 0, 1, (some - 1) * stride + 1, dense);
        for (size_t i = 0; i < some; i++)
            out[first + i] = dense[i * stride];
    }
}

/* The positions [first, end) of one line. `out` is the place of the first. */
static void pool_line(const sweeper *s, const float *in, size_t first, size_t end, float *out) {
    const g8_pool_window *window = s->window;
    const size_t inner = window->sweep.inner;
    for (size_t position = first, count; position < end; position += count) {
        const taps part = taps_at(s, position);
        count = 1;
        if (window->kernel && part.count == window->kernel) { /* it lies wholly in the input */
            const size_t last_tap = part.first + (part.count - 1) * window->dilation;
            count = g8_min(end - position, (window->sweep.in - 1 - last_tap) / window->stride + 1);
            count = g8_min(count, g8_max(CHUNK_FLOATS / g8_max(inner, 1), 1));
        }
        pool_positions(s, part, in + part.first * inner, count, out + (position - first) * inner);
    }
}

/* Whole lines along the last axis, a position of many of them at a time. */
static void pool_across_lines(const sweeper *s, const float *in, size_t lines, float *out) {
    const g8_sweep sweep = s->window->sweep;
    for (size_t first = 0; first < lines; first += G8_SWEEP_ROWS) {
        const size_t rows = g8_min(lines - first, G8_SWEEP_ROWS);
        for (size_t position = 0; position < sweep.out; position++) {
            const taps part = taps_at(s, position);
            const float *from = in + first * sweep.in + part.first;
            float *to = out + first * sweep.out + position;
            if (!part.count)
                for (size_t row = 0; row < rows; row++)
                    pool_vectors(s, part, from, 0, 1, 1, to + row * sweep.out);
            else if (s->pooling == G8_POOL_MAX)
                pool_last_axis(s->window, true, part, rows, from, to);
            else
                pool_last_axis(s->window, false, part, rows, from, to);
        }
    }
}

/* A slab is the `inner` results of one position of one line. This makes the slabs [first, end), and
 * `out` is the place of the first. With an `inner` of 1 they are whole lines. */
static void pool_slabs(const sweeper *s, const float *in, size_t first, size_t end, float *out) {
    const g8_sweep sweep = s->window->sweep;
    const bool dense = s->window->kernel && s->window->stride <= MOST_DENSE_STRIDE &&
                       sweep.out >= LEAST_DENSE_OUTPUTS;
    if (sweep.inner == 1 && !dense) {
        pool_across_lines(s, in + first / sweep.out * sweep.in, (end - first) / sweep.out, out);
        return;
    }
    for (size_t line = first / sweep.out, at = first % sweep.out; first < end; line++, at = 0) {
        const size_t count = g8_min(end - first, sweep.out - at);
        pool_line(s, in + line * sweep.in * sweep.inner, at, at + count, out);
        out += count * sweep.inner;
        first += count;
    }
}

static size_t slabs_of(const g8_pool_window *window) {
    return (size_t)window->sweep.outer * window->sweep.out;
}

/* The later sweeps stay within a slab of the first, so a few slabs go through all of them at once.
 */
static void run_sweeps(const g8_pool_params *p, const g8_call *call, const float *in) {
    const size_t slabs = slabs_of(p->windows), inner = p->windows[0].sweep.inner;
    const bool chunked = p->sweeps.count > 1 && inner > 1 && p->pooling != G8_POOL_NORM;
    const size_t chunk = chunked ? g8_max(CHUNK_FLOATS / inner, 1) : slabs;
    for (size_t first = 0; first < slabs; first += chunk) {
        const size_t count = g8_min(slabs - first, chunk);
        const float *from = in;
        for (size_t i = 0; i < p->sweeps.count; i++) {
            const sweeper s = {&call->kernels->elementwise, &p->windows[i], p->pooling};
            const size_t each = slabs_of(s.window) / slabs, start = i ? 0 : first;
            float *to = g8_sweep_target(p->sweeps, i, call);
            if (i + 1 == p->sweeps.count)
                to += first * each * s.window->sweep.inner;
            pool_slabs(&s, from, start, start + count * each, to);
            from = to;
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
    run_sweeps(p, call, in);
    const g8_sweep last = p->windows[p->sweeps.count - 1].sweep;
    const size_t results = (size_t)last.outer * last.out * last.inner;
    if (p->pooling == G8_POOL_NORM)
        g8_apply_number(kernels, G8_POWER, call->outputs[0], results, 1.0f / p->power);
    for (size_t i = 0; p->indices && i < results; i++)
        ((int64_t *)call->outputs[1])[i] =
            locate(p, call->inputs[0], ((const float *)call->outputs[0])[i], i);
    return true;
}
