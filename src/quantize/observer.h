/* Logs the rows that enter a graph's products, in one pass and in bounded memory. */
#ifndef G8_QUANTIZE_OBSERVER_H
#define G8_QUANTIZE_OBSERVER_H

#include "quantize/row_log.h"
#include "quantize/sites.h"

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
    g8_row_log *logs;           /* by site; only those of representatives are used */
    g8_site_counters *counters; /* by site */
    g8_observer_options options;
    bool out_of_memory; /* a sample could not be allocated */
} g8_observer;

/* The graph must outlive it. */
g8_status g8_observer_create(const g8_graph *graph, g8_observer_options options,
                             g8_observer **observer, g8_error *error);
void g8_observer_free(g8_observer *observer);

/* What a g8_row_observer calls. One thread at a time. */
void g8_observer_record(g8_observer *observer, size_t node, const g8_observed_rows *observed);

/* Rows with a NaN or an infinity are not in it. */
static inline const g8_row_log *g8_site_log(const g8_observer *observer, size_t site) {
    return &observer->logs[observer->sites.items[site].representative];
}

/* The multiply-adds so far. */
uint64_t g8_observed_work(const g8_observer *observer, size_t site);

#endif
