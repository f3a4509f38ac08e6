#include "quantize/rounding.h"

#include <stdlib.h>
#include <string.h>

#include "base/int4.h"
#include "quantize/ranges.h"

enum {
    SIDE_BY_SIDE = 32, /* sums that advance together; each keeps its own order, on any CPU */
    BLOCK = 512,       /* the most inputs that make up for one another: it bounds time and memory */
    CHUNK = 64         /* sampled rows that join the correlations at once */
};

g8_dtype g8_weight_dtype(uint32_t bits) {
    return bits == 4 ? G8_INT4 : bits == 8 ? G8_INT8 : G8_INT16;
}

int32_t g8_weight_limit(g8_dtype dtype) {
    return dtype == G8_INT4 ? 7 : dtype == G8_INT8 ? 127 : G8_WEIGHT16_MAX;
}

G8_INLINE void store(g8_dtype dtype, void *data, size_t index, int32_t value) {
    if (dtype == G8_INT4)
        g8_int4_set(data, index, value);
    else if (dtype == G8_INT8)
        ((int8_t *)data)[index] = (int8_t)value;
    else
        ((int16_t *)data)[index] = (int16_t)value;
}

static void narrow_to_bytes(const int16_t *restrict values, size_t count, int8_t *restrict bytes) {
    size_t index = 0;
    for (; index + SIDE_BY_SIDE <= count; index += SIDE_BY_SIDE)
        for (size_t lane = 0; lane < SIDE_BY_SIDE; lane++)
            bytes[index + lane] = (int8_t)values[index + lane];
    for (; index < count; index++)
        bytes[index] = (int8_t)values[index];
}

g8_status g8_round_nearest(const g8_kernels *kernels, const g8_float_weights *weights,
                           const g8_integer_weights *out, g8_arena *arena, g8_error *error) {
    const size_t width = weights->channels ? weights->rows / weights->channels * weights->depth : 0;
    int16_t *rounded = g8_arena_take(arena, width, sizeof(int16_t), error);
    if (!rounded)
        return G8_ERROR_MEMORY;
    for (size_t channel = 0; channel < weights->channels; channel++) {
        const size_t first = channel * width;
        out->scales[channel] = kernels->round_weights(weights->data + first, width,
                                                      g8_weight_limit(out->dtype), rounded);
        if (out->dtype == G8_INT8)
            narrow_to_bytes(rounded, width, (int8_t *)out->data + first);
        else
            for (size_t index = 0; index < width; index++)
                store(out->dtype, out->data, first + index, rounded[index]);
    }
    return G8_OK;
}

void g8_input_energy(const g8_observation *observation, const float *balance, size_t depth,
                     double *energy) {
    memset(energy, 0, depth * sizeof(double));
    for (size_t row = 0; row < observation->sampled; row++)
        for (size_t input = 0; input < depth; input++) {
            const double value = observation->sample[row].values[input];
            energy[input] += value * value;
        }
    for (size_t input = 0; input < depth; input++)
        energy[input] *= (double)balance[input] * balance[input] / (double)observation->sampled;
}

static float round_within(float value, float limit) {
    return g8_round(value > limit ? limit : value > -limit ? value : -limit);
}

/* With few levels, clipping a channel's largest weights can cost less than coarser steps do. */
static float choose_scale(const float *channel, size_t width, const double *energy, size_t depth,
                          float limit) {
    float peak = 0;
    for (size_t index = 0; index < width; index++)
        peak = g8_abs(channel[index]) > peak ? g8_abs(channel[index]) : peak;
    const float widest = peak / limit;
    if (widest <= 2 * G8_SCALE_FLOOR)
        return 2 * G8_SCALE_FLOOR;
    float best = widest;
    double least = 0;
    for (int step = 0; limit < 127 && step <= 16; step++) {
        const float scale = widest * (1 - (float)step / 32);
        double cost = 0;
        for (size_t first = 0; first < width; first += depth)
            for (size_t input = 0; input < depth; input++) {
                const float weight = channel[first + input];
                const double miss = weight - scale * round_within(weight / scale, limit);
                cost += miss * miss * energy[input];
            }
        if (step == 0 || cost < least) {
            least = cost;
            best = scale;
        }
    }
    return best;
}

