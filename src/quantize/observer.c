#include "quantize/observer.h"

#include <string.h>

#include "quantize/ranges.h"

/* A product's sample holds about SAMPLE_FLOATS values, within the bounds on its rows. */
enum { SAMPLE_FLOATS = 1 << 20, LEAST_ROWS = 1024, MOST_ROWS = 16384 };
/* Loops of this fixed length become vector code. */
enum { UNROLL = 16 };

static g8_status start_observation(g8_observer *observer, size_t index, g8_error *error) {
    const size_t depth = observer->sites.items[index].depth;
    g8_observation *observation = &observer->observations[index];
    observation->low = g8_arena_take(&observer->arena, depth, 2 * sizeof(float), error);
    if (!observation->low)
        return G8_ERROR_MEMORY;
    observation->high = observation->low + depth;
    for (size_t input = 0; input < depth; input++) {
        observation->low[input] = G8_INFINITY;
        observation->high[input] = -G8_INFINITY;
    }
    if (observer->options.samples && depth <= G8_MAX_DEPTH)
        observation->capacity = g8_max(LEAST_ROWS, g8_min(MOST_ROWS, SAMPLE_FLOATS / depth));
    return G8_OK;
}

static g8_status start(g8_observer *observer, const g8_graph *graph, g8_error *error) {
    G8_TRY(g8_find_sites(graph, &observer->arena, &observer->sites, error));
    const size_t count = observer->sites.count;
    observer->observations = g8_arena_take(&observer->arena, count, sizeof(g8_observation), error);
    observer->counters = g8_arena_take(&observer->arena, count, sizeof(g8_site_counters), error);
    if (!observer->observations || !observer->counters)
        return G8_ERROR_MEMORY;
    for (size_t index = 0; index < count; index++)
        if (observer->sites.items[index].representative == index &&
            observer->sites.items[index].depth)
            G8_TRY(start_observation(observer, index, error));
    return G8_OK;
}

g8_status g8_observer_create(const g8_graph *graph, g8_observer_options options,
                             g8_observer **observer, g8_error *error) {
    *observer = g8_allocate_zeros(&graph->arena.memory, 1, sizeof(g8_observer), error);
    if (!*observer)
        return G8_ERROR_MEMORY;
    (*observer)->arena.memory = graph->arena.memory;
    (*observer)->options = options;
    const g8_status status = start(*observer, graph, error);
    if (status != G8_OK) {
        g8_observer_free(*observer);
        *observer = NULL;
    }
    return status;
}

void g8_observer_free(g8_observer *observer) {
    if (!observer)
        return;
    const g8_memory memory = observer->arena.memory;
    for (size_t index = 0; observer->observations && index < observer->sites.count; index++)
        g8_release(&memory, observer->observations[index].sample);
    g8_arena_free(&observer->arena);
    g8_release(&memory, observer);
}

bool g8_all_finite(const float *row, size_t depth) {
    uint32_t faults = 0;
    size_t input = 0;
    for (; input + UNROLL <= depth; input += UNROLL)
        for (size_t lane = 0; lane < UNROLL; lane++)
            faults |= !g8_is_finite(row[input + lane]);
    for (; input < depth; input++)
        faults |= !g8_is_finite(row[input]);
    return !faults;
}

G8_INLINE void widen_run(const float *restrict row, size_t count, float *restrict low,
                         float *restrict high) {
    for (size_t input = 0; input < count; input++) {
        low[input] = row[input] < low[input] ? row[input] : low[input];
        high[input] = row[input] > high[input] ? row[input] : high[input];
    }
}

static void widen(g8_observation *observation, const float *row, size_t depth) {
    size_t input = 0;
    for (; input + UNROLL <= depth; input += UNROLL)
        widen_run(row + input, UNROLL, observation->low + input, observation->high + input);
    widen_run(row + input, depth - input, observation->low + input, observation->high + input);
}

/* Knuth's 64-bit linear congruential generator, less its weak low bits. */
static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 20;
}

