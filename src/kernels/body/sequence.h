/* A narrow recurrent layer's loop over time, on the panels of panels.h.
 *
 * A step of such a layer is one chain of dependent operations, and waits on latency. So the weights
 * are first laid out with each gate in whole vectors, and a unit's sums stay in registers until
 * they are its new state. Flushing and the test for NaN lie beside the chain, behind a branch that
 * is seldom taken. The arithmetic is that of quantize_rows.h, tiles.h and gates.h, bit for bit. */
#ifndef G8_KERNELS_BODY_SEQUENCE_H
#define G8_KERNELS_BODY_SEQUENCE_H

#include "kernels/body/columns.h"

enum {
    STATE_VECTORS = G8_SEQUENCE_WIDTH / G8_LANES,
    STATE_UNITS = (STATE_VECTORS + 3) / 4, /* of G8_ROW_UNIT bytes */
    STATE_QUADS = G8_SEQUENCE_WIDTH / 4,
    MOST_TOGETHER = 3, /* vectors of the state that pass each stage together */
    LEAST_TOGETHER = G8_LANES == 16 ? 1 : 2,
};

/* 32 bits for each output, by gate. The lanes past the layer's width are zeros. */
typedef struct gate_line {
    vi gates[4][STATE_VECTORS];
} gate_line;

enum { SCALE_LINE, BIAS_LINE, SUM_LINE, FIRST_QUAD_LINE };

typedef struct sequence {
    gate_line lines[FIRST_QUAD_LINE + STATE_QUADS];
    vf hidden[STATE_VECTORS], cell[STATE_VECTORS];
    vf balance[STATE_VECTORS];
    vi lanes[STATE_VECTORS];          /* all bits set within the width */
    vf balanced[4 * STATE_UNITS];     /* the hidden state as its product takes it */
    vq quads[STATE_UNITS];            /* that, quantized, in the order of vi_pack_bytes */
    uint8_t quad_places[STATE_QUADS]; /* in `quads`, in 32-bit words */
    size_t vectors;                   /* of the state, at least LEAST_TOGETHER */
} sequence;

/* What a step learns of the balanced state as it makes it. */
typedef struct state_range {
    lane_extremes extremes;
    vi unusual; /* more than a sign bit in a lane that needs flushing, or is not finite */
} state_range;

/* What the hidden product needs of the quantized state, beside its quads. */
typedef struct state_scales {
    vf scale;
    vi offset, start;
} state_scales;

/* Flushes the balanced state and finds its extremes anew. Returns NaN if it is not finite, or 0. */
G8_INLINE vf settle_state(const g8_sequence_job *job, sequence *s, lane_extremes *extremes) {
    *extremes = no_extremes();
    for (size_t v = 0; v < s->vectors; v++) {
        const vf x = s->hidden[v];
        s->balanced[v] = vf_flush(job->balance ? vf_mul(x, s->balance[v]) : x);
        *extremes = widened(*extremes, vf_bits(s->balanced[v]), vf_bits(s->balanced[v]));
    }
    const vi sizes = vi_max(extremes->high, vi_xor(extremes->low, vi_set(INT32_MIN)));
    const vf largest = vf_from_bits(vi_spread_largest(sizes));
    return vf_sub(largest, largest);
}

G8_INLINE void round_state(sequence *s, vf inverse, vi zero_point, bool clamps) {
    for (size_t unit = 0; unit < STATE_UNITS && (!unit || 4 * unit < s->vectors); unit++) {
        vi steps[4];
        G8_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const vf scaled = vf_mul(s->balanced[4 * unit + i % STATE_VECTORS], inverse);
            steps[i] = vf_to_int(clamps ? vf_clamp(scaled, -256.0f, 256.0f) : scaled);
        }
        s->quads[unit] = vq_from(vi_pack_bytes(steps, zero_point, G8_BYTE_FLIP));
    }
}

