/* The gates of the recurrent layers. A step makes short passes over its rows, since one long chain
 * of dependent operations would leave most of the CPU waiting. */
#ifndef G8_KERNELS_BODY_GATES_H
#define G8_KERNELS_BODY_GATES_H

#include "kernels/body/math.h"
#include "kernels/kernels.h"

typedef enum gate_accuracy { PRECISE, FAST } gate_accuracy;

/* Neighbouring units of one row: `vectors` vectors of `lanes` units each. */
typedef struct gate_units {
    size_t row, at, lanes, vectors;
} gate_units;

enum { MOST_VECTORS = G8_REGISTERS >= 32 ? 2 : 1 };

typedef void gate_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy);

G8_INLINE void for_all_units(gate_pass *pass, const g8_cell_step *shared, gate_accuracy accuracy) {
    const g8_cell_step step = *shared;
    const size_t whole = step.width - step.width % G8_LANES;
    const size_t most = accuracy == FAST ? MOST_VECTORS : 1;
    for (size_t row = 0; row < step.rows; row++) {
        /* The tail goes first: a partial load stalls behind a store to the bytes that it skips. */
        if (whole < step.width)
            pass(&step, (gate_units){row, whole, step.width - whole, 1}, accuracy);
        size_t at = 0;
        for (; at + most * G8_LANES <= whole; at += most * G8_LANES)
            pass(&step, (gate_units){row, at, G8_LANES, most}, accuracy);
        if (most > 1 && at < whole)
            pass(&step, (gate_units){row, at, G8_LANES, 1}, accuracy);
    }
}

/* In place: the sigmoid of the first `sigmoids` gates, and the tanh of the next `tanhs`. Here and
 * below, a gate's vectors follow those of the gate before. */
G8_INLINE void activate(vf *gates, gate_units units, gate_accuracy accuracy, size_t sigmoids,
                        size_t tanhs) {
    const size_t count = (sigmoids + tanhs) * units.vectors;
    if (accuracy == FAST) {
        vf_fast_gates(gates, count, sigmoids * units.vectors);
        return;
    }
    G8_UNROLL
    for (size_t i = 0; i < count; i++)
        gates[i] = i < sigmoids * units.vectors ? vf_sigmoid(gates[i]) : vf_tanh(gates[i]);
}

/* Where a vector of one gate lies, in rows of `gates` gates. */
G8_INLINE size_t gate_at(const g8_cell_step *step, gate_units units, size_t vector, size_t gate,
                         size_t gates) {
    return (units.row * gates + gate) * step->width + units.at + vector * G8_LANES;
}

G8_INLINE size_t unit_at(const g8_cell_step *step, gate_units units, size_t vector) {
    return gate_at(step, units, vector, 0, 1);
}

G8_INLINE vf gate_sum(const g8_cell_step *step, gate_units units, size_t input_at,
                      size_t hidden_at) {
    return vf_add(vf_load_some(step->input_sums + input_at, units.lanes),
                  vf_load_some(step->hidden_sums + hidden_at, units.lanes));
}

G8_INLINE void lstm_cell_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    const size_t n = units.vectors;
    vf gates[3 * MOST_VECTORS];
    G8_UNROLL
    for (size_t i = 0; i < 3 * n; i++) {
        const size_t at = gate_at(step, units, i % n, i / n, 4);
        gates[i] = gate_sum(step, units, at, at);
    }
    activate(gates, units, accuracy, 2, 1);
    G8_UNROLL
    for (size_t v = 0; v < n; v++) {
        float *cell = step->cell + unit_at(step, units, v);
        const vf kept = vf_mul(gates[n + v], vf_load_some(cell, units.lanes));
        vf_store_some(cell, vf_flush(vf_add(kept, vf_mul(gates[v], gates[2 * n + v]))),
                      units.lanes);
    }
    if (!step->writes_tape)
        return;
    G8_UNROLL
    for (size_t i = 0; i < 3 * n; i++)
        vf_store_some(step->input_sums + gate_at(step, units, i % n, i / n, 4), gates[i],
                      units.lanes);
}

G8_INLINE void lstm_hidden_pass(const g8_cell_step *step, gate_units units,
                                gate_accuracy accuracy) {
    const size_t n = units.vectors;
    vf gates[2 * MOST_VECTORS]; /* the output gate, then the cell */
    G8_UNROLL
    for (size_t v = 0; v < n; v++) {
        const size_t at = gate_at(step, units, v, 3, 4);
        gates[v] = gate_sum(step, units, at, at);
        gates[n + v] = vf_load_some(step->cell + unit_at(step, units, v), units.lanes);
    }
    activate(gates, units, accuracy, 1, 1);
    G8_UNROLL
    for (size_t v = 0; v < n; v++) {
        const vf hidden = vf_flush(vf_mul(gates[v], gates[n + v]));
        vf_store_some(step->hidden + unit_at(step, units, v), hidden, units.lanes);
        if (step->writes_tape)
            vf_store_some(step->input_sums + gate_at(step, units, v, 3, 4), gates[v], units.lanes);
    }
}

