#include "quantize/tuning.h"

#include "quantize/balance.h"
#include "quantize/ranges.h"

/* 16 bits can spare two for data that is louder than the calibration's. */
#define HEADROOM_16 4.0f
/* A scale for each row has steps about this much finer than one for all rows. */
#define DYNAMIC_GAIN 4

static g8_status balance_weights(g8_tuning *tuning, float *balance, g8_float_weights *balanced,
                                 g8_error *error) {
    if (!(tuning->methods & G8_BALANCE) || tuning->activations != 8)
        return G8_OK;
    const g8_resolution resolution = {g8_weight_limit(tuning->out.dtype),
                                      127.5 * (tuning->is_static ? 1 : DYNAMIC_GAIN)};
    bool worthwhile;
    G8_TRY(g8_choose_balance(balanced, tuning->observation, resolution, tuning->arena, balance,
                             &worthwhile, error));
    if (!worthwhile)
        return G8_OK;
    float *data =
        g8_arena_take(tuning->arena, balanced->rows, balanced->depth * sizeof(float), error);
    if (!data)
        return G8_ERROR_MEMORY;
    for (size_t first = 0; first < balanced->rows * balanced->depth; first += balanced->depth)
        for (size_t input = 0; input < balanced->depth; input++)
            data[first + input] = balanced->data[first + input] / balance[input];
    balanced->data = data;
    tuning->balance = balance;
    return G8_OK;
}

static float widened(float end, float factor) {
    return g8_is_finite(end * factor) ? end * factor : end;
}

static g8_status choose_range(g8_tuning *tuning, const g8_float_weights *weights,
                              const float *balance, g8_error *error) {
    const size_t depth = weights->depth;
    g8_range *range = &tuning->range;
    *range = g8_balanced_range(tuning->observation, balance, depth);
    if (tuning->activations == 16)
        *range = (g8_range){widened(range->low, HEADROOM_16), widened(range->high, HEADROOM_16)};
    if (tuning->activations != 8 || !tuning->is_static || !(tuning->methods & G8_CLIP))
        return G8_OK;
    double *importance = g8_arena_take(tuning->arena, depth, sizeof(double), error);
    if (!importance)
        return G8_ERROR_MEMORY;
    g8_weight_energy(weights, importance);
    return g8_least_error_range(tuning->observation, balance, importance, depth, tuning->arena,
                                range, error);
}

g8_status g8_tune(g8_tuning *tuning, g8_error *error) {
    g8_float_weights weights = tuning->weights;
    float *balance = g8_arena_take(tuning->arena, weights.depth, sizeof(float), error);
    if (!balance)
        return G8_ERROR_MEMORY;
    for (size_t input = 0; input < weights.depth; input++)
        balance[input] = 1;
    G8_TRY(balance_weights(tuning, balance, &weights, error));
    G8_TRY(choose_range(tuning, &weights, balance, error));
    if (tuning->methods & G8_ROUND_FOR_DATA && tuning->out.dtype != G8_INT16)
        return g8_round_for_sample(&weights, tuning->observation, balance, &tuning->out,
                                   tuning->arena, error);
    return g8_round_nearest(tuning->kernels, &weights, &tuning->out, tuning->arena, error);
}
