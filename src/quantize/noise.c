#include "quantize/noise.h"

#include "quantize/balance.h"
#include "quantize/ranges.h"

enum { MOST_VALUES = 1 << 16, LEAST_ROWS = 64 }; /* of the sample that are looked at */

/* Inputs are taken after balancing, and as if they were uncorrelated. */
typedef struct noise_model {
    size_t depth;
    g8_precision precision;
    float *balance;
    double *importance;  /* by input: the energy of its balanced weights */
    double weight_noise; /* for an input of unit energy */
    float static_step;
    g8_range span; /* what is not clipped */
} noise_model;

typedef struct energies {
    double signal, noise;
} energies;

static double step_of_row(const noise_model *model, const float *row) {
    if (model->precision.activations == 32)
        return 0;
    if (model->precision.is_static)
        return model->static_step;
    float low = 0, high = 0;
    for (size_t input = 0; input < model->depth; input++) {
        const float value = row[input] * model->balance[input];
        low = value < low ? value : low;
        high = value > high ? value : high;
    }
    if (model->precision.activations == 8)
        return ((double)high - low) / UINT8_MAX;
    return (double)(-low > high ? -low : high) / G8_ACTIVATION16_MAX;
}

static double clipping_noise(const noise_model *model, double value) {
    const double excess = value > model->span.high  ? value - model->span.high
                          : value < model->span.low ? value - model->span.low
                                                    : 0;
    return excess * excess;
}

static energies energies_of_row(const noise_model *model, const float *row) {
    const double step = step_of_row(model, row), rounding = step * step / 12;
    energies sums = {0, 0};
    for (size_t input = 0; input < model->depth; input++) {
        const double value = (double)row[input] * model->balance[input], square = value * value;
        const double missed =
            (square < rounding ? square : rounding) + clipping_noise(model, value);
        sums.signal += square * model->importance[input];
        sums.noise += missed * model->importance[input] + square * model->weight_noise;
    }
    return sums;
}

/* Each extreme occurred at least once, whether or not it was sampled. */
static double noise_of_extremes(const noise_model *model, const g8_observation *rows) {
    double noise = 0;
    for (size_t input = 0; input < model->depth; input++) {
        const double factor = model->balance[input];
        noise += model->importance[input] * (clipping_noise(model, rows->low[input] * factor) +
                                             clipping_noise(model, rows->high[input] * factor));
    }
    return noise;
}

static double share_of(energies sums) {
    if (sums.noise < sums.signal)
        return sums.noise / sums.signal;
    return sums.noise > 0 ? 1 : 0;
}

static double mean_share(const noise_model *model, const g8_observation *rows) {
    const size_t count =
        g8_min(rows->sampled, g8_max(LEAST_ROWS, MOST_VALUES / g8_max(model->depth, 1)));
    energies all = {0, noise_of_extremes(model, rows) * (double)count / (double)rows->rows};
    double shares = 0;
    for (size_t index = 0; index < count; index++) {
        const energies own =
            energies_of_row(model, rows->sample[index * rows->sampled / count].values);
        all.signal += own.signal;
        all.noise += own.noise;
        shares += share_of(own);
    }
    return (share_of(all) + shares / (double)count) / 2;
}

g8_status g8_estimate_noise(g8_tuner *tuner, size_t site, g8_precision precision, g8_arena *scratch,
                            float *share, g8_error *error) {
    const g8_float_weights weights = g8_site_weights(&tuner->observer->sites.items[site]);
    g8_input_scaling scaling;
    g8_observation rows;
    G8_TRY(g8_tune_inputs(tuner, site, precision, scratch, &scaling, error));
    G8_TRY(g8_arena_rewind(scratch, 0, error));
    G8_TRY(g8_all_rows(g8_site_log(tuner->observer, site), scratch, &rows, error));
    noise_model model = {
        .depth = weights.depth,
        .precision = precision,
        .balance = g8_arena_take(scratch, weights.depth, sizeof(float), error),
        .importance = g8_arena_take(scratch, weights.depth, sizeof(double), error),
        .span = {-G8_INFINITY, G8_INFINITY},
    };
    if (!model.balance || !model.importance)
        return G8_ERROR_MEMORY;
    g8_weight_energy(&weights, model.importance);
    for (size_t input = 0; input < weights.depth; input++) {
        model.balance[input] = scaling.balance ? scaling.balance[input] : 1;
        model.importance[input] /= (double)model.balance[input] * model.balance[input];
    }
    model.weight_noise =
        g8_squared_weight_steps(&weights, model.balance, g8_weight_limit(precision.weights)) / 12;
    if (precision.is_static) {
        const g8_quantizer quantizer = g8_static_quantizer(scaling.range, precision.activations);
        model.static_step = quantizer.scale;
        model.span =
            g8_quantizer_span(quantizer.scale, (float)quantizer.zero_point, precision.activations);
    }
    *share = (float)mean_share(&model, &rows);
    return G8_OK;
}
