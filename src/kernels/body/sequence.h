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
    SEQUENCE_PANELS = G8_SEQUENCE_WIDTH / G8_PANEL * 4,
    SPARE_VECTORS = 2, /* read past the last gate, at most */
    SUM_VECTORS = SEQUENCE_PANELS * G8_PANEL_VECTORS + SPARE_VECTORS,
    PANELS_AT_ONCE = G8_LANES == 4 ? 2 : 4,
};

/* In `sums` and `gates` one gate follows another with no gap, so a vector may span two. */
typedef struct sequence {
    vf hidden[STATE_VECTORS], cell[STATE_VECTORS];
    vf balance[STATE_VECTORS];
    vf balanced[STATE_VECTORS];  /* the hidden state as its product takes it */
    vi lanes[STATE_VECTORS];     /* all bits set within the width */
    vq quads[STATE_VECTORS / 4]; /* that, quantized: a quad to each lane */
    vf sums[SUM_VECTORS];        /* of the hidden product */
    vf gates[2 * STATE_VECTORS]; /* the first two, which are sigmoids in either cell */
    panel panels[SEQUENCE_PANELS];
} sequence;

/* What the hidden product needs of the quantized state, beside its quads. */
typedef struct state_scales {
    vf scale;
    vi offset, start;
} state_scales;

G8_INLINE vf within_width(const sequence *s, size_t v, vf x) {
    return vf_from_bits(vi_and(vf_bits(x), s->lanes[v]));
}

/* The extremes need not wait for the flush, since compute_scales flushes them. */
G8_INLINE void set_hidden(const g8_sequence_job *job, sequence *s, size_t v, vf x,
                          lane_extremes *found) {
    x = within_width(s, v, x);
    s->balanced[v] = s->hidden[v] = vf_flush(x);
    if (job->balance)
        x = s->balanced[v] = vf_flush(vf_mul(s->hidden[v], s->balance[v]));
    *found = widened(*found, vf_bits(x), vf_bits(x));
}

G8_INLINE state_scales quantize_state(const g8_sequence_job *job, sequence *s,
                                      lane_extremes found) {
    int32_t extremes[2];
    row_scales scales;
    reduce_extremes(found, extremes);
    compute_scales(vf_from_bits(vi_set(extremes[0])), vf_from_bits(vi_set(extremes[1])),
                   job->quantizer, 8, 0, &scales);
    /* A static scale need not wait for the extremes, which only say whether there is a NaN. */
    vf inverse = vf_load(scales.inverse);
    vi zero_point = vi_load(scales.zero_point);
    if (job->quantizer.scale != 0.0f) {
        inverse = vf_set(1.0f / job->quantizer.scale);
        zero_point = vi_set(job->quantizer.zero_point);
    }
    vi starts[STATE_VECTORS / 4];
    for (size_t unit = 0; unit * G8_ROW_UNIT < job->matrix.inputs; unit++) {
        vi steps[4];
        G8_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const vf scaled = vf_mul(s->balanced[4 * unit + i], inverse);
            steps[i] = vi_add(vf_to_int(vf_clamp(scaled, -256.0f, 256.0f)), zero_point);
        }
        _Alignas(vi) uint8_t bytes[sizeof(vi)];
        vi_store_bytes(bytes, steps, G8_BYTE_FLIP);
        s->quads[unit] = vq_from(vi_load(bytes));
        starts[unit] = columns_start(&s->quads[unit], 1);
    }
    vi start = vi_set(0);
#ifdef G8_RECODES_ROWS
    for (size_t quad = 0; quad < quads_in(job->matrix.inputs); quad++)
        start = vi_add(start, vi_load_quad((const int32_t *)starts + quad));
#else
    (void)starts;
#endif
    return (state_scales){vf_load(scales.scale), vi_sub(vi_set(-G8_BYTE_FLIP), zero_point), start};
}

