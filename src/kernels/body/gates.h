/* The gates of the recurrent layers. A step makes short passes over its rows, since one long chain
 * of dependent operations would leave most of the CPU waiting. */
#ifndef G8_KERNELS_BODY_GATES_H
#define G8_KERNELS_BODY_GATES_H

#include "kernels/body/math.h"
#include "kernels/kernels.h"

typedef enum gate_accuracy { PRECISE, FAST } gate_accuracy;

/* `count` neighbouring units of one row. */
typedef struct gate_units {
    size_t row, at, count;
} gate_units;

typedef void gate_pass(const g8_step *step, gate_units units, gate_accuracy accuracy);

G8_INLINE void for_all_units(gate_pass *pass, const g8_step *shared, gate_accuracy accuracy) {
    const g8_step step = *shared;
    const size_t whole = step.width - step.width % G8_LANES;
    for (size_t row = 0; row < step.rows; row++) {
        /* The tail goes first: a partial load stalls behind a store to the bytes that it skips. */
        if (whole < step.width)
            pass(&step, (gate_units){row, whole, step.width - whole}, accuracy);
        for (size_t at = 0; at < whole; at += G8_LANES)
            pass(&step, (gate_units){row, at, G8_LANES}, accuracy);
    }
}

G8_INLINE vf gate_sigmoid(vf x, gate_accuracy accuracy) {
    return accuracy == FAST ? vf_fast_sigmoid(x) : vf_sigmoid(x);
}

G8_INLINE vf gate_tanh(vf x, gate_accuracy accuracy) {
    return accuracy == FAST ? vf_fast_tanh(x) : vf_tanh(x);
}

/* Where the units of one gate lie, in rows of `gates` gates. */
G8_INLINE size_t gate_at(const g8_step *step, gate_units units, size_t gate, size_t gates) {
    return (units.row * gates + gate) * step->width + units.at;
}

G8_INLINE vf gate_sum(const g8_step *step, gate_units units, size_t input_at, size_t hidden_at) {
    return vf_add(vf_load_some(step->input_sums + input_at, units.count),
                  vf_load_some(step->hidden_sums + hidden_at, units.count));
}

G8_INLINE void lstm_cell_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    vf gates[4];
    G8_UNROLL
    for (size_t gate = 0; gate < 4; gate++) {
        const size_t at = gate_at(step, units, gate, 4);
        const vf sum = gate_sum(step, units, at, at);
        gates[gate] = gate == 2 ? gate_tanh(sum, accuracy) : gate_sigmoid(sum, accuracy);
    }
    G8_UNROLL
    for (size_t gate = 0; gate < 4; gate++)
        vf_store_some(step->input_sums + gate_at(step, units, gate, 4), gates[gate], units.count);
    float *cell = step->cell + gate_at(step, units, 0, 1);
    const vf kept = vf_mul(gates[1], vf_load_some(cell, units.count));
    vf_store_some(cell, vf_flush(vf_add(kept, vf_mul(gates[0], gates[2]))), units.count);
}

G8_INLINE void lstm_hidden_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    const size_t at = gate_at(step, units, 0, 1);
    const vf output = vf_load_some(step->input_sums + gate_at(step, units, 3, 4), units.count);
    const vf squashed = gate_tanh(vf_load_some(step->cell + at, units.count), accuracy);
    vf_store_some(step->hidden + at, vf_flush(vf_mul(output, squashed)), units.count);
}

/* The reset and update gates, from hidden sums in rows of `hidden_gates`. Returns the first. */
G8_INLINE vf gru_gates(const g8_step *step, gate_units units, gate_accuracy accuracy,
                       size_t hidden_gates) {
    vf gates[2];
    G8_UNROLL
    for (size_t gate = 0; gate < 2; gate++) {
        const vf sum = gate_sum(step, units, gate_at(step, units, gate, 3),
                                gate_at(step, units, gate, hidden_gates));
        gates[gate] = gate_sigmoid(sum, accuracy);
    }
    vf_store_some(step->input_sums + gate_at(step, units, 0, 3), gates[0], units.count);
    vf_store_some(step->input_sums + gate_at(step, units, 1, 3), gates[1], units.count);
    return gates[0];
}

G8_INLINE void gru_update(const g8_step *step, gate_units units, gate_accuracy accuracy,
                          vf hidden_part) {
    float *sums = step->input_sums + gate_at(step, units, 2, 3);
    float *hidden = step->hidden + gate_at(step, units, 0, 1);
    const vf update = vf_load_some(sums - step->width, units.count);
    const vf candidate = gate_tanh(vf_add(vf_load_some(sums, units.count), hidden_part), accuracy);
    const vf mixed = vf_add(vf_mul(vf_sub(vf_set(1.0f), update), candidate),
                            vf_mul(update, vf_load_some(hidden, units.count)));
    vf_store_some(sums, candidate, units.count);
    vf_store_some(hidden, vf_flush(mixed), units.count);
}

G8_INLINE void gru_gates_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    gru_gates(step, units, accuracy, 3);
}

G8_INLINE void gru_hidden_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    const vf reset = vf_load_some(step->input_sums + gate_at(step, units, 0, 3), units.count);
    const vf sum = vf_load_some(step->hidden_sums + gate_at(step, units, 2, 3), units.count);
    gru_update(step, units, accuracy, vf_mul(reset, sum));
}

G8_INLINE void gru_reset_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    const size_t at = gate_at(step, units, 0, 1);
    const vf reset = gru_gates(step, units, accuracy, 2);
    vf_store_some(step->cell + at, vf_mul(reset, vf_load_some(step->hidden + at, units.count)),
                  units.count);
}

G8_INLINE void gru_finish_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    gru_update(step, units, accuracy,
               vf_load_some(step->hidden_sums + gate_at(step, units, 0, 1), units.count));
}

G8_INLINE void rnn_tanh_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    const size_t at = gate_at(step, units, 0, 1);
    const vf hidden = gate_tanh(gate_sum(step, units, at, at), accuracy);
    vf_store_some(step->hidden + at, vf_flush(hidden), units.count);
}

G8_INLINE void rnn_relu_pass(const g8_step *step, gate_units units, gate_accuracy accuracy) {
    (void)accuracy;
    const size_t at = gate_at(step, units, 0, 1);
    const vf hidden = vf_max(vf_set(0.0f), gate_sum(step, units, at, at));
    vf_store_some(step->hidden + at, vf_flush(hidden), units.count);
}

static inline void rnn_relu_step(const g8_step *step) {
    for_all_units(rnn_relu_pass, step, PRECISE);
}

#define G8_DEFINE_STEPS(prefix, accuracy)                                                          \
    static inline void prefix##_gru(const g8_step *step) {                                         \
        for_all_units(gru_gates_pass, step, accuracy);                                             \
        for_all_units(gru_hidden_pass, step, accuracy);                                            \
    }                                                                                              \
    static inline void prefix##_gru_reset(const g8_step *step) {                                   \
        for_all_units(gru_reset_pass, step, accuracy);                                             \
    }                                                                                              \
    static inline void prefix##_gru_finish(const g8_step *step) {                                  \
        for_all_units(gru_finish_pass, step, accuracy);                                            \
    }                                                                                              \
    static inline void prefix##_lstm(const g8_step *step) {                                        \
        for_all_units(lstm_cell_pass, step, accuracy);                                             \
        for_all_units(lstm_hidden_pass, step, accuracy);                                           \
    }                                                                                              \
    static inline void prefix##_rnn_tanh(const g8_step *step) {                                    \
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
