/* What is kept of the rows that enter one product, in bounded memory: each input's extremes over
 * each stretch of consecutive rows, and a uniform sample of whole rows. Any part of the data can so
 * be left out afterwards. The same rows always give the same log. */
#ifndef G8_QUANTIZE_ROW_LOG_H
#define G8_QUANTIZE_ROW_LOG_H

#include "base/memory.h"

enum { G8_OCTAVES = 256 }; /* the exponents of a float */

/* Empty while `low` is above `high`. */
typedef struct g8_range {
    float low;
    float high;
} g8_range;

typedef struct g8_sampled_row {
    float *values;
    uint64_t position; /* among all rows */
    uint32_t group;
    float peak; /* the largest magnitude */
} g8_sampled_row;

typedef struct g8_row_log {
    size_t depth, groups;
    uint64_t rows;

    float *extremes; /* for each stretch, `depth` least values and then `depth` greatest */
    size_t most_stretches;
    uint64_t stretch_rows; /* doubles when the stretches run out */

    g8_sampled_row *sample; /* allocated at the first row */
    size_t sampled, capacity;
    uint64_t random;

    /* By the exponent of their peak: how many rows, and their highest peak. Zeros do not count. */
    uint64_t octave_rows[G8_OCTAVES];
    float octave_peak[G8_OCTAVES];
} g8_row_log;

/* A part of the rows, as shares of their count. */
typedef struct g8_span {
    float begin;
    float end;
} g8_span;

/* The rows to leave out, in whole stretches. None are if that would leave nothing. */
typedef struct g8_hold_back {
    const g8_span *spans;
    size_t span_count;
    bool loudest; /* the stretch with the largest magnitude too */
} g8_hold_back;

/* The rows that a product is fitted to. It points into the log. */
typedef struct g8_observation {
    float *low, *high; /* by input */
    uint64_t rows;
    size_t groups;
    g8_sampled_row *sample;
    size_t sampled;
} g8_observation;

/* `log` starts as zeros. Without `samples` it is quick, and serves only for the range of all rows.
 * It takes its extremes from `arena`, and later its sample from the arena's allocator. */
g8_status g8_row_log_start(g8_row_log *log, size_t depth, bool samples, g8_arena *arena,
                           g8_error *error);
void g8_row_log_end(g8_row_log *log, const g8_memory *memory);

/* Call it before the first row. After a failure, rows are logged without a sample. */
g8_status g8_row_log_reserve(g8_row_log *log, const g8_memory *memory);
/* False, and nothing is logged, if the row holds a NaN or an infinity. */
bool g8_row_log_add(g8_row_log *log, const float *row, size_t group);

/* These two leave out the rows held back, and outliers: the rarest rows, if they are far louder
 * than all others. */
g8_range g8_logged_range(const g8_row_log *log, const g8_hold_back *hold_back);
g8_status g8_fitted_rows(const g8_row_log *log, const g8_hold_back *hold_back, g8_arena *arena,
                         g8_observation *observation, g8_error *error);

/* This leaves out nothing. */
g8_status g8_all_rows(const g8_row_log *log, g8_arena *arena, g8_observation *observation,
                      g8_error *error);

bool g8_all_finite(const float *values, size_t count);

#endif
