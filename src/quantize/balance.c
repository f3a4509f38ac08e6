#include "quantize/balance.h"

#include <string.h>

#include "quantize/ranges.h"

/* Each input's factor is (the strongest peak / its own peak with headroom) ^ (eighths / 8), or 1.
 */
enum { EIGHTHS = 8, MOST_FACTOR = 256, LEAST_ROWS = 64 };

typedef struct balance_problem {
    const g8_float_weights *weights;
    const g8_observation *observation;
    g8_resolution resolution;
    double *input_energy, *weight_energy; /* by input, with no balance */
    float *root;                          /* by input: the factor for one eighth */
} balance_problem;

void g8_weight_energy(const g8_float_weights *weights, double *energy) {
    memset(energy, 0, weights->depth * sizeof(double));
    for (size_t row = 0; row < weights->rows; row++)
        for (size_t input = 0; input < weights->depth; input++) {
            const double weight = weights->data[row * weights->depth + input];
            energy[input] += weight * weight;
        }
}

double g8_squared_weight_steps(const g8_float_weights *weights, const float *balance,
                               double limit) {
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
        const double step = peak / limit;
        total += (double)rows * step * step;
    }
    return total;
}

/* The squared error of the sums, but for a constant, if every rounding is independent noise. */
static double expected_error(const balance_problem *problem, const float *balance) {
    const size_t depth = problem->weights->depth;
    double inputs = 0, weights = 0;
    for (size_t input = 0; input < depth; input++) {
        const double square = (double)balance[input] * balance[input];
        inputs += problem->input_energy[input] * square;
        weights += problem->weight_energy[input] / square;
    }
    const g8_range range = g8_balanced_range(problem->observation, balance, depth);
    const double span = (range.high > 0 ? (double)range.high : 0) - (range.low < 0 ? range.low : 0);
    const double step = span / 2 / problem->resolution.activations;
    return g8_squared_weight_steps(problem->weights, balance, problem->resolution.weights) *
               inputs +
           step * step * weights;
}

static float peak_of(const g8_observation *observation, size_t input) {
    return -observation->low[input] > observation->high[input] ? -observation->low[input]
                                                               : observation->high[input];
}

/* False if there is nothing but zeros. */
static bool find_roots(const balance_problem *problem) {
    const size_t depth = problem->weights->depth;
    float strongest = 0;
    for (size_t input = 0; input < depth; input++)
        strongest = peak_of(problem->observation, input) > strongest
                        ? peak_of(problem->observation, input)
                        : strongest;
    if (strongest < G8_TINY)
        return false;
    for (size_t input = 0; input < depth; input++) {
        /* An input that was always zero may take any size later, so it is not raised. */
        const float peak = peak_of(problem->observation, input);
        const float with_headroom = peak * G8_BALANCE_HEADROOM;
        const float ratio =
            peak < G8_TINY || with_headroom > strongest ? 1 : strongest / with_headroom;
        problem->root[input] = g8_sqrt(g8_sqrt(g8_sqrt(ratio < MOST_FACTOR ? ratio : MOST_FACTOR)));
    }
    return true;
}

g8_status g8_choose_balance(const g8_float_weights *weights, const g8_observation *observation,
                            g8_resolution resolution, g8_arena *arena, float *balance,
                            bool *worthwhile, g8_error *error) {
    const size_t depth = weights->depth;
    double *energies = g8_arena_take(arena, depth, 2 * sizeof(double), error);
    float *candidate = g8_arena_take(arena, depth, 3 * sizeof(float), error);
    if (!energies || !candidate)
        return G8_ERROR_MEMORY;
    float *best = candidate + depth;
    const balance_problem problem = {weights,  observation,      resolution,
                                     energies, energies + depth, best + depth};
    *worthwhile = false;
    if (observation->rows < LEAST_ROWS || !find_roots(&problem))
        return G8_OK;
    for (size_t input = 0; input < depth; input++)
        candidate[input] = 1;
    g8_input_energy(observation, candidate, depth, problem.input_energy);
    g8_weight_energy(weights, problem.weight_energy);

    /* The factors take as many bytes as four rows of 8-bit weights: few rows need a larger gain. */
    double least = expected_error(&problem, candidate) / (1.5 + 16 / (double)weights->rows);
    for (size_t eighths = 1; eighths <= EIGHTHS; eighths++) {
        for (size_t input = 0; input < depth; input++)
            candidate[input] *= problem.root[input];
        const double cost = expected_error(&problem, candidate);
        if (cost < least) {
            /* Strong factors also bring out the noise of earlier layers, and suit other data less
             * well, so stronger ones than these must halve the error again. */
            least = cost / 2;
            *worthwhile = true;
            memcpy(best, candidate, depth * sizeof(float));
        }
    }
    if (*worthwhile)
        memcpy(balance, best, depth * sizeof(float));
    return G8_OK;
}
