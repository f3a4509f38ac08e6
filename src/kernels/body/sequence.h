/* A narrow recurrent layer's loop over time, on the panels of panels.h.
 *
 * A step of such a layer is one chain of dependent operations, and waits on latency. So the state
 * stays in whole vectors, with zeros past its width, and no call or partial store lies on that
 * chain. The arithmetic is that of quantize_rows.h, tiles.h and gates.h, bit for bit. */
#ifndef G8_KERNELS_BODY_SEQUENCE_H
#define G8_KERNELS_BODY_SEQUENCE_H

#include "kernels/body/columns.h"

enum {
    STATE_VECTORS = (G8_SEQUENCE_WIDTH + G8_ROW_UNIT - 1) / G8_ROW_UNIT * 4,
    SEQUENCE_PANELS = 4 * G8_SEQUENCE_WIDTH / G8_PANEL,
    PANELS_AT_ONCE = G8_LANES == 4   ? 2
                     : G8_LANES == 8 ? 3
                                     : 4,
};

typedef struct sequence {
    vf hidden[STATE_VECTORS], cell[STATE_VECTORS];
    vf balance[STATE_VECTORS];
    vi lanes[STATE_VECTORS]; /* all bits set within the width */
    vq quads[G8_SEQUENCE_WIDTH / 4];
    vf sums[SEQUENCE_PANELS * G8_PANEL_VECTORS + 1]; /* of the hidden product */
    panel panels[SEQUENCE_PANELS];
} sequence;

/* What the hidden product needs of the quantized state, beside its quads. */
typedef struct state_scales {
    vf scale;
    vi offset, start;
} state_scales;

G8_INLINE size_t lanes_at(size_t width, size_t v) {
    return v * G8_LANES < width ? g8_min(width - v * G8_LANES, G8_LANES) : 0;
}

G8_INLINE vf balanced_state(const g8_sequence_job *job, const sequence *s, size_t v) {
    return job->balance ? vf_mul(s->hidden[v], s->balance[v]) : s->hidden[v];
}

G8_INLINE state_scales quantize_state(const g8_sequence_job *job, sequence *s, size_t vectors) {
    lane_extremes found = no_extremes();
    for (size_t v = 0; v < vectors; v++) {
        const vi bits = vf_bits(balanced_state(job, s, v));
        found = widened(found, bits, bits);
    }
    int32_t extremes[2];
    row_scales scales;
    reduce_extremes(found, extremes);
    compute_scales(vf_from_bits(vi_set(extremes[0])), vf_from_bits(vi_set(extremes[1])),
                   job->quantizer, 8, 0, &scales);
    /* A static scale need not wait for the extremes, which only say whether there is a NaN. */
    const bool is_static = job->quantizer.scale != 0.0f;
    vf inverse = vf_load(scales.inverse);
    vi zero_point = vi_load(scales.zero_point);
    if (is_static) {
        inverse = vf_set(1.0f / job->quantizer.scale);
        zero_point = vi_set(job->quantizer.zero_point);
    }
    const bool is_coarse = !is_static && scales.inverse[0] <= G8_COARSE_INVERSE;
    _Alignas(vi) uint8_t bytes[STATE_VECTORS * G8_LANES];
    for (size_t first = 0; first < vectors; first += 4) {
        vi steps[4];
        G8_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const vf x = balanced_state(job, s, first + i);
            steps[i] = vi_add(is_coarse ? to_steps(x, inverse, 0.0f) : to_steps(x, inverse, 256.0f),
                              zero_point);
        }
        vi_store_bytes(bytes + first * G8_LANES, steps, G8_BYTE_FLIP);
    }
    const size_t quads = quads_in(job->matrix.inputs);
    for (size_t quad = 0; quad < quads; quad++)
        s->quads[quad] = vq_from(vi_load_quad(bytes + 4 * quad));
    return (state_scales){vf_load(scales.scale), vi_sub(vi_set(-G8_BYTE_FLIP), zero_point),
                          columns_start(s->quads, quads)};
}

G8_INLINE void multiply_state(const g8_matrix *matrix, sequence *s, state_scales scales,
                              size_t first, size_t panels) {
    const size_t count = panels * G8_PANEL_VECTORS;
    vi sums[PANELS_AT_ONCE * G8_PANEL_VECTORS];
    panel from[PANELS_AT_ONCE];
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        from[i / G8_PANEL_VECTORS] = s->panels[first + i / G8_PANEL_VECTORS];
        sums[i] = vi_mul(scales.offset, vi_load(from[i / G8_PANEL_VECTORS].sums +
                                                i % G8_PANEL_VECTORS * G8_LANES));
    }
    size_t quad = 0;
    do {
        const vq activations = s->quads[quad];
        G8_UNROLL
        for (size_t i = 0; i < count; i++)
            sums[i] = vi_dot(sums[i], activations,
                             vi_load(line_at(from[i / G8_PANEL_VECTORS], quad,
                                             i % G8_PANEL_VECTORS * G8_LANES)));
    } while (++quad < quads_in(matrix->inputs));
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const size_t at = first * G8_PANEL + i * G8_LANES;
        const vf scaled = vf_mul(vf_from_int(vi_add(sums[i], scales.start)), scales.scale);
        s->sums[at / G8_LANES] =
            vf_add(vf_mul(scaled, vf_load(matrix->scale + at)), vf_load(matrix->bias + at));
    }
}

/* One step's sums. Lanes past a gate's width hold the next gate's, and their results are dropped.
 */
typedef struct step_sums {
    const float *input, *hidden;
    size_t width;
} step_sums;

G8_INLINE vf input_sum(step_sums sums, size_t gate, size_t v) {
    return vf_load(sums.input + gate * sums.width + v * G8_LANES);
}

