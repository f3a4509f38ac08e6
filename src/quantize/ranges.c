#include "quantize/ranges.h"

enum { BINS = 2048, STEPS_8 = 255 };

/* A row with less than this share of the mean energy counts as if it had that much. */
#define QUIET 0.01
/* Each input's extremes count as this share of its rows, since other data will reach them again.
 * Those of a raised input count for more, so that clipping leaves it its headroom. */
#define EXTREME_SHARE 0.001
#define RAISED_EXTREME_SHARE 0.03

static g8_range with_zero(g8_range range) {
    return (g8_range){range.low < 0 ? range.low : 0, range.high > 0 ? range.high : 0};
}

static float floored(double scale) {
    return scale > G8_SCALE_FLOOR ? (float)scale : G8_SCALE_FLOOR;
}

g8_quantizer g8_static_quantizer(g8_range range, uint32_t bits) {
    range = with_zero(range);
    if (range.low > -G8_TINY && range.high < G8_TINY)
        range = (g8_range){-1, 1};
    if (bits == 16) {
        const double peak = -range.low > range.high ? -range.low : range.high;
        return (g8_quantizer){floored(peak / G8_ACTIVATION16_MAX), 0};
    }
    const float scale = floored(((double)range.high - range.low) / STEPS_8);
    const int32_t below = (int32_t)g8_round(-range.low / scale);
    return (g8_quantizer){scale, (below < STEPS_8 ? below : STEPS_8) - 128};
}

g8_range g8_quantizer_span(float scale, float zero_point, uint32_t bits) {
    const float low = bits == 16 ? -G8_ACTIVATION16_MAX : -128;
    const float high = bits == 16 ? G8_ACTIVATION16_MAX : 127;
    const float slack = 0.501f; /* half a step, and the rounding of the scale */
    return (g8_range){(low - zero_point - slack) * scale, (high - zero_point + slack) * scale};
}

static g8_range balanced_extremes(const g8_observation *observation, const float *balance,
                                  size_t input) {
    const float factor =
        balance && balance[input] > 1 ? balance[input] * G8_BALANCE_HEADROOM : 1.0f;
    return (g8_range){observation->low[input] * factor, observation->high[input] * factor};
}

g8_range g8_balanced_range(const g8_observation *observation, const float *balance, size_t depth) {
    g8_range range = {G8_INFINITY, -G8_INFINITY};
    for (size_t input = 0; input < depth; input++) {
        const g8_range reach = balanced_extremes(observation, balance, input);
        range.low = reach.low < range.low ? reach.low : range.low;
        range.high = reach.high > range.high ? reach.high : range.high;
    }
    return range;
}

/* A histogram of the magnitudes of the inputs of one sign. */
typedef struct histogram {
    double peak;
    double mass[BINS];
    double clipping[BINS + 1]; /* the squared error of ending the range after so many bins */
    size_t kept;               /* the bins inside the range */
} histogram;

static void add_value(histogram sides[2], double value, double weight) {
    histogram *half = &sides[value > 0];
    if (value != 0) /* zero is exact in any range */
        half->mass[g8_min((size_t)((value > 0 ? value : -value) / half->peak * BINS), BINS - 1)] +=
            weight;
}

/* Fills in `clipping`, and returns the whole mass. */
static double sum_tails(histogram *half) {
    const double width = half->peak / BINS;
    double mass = 0, distance = 0; /* of the bins beyond the end; the second is weighted */
    for (size_t end = BINS; end-- > 0;) {
        const double own = half->mass[end];
        half->clipping[end] =
            half->clipping[end + 1] + width * (2 * distance + width * (mass + own / 3));
        distance += width * (mass + own / 2);
        mass += own;
    }
    return mass;
}

static double extent(const histogram *half, size_t kept) {
    return half->peak * (double)kept / BINS;
}

/* Moves one end to its best place, given the other. */
static void optimize_end(histogram *half, const histogram *other, double mass) {
    double least = G8_INFINITY;
    for (size_t kept = BINS; kept > 0; kept--) {
        const double step = (extent(half, kept) + extent(other, other->kept)) / STEPS_8;
        const double cost = half->clipping[kept] + mass * step * step / 12;
        if (kept == BINS || cost < least) {
            least = cost;
            half->kept = kept;
        }
    }
}

static double energy_of(const float *values, size_t length) {
    double energy = 0;
    for (size_t index = 0; index < length; index++)
        energy += (double)values[index] * values[index];
    return energy;
}

static void count_inputs(histogram sides[2], const g8_observation *observation,
                         const float *balance, const double *importance, size_t depth) {
    const double rows = (double)observation->sampled;
    double mean = 0;
    for (size_t index = 0; index < observation->sampled; index++)
        mean += energy_of(observation->sample[index].values, depth) / rows;
    for (size_t index = 0; index < observation->sampled && mean > 0; index++) {
        const float *row = observation->sample[index].values;
        const double weight = 1 / (energy_of(row, depth) / mean + QUIET);
        for (size_t input = 0; input < depth; input++)
            add_value(sides, row[input] * balance[input], weight * importance[input]);
    }
    for (size_t input = 0; input < depth; input++) {
        const g8_range reach = balanced_extremes(observation, balance, input);
        const double weight = rows * (balance[input] > 1 ? RAISED_EXTREME_SHARE : EXTREME_SHARE);
        add_value(sides, reach.low, weight * importance[input]);
        add_value(sides, reach.high, weight * importance[input]);
    }
}

g8_status g8_least_error_range(const g8_observation *observation, const float *balance,
                               const double *importance, size_t depth, g8_arena *arena,
                               g8_range *range, g8_error *error) {
    histogram *sides = g8_arena_take(arena, 2, sizeof(histogram), error);
    if (!sides)
        return G8_ERROR_MEMORY;
    const g8_range extremes = with_zero(g8_balanced_range(observation, balance, depth));
    sides[0].peak = -extremes.low;
    sides[1].peak = extremes.high;
    sides[0].kept = sides[1].kept = BINS;
    count_inputs(sides, observation, balance, importance, depth);
    const double mass = sum_tails(&sides[0]) + sum_tails(&sides[1]);
    for (size_t turn = 0; turn < 6; turn++)
        optimize_end(&sides[turn % 2], &sides[1 - turn % 2], mass);
    *range = (g8_range){(float)-extent(&sides[0], sides[0].kept),
                        (float)extent(&sides[1], sides[1].kept)};
    return G8_OK;
}
