#include "quantize/sites.h"

/* `representatives` has two entries for each value, one for tables and one for sums: a site plus 1.
 */
static void add_site(g8_sites *sites, g8_site site, size_t *representatives) {
    const g8_id id = g8_slot_value(sites, &site, G8_SLOT_WEIGHT);
    if (id == G8_NONE)
        return;
    site.weight = g8_constant(sites->graph, id);
    site.representative = sites->count;
    if (site.weight) {
        site.depth = g8_product_depth(sites->graph->nodes[site.node].op, site.weight);
        size_t *representative = &representatives[2 * (size_t)id + (site.depth != 0)];
        if (!*representative)
            *representative = sites->count + 1;
        else if (sites->items[*representative - 1].depth == site.depth)
            site.representative = *representative - 1;
    }
    sites->items[sites->count++] = site;
}

g8_status g8_find_sites(const g8_graph *graph, g8_arena *arena, g8_sites *sites, g8_error *error) {
    size_t most = 0;
    for (size_t node = 0; node < graph->node_count; node++)
        most += graph->nodes[node].op->products.count;
    *sites = (g8_sites){
        .graph = graph,
        .items = g8_arena_take(arena, most, sizeof(g8_site), error),
        .first = g8_arena_take(arena, graph->node_count + 1, sizeof(size_t), error),
    };
    size_t *representatives = g8_arena_take(arena, 2 * graph->value_count, sizeof(size_t), error);
    if (!sites->items || !sites->first || !representatives)
        return G8_ERROR_MEMORY;
    for (size_t node = 0; node < graph->node_count; node++) {
        for (size_t product = 0; product < graph->nodes[node].op->products.count; product++)
            add_site(sites, (g8_site){.node = node, .product = product}, representatives);
        sites->first[node + 1] = sites->count;
    }
    return G8_OK;
}

const float *g8_slot_floats(const g8_sites *sites, const g8_site *site, size_t slot, size_t count) {
    const g8_tensor *tensor = g8_constant(sites->graph, g8_slot_value(sites, site, slot));
    const bool fits = tensor && tensor->dtype == G8_FLOAT32 && g8_elements(tensor) == count;
    return fits ? tensor->data : NULL;
}