/* What vi_dot falls short by, over the whole state. */
G8_INLINE vi state_start(const sequence *s, size_t quads) {
    vi start = vi_set(0);
#ifdef G8_RECODES_ROWS
    vi parts[STATE_UNITS * sizeof(vq) / sizeof(vi)];
    for (size_t unit = 0; 4 * unit < s->vectors; unit++)
        parts[unit * sizeof(vq) / sizeof(vi)] = columns_start(&s->quads[unit], 1);
    for (size_t quad = 0; quad < quads; quad++)
        start = vi_add(start, vi_load_quad((const int32_t *)parts + s->quad_places[quad]));
#else
    (void)s, (void)quads;
#endif
    return start;
}

G8_INLINE state_scales quantize_state(const g8_sequence_job *job, sequence *s, state_range range,
                                      vf static_inverse) {
    vf zero_or_nan = vf_set(0.0f), scale = vf_set(job->quantizer.scale);
    vi zero_point = vi_set(job->quantizer.zero_point);
    if (__builtin_expect(vi_largest(vi_and(range.unusual, vi_set(INT32_MAX))) != 0, 0))
        zero_or_nan = settle_state(job, s, &range.extremes);
    if (job->quantizer.scale == 0.0f) {
        const vf high = vf_from_bits(vi_spread_largest(range.extremes.high));
        const vf low =
            vf_from_bits(vi_spread_largest(vi_xor(range.extremes.low, vi_set(INT32_MIN))));
        scale = scale_of_range(high, low);
        const vf inverse = vf_div(vf_set(1.0f), scale);
        zero_point = vi_sub(vf_to_int(vf_mul(low, inverse)), vi_set(128));
        round_state(s, inverse, zero_point, false);
    } else {
        round_state(s, static_inverse, zero_point, true);
    }
    return (state_scales){vf_add(scale, zero_or_nan), vi_sub(vi_set(-G8_BYTE_FLIP), zero_point),
                          state_start(s, quads_in(job->matrix.inputs))};
}

/* One quad of the state, in every lane. A vq is one or more vectors, made lane by lane. */
G8_INLINE vq state_quad(const sequence *s, size_t quad) {
    enum { PARTS = sizeof(vq) / (G8_LANES * sizeof(int32_t)) };
    const int32_t *from = (const int32_t *)s->quads + s->quad_places[quad];
    union {
        vi parts[PARTS];
        vq whole;
    } spread;
    G8_UNROLL
    for (size_t i = 0; i < PARTS; i++)
        spread.parts[i] = vi_load_quad(from + i * G8_LANES);
    return spread.whole;
}

/* `count` vectors of the state from `first` on, of a cell with so many gates. */
typedef struct state_part {
    size_t first, count, gates;
} state_part;

/* Of the part's vector `i % count`, in gate `i / count`. */
G8_INLINE vi line_entry(const sequence *s, size_t line, state_part part, size_t i) {
    return (s->lines[line].gates[i / part.count] + part.first)[i % part.count];
}

G8_INLINE void multiply_state(const sequence *s, size_t quads, state_scales scales, state_part part,
                              vf *results) {
    const size_t all = part.gates * part.count;
    vi sums[4 * MOST_TOGETHER];
    G8_UNROLL
    for (size_t i = 0; i < all; i++)
        sums[i] = vi_mul(scales.offset, line_entry(s, SUM_LINE, part, i));
    size_t quad = 0;
    do {
        const vq activations = state_quad(s, quad);
        G8_UNROLL
        for (size_t i = 0; i < all; i++)
            sums[i] = vi_dot(sums[i], activations, line_entry(s, FIRST_QUAD_LINE + quad, part, i));
    } while (++quad < quads);
    G8_UNROLL
    for (size_t i = 0; i < all; i++) {
        const vf scaled = vf_mul(vf_from_int(vi_add(sums[i], scales.start)), scales.scale);
        results[i] = vf_add(vf_mul(scaled, vf_from_bits(line_entry(s, SCALE_LINE, part, i))),
                            vf_from_bits(line_entry(s, BIAS_LINE, part, i)));
    }
}

