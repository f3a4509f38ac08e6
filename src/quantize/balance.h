/* Balancing, also known as equalization or smoothing. One scale serves all inputs of a product,
 * so small inputs get the coarse steps that the largest needs. Multiplying each input by a factor,
 * and dividing its weights by the same, leaves the sums as they were and moves precision between
 * the two. */
#ifndef G8_QUANTIZE_BALANCE_H
#define G8_QUANTIZE_BALANCE_H

#include "quantize/rounding.h"

/* How many steps lie between zero and the largest value, on each side of a product. */
typedef struct g8_resolution {
    double weights;
    double activations;
} g8_resolution;

/* Sets `*worthwhile`, and if so writes the factors with the least expected error in the sums. They
 * cost bytes and time, so a small gain is not taken. */
g8_status g8_choose_balance(const g8_float_weights *weights, const g8_observation *observation,
                            g8_resolution resolution, g8_arena *arena, float *balance,
                            bool *worthwhile, g8_error *error);

/* The sum of the squares of each input's weights. */
void g8_weight_energy(const g8_float_weights *weights, double *energy);

/* The sum over rows of the squared step of their balanced weights, whose largest takes `limit`. */
double g8_squared_weight_steps(const g8_float_weights *weights, const float *balance, double limit);

#endif
