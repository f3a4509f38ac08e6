#include "quantize/row_log.h"

#include <string.h>

#include "base/exact.h"

/* A sample holds about SAMPLE_FLOATS values, within the bounds on its rows. */
enum { SAMPLE_FLOATS = 1 << 20, LEAST_ROWS = 1024, MOST_ROWS = 16384 };
enum { STRETCHES = 32 }; /* a uint32_t has a bit for each */
/* At most one row in OUTLIER_RARITY is an outlier, and its peak lies OUTLIER_OCTAVES or more above
 * the octave of the others' highest. */
enum { OUTLIER_RARITY = 2000, OUTLIER_OCTAVES = 3 };
/* Loops of this fixed length become vector code. */
enum { UNROLL = 16 };
enum { MANTISSA_BITS = 23, INFINITY_BITS = 0x7f800000 };

static float *stretch_at(const g8_row_log *log, size_t stretch) {
    return log->extremes + 2 * stretch * log->depth;
}

static void make_empty(float *low, float *high, size_t depth) {
    for (size_t input = 0; input < depth; input++) {
        low[input] = G8_INFINITY;
        high[input] = -G8_INFINITY;
    }
}

g8_status g8_row_log_start(g8_row_log *log, size_t depth, bool samples, g8_arena *arena,
                           g8_error *error) {
    log->depth = depth;
    log->most_stretches = samples ? STRETCHES : 2;
    log->stretch_rows = 1;
    log->capacity = samples ? g8_max(LEAST_ROWS, g8_min(MOST_ROWS, SAMPLE_FLOATS / depth)) : 0;
    log->extremes = g8_arena_take(arena, depth, 2 * log->most_stretches * sizeof(float), error);
    return log->extremes ? G8_OK : G8_ERROR_MEMORY;
}

void g8_row_log_end(g8_row_log *log, const g8_memory *memory) {
    g8_release(memory, log->sample);
}

g8_status g8_row_log_reserve(g8_row_log *log, const g8_memory *memory) {
    if (log->sample || !log->capacity)
        return G8_OK;
    const size_t row_bytes = sizeof(g8_sampled_row) + log->depth * sizeof(float);
    log->sample = g8_allocate(memory, g8_mul(log->capacity, row_bytes), NULL);
    if (!log->sample)
        log->capacity = 0;
    return log->sample ? G8_OK : G8_ERROR_MEMORY;
}

G8_INLINE int32_t higher_magnitude(int32_t bits, const float *value) {
    int32_t own;
    memcpy(&own, value, sizeof own);
    own &= INT32_MAX;
    return own > bits ? own : bits;
}

/* The bits of the largest magnitude. They order as the magnitudes do, with NaN above infinity. */
static int32_t peak_bits(const float *values, size_t count) {
    int32_t lanes[UNROLL] = {0}, peak = 0;
    size_t index = 0;
    for (; index + UNROLL <= count; index += UNROLL)
        for (size_t lane = 0; lane < UNROLL; lane++)
            lanes[lane] = higher_magnitude(lanes[lane], values + index + lane);
    for (size_t lane = 0; lane < UNROLL; lane++)
        peak = lanes[lane] > peak ? lanes[lane] : peak;
    for (; index < count; index++)
        peak = higher_magnitude(peak, values + index);
    return peak;
}

bool g8_all_finite(const float *values, size_t count) {
    return peak_bits(values, count) < INFINITY_BITS;
}

G8_INLINE void widen_run(const float *least, const float *greatest, size_t count,
                         float *restrict low, float *restrict high) {
    for (size_t input = 0; input < count; input++) {
        low[input] = least[input] < low[input] ? least[input] : low[input];
        high[input] = greatest[input] > high[input] ? greatest[input] : high[input];
    }
}

static void widen(const float *least, const float *greatest, size_t depth, float *low,
                  float *high) {
    size_t input = 0;
    for (; input + UNROLL <= depth; input += UNROLL)
        widen_run(least + input, greatest + input, UNROLL, low + input, high + input);
    widen_run(least + input, greatest + input, depth - input, low + input, high + input);
}