/* Past the width, the first two gates read the next gate's sums, which do no harm. The others read
 * zeros, so the state stays 0 there. */
G8_INLINE vf input_sum(const sequence *s, const float *input_sums, size_t width, size_t gate,
                       size_t v) {
    const vf given = vf_load(input_sums + gate * width + v * G8_LANES);
    return gate < 2 ? given : vf_from_bits(vi_and(vf_bits(given), s->lanes[v]));
}

/* Adds the input's sums to one gate's, and applies its function. */
G8_INLINE void open_gate(const sequence *s, const float *input_sums, size_t width, state_part part,
                         size_t gate, vf *sums) {
    G8_UNROLL
    for (size_t i = 0; i < part.count; i++)
        sums[i] = vf_add(input_sum(s, input_sums, width, gate, part.first + i), sums[i]);
    vf_fast_gates(sums, part.count, gate == 2 ? 0 : part.count);
}

G8_INLINE void set_hidden(const g8_sequence_job *job, sequence *s, size_t v, vf x,
                          state_range *range) {
    vf flushed = s->hidden[v] = vf_flush(x);
    if (job->balance) {
        x = vf_mul(x, s->balance[v]);
        flushed = vf_flush(vf_mul(flushed, s->balance[v]));
    }
    s->balanced[v] = x;
    range->extremes = widened(range->extremes, vf_bits(x), vf_bits(x));
    range->unusual = vi_or(range->unusual, vf_bits(vf_sub(x, flushed)));
}

/* A step is two halves, each about one gate long. What the first leaves for the second, by vector:
 * an LSTM's cell and output gate, or a GRU's candidate sum and update gate. */
typedef struct half_step {
    vf sums[STATE_VECTORS], gates[STATE_VECTORS];
} half_step;

G8_INLINE void begin_lstm(const g8_sequence_job *job, sequence *s, const float *input_sums,
                          state_part part, vf *sums, half_step *half) {
    const size_t n = part.count, width = job->matrix.inputs;
    vf *input = sums, *forget = sums + n, *candidate = sums + 2 * n, *output = sums + 3 * n;
    open_gate(s, input_sums, width, part, 0, input);
    open_gate(s, input_sums, width, part, 2, candidate);
    open_gate(s, input_sums, width, part, 1, forget);
    G8_UNROLL
    for (size_t i = 0, v = part.first; i < n; i++, v++) {
        /* A cell that flushing would change gives a hidden state that is flushed. */
        half->sums[v] = vf_add(vf_mul(forget[i], s->cell[v]), vf_mul(input[i], candidate[i]));
        s->cell[v] = vf_flush(half->sums[v]);
    }
    open_gate(s, input_sums, width, part, 3, output);
    G8_UNROLL
    for (size_t i = 0; i < n; i++)
        half->gates[part.first + i] = output[i];
}

G8_INLINE void begin_gru(const g8_sequence_job *job, const sequence *s, const float *input_sums,
                         state_part part, vf *sums, half_step *half) {
    const size_t n = part.count, width = job->matrix.inputs;
    vf *reset = sums, *update = sums + n, *candidate = sums + 2 * n;
    open_gate(s, input_sums, width, part, 0, reset);
    open_gate(s, input_sums, width, part, 1, update);
    G8_UNROLL
    for (size_t i = 0, v = part.first; i < n; i++, v++) {
        half->sums[v] =
            vf_add(input_sum(s, input_sums, width, 2, v), vf_mul(reset[i], candidate[i]));
        half->gates[v] = update[i];
    }
}

