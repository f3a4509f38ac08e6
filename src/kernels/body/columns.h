/* A product with one row of activations to each lane, on the panels of panels.h. It needs
 * no reduction across lanes and no partial vector, which are most of what a small layer costs by
 * rows. */
#ifndef G8_KERNELS_BODY_COLUMNS_H
#define G8_KERNELS_BODY_COLUMNS_H

#include "kernels/body/panels.h"
#include "kernels/body/quantize_rows.h"

/* A tile is some outputs, for one vector of rows or two. Two share each load of a weight, and wait
 * for their scales at the same time. */
enum { COLUMN_TILE = G8_REGISTERS / 4 };

/* A vector of rows, quantized. */
typedef struct lane_rows {
    vq quads[G8_COLUMN_DEPTH / 4];
    vf scale;
    vi offset; /* times the sum of an output's weights, makes up for the zero points */
} lane_rows;

/* How much of the general rule of docs/reference/numerics.md some rows need. */
typedef enum column_rule {
    DYNAMIC_SCALES, /* no input lies below its row's range */
    STATIC_SCALE,
    EVERY_STEP /* there is a balance, or a scale so fine that flushing changes an integer */
} column_rule;

G8_INLINE vf column_input(const g8_columns *job, size_t input, size_t lane) {
    return vf_load(job->in + lane + job->offsets[input]);
}

G8_INLINE vf balanced_input(const g8_columns *job, size_t input, size_t lane) {
    const vf x = vf_flush(column_input(job, input, lane));
    return job->balance ? vf_flush(vf_mul(x, vf_set(job->balance[input]))) : x;
}

/* Finds the scales of some vectors of rows. A row that has only zeros gets an inverse of 0. */
G8_INLINE void scale_columns(const g8_columns *job, bool balanced, size_t lane, size_t vectors,
                             row_scales *scales) {
    const vi sign = vi_set(INT32_MIN);
    vi high[2] = {vi_set(0), vi_set(0)}, low[2] = {sign, sign};
    const bool by_taps = job->extremes && !balanced;
    const size_t scanned = by_taps ? 0 : job->matrix.inputs;
    for (size_t i = 0; by_taps && i < job->matrix.inputs; i += job->channels) {
        G8_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const float *at = job->extremes + job->offsets[i] + lane + v * G8_LANES;
            high[v] = vi_max(high[v], vi_load(at));
            low[v] = vi_max_unsigned(low[v], vi_load(at + job->offsets[1] - job->offsets[0]));
        }
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < scanned; i++) {
        G8_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const size_t at = lane + v * G8_LANES;
            const vi bits =
                vf_bits(balanced ? balanced_input(job, i, at) : column_input(job, i, at));
            high[v] = vi_max(high[v], bits);
            low[v] = vi_max_unsigned(low[v], bits);
        }
    }
    G8_UNROLL
    for (size_t v = 0; v < vectors; v++) {
        const vi lowest = vi_xor(low[v], sign);
        compute_scales(vf_from_bits(high[v]), vf_from_bits(lowest), job->quantizer, 8, 0,
                       &scales[v]);
        const vm silent = vf_less(vf_from_bits(vi_max(high[v], lowest)), vf_set(G8_TINY));
        vf_store(scales[v].inverse, vf_zero_where(silent, vf_load(scales[v].inverse)));
    }
}

/* The bytes of `count` inputs from `first` on. */
G8_INLINE vq quantize_quad(const g8_columns *job, column_rule rule, size_t first, size_t count,
                           size_t lane, vf inverse, vi zero_point) {
    vi steps[4];
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const size_t input = first + g8_min(i, count - 1); /* the rest meet weights of zero */
        const vf x = rule == EVERY_STEP ? balanced_input(job, input, lane)
                                        : vf_off_subnormals(column_input(job, input, lane));
        const vf scaled = vf_mul(x, inverse);
        steps[i] = vf_to_int(rule == DYNAMIC_SCALES ? scaled : vf_clamp(scaled, -256.0f, 256.0f));
    }
    return vq_from(vi_transpose_bytes(vi_pack_bytes(steps, zero_point, G8_BYTE_FLIP)));
}

G8_INLINE void quantize_by_rule(const g8_columns *job, column_rule rule, size_t lane,
                                const row_scales *scales, vq *quads) {
    const vf inverse = vf_load(scales->inverse);
    const vi zero_point = vi_load(scales->zero_point);
    const size_t whole = job->matrix.inputs / 4, rest = job->matrix.inputs % 4;
    for (size_t quad = 0; quad < whole; quad++)
        quads[quad] = quantize_quad(job, rule, 4 * quad, 4, lane, inverse, zero_point);
    if (rest)
        quads[whole] = quantize_quad(job, rule, 4 * whole, rest, lane, inverse, zero_point);
}

G8_INLINE void quantize_columns(const g8_columns *job, size_t lane, const row_scales *scales,
                                vq *quads) {
    const int32_t finest = vi_largest(vi_load(scales->inverse));
    if (job->balance || finest > (int32_t)g8_float_bits(G8_COARSE_INVERSE))
        quantize_by_rule(job, EVERY_STEP, lane, scales, quads);
    else if (job->quantizer.scale == 0.0f)
        quantize_by_rule(job, DYNAMIC_SCALES, lane, scales, quads);
    else
        quantize_by_rule(job, STATIC_SCALE, lane, scales, quads);
}

G8_INLINE vq gather_quad(const g8_columns *job, size_t first, size_t count, size_t lane) {
    vi quad = vi_set(0);
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const uint8_t *bytes = job->bytes + lane + job->offsets[first + g8_min(i, count - 1)];
        quad = vi_or(quad, vi_shift_left(vi_load_bytes(bytes), 8 * (int)i));
    }
    return vq_from(quad);
}