static void merge_stretches_in_pairs(g8_row_log *log) {
    const size_t depth = log->depth;
    for (size_t pair = 0; pair < log->most_stretches / 2; pair++) {
        float *first = stretch_at(log, 2 * pair);
        const float *second = stretch_at(log, 2 * pair + 1);
        widen(second, second + depth, depth, first, first + depth);
        memmove(stretch_at(log, pair), first, 2 * depth * sizeof(float));
    }
    log->stretch_rows *= 2;
}

static void add_to_extremes(g8_row_log *log, const float *row) {
    if (log->rows == log->stretch_rows * log->most_stretches)
        merge_stretches_in_pairs(log);
    float *low = stretch_at(log, (size_t)(log->rows / log->stretch_rows));
    if (log->rows % log->stretch_rows == 0)
        make_empty(low, low + log->depth, log->depth);
    widen(row, row, log->depth, low, low + log->depth);
}

/* Knuth's 64-bit linear congruential generator, less its weak low bits. */
static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 20;
}

/* Reservoir sampling: every row so far has the same chance to be held. */
static void add_to_sample(g8_row_log *log, const float *row, size_t group, float peak) {
    const uint64_t place =
        log->sampled < log->capacity ? log->sampled++ : next_random(&log->random) % (log->rows + 1);
    if (place >= log->capacity)
        return;
    float *values = (float *)(log->sample + log->capacity) + (size_t)place * log->depth;
    memcpy(values, row, log->depth * sizeof(float));
    log->sample[place] = (g8_sampled_row){values, log->rows, (uint32_t)group, peak};
}

bool g8_row_log_add(g8_row_log *log, const float *row, size_t group) {
    log->groups = g8_max(log->groups, group + 1);
    const int32_t bits = peak_bits(row, log->depth);
    if (bits >= INFINITY_BITS)
        return false;
    float peak;
    memcpy(&peak, &bits, sizeof peak);
    const size_t octave = (size_t)bits >> MANTISSA_BITS;
    if (bits != 0)
        log->octave_rows[octave]++;
    if (peak > log->octave_peak[octave])
        log->octave_peak[octave] = peak;
    add_to_extremes(log, row);
    if (log->sample)
        add_to_sample(log, row, group, peak);
    log->rows++;
    return true;
}

/* Which rows count. */
typedef struct selection {
    uint32_t left_out; /* a bit for each stretch */
    float peak;        /* louder rows are outliers */
} selection;

/* The highest peak of a row that is no outlier. */
static float ordinary_peak(const g8_row_log *log) {
    uint64_t rows = 0;
    for (size_t octave = 0; octave < G8_OCTAVES; octave++)
        rows += log->octave_rows[octave];
    size_t bulk = G8_OCTAVES - 1;
    for (uint64_t above = 0; bulk > 0; bulk--) {
        above += log->octave_rows[bulk];
        if (above > rows / OUTLIER_RARITY)
            break;
    }
    float peak = 0;
    for (size_t octave = bulk; octave < g8_min(bulk + OUTLIER_OCTAVES, G8_OCTAVES); octave++)
        peak = log->octave_rows[octave] ? log->octave_peak[octave] : peak;
    return peak;
}

static size_t stretch_count(const g8_row_log *log) {
    return log->rows ? (size_t)((log->rows - 1) / log->stretch_rows) + 1 : 0;
}

static uint64_t rows_of_stretch(const g8_row_log *log, size_t stretch) {
    const uint64_t rest = log->rows - stretch * log->stretch_rows;
    return rest < log->stretch_rows ? rest : log->stretch_rows;
}

static size_t loudest_stretch(const g8_row_log *log) {
    size_t loudest = 0;
    int32_t highest = 0;
    for (size_t stretch = 0; stretch < stretch_count(log); stretch++) {
        const int32_t peak = peak_bits(stretch_at(log, stretch), 2 * log->depth);
        if (peak > highest) {
            highest = peak;
            loudest = stretch;
        }
    }
    return loudest;
}