G8_INLINE void begin_part(const g8_sequence_job *job, sequence *s, const float *input_sums,
                          state_scales scales, size_t first, size_t count, half_step *half) {
    const size_t quads = quads_in(job->matrix.inputs);
    vf sums[4 * MOST_TOGETHER];
    if (job->cell) {
        multiply_state(s, quads, scales, (state_part){first, count, 4}, sums);
        begin_lstm(job, s, input_sums, (state_part){first, count, 4}, sums, half);
    } else {
        multiply_state(s, quads, scales, (state_part){first, count, 3}, sums);
        begin_gru(job, s, input_sums, (state_part){first, count, 3}, sums, half);
    }
}

G8_INLINE void finish_part(const g8_sequence_job *job, sequence *s, const half_step *half,
                           size_t first, size_t count, state_range *range) {
    vf tanhs[MOST_TOGETHER];
    G8_UNROLL
    for (size_t i = 0; i < count; i++)
        tanhs[i] = half->sums[first + i];
    vf_fast_gates(tanhs, count, 0);
    G8_UNROLL
    for (size_t i = 0, v = first; i < count; i++, v++) {
        const vf gate = half->gates[v];
        const vf hidden = job->cell ? vf_mul(gate, tanhs[i])
                                    : vf_add(vf_mul(vf_sub(vf_set(1.0f), gate), tanhs[i]),
                                             vf_mul(gate, s->hidden[v]));
        set_hidden(job, s, v, hidden, range);
    }
}

G8_INLINE state_range advance_whole(const g8_sequence_job *job, sequence *s,
                                    const float *input_sums, state_scales scales, size_t count) {
    state_range range = {no_extremes(), vi_set(0)};
    half_step half;
    begin_part(job, s, input_sums, scales, 0, count, &half);
    finish_part(job, s, &half, 0, count, &range);
    return range;
}

/* Three vectors, or two so that none is left alone. */
G8_INLINE size_t next_part(size_t left) {
    return left == 2 || left == 4 ? 2 : 3;
}

/* A state that takes several parts goes through each half as a whole, so that they overlap. */
G8_INLINE state_range advance_in_parts(const g8_sequence_job *job, sequence *s,
                                       const float *input_sums, state_scales scales) {
    state_range range = {no_extremes(), vi_set(0)};
    half_step half;
    for (size_t first = 0; first < s->vectors; first += next_part(s->vectors - first))
        if (next_part(s->vectors - first) == 2)
            begin_part(job, s, input_sums, scales, first, 2, &half);
        else
            begin_part(job, s, input_sums, scales, first, 3, &half);
    for (size_t first = 0; first < s->vectors; first += next_part(s->vectors - first))
        if (next_part(s->vectors - first) == 2)
            finish_part(job, s, &half, first, 2, &range);
        else
            finish_part(job, s, &half, first, 3, &range);
    return range;
}

G8_INLINE state_range advance_state(const g8_sequence_job *job, sequence *s,
                                    const float *input_sums, state_scales scales) {
    if (LEAST_TOGETHER == 1 && s->vectors == 1)
        return advance_whole(job, s, input_sums, scales, 1);
    if (G8_LANES > 4 && s->vectors == 2)
        return advance_whole(job, s, input_sums, scales, 2);
    if (G8_LANES > 4 && (STATE_VECTORS == 3 || s->vectors == 3))
        return advance_whole(job, s, input_sums, scales, 3);
    return advance_in_parts(job, s, input_sums, scales);
}

/* Copies each line as it lies in the panels, and then moves its gates apart, the last one first. */
G8_INLINE void lay_out_gates(const g8_matrix *matrix, sequence *s) {
    const size_t width = matrix->inputs, lines = FIRST_QUAD_LINE + quads_in(width);
    for (size_t index = 0; index < panels_in(matrix); index++) {
        const panel from = panel_at(matrix, index);
        memcpy((char *)&s->lines[SCALE_LINE] + index * LINE, matrix->scale + index * G8_PANEL,
               LINE);
        memcpy((char *)&s->lines[BIAS_LINE] + index * LINE, matrix->bias + index * G8_PANEL, LINE);
        for (size_t line = SUM_LINE; line < lines; line++)
            memcpy((char *)&s->lines[line] + index * LINE,
                   (const char *)from.sums + (line - SUM_LINE) * from.step, LINE);
    }
    for (size_t gate = matrix->outputs / width; gate-- > 0;)
        for (size_t v = s->vectors; v-- > 0;)
            for (gate_line *line = s->lines; line < s->lines + lines; line++)
                line->gates[gate][v] = vi_and(
                    s->lanes[v], vi_load((const int32_t *)line + gate * width + v * G8_LANES));
}