/* Yields and stores the reset and update gates, from hidden sums in rows of `hidden_gates`. */
G8_INLINE void gru_gates(const g8_cell_step *step, gate_units units, gate_accuracy accuracy,
                         size_t hidden_gates, vf *gates) {
    const size_t n = units.vectors;
    G8_UNROLL
    for (size_t i = 0; i < 2 * n; i++)
        gates[i] = gate_sum(step, units, gate_at(step, units, i % n, i / n, 3),
                            gate_at(step, units, i % n, i / n, hidden_gates));
    activate(gates, units, accuracy, 2, 0);
    G8_UNROLL
    for (size_t i = 0; i < 2 * n; i++)
        vf_store_some(step->input_sums + gate_at(step, units, i % n, i / n, 3), gates[i],
                      units.lanes);
}

/* `candidates` comes in as the hidden state's part of their sums. */
G8_INLINE void gru_update(const g8_cell_step *step, gate_units units, gate_accuracy accuracy,
                          vf *candidates) {
    float *sums = step->input_sums + gate_at(step, units, 0, 2, 3);
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++)
        candidates[v] = vf_add(vf_load_some(sums + v * G8_LANES, units.lanes), candidates[v]);
    activate(candidates, units, accuracy, 0, 1);
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++, sums += G8_LANES) {
        float *hidden = step->hidden + unit_at(step, units, v);
        const vf update = vf_load_some(sums - step->width, units.lanes);
        const vf mixed = vf_add(vf_mul(vf_sub(vf_set(1.0f), update), candidates[v]),
                                vf_mul(update, vf_load_some(hidden, units.lanes)));
        vf_store_some(hidden, vf_flush(mixed), units.lanes);
        if (step->writes_tape)
            vf_store_some(sums, candidates[v], units.lanes);
    }
}

G8_INLINE void gru_gates_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    vf gates[2 * MOST_VECTORS];
    gru_gates(step, units, accuracy, 3, gates);
}

G8_INLINE void gru_hidden_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    vf parts[MOST_VECTORS];
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++)
        parts[v] =
            vf_mul(vf_load_some(step->input_sums + gate_at(step, units, v, 0, 3), units.lanes),
                   vf_load_some(step->hidden_sums + gate_at(step, units, v, 2, 3), units.lanes));
    gru_update(step, units, accuracy, parts);
}

G8_INLINE void gru_reset_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    vf gates[2 * MOST_VECTORS];
    gru_gates(step, units, accuracy, 2, gates);
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++) {
        const size_t at = unit_at(step, units, v);
        const vf hidden = vf_load_some(step->hidden + at, units.lanes);
        vf_store_some(step->cell + at, vf_mul(gates[v], hidden), units.lanes);
    }
}

G8_INLINE void gru_finish_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    vf parts[MOST_VECTORS];
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++)
        parts[v] = vf_load_some(step->hidden_sums + unit_at(step, units, v), units.lanes);
    gru_update(step, units, accuracy, parts);
}

G8_INLINE void rnn_tanh_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    vf hidden[MOST_VECTORS];
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++)
        hidden[v] = gate_sum(step, units, unit_at(step, units, v), unit_at(step, units, v));
    activate(hidden, units, accuracy, 0, 1);
    G8_UNROLL
    for (size_t v = 0; v < units.vectors; v++)
        vf_store_some(step->hidden + unit_at(step, units, v), vf_flush(hidden[v]), units.lanes);
}

/* Always one vector, since it has no fast form. */
G8_INLINE void rnn_relu_pass(const g8_cell_step *step, gate_units units, gate_accuracy accuracy) {
    (void)accuracy;
    const size_t at = unit_at(step, units, 0);
    const vf hidden = vf_max(vf_set(0.0f), gate_sum(step, units, at, at));
    vf_store_some(step->hidden + at, vf_flush(hidden), units.lanes);
}

static inline void rnn_relu_step(const g8_cell_step *step) {
    for_all_units(rnn_relu_pass, step, PRECISE);
}

#define G8_DEFINE_STEPS(prefix, accuracy)                                                          \
    static inline void prefix##_gru(const g8_cell_step *step) {                                    \
        for_all_units(gru_gates_pass, step, accuracy);                                             \
        for_all_units(gru_hidden_pass, step, accuracy);                                            \
    }                                                                                              \
    static inline void prefix##_gru_reset(const g8_cell_step *step) {                              \
        for_all_units(gru_reset_pass, step, accuracy);                                             \
    }                                                                                              \
    static inline void prefix##_gru_finish(const g8_cell_step *step) {                             \
        for_all_units(gru_finish_pass, step, accuracy);                                            \
    }                                                                                              \
    static inline void prefix##_lstm(const g8_cell_step *step) {                                   \
        for_all_units(lstm_cell_pass, step, accuracy);                                             \
        for_all_units(lstm_hidden_pass, step, accuracy);                                           \
    }                                                                                              \
    static inline void prefix##_rnn_tanh(const g8_cell_step *step) {                               \
        for_all_units(rnn_tanh_pass, step, accuracy);                                              \
    }

G8_DEFINE_STEPS(precise, PRECISE)
G8_DEFINE_STEPS(fast, FAST)

#define G8_GATE_KERNELS(prefix)                                                                    \
    {                                                                                              \
        .gru = prefix##_gru, .gru_reset = prefix##_gru_reset, .gru_finish = prefix##_gru_finish,   \
        .lstm = prefix##_lstm, .rnn_tanh = prefix##_rnn_tanh, .rnn_relu = rnn_relu_step            \
    }

#endif