static bool overlaps(const g8_row_log *log, size_t stretch, g8_span span) {
    const double first = (double)(stretch * log->stretch_rows), rows = (double)log->rows;
    const double end = first + (double)rows_of_stretch(log, stretch);
    return first + 0.5 < span.end * rows && end - 0.5 > span.begin * rows;
}

static selection select_rows(const g8_row_log *log, const g8_hold_back *hold_back) {
    selection chosen = {0, ordinary_peak(log)};
    const size_t loudest = hold_back->loudest ? loudest_stretch(log) : SIZE_MAX;
    bool keeps_any = false;
    for (size_t stretch = 0; stretch < stretch_count(log); stretch++) {
        bool is_held = stretch == loudest;
        for (size_t span = 0; span < hold_back->span_count; span++)
            is_held |= overlaps(log, stretch, hold_back->spans[span]);
        chosen.left_out |= (uint32_t)is_held << stretch;
        keeps_any |= !is_held;
    }
    if (!keeps_any)
        chosen.left_out = 0;
    return chosen;
}

static bool is_left_out(selection chosen, uint64_t stretch) {
    return chosen.left_out >> stretch & 1;
}

static float within(float value, float peak) {
    return value > peak ? peak : value < -peak ? -peak : value;
}

g8_range g8_logged_range(const g8_row_log *log, const g8_hold_back *hold_back) {
    const selection chosen = select_rows(log, hold_back);
    g8_range range = {G8_INFINITY, -G8_INFINITY};
    for (size_t stretch = 0; stretch < stretch_count(log); stretch++) {
        const float *low = stretch_at(log, stretch), *high = low + log->depth;
        for (size_t input = 0; input < log->depth && !is_left_out(chosen, stretch); input++) {
            range.low = low[input] < range.low ? low[input] : range.low;
            range.high = high[input] > range.high ? high[input] : range.high;
        }
    }
    if (!log->rows)
        return range;
    return (g8_range){within(range.low, chosen.peak), within(range.high, chosen.peak)};
}

static g8_status gather(const g8_row_log *log, selection chosen, g8_arena *arena,
                        g8_observation *observation, g8_error *error) {
    const size_t depth = log->depth;
    float *low = g8_arena_take(arena, depth, 2 * sizeof(float), error);
    g8_sampled_row *sample = g8_arena_take(arena, log->sampled, sizeof *sample, error);
    if (!low || !sample)
        return G8_ERROR_MEMORY;
    *observation =
        (g8_observation){.low = low, .high = low + depth, .groups = log->groups, .sample = sample};
    make_empty(low, low + depth, depth);
    for (size_t stretch = 0; stretch < stretch_count(log); stretch++) {
        if (is_left_out(chosen, stretch))
            continue;
        const float *extremes = stretch_at(log, stretch);
        widen(extremes, extremes + depth, depth, low, low + depth);
        observation->rows += rows_of_stretch(log, stretch);
    }
    for (size_t index = 0; index < 2 * depth; index++)
        low[index] = within(low[index], chosen.peak);
    for (size_t index = 0; index < log->sampled; index++) {
        const g8_sampled_row *row = &log->sample[index];
        if (row->peak <= chosen.peak && !is_left_out(chosen, row->position / log->stretch_rows))
            sample[observation->sampled++] = *row;
    }
    return G8_OK;
}

g8_status g8_fitted_rows(const g8_row_log *log, const g8_hold_back *hold_back, g8_arena *arena,
                         g8_observation *observation, g8_error *error) {
    return gather(log, select_rows(log, hold_back), arena, observation, error);
}

g8_status g8_all_rows(const g8_row_log *log, g8_arena *arena, g8_observation *observation,
                      g8_error *error) {
    return gather(log, (selection){0, G8_INFINITY}, arena, observation, error);
}