/* Rows that are quantized already. */
G8_INLINE void gather_columns(const g8_columns *job, size_t lane, lane_rows *rows) {
    const size_t whole = job->matrix.inputs / 4, rest = job->matrix.inputs % 4;
    for (size_t quad = 0; quad < whole; quad++)
        rows->quads[quad] = gather_quad(job, 4 * quad, 4, lane);
    if (rest)
        rows->quads[whole] = gather_quad(job, 4 * whole, rest, lane);
    rows->scale = vf_set(job->quantizer.scale);
    rows->offset = vi_set(-G8_BYTE_FLIP - job->quantizer.zero_point);
}

/* What vi_dot adds whatever the weights, negated. */
G8_INLINE vi columns_start(const vq *quads, size_t count) {
    vi start = vi_set(0);
#ifdef G8_RECODES_ROWS
    for (size_t quad = 0; quad < count; quad++)
        start = vi_sub(start, vi_dot(vi_set(0), quads[quad], vi_set(0)));
#else
    (void)quads, (void)count;
#endif
    return start;
}

/* Some outputs from `first` on, which lie in the panel `from`. */
G8_INLINE void column_tile(const g8_columns *job, const lane_rows *rows, const vi *starts,
                           size_t vectors, panel from, size_t first, size_t outputs, float *out) {
    const size_t at = first % G8_PANEL;
    vi sums[2 * COLUMN_TILE];
    G8_UNROLL
    for (size_t i = 0; i < vectors * outputs; i++)
        sums[i] = vi_add(starts[i % vectors],
                         vi_mul(rows[i % vectors].offset, vi_set(from.sums[at + i / vectors])));
    size_t quad = 0;
    const int8_t *line = line_at(from, 0, at);
    do {
        G8_UNROLL
        for (size_t i = 0; i < vectors * outputs; i++)
            sums[i] = vi_dot(sums[i], rows[i % vectors].quads[quad],
                             vi_load_quad(line + 4 * (i / vectors)));
        line += from.step;
    } while (++quad < quads_in(job->matrix.inputs));
    G8_UNROLL
    for (size_t i = 0; i < outputs; i++) {
        const vf scale = vf_set(job->matrix.scale[first + i]),
                 bias = vf_set(job->matrix.bias[first + i]);
        G8_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vf scaled = vf_mul(vf_from_int(sums[i * vectors + v]), rows[v].scale);
            vf_store(out + (first + i) * job->count + v * G8_LANES,
                     vf_add(vf_mul(scaled, scale), bias));
        }
    }
}

G8_INLINE void take_rows(const g8_columns *job, size_t lane, size_t vectors, lane_rows *rows) {
    if (job->bytes) {
        for (size_t v = 0; v < vectors; v++)
            gather_columns(job, lane + v * G8_LANES, &rows[v]);
        return;
    }
    row_scales scales[2];
    if (job->balance)
        scale_columns(job, true, lane, vectors, scales);
    else
        scale_columns(job, false, lane, vectors, scales);
    for (size_t v = 0; v < vectors; v++) {
        quantize_columns(job, lane + v * G8_LANES, &scales[v], rows[v].quads);
        rows[v].scale = vf_load(scales[v].scale);
        rows[v].offset = vi_sub(vi_set(-G8_BYTE_FLIP), vi_load(scales[v].zero_point));
    }
}

G8_INLINE void multiply_lanes(const g8_columns *job, size_t lane, size_t vectors) {
    const size_t count = quads_in(job->matrix.inputs);
    lane_rows rows[2];
    vi starts[2];
    take_rows(job, lane, vectors, rows);
    G8_UNROLL
    for (size_t v = 0; v < vectors; v++)
        starts[v] = columns_start(rows[v].quads, count);
    for (size_t index = 0; index < panels_in(&job->matrix); index++) {
        const panel from = panel_at(&job->matrix, index);
        const size_t end = g8_min((index + 1) * G8_PANEL, job->matrix.outputs);
        size_t first = index * G8_PANEL;
        for (; first + COLUMN_TILE / 2 < end; first += COLUMN_TILE)
            column_tile(job, rows, starts, vectors, from, first, COLUMN_TILE, job->out + lane);
        if (first < end)
            column_tile(job, rows, starts, vectors, from, first, COLUMN_TILE / 2, job->out + lane);
    }
}

static inline void find_column_extremes(const float *in, size_t channels, size_t count,
                                        float *out) {
    for (size_t next = 0; next < count; next += 2 * G8_LANES) {
        const size_t at[2] = {g8_min(next, count - G8_LANES),
                              g8_min(next + G8_LANES, count - G8_LANES)};
        lane_extremes found[2] = {no_extremes(), no_extremes()};
        for (const float *plane = in; plane < in + channels * count; plane += count) {
            G8_UNROLL
            for (size_t v = 0; v < 2; v++)
                found[v] = widened(found[v], vi_load(plane + at[v]), vi_load(plane + at[v]));
        }
        G8_UNROLL
        for (size_t v = 0; v < 2; v++) {
            vi_store(out + at[v], found[v].high);
            vi_store(out + count + at[v], found[v].low);
        }
    }
}

static inline void multiply_columns(const g8_columns *shared) {
    g8_columns job = *shared;
    uint32_t dense[G8_COLUMN_DEPTH];
    for (size_t i = 0; !shared->offsets && i < job.matrix.inputs; i++)
        dense[i] = (uint32_t)(i * job.count);
    job.offsets = shared->offsets ? shared->offsets : dense;
    size_t lane = 0;
    for (; lane + 2 * G8_LANES <= job.count; lane += 2 * G8_LANES)
        multiply_lanes(&job, lane, 2);
    if (lane < job.count)
        multiply_lanes(&job, lane, 1);
}

#endif
