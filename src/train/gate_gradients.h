/* The gradients of one step's gates, for one sequence. Plain loops, which compilers vectorise. */
#ifndef G8_TRAIN_GATE_GRADIENTS_H
#define G8_TRAIN_GATE_GRADIENTS_H

#include "base/exact.h"

#include <stddef.h>

/* Gradients shrink with each step back. Zeroing the smallest keeps slow subnormals out of sums. */
G8_INLINE float flush_tiny(float gradient) {
    return g8_abs(gradient) < 0x1p-90f ? 0.0f : gradient;
}

/* `d_hidden` becomes the part that reaches `previous` directly, not through the product. */
static inline void gru_backward(const float *restrict tape, const float *restrict previous,
                                size_t width, float *restrict d_hidden,
                                float *restrict d_input_sums, float *restrict d_hidden_sums) {
    for (size_t i = 0; i < width; i++) {
        const float reset = tape[i], update = tape[width + i], candidate = tape[2 * width + i];
        const float d_blend = d_hidden[i] * (1.0f - update);
        const float d_candidate = d_blend * (1.0f - candidate * candidate);
        d_input_sums[i] = d_candidate * tape[3 * width + i] * reset * (1.0f - reset);
        d_input_sums[width + i] = d_blend * (previous[i] - candidate) * update;
        d_input_sums[2 * width + i] = d_candidate;
        d_hidden[i] *= update;
    }
    for (size_t i = 0; i < 2 * width; i++)
        d_hidden_sums[i] = d_input_sums[i];
    for (size_t i = 0; i < width; i++)
        d_hidden_sums[2 * width + i] = d_input_sums[2 * width + i] * tape[i];
}

/* `cell_tanh` is the tanh of the new cell, and `d_emitted` the gradient of that times the output
 * gate. `d_cell` becomes that of `previous_cell`. */
static inline void lstm_backward(const float *restrict tape, const float *restrict previous_cell,
                                 const float *restrict cell_tanh, const float *restrict d_emitted,
                                 size_t width, float *restrict d_cell, float *restrict d_sums) {
    for (size_t i = 0; i < width; i++) {
        const float output = tape[3 * width + i];
        d_sums[3 * width + i] = d_emitted[i] * cell_tanh[i] * output * (1.0f - output);
        d_cell[i] += d_emitted[i] * output * (1.0f - cell_tanh[i] * cell_tanh[i]);
    }
    for (size_t i = 0; i < width; i++) {
        const float input = tape[i], forget = tape[width + i], candidate = tape[2 * width + i];
        d_sums[i] = d_cell[i] * candidate * input * (1.0f - input);
        d_sums[width + i] = d_cell[i] * previous_cell[i] * forget * (1.0f - forget);
        d_sums[2 * width + i] = d_cell[i] * input * (1.0f - candidate * candidate);
        d_cell[i] = flush_tiny(d_cell[i] * forget);
    }
}

static inline void tanh_backward(const float *restrict output, const float *restrict d_hidden,
                                 size_t width, float *restrict d_sums) {
    for (size_t i = 0; i < width; i++)
        d_sums[i] = d_hidden[i] * (1.0f - output[i] * output[i]);
}

static inline void relu_backward(const float *restrict output, const float *restrict d_hidden,
                                 size_t width, float *restrict d_sums) {
    for (size_t i = 0; i < width; i++) {
        const float gradient = d_hidden[i];
        d_sums[i] = output[i] <= 0.0f ? 0.0f : gradient;
    }
}

#endif
