#include "quantize/tuning.h"

#include "base/int4.h"
#include "quantize/balance.h"
#include "quantize/ranges.h"

double g8_knob(const char *name, double fallback);

/* 16 bits can spare two for data that is louder than the calibration's. */
#define HEADROOM_16 4.0f

static g8_status balance_weights(g8_tuning *tuning, float *balance, g8_float_weights *balanced,
                                 g8_error *error) {
    if (!(tuning->methods & G8_BALANCE) || tuning->activations != 8)
        return G8_OK;
    const g8_resolution resolution = {g8_weight_limit(tuning->out.dtype),
                                      127.5 * (tuning->is_static ? 1 : g8_knob("K_DYN", 4))};
    bool worthwhile;
    G8_TRY(g8_choose_balance(balanced, tuning->seen, resolution, tuning->arena, balance,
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
    *range = g8_balanced_range(tuning->seen, balance, depth);
    if (tuning->activations == 16)
        *range = (g8_range){widened(range->low, HEADROOM_16), widened(range->high, HEADROOM_16)};
    if (tuning->activations != 8 || !tuning->is_static || !(tuning->methods & G8_CLIP))
        return G8_OK;
    double *importance = g8_arena_take(tuning->arena, depth, sizeof(double), error);
    if (!importance)
        return G8_ERROR_MEMORY;
    g8_weight_energy(weights, importance);
    return g8_least_error_range(tuning->seen, balance, importance, depth, tuning->arena, range,
                                error);
}

/* The sums of each group's sampled inputs as they are, and as the quantized layer will see them. */
typedef struct totals {
    double *exact, *rounded; /* [groups][depth] */
    double *rows;            /* by group */
} totals;

static void sum_inputs(const g8_tuning *tuning, const float *balance, const totals *sums) {
    const g8_observation *seen = tuning->seen;
    const size_t depth = tuning->weights.depth;
    const bool rounds = tuning->is_static && tuning->activations == 8;
    const g8_quantizer quantizer = g8_static_quantizer(tuning->range, 8);
    const float low = (float)(-128 - quantizer.zero_point), high = low + 255;
    for (size_t row = 0; row < seen->sampled; row++) {
        const size_t group = seen->sample_groups[row];
        sums->rows[group]++;
        for (size_t input = 0; input < depth; input++) {
            const float value = seen->sample[row * depth + input] * balance[input];
            const float steps = g8_round(value / quantizer.scale);
            const float kept = quantizer.scale * (steps < low ? low : steps > high ? high : steps);
            sums->exact[group * depth + input] += value;
            sums->rounded[group * depth + input] += rounds ? kept : value;
        }
    }
}

static int32_t integer_at(const g8_integer_weights *weights, size_t index) {
    if (weights->dtype == G8_INT4)
        return g8_int4_at(weights->data, index);
    return weights->dtype == G8_INT8 ? ((const int8_t *)weights->data)[index]
                                     : ((const int16_t *)weights->data)[index];
}

/* The mean error of each channel's sums, which a bias can take back. */
static g8_status find_shift(g8_tuning *tuning, const g8_float_weights *weights,
                            const float *balance, g8_error *error) {
    const size_t depth = weights->depth, groups = tuning->seen->groups;
    if (weights->rows != weights->channels || weights->channels % groups)
        return G8_OK;
    double *room = g8_arena_take(tuning->arena, groups, (2 * depth + 1) * sizeof(double), error);
    float *shift = g8_arena_take(tuning->arena, weights->channels, sizeof(float), error);
    if (!room || !shift)
        return G8_ERROR_MEMORY;
    const totals sums = {room, room + groups * depth, room + 2 * groups * depth};
    sum_inputs(tuning, balance, &sums);
    for (size_t channel = 0; channel < weights->channels; channel++) {
        const size_t group = channel / (weights->channels / groups);
        double missing = 0;
        for (size_t input = 0; input < depth; input++) {
            const size_t at = channel * depth + input;
            const double rounded =
                (double)tuning->out.scales[channel] * integer_at(&tuning->out, at);
            missing += weights->data[at] * sums.exact[group * depth + input] -
                       rounded * sums.rounded[group * depth + input];
        }
        /* The mean of a few rows is mostly chance. */
        shift[channel] = (float)(missing / (sums.rows[group] + 16));
    }
    tuning->shift = shift;
    return G8_OK;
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
        G8_TRY(g8_round_for_sample(&weights, tuning->seen, balance, &tuning->out, tuning->arena,
                                   error));
    else
        G8_TRY(g8_round_nearest(tuning->kernels, &weights, &tuning->out, tuning->arena, error));
    return tuning->methods & G8_CORRECT_BIAS ? find_shift(tuning, &weights, balance, error) : G8_OK;
}
