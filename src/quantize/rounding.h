/* Turning float weights into integers. */
#ifndef G8_QUANTIZE_ROUNDING_H
#define G8_QUANTIZE_ROUNDING_H

#include "quantize/observer.h"

/* A weight as `rows` rows of `depth`, each of which makes one sum. A channel has one scale, and one
 * row unless it belongs to a transposed convolution. */
typedef struct g8_float_weights {
    const float *data;
    size_t channels;
    size_t rows;
    size_t depth;
} g8_float_weights;

/* Where the result goes. `data` starts as zeros. */
typedef struct g8_integer_weights {
    g8_dtype dtype;
    void *data;
    float *scales; /* by channel */
} g8_integer_weights;

/* For 4, 8 or 16 bits. */
g8_dtype g8_weight_dtype(uint32_t bits);
int32_t g8_weight_limit(g8_dtype dtype);

/* Each to its nearest. A channel that is not finite gets a NaN scale. */
g8_status g8_round_nearest(const g8_kernels *kernels, const g8_float_weights *weights,
                           const g8_integer_weights *out, g8_arena *arena, g8_error *error);

/* For the least error in the sums over the sampled rows, each times `balance`: inputs are rounded
 * one by one, and those that remain make up for the errors so far, as far as they are correlated.
 * This is GPTQ (Frantar et al., 2022), in a form that needs no inverse. The weights are finite. */
g8_status g8_round_for_sample(const g8_float_weights *weights, const g8_observation *observation,
                              const float *balance, const g8_integer_weights *out, g8_arena *arena,
                              g8_error *error);

/* The mean square of each input over the sample, times its balance squared. */
void g8_input_energy(const g8_observation *observation, const float *balance, size_t depth,
                     double *energy);

#endif
