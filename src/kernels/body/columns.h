/* A shallow product with one row of activations to each lane, on the panels of panels.h. It needs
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

G8_INLINE void scale_columns(const g8_columns *job, const float *in, vf *values,
                             row_scales *scales) {
    const vi sign = vi_set(INT32_MIN);
    vi high = vi_set(0), low = sign;
    for (size_t i = 0; i < job->matrix.inputs; i++) {
        values[i] = vf_flush(vf_load(in + i * job->count));
        if (job->balance)
            values[i] = vf_flush(vf_mul(values[i], vf_set(job->balance[i])));
        high = vi_max(high, vf_bits(values[i]));
        low = vi_max_unsigned(low, vf_bits(values[i]));
    }
    for (size_t i = job->matrix.inputs; i % 4; i++)
        values[i] = vf_set(0.0f);
    compute_scales(vf_from_bits(high), vf_from_bits(vi_xor(low, sign)), job->quantizer, 8, 0,
                   scales);
}

G8_INLINE void quantize_columns(const vf *values, size_t count, const row_scales *scales,
                                vq *quads) {
    const vf inverse = vf_load(scales->inverse);
    const vi lift = vi_add(vi_load(scales->zero_point), vi_set(128)); /* to [0, 255] */
    const vf least = vf_from_int(vi_sub(vi_set(0), lift)), most = vf_add(least, vf_set(255.0f));
    const vi lifts = vi_mul(lift, vi_set(0x01010101));
    for (size_t quad = 0; quad < count; quad++) {
        vi bytes = lifts;
        G8_UNROLL
        for (int i = 0; i < 4; i++) {
            const vf steps = vf_min(most, vf_max(least, vf_mul(*values++, inverse)));
            bytes = vi_add(bytes, vi_shift_left(vf_to_int(steps), 8 * i));
        }
        quads[quad] = vq_from(G8_BYTE_FLIP ? bytes : vi_xor(bytes, vi_set(-0x7f7f7f80)));
    }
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

/* The outputs from `first` on, which lie in the panel `from`. */
G8_INLINE void column_tile(const g8_columns *job, const lane_rows *rows, const vi *starts,
                           size_t vectors, panel from, size_t first, float *out) {
    const size_t at = first % G8_PANEL;
    vi sums[2 * COLUMN_TILE];
    G8_UNROLL
    for (size_t i = 0; i < vectors * COLUMN_TILE; i++)
        sums[i] = vi_add(starts[i % vectors],
                         vi_mul(rows[i % vectors].offset, vi_set(from.sums[at + i / vectors])));
    size_t quad = 0;
    do {
        G8_UNROLL
        for (size_t i = 0; i < vectors * COLUMN_TILE; i++)
            sums[i] = vi_dot(sums[i], rows[i % vectors].quads[quad],
                             vi_load_quad(line_at(from, quad, at + i / vectors)));
    } while (++quad < quads_in(job->matrix.inputs));
    G8_UNROLL
    for (size_t i = 0; i < COLUMN_TILE; i++) {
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

G8_INLINE void multiply_lanes(const g8_columns *job, size_t lane, size_t vectors) {
    const size_t count = quads_in(job->matrix.inputs);
    vf values[2][G8_COLUMN_DEPTH];
    row_scales scales[2];
    lane_rows rows[2];
    vi starts[2];
    for (size_t v = 0; v < vectors; v++)
        scale_columns(job, job->in + lane + v * G8_LANES, values[v], &scales[v]);
    for (size_t v = 0; v < vectors; v++) {
        quantize_columns(values[v], count, &scales[v], rows[v].quads);
        rows[v].scale = vf_load(scales[v].scale);
        rows[v].offset = vi_sub(vi_set(-G8_BYTE_FLIP), vi_load(scales[v].zero_point));
    }
    G8_UNROLL
    for (size_t v = 0; v < vectors; v++)
        starts[v] = columns_start(rows[v].quads, count);
    for (size_t index = 0; index < panels_in(&job->matrix); index++) {
        const panel from = panel_at(&job->matrix, index);
        const size_t end = g8_min((index + 1) * G8_PANEL, job->matrix.outputs);
        for (size_t first = index * G8_PANEL; first < end; first += COLUMN_TILE)
            column_tile(job, rows, starts, vectors, from, first, job->out + lane);
    }
}

static inline void multiply_columns(const g8_columns *shared) {
    const g8_columns job = *shared;
    size_t lane = 0;
    for (; lane + 2 * G8_LANES <= job.count; lane += 2 * G8_LANES)
        multiply_lanes(&job, lane, 2);
    if (lane < job.count)
        multiply_lanes(&job, lane, 1);
}

#endif
