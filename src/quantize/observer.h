/* Records the rows that enter a graph's products, in one pass and in bounded memory: each input's
 * extremes exactly, and a uniform sample of whole rows. The same rows always give the same sample.
 */
#ifndef G8_QUANTIZE_OBSERVER_H
#define G8_QUANTIZE_OBSERVER_H

#include "quantize/sites.h"

/* Empty while `low` is above `high`. */
typedef struct g8_range {
    float low;
    float high;
} g8_range;

/* Rows with a NaN or an infinity are left out of all of it. */
typedef struct g8_observation {
    float *low, *high; /* by input */
    uint64_t rows;
    size_t groups;
    float *sample; /* `sampled` rows */
    uint32_t *sample_groups;
    size_t sampled, capacity;
    uint64_t random;
} g8_observation;

/* Counted for each site, even if it shares its weight. */
typedef struct g8_site_counters {
    uint64_t inputs;
    uint64_t clipped;    /* by the static scale that the site already has */
    bool had_non_finite; /* a row was not finite; the owner may clear it */
} g8_site_counters;

/* With both off, an observer is quick enough for every step of training. */
typedef struct g8_observer_options {
    bool samples;
    bool counts_clipping;
} g8_observer_options;

typedef struct g8_observer {
    g8_arena arena;
    g8_sites sites;
    g8_observation *observations; /* by site; only those of representatives are used */
    g8_site_counters *counters;   /* by site */
    g8_observer_options options;
    bool out_of_memory; /* a sample could not be allocated */
} g8_observer;

/* The graph must outlive it. */
g8_status g8_observer_create(const g8_graph *graph, g8_observer_options options,
                             g8_observer **observer, g8_error *error);
void g8_observer_free(g8_observer *observer);

/* What a g8_row_observer calls. One thread at a time. */
void g8_observer_record(g8_observer *observer, size_t node, const g8_observed_rows *observed);

g8_range g8_observed_range(const g8_observer *observer, size_t site);
/* The multiply-adds so far. */
uint64_t g8_observed_work(const g8_observer *observer, size_t site);

bool g8_all_finite(const float *row, size_t depth);

#endif