/* One quad of the state, in every lane. A vq is one or more vectors, made lane by lane. */
G8_INLINE vq state_quad(const sequence *s, size_t quad) {
    enum { PARTS = sizeof(vq) / (G8_LANES * sizeof(int32_t)) };
    const int32_t *from = (const int32_t *)&s->quads[quad / G8_LANES] + quad % G8_LANES;
    union {
        vi parts[PARTS];
        vq whole;
    } spread;
    G8_UNROLL
    for (size_t i = 0; i < PARTS; i++)
        spread.parts[i] = vi_load_quad(from + i * G8_LANES);
    return spread.whole;
}

G8_INLINE void multiply_panels(const g8_matrix *matrix, sequence *s, state_scales scales,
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
        const vq activations = state_quad(s, quad);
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

/* How many of `left` items to take at once: up to `most`, and so that none is left alone. */
G8_INLINE size_t next_group(size_t left, size_t most) {
    return left == most + 1 && most > 2 ? most - 1 : g8_min(left, most);
}

G8_INLINE void multiply_state(const g8_matrix *matrix, sequence *s, state_scales scales) {
    for (size_t first = 0, n; first < panels_in(matrix); first += n) {
        n = next_group(panels_in(matrix) - first, PANELS_AT_ONCE);
        if (n == PANELS_AT_ONCE)
            multiply_panels(matrix, s, scales, first, PANELS_AT_ONCE);
        else if (n == 1)
            multiply_panels(matrix, s, scales, first, 1);
        else if (n == 2)
            multiply_panels(matrix, s, scales, first, 2);
        else
            multiply_panels(matrix, s, scales, first, PANELS_AT_ONCE - 1);
    }
}

/* Vector `v` of one gate. Lanes past its width hold the next gate's, and their results are dropped.
 */
G8_INLINE vf gate_vector(const void *gates, size_t width, size_t gate, size_t v) {
    return vf_load((const float *)gates + gate * width + v * G8_LANES);
}

G8_INLINE vf both_sums(const sequence *s, const float *input_sums, size_t width, size_t gate,
                       size_t v) {
    return vf_add(gate_vector(input_sums, width, gate, v), gate_vector(s->sums, width, gate, v));
}

/* Each of these takes `n` vectors from `v` on, which pass each stage together. */
G8_INLINE void open_gates(sequence *s, const float *input_sums, size_t v, size_t n) {
    vf gates[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        gates[i] = both_sums(s, input_sums, 0, 0, v + i);
    vf_fast_gates(gates, n, n);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        s->gates[v + i] = gates[i];
}

G8_INLINE void advance_lstm(const g8_sequence_job *job, sequence *s, const float *input_sums,
                            size_t v, size_t n, lane_extremes *found) {
    const size_t width = job->matrix.inputs;
    vf tanhs[MOST_GATES], outputs[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        tanhs[i] = both_sums(s, input_sums, width, 2, v + i);
    vf_fast_gates(tanhs, n, 0);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        outputs[i] = both_sums(s, input_sums, width, 3, v + i);
    vf_fast_gates(outputs, n, n);
    G8_UNROLL
    for (size_t i = 0; i < n; i++) {
        const vf kept = vf_mul(gate_vector(s->gates, width, 1, v + i), s->cell[v + i]);
        /* A cell that flushing would change gives a hidden state that is flushed. */
        tanhs[i] = vf_add(kept, vf_mul(s->gates[v + i], tanhs[i]));
        s->cell[v + i] = within_width(s, v + i, vf_flush(tanhs[i]));
    }
    vf_fast_gates(tanhs, n, 0);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        set_hidden(job, s, v + i, vf_mul(outputs[i], tanhs[i]), found);
}

G8_INLINE void advance_gru(const g8_sequence_job *job, sequence *s, const float *input_sums,
                           size_t v, size_t n, lane_extremes *found) {
    const size_t width = job->matrix.inputs;
    vf candidates[MOST_GATES];
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        candidates[i] = vf_add(gate_vector(input_sums, width, 2, v + i),
                               vf_mul(s->gates[v + i], gate_vector(s->sums, width, 2, v + i)));
    vf_fast_gates(candidates, n, 0);
    G8_UNROLL
    for (size_t i = 0; i < n; i++) {
        const vf update = gate_vector(s->gates, width, 1, v + i);
        const vf mixed = vf_add(vf_mul(vf_sub(vf_set(1.0f), update), candidates[i]),
                                vf_mul(update, s->hidden[v + i]));
        set_hidden(job, s, v + i, mixed, found);
    }
}

/* Returns the extremes of the new state. A single vector takes a spare one along. */
G8_INLINE lane_extremes advance_state(const g8_sequence_job *job, sequence *s,
                                      const float *input_sums) {
    const size_t gates = g8_divide_up(2 * job->matrix.inputs, G8_LANES);
    for (size_t v = 0, n; v < gates; v += n) {
        n = next_group(gates - v, 4);
        if (n == 4)
            open_gates(s, input_sums, v, 4);
        else if (n == 3)
            open_gates(s, input_sums, v, 3);
        else
            open_gates(s, input_sums, v, 2);
    }
    const size_t units = g8_divide_up(job->matrix.inputs, G8_LANES);
    lane_extremes found = no_extremes();
    for (size_t v = 0, n; v < units; v += n) {
        n = next_group(units - v, 3);
        if (job->cell && n == 3)
            advance_lstm(job, s, input_sums, v, 3, &found);
        else if (job->cell)
            advance_lstm(job, s, input_sums, v, 2, &found);
        else if (n == 3)
            advance_gru(job, s, input_sums, v, 3, &found);
        else
            advance_gru(job, s, input_sums, v, 2, &found);
    }
    return found;
}

/* Returns the extremes of the first state. */
G8_INLINE lane_extremes start_sequence(const g8_sequence_job *job, sequence *s) {
    const size_t width = job->matrix.inputs, panels = panels_in(&job->matrix);
    lane_extremes found = no_extremes();
    for (size_t v = 0; v < STATE_VECTORS; v++) {
        const size_t at = g8_min(v * G8_LANES, width), lanes = g8_min(width - at, G8_LANES);
        s->cell[v] = vf_load_part((job->cell ? job->cell : job->hidden) + at, lanes);
        s->balance[v] = vf_load_part((job->balance ? job->balance : job->hidden) + at, lanes);
        s->lanes[v] = vi_set(0);
        memset(&s->lanes[v], 0xff, lanes * sizeof(int32_t));
        set_hidden(job, s, v, vf_load_part(job->hidden + at, lanes), &found);
        s->gates[2 * v] = s->gates[2 * v + 1] = vf_set(0.0f);
    }
    for (size_t i = 0; i < panels; i++)
        s->panels[i] = panel_at(&job->matrix, i);
    for (size_t v = 0; v < SPARE_VECTORS; v++)
        s->sums[panels * G8_PANEL_VECTORS + v] = vf_set(0.0f);
    return found;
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
    const size_t spare = SPARE_VECTORS * G8_LANES;
    sequence s;
    float padded[SUM_VECTORS * G8_LANES];
    lane_extremes found = start_sequence(&job, &s);
    for (size_t step = 0; step < job.steps; step++) {
        const float *input_sums = job.input_sums + step * outputs;
        if ((job.steps - step - 1) * outputs < spare) { /* it may read past the end */
            memset(padded + outputs, 0, spare * sizeof(float));
            input_sums = memcpy(padded, input_sums, outputs * sizeof(float));
        }
        multiply_state(&job.matrix, &s, quantize_state(&job, &s, found));
        found = advance_state(&job, &s, input_sums);
        if (job.y)
            store_state(s.hidden, width, job.y + (ptrdiff_t)step * job.y_step);
    }
    store_state(s.hidden, width, job.hidden);
    if (job.cell)
        store_state(s.cell, width, job.cell);
}

#endif
