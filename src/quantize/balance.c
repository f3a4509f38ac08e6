#include "quantize/balance.h"

#include <string.h>

#include "quantize/ranges.h"

/* Each input's factor is (the strongest peak / its own peak with room) ^ (eighths / 8), or 1. */
enum { EIGHTHS = 8, MOST_FACTOR = 256, LEAST_ROWS = 64 };

typedef struct survey {
    const g8_float_weights *weights;
    const g8_observation *seen;
    g8_resolution resolution;
    double *input_energy, *weight_energy; /* by input, with no balance */
    float *root;                          /* by input: the factor for one eighth */
} survey;

void g8_weight_energy(const g8_float_weights *weights, double *energy) {
    memset(energy, 0, weights->depth * sizeof(double));
    for (size_t row = 0; row < weights->rows; row++)
        for (size_t input = 0; input < weights->depth; input++) {
            const double weight = weights->data[row * weights->depth + input];
            energy[input] += weight * weight;
        }
}

/* The sum over rows of the squared step of their weights. */
static double weight_steps(const survey *known, const float *balance) {
    const g8_float_weights *weights = known->weights;
    const size_t rows = weights->rows / weights->channels;
    double total = 0;
    for (size_t channel = 0; channel < weights->channels; channel++) {
        float peak = 0;
        for (size_t row = channel * rows; row < (channel + 1) * rows; row++)
            for (size_t input = 0; input < weights->depth; input++) {
                const float size =
                    g8_abs(weights->data[row * weights->depth + input]) / balance[input];
                peak = size > peak ? size : peak;
            }
        const double step = peak / known->resolution.weights;
        total += (double)rows * step * step;
    }
    return total;
}

/* The squared error of the sums, but for a constant, if every rounding is independent noise. */
static double expected_error(const survey *known, const float *balance) {
    const size_t depth = known->weights->depth;
    double inputs = 0, weights = 0;
    for (size_t input = 0; input < depth; input++) {
        const double square = (double)balance[input] * balance[input];
        inputs += known->input_energy[input] * square;
        weights += known->weight_energy[input] / square;
    }
    const g8_range range = g8_balanced_range(known->seen, balance, depth);
    const double span = (range.high > 0 ? (double)range.high : 0) - (range.low < 0 ? range.low : 0);
    const double step = span / 2 / known->resolution.activations;
    return weight_steps(known, balance) * inputs + step * step * weights;
}

static float peak_of(const g8_observation *seen, size_t input) {
    return -seen->low[input] > seen->high[input] ? -seen->low[input] : seen->high[input];
}

/* False if there is nothing but zeros. */
static bool find_roots(const survey *known) {
    const size_t depth = known->weights->depth;
    float strongest = 0;
    for (size_t input = 0; input < depth; input++)
        strongest =
            peak_of(known->seen, input) > strongest ? peak_of(known->seen, input) : strongest;
    if (strongest < G8_TINY)
        return false;
    for (size_t input = 0; input < depth; input++) {
        /* An input that never stirred may yet do so, at any size. */
        const float peak = peak_of(known->seen, input);
        const float roomy = peak * G8_BALANCE_ROOM;
        const float ratio = peak < G8_TINY || roomy > strongest ? 1 : strongest / roomy;
        known->root[input] = g8_sqrt(g8_sqrt(g8_sqrt(ratio < MOST_FACTOR ? ratio : MOST_FACTOR)));
    }
    return true;
}

g8_status g8_choose_balance(const g8_float_weights *weights, const g8_observation *seen,
                            g8_resolution resolution, g8_arena *arena, float *balance,
                            bool *worthwhile, g8_error *error) {
    const size_t depth = weights->depth;
    double *energies = g8_arena_take(arena, depth, 2 * sizeof(double), error);
    float *trial = g8_arena_take(arena, depth, 3 * sizeof(float), error);
    if (!energies || !trial)
        return G8_ERROR_MEMORY;
    float *best = trial + depth;
    const survey known = {weights, seen, resolution, energies, energies + depth, best + depth};
    *worthwhile = false;
    if (seen->rows < LEAST_ROWS || !find_roots(&known))
        return G8_OK;
    for (size_t input = 0; input < depth; input++)
        trial[input] = 1;
    g8_input_energy(seen, trial, depth, known.input_energy);
    g8_weight_energy(weights, known.weight_energy);

    /* The factors take as many bytes as four rows of 8-bit weights: few rows need a larger gain. */
    double least = expected_error(&known, trial) / (1.5 + 16 / (double)weights->rows);
    for (size_t eighths = 1; eighths <= EIGHTHS; eighths++) {
        for (size_t input = 0; input < depth; input++)
            trial[input] *= known.root[input];
        const double cost = expected_error(&known, trial);
        if (cost < least) {
            /* Strong factors also bring out the noise of earlier layers, and suit other data less
             * well, so stronger ones than these must halve the error again. */
            least = cost / 2;
            *worthwhile = true;
            memcpy(best, trial, depth * sizeof(float));
        }
    }
    if (*worthwhile)
        memcpy(balance, best, depth * sizeof(float));
    return G8_OK;
}