G8_INLINE vf hidden_sum(step_sums sums, size_t gate, size_t v) {
    return vf_load(sums.hidden + gate * sums.width + v * G8_LANES);
}

G8_INLINE vf as_state(const sequence *s, size_t v, vf x) {
    return vf_from_bits(vi_and(vf_bits(vf_flush(x)), s->lanes[v]));
}

/* Each of these advances `n` vectors of units from `v` on. */
G8_INLINE void advance_lstm(sequence *s, step_sums sums, size_t v, size_t n) {
    vf gates[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < 3 * n; i++)
        gates[i] = vf_add(input_sum(sums, i / n, v + i % n), hidden_sum(sums, i / n, v + i % n));
    vf_fast_gates(gates, 3 * n, 2 * n);
    G8_UNROLL
    for (size_t i = 0; i < n; i++) {
        const vf kept = vf_mul(gates[n + i], s->cell[v + i]);
        s->cell[v + i] = as_state(s, v + i, vf_add(kept, vf_mul(gates[i], gates[2 * n + i])));
        gates[i] = vf_add(input_sum(sums, 3, v + i), hidden_sum(sums, 3, v + i));
        gates[n + i] = s->cell[v + i];
    }
    vf_fast_gates(gates, 2 * n, n);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        s->hidden[v + i] = as_state(s, v + i, vf_mul(gates[i], gates[n + i]));
}

G8_INLINE void advance_gru(sequence *s, step_sums sums, size_t v, size_t n) {
    vf gates[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < 2 * n; i++)
        gates[i] = vf_add(input_sum(sums, i / n, v + i % n), hidden_sum(sums, i / n, v + i % n));
    vf_fast_gates(gates, 2 * n, 2 * n);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        gates[i] = vf_add(input_sum(sums, 2, v + i), vf_mul(gates[i], hidden_sum(sums, 2, v + i)));
    vf_fast_gates(gates, n, 0);
    G8_UNROLL
    for (size_t i = 0; i < n; i++) {
        const vf update = gates[n + i];
        s->hidden[v + i] = as_state(s, v + i,
                                    vf_add(vf_mul(vf_sub(vf_set(1.0f), update), gates[i]),
                                           vf_mul(update, s->hidden[v + i])));
    }
}

G8_INLINE void advance_state(sequence *s, step_sums sums, size_t vectors, bool has_cell) {
    size_t v = 0;
    for (; has_cell && v + 2 <= vectors; v += 2)
        advance_lstm(s, sums, v, 2);
    for (; !has_cell && v + 2 <= vectors; v += 2)
        advance_gru(s, sums, v, 2);
    if (v < vectors && has_cell)
        advance_lstm(s, sums, v, 1);
    else if (v < vectors)
        advance_gru(s, sums, v, 1);
}

G8_INLINE void start_sequence(const g8_sequence_job *job, sequence *s) {
    const size_t width = job->matrix.inputs, panels = panels_in(&job->matrix);
    for (size_t v = 0; v < STATE_VECTORS; v++) {
        const size_t lanes = lanes_at(width, v), at = lanes ? v * G8_LANES : 0;
        s->hidden[v] = vf_load_part(job->hidden + at, lanes);
        s->cell[v] = vf_load_part((job->cell ? job->cell : job->hidden) + at, lanes);
        s->balance[v] = vf_load_part((job->balance ? job->balance : job->hidden) + at, lanes);
        s->lanes[v] = vi_set(0);
        memset(&s->lanes[v], 0xff, lanes * sizeof(int32_t));
    }
    for (size_t i = 0; i < panels; i++)
        s->panels[i] = panel_at(&job->matrix, i);
    s->sums[panels * G8_PANEL_VECTORS] = vf_set(0.0f);
}

G8_INLINE void store_state(const vf *state, size_t width, float *to) {
    size_t v = 0;
    for (; (v + 1) * G8_LANES <= width; v++)
        vf_store(to + v * G8_LANES, state[v]);
    if (v * G8_LANES < width)
        vf_store_part(to + v * G8_LANES, state[v], width - v * G8_LANES);
}

static inline void run_sequence(const g8_sequence_job *shared) {
    const g8_sequence_job job = *shared;
    const size_t width = job.matrix.inputs, outputs = job.matrix.outputs;
    const size_t vectors = g8_divide_up(width, G8_LANES), panels = panels_in(&job.matrix);
    sequence s;
    float padded[4 * G8_SEQUENCE_WIDTH + G8_LANES];
    start_sequence(&job, &s);
    for (size_t step = 0; step < job.steps; step++) {
        step_sums sums = {job.input_sums + step * outputs, (const float *)s.sums, width};
        if ((job.steps - step - 1) * outputs <
            vectors * G8_LANES - width) { /* it would read past the end */
            memset(padded + outputs, 0, G8_LANES * sizeof(float));
            sums.input = memcpy(padded, sums.input, outputs * sizeof(float));
        }
        const state_scales scales = quantize_state(&job, &s, vectors);
        size_t first = 0;
        for (; first + PANELS_AT_ONCE <= panels; first += PANELS_AT_ONCE)
            multiply_state(&job.matrix, &s, scales, first, PANELS_AT_ONCE);
        for (; PANELS_AT_ONCE > 2 && first + 2 <= panels; first += 2)
            multiply_state(&job.matrix, &s, scales, first, 2);
        if (first < panels)
            multiply_state(&job.matrix, &s, scales, first, 1);
        advance_state(&s, sums, vectors, job.cell != NULL);
        if (job.y)
            store_state(s.hidden, width, job.y + (ptrdiff_t)step * job.y_step);
    }
    store_state(s.hidden, width, job.hidden);
    if (job.cell)
        store_state(s.cell, width, job.cell);
}

#endif