G8_INLINE void start_sequence(const g8_sequence_job *job, sequence *s) {
    const size_t width = job->matrix.inputs;
    s->vectors = g8_max(g8_divide_up(width, G8_LANES), LEAST_TOGETHER);
    for (size_t v = 0; v < s->vectors; v++) {
        const size_t at = g8_min(v * G8_LANES, width), lanes = g8_min(width - at, G8_LANES);
        s->hidden[v] = vf_load_part(job->hidden + at, lanes);
        s->cell[v] = vf_load_part((job->cell ? job->cell : job->hidden) + at, lanes);
        s->balance[v] = vf_load_part((job->balance ? job->balance : job->hidden) + at, lanes);
        int32_t within[G8_LANES];
        for (size_t lane = 0; lane < G8_LANES; lane++)
            within[lane] = lane < lanes ? -1 : 0;
        s->lanes[v] = vi_load(within);
    }
    for (size_t v = s->vectors; v < G8_COUNT(s->balanced); v++)
        s->balanced[v] = vf_set(0.0f);
    for (size_t quad = 0; quad < quads_in(width); quad++) {
        const size_t v = 4 * quad / G8_LANES, lane = 4 * quad % G8_LANES;
        s->quad_places[quad] = (uint8_t)(v / 4 * sizeof(vq) / sizeof(int32_t) + lane + v % 4);
    }
    lay_out_gates(&job->matrix, s);
}

/* In one loop, since compilers turn a plain copy into a call, which takes every register. */
G8_INLINE void store_state(const vf *state, size_t width, float *to) {
    for (size_t at = 0; at < width; at += G8_LANES)
        vf_store_some(to + at, state[at / G8_LANES], g8_min(width - at, G8_LANES));
}

static inline void run_sequence(const g8_sequence_job *shared) {
    const g8_sequence_job job = *shared;
    const size_t width = job.matrix.inputs, outputs = job.matrix.outputs;
    sequence s;
    start_sequence(&job, &s);
    const size_t spare = s.vectors * G8_LANES - width; /* what a step reads past its sums */
    const vf static_inverse =
        vf_set(job.quantizer.scale == 0.0f ? 0.0f : 1.0f / job.quantizer.scale);
    /* The last steps take their sums from a copy that has room for that. */
    const size_t in_place = job.steps - g8_min(job.steps, g8_divide_up(spare, outputs));
    float padded[4 * (G8_SEQUENCE_WIDTH + G8_LANES)];
    const size_t copied = (job.steps - in_place) * outputs;
    memcpy(padded, job.input_sums + in_place * outputs, copied * sizeof(float));
    memset(padded + copied, 0, spare * sizeof(float));
    state_range range = {no_extremes(), vi_set(1)}; /* so that the first step settles the state */
    const float *input_sums = job.input_sums;
    for (size_t step = 0; step < job.steps; step++, input_sums += outputs) {
        input_sums = step == in_place ? padded : input_sums;
        const state_scales scales = quantize_state(&job, &s, range, static_inverse);
        range = advance_state(&job, &s, input_sums, scales);
        if (job.y)
            store_state(s.hidden, width, job.y + (ptrdiff_t)step * job.y_step);
    }
    store_state(s.hidden, width, job.hidden);
    if (job.cell)
        store_state(s.cell, width, job.cell);
}

#endif