/* sums[0, SIDE_BY_SIDE) += the sum over i of factors[i * factor_stride] * rows[i * row_stride + [0,
 * SIDE_BY_SIDE)].
 */
static void accumulate(float *sums, const float *factors, size_t factor_stride, const float *rows,
                       size_t row_stride, size_t count) {
    float held[SIDE_BY_SIDE];
    memcpy(held, sums, sizeof held);
    for (size_t index = 0; index < count; index++) {
        const float factor = factors[index * factor_stride];
        const float *row = rows + index * row_stride;
#pragma GCC unroll 32
        for (size_t lane = 0; lane < SIDE_BY_SIDE; lane++)
            held[lane] += factor * row[lane];
    }
    memcpy(sums, held, sizeof held);
}

typedef struct ranked {
    double energy;
    size_t input;
} ranked;

static int by_energy(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->energy != b->energy)
        return a->energy < b->energy ? -1 : 1;
    return a->input < b->input ? -1 : a->input > b->input;
}

/* A block of the inputs of one group, weakest first: they are rounded from the last. */
typedef struct block {
    const g8_float_weights *weights;
    const g8_observation *observation;
    const float *balance;
    const g8_integer_weights *out;
    size_t group, groups;
    ranked order[BLOCK];
    size_t count;
    size_t stride;       /* of `matrix` and `chunk` */
    float *matrix;       /* the upper triangle of the correlations H, then of U in H = U' D U */
    float *chunk;        /* CHUNK rows */
    float pivots[BLOCK]; /* D */
    float factors[BLOCK];
    float errors[BLOCK * SIDE_BY_SIDE]; /* by input, for SIDE_BY_SIDE rows of weights */
} block;

static void add_chunk(block *work, size_t rows) {
    for (size_t column = 0; column < work->count; column += SIDE_BY_SIDE)
        for (size_t input = 0; input < g8_min(column + SIDE_BY_SIDE, work->count); input++)
            accumulate(work->matrix + input * work->stride + column, work->chunk + input,
                       work->stride, work->chunk + column, work->stride, rows);
}

/* Returns how many sampled rows the group has. Inputs are scaled so that no sum can overflow. */
static size_t correlate(block *work) {
    const g8_observation *observation = work->observation;
    const size_t depth = work->weights->depth;
    const g8_range range = g8_balanced_range(observation, work->balance, depth);
    const float peak = -range.low > range.high ? -range.low : range.high;
    memset(work->matrix, 0, work->count * work->stride * sizeof(float));
    memset(work->chunk, 0, CHUNK * work->stride * sizeof(float));
    size_t taken = 0;
    for (size_t row = 0; row < observation->sampled && peak > G8_TINY; row++) {
        if (work->groups > 1 && observation->sample[row].group != work->group)
            continue;
        float *copy = work->chunk + taken % CHUNK * work->stride;
        for (size_t index = 0; index < work->count; index++) {
            const size_t input = work->order[index].input;
            const float value =
                observation->sample[row].values[input] * work->balance[input] / peak;
            copy[index] = g8_abs(value) < G8_TINY ? 0 : value;
        }
        if (++taken % CHUNK == 0)
            add_chunk(work, CHUNK);
    }
    add_chunk(work, taken % CHUNK);
    return taken;
}

/* Correlations from few rows are mostly chance. A heavier diagonal trusts them less, and at its
 * heaviest gives rounding to nearest. */
static void damp(block *work, size_t rows) {
    float mean = 0;
    for (size_t input = 0; input < work->count; input++)
        mean += work->matrix[input * (work->stride + 1)] / (float)work->count;
    const float damping = 0.01f + 0.1f * (float)work->count / (float)(rows + 1);
    for (size_t input = 0; input < work->count; input++)
        work->matrix[input * (work->stride + 1)] += damping * mean + G8_TINY;
}

static void factorize(block *work) {
    for (size_t input = 0; input < work->count; input++) {
        float *row = work->matrix + input * work->stride;
        for (size_t above = 0; above < input; above++)
            work->factors[above] =
                -work->matrix[above * work->stride + input] * work->pivots[above];
        for (size_t column = input / SIDE_BY_SIDE * SIDE_BY_SIDE; column < work->count;
             column += SIDE_BY_SIDE)
            accumulate(row + column, work->factors, 1, work->matrix + column, work->stride, input);
        work->pivots[input] = row[input];
        for (size_t column = 0; column < work->count; column++)
            row[column] = column > input ? row[column] / work->pivots[input] : 0;
    }
}

