/* A shallow product with one row of activations to each lane, on the panels of panels.h. It needs
 * no reduction across lanes and no partial vector, which are most of what a small layer costs by
 * rows. */
#ifndef G8_KERNELS_BODY_COLUMNS_H
#define G8_KERNELS_BODY_COLUMNS_H

#include "kernels/body/panels.h"
#include "kernels/body/quantize.h"

enum { COLUMN_TILE = 8 };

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
    settle_scales(vf_from_bits(high), vf_from_bits(vi_xor(low, sign)), job->quantizer, 8, 0,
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

static inline void multiply_columns(const g8_columns *shared) {
    const g8_columns job = *shared;
    const size_t count = quads_in(job.matrix.inputs);
    for (size_t lane = 0; lane < job.count; lane += G8_LANES) {
        vf values[G8_COLUMN_DEPTH];
        vq quads[G8_COLUMN_DEPTH / 4];
        row_scales scales;
        scale_columns(&job, job.in + lane, values, &scales);
        quantize_columns(values, count, &scales, quads);
        const vf scale = vf_load(scales.scale);
        const vi offset = vi_sub(vi_set(-G8_BYTE_FLIP), vi_load(scales.zero_point));
        vi start = vi_set(0); /* makes up for what vi_dot may add whatever the weights */
        for (size_t quad = 0; quad < count; quad++)
            start = vi_sub(start, vi_dot(vi_set(0), quads[quad], vi_set(0)));
        float *out = job.out + lane;
        for (size_t first = 0; first < job.matrix.outputs; first += COLUMN_TILE) {
            const panel from = panel_at(&job.matrix, first / G8_PANEL);
            const size_t at = first % G8_PANEL;
            vi sums[COLUMN_TILE];
            G8_UNROLL
            for (size_t i = 0; i < COLUMN_TILE; i++)
                sums[i] = vi_add(start, vi_mul(offset, vi_set(from.sums[at + i])));
            for (size_t quad = 0; quad < count; quad++) {
                G8_UNROLL
                for (size_t i = 0; i < COLUMN_TILE; i++)
                    sums[i] =
                        vi_dot(sums[i], quads[quad], vi_load_quad(line_at(from, quad, at + i)));
            }
            G8_UNROLL
            for (size_t i = 0; i < COLUMN_TILE; i++, out += job.count) {
                const vf scaled = vf_mul(vf_from_int(sums[i]), scale);
                const vf weighted = vf_mul(scaled, vf_set(job.matrix.scale[first + i]));
                vf_store(out, vf_add(weighted, vf_set(job.matrix.bias[first + i])));
            }
        }
    }
}

/* The entries of g8_kernels that panels fill, unless a set packs more. */
#define G8_PANEL_KERNELS                                                                           \
    .packed_size = panels_size, .pack = pack_panels, .workspace_size = no_workspace,               \
    .multiply_columns = multiply_columns

#endif
