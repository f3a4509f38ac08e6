#include "quantize/observer.h"

#include "quantize/ranges.h"

static g8_status start(g8_observer *observer, const g8_graph *graph, g8_error *error) {
    G8_TRY(g8_find_sites(graph, &observer->arena, &observer->sites, error));
    const size_t count = observer->sites.count;
    observer->logs = g8_arena_take(&observer->arena, count, sizeof(g8_row_log), error);
    observer->counters = g8_arena_take(&observer->arena, count, sizeof(g8_site_counters), error);
    if (!observer->logs || !observer->counters)
        return G8_ERROR_MEMORY;
    for (size_t index = 0; index < count; index++) {
        const g8_site *site = &observer->sites.items[index];
        const bool samples = observer->options.samples && site->depth <= G8_MAX_DEPTH;
        if (site->representative == index && site->depth)
            G8_TRY(g8_row_log_start(&observer->logs[index], site->depth, samples, &observer->arena,
                                    error));
    }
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
    for (size_t index = 0; observer->logs && index < observer->sites.count; index++)
        g8_row_log_end(&observer->logs[index], &memory);
    g8_arena_free(&observer->arena);
    g8_release(&memory, observer);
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
    g8_row_log *log = &observer->logs[observer->sites.items[index].representative];
    if (g8_row_log_reserve(log, &observer->arena.memory) != G8_OK)
        observer->out_of_memory = true;
    observer->counters[index].inputs += (uint64_t)observed->count * observed->depth;
    if (observer->options.counts_clipping)
        count_clipped(observer, index, observed);
    for (size_t row = 0; row < observed->count; row++)
        if (!g8_row_log_add(log, observed->rows[row], observed->group))
            observer->counters[index].had_non_finite = true;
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

uint64_t g8_observed_work(const g8_observer *observer, size_t site) {
    const g8_site *place = &observer->sites.items[site];
    const size_t groups = g8_site_log(observer, site)->groups;
    if (!groups)
        return 0;
    return observer->counters[site].inputs * (g8_elements(place->weight) / place->depth / groups);
}