/* Whether a weight, in steps, takes no correction. A zero may be pruned, or mark an input that must
 * have no effect. A channel's largest stays at the limit, so that the scale can be read back from
 * the rounded weights, as training does. */
static bool is_fixed(float steps, float limit) {
    return steps == 0 || g8_abs(steps) > limit - 0.001f;
}

/* Rounds up to SIDE_BY_SIDE rows of weights. Errors are counted in steps of each row's scale. */
static void round_rows(block *work, size_t first, size_t rows) {
    const g8_float_weights *weights = work->weights;
    const g8_integer_weights *out = work->out;
    const float limit = (float)g8_weight_limit(out->dtype);
    float scales[SIDE_BY_SIDE];
    for (size_t lane = 0; lane < rows; lane++)
        scales[lane] = out->scales[(first + lane) / (weights->rows / weights->channels)];
    memset(work->errors, 0, work->count * SIDE_BY_SIDE * sizeof(float));
    for (size_t index = work->count; index-- > 0;) {
        float correction[SIDE_BY_SIDE] = {0};
        accumulate(correction, work->matrix + index * (work->stride + 1) + 1, 1,
                   work->errors + (index + 1) * SIDE_BY_SIDE, SIDE_BY_SIDE,
                   work->count - index - 1);
        for (size_t lane = 0; lane < rows; lane++) {
            const size_t at = (first + lane) * weights->depth + work->order[index].input;
            const float steps = weights->data[at] / scales[lane];
            const float rounded =
                round_within(is_fixed(steps, limit) ? steps : steps + correction[lane], limit);
            work->errors[index * SIDE_BY_SIDE + lane] = steps - rounded;
            store(out->dtype, out->data, at, (int32_t)rounded);
        }
    }
}

static void round_block(block *work) {
    const size_t rows = work->weights->rows / work->groups;
    for (work->group = 0; work->group < work->groups; work->group++) {
        damp(work, correlate(work));
        factorize(work);
        for (size_t row = 0; row < rows; row += SIDE_BY_SIDE)
            round_rows(work, work->group * rows + row, g8_min(SIDE_BY_SIDE, rows - row));
    }
}

g8_status g8_round_for_sample(const g8_float_weights *weights, const g8_observation *observation,
                              const float *balance, const g8_integer_weights *out, g8_arena *arena,
                              g8_error *error) {
    const size_t depth = weights->depth, width = weights->rows / weights->channels * depth;
    const size_t span = g8_divide_up(depth, g8_divide_up(depth, BLOCK));
    const size_t stride =
        g8_round_up(span, SIDE_BY_SIDE) + SIDE_BY_SIDE / 2; /* no power of two, for the cache */
    block *work = g8_arena_take(arena, 1, sizeof(block), error);
    float *room = g8_arena_take(arena, (span + CHUNK) * stride, sizeof(float), error);
    double *energy = g8_arena_take(arena, depth, sizeof(double), error);
    if (!work || !room || !energy)
        return G8_ERROR_MEMORY;
    work->weights = weights;
    work->observation = observation;
    work->balance = balance;
    work->out = out;
    work->groups = weights->channels % observation->groups ? 1 : observation->groups;
    work->stride = stride;
    work->matrix = room;
    work->chunk = room + span * stride;

    g8_input_energy(observation, balance, depth, energy);
    for (size_t channel = 0; channel < weights->channels; channel++)
        out->scales[channel] = choose_scale(weights->data + channel * width, width, energy, depth,
                                            (float)g8_weight_limit(out->dtype));
    for (size_t first = 0; first < depth; first += span) {
        work->count = g8_min(span, depth - first);
        for (size_t index = 0; index < work->count; index++)
            work->order[index] = (ranked){energy[first + index], first + index};
        qsort(work->order, work->count, sizeof(ranked), by_energy);
        round_block(work);
    }
    return G8_OK;
}