/* Reservoir sampling: every row so far has the same chance to be held. */
static void add_to_sample(g8_observation *observation, const float *row, size_t depth,
                          size_t group) {
    const uint64_t place = observation->sampled < observation->capacity
                               ? observation->sampled++
                               : next_random(&observation->random) % observation->rows;
    if (place < observation->capacity) {
        memcpy(observation->sample + (size_t)place * depth, row, depth * sizeof(float));
        observation->sample_groups[place] = (uint32_t)group;
    }
}

static void allocate_sample(g8_observer *observer, g8_observation *observation, size_t depth) {
    const size_t bytes = g8_mul(observation->capacity, (depth + 1) * sizeof(float));
    void *block = g8_allocate(&observer->arena.memory, bytes, NULL);
    if (!block) {
        observer->out_of_memory = true;
        observation->capacity = 0;
        return;
    }
    observation->sample = block;
    observation->sample_groups = (uint32_t *)block + observation->capacity * depth;
}

static void count_clipped(g8_observer *observer, size_t index, const g8_observed_rows *observed) {
    const g8_sites *sites = &observer->sites;
    const g8_site *site = &sites->items[index];
    const float *quantizer = g8_slot_floats(sites, site, G8_SLOT_QUANTIZER, 2);
    if (!quantizer)
        return;
    const g8_node *node = &sites->graph->nodes[site->node];
    const uint32_t bits = g8_product_activations(node->op, node->attributes, site->weight);
    if (bits == 32)
        return;
    const g8_range span = g8_quantizer_span(quantizer[0], quantizer[1], bits);
    const float *balance = g8_slot_floats(sites, site, G8_SLOT_BALANCE, site->depth);
    uint64_t clipped = 0;
    for (size_t row = 0; row < observed->count; row++)
        for (size_t input = 0; input < site->depth; input++) {
            const float value = observed->rows[row][input] * (balance ? balance[input] : 1.0f);
            clipped += (uint64_t)((value < span.low) | (value > span.high));
        }
    observer->counters[index].clipped += clipped;
}

static void record_site(g8_observer *observer, size_t index, const g8_observed_rows *observed) {
    const size_t depth = observed->depth;
    g8_observation *observation =
        &observer->observations[observer->sites.items[index].representative];
    if (observation->capacity && !observation->sample)
        allocate_sample(observer, observation, depth);
    observation->groups = g8_max(observation->groups, observed->group + 1);
    observer->counters[index].inputs += (uint64_t)observed->count * depth;
    if (observer->options.counts_clipping)
        count_clipped(observer, index, observed);
    for (size_t row = 0; row < observed->count; row++) {
        if (!g8_all_finite(observed->rows[row], depth)) {
            observer->counters[index].had_non_finite = true;
            continue;
        }
        observation->rows++;
        widen(observation, observed->rows[row], depth);
        if (observation->sample)
            add_to_sample(observation, observed->rows[row], depth, observed->group);
    }
}

void g8_observer_record(g8_observer *observer, size_t node, const g8_observed_rows *observed) {
    const g8_sites *sites = &observer->sites;
    if (node >= sites->graph->node_count || !observed->depth)
        return;
    for (size_t index = sites->first[node]; index < sites->first[node + 1]; index++)
        if (sites->items[index].product == observed->product &&
            sites->items[index].depth == observed->depth)
            record_site(observer, index, observed);
}

g8_range g8_observed_range(const g8_observer *observer, size_t site) {
    const g8_site *place = &observer->sites.items[site];
    const g8_observation *observation = &observer->observations[place->representative];
    return g8_balanced_range(observation, NULL, place->depth);
}

uint64_t g8_observed_work(const g8_observer *observer, size_t site) {
    const g8_site *place = &observer->sites.items[site];
    const size_t groups = observer->observations[place->representative].groups;
    if (!groups)
        return 0;
    return observer->counters[site].inputs * (g8_elements(place->weight) / place->depth / groups);
}
