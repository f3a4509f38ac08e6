/* A site is one product of one node. The list of a graph's sites is all that the observer and the
 * quantizer know of the graph. */
#ifndef G8_QUANTIZE_SITES_H
#define G8_QUANTIZE_SITES_H

#include "graph/graph.h"
#include "ops/layers/product.h"

typedef struct g8_site {
    size_t node;
    size_t product;          /* its index within the node */
    const g8_tensor *weight; /* NULL if the weight is no constant */
    size_t depth;
    size_t representative; /* the first site with the same weight and depth; they are observed as
                              one */
} g8_site;

/* It points into the graph, which must not change meanwhile. */
typedef struct g8_sites {
    const g8_graph *graph;
    g8_site *items;
    size_t count;
    size_t *first; /* node n has the sites from first[n] up to first[n + 1] */
} g8_sites;

g8_status g8_find_sites(const g8_graph *graph, g8_arena *arena, g8_sites *sites, g8_error *error);

/* Which of its node's inputs is the site's slot. */
static inline size_t g8_slot_index(const g8_sites *sites, const g8_site *site, size_t slot) {
    return sites->graph->nodes[site->node].op->products.first + site->product * G8_SLOTS + slot;
}

static inline g8_id g8_slot_value(const g8_sites *sites, const g8_site *site, size_t slot) {
    return g8_node_input(&sites->graph->nodes[site->node], g8_slot_index(sites, site, slot));
}

/* The slot's constant if it is `count` floats, else NULL. */
const float *g8_slot_floats(const g8_sites *sites, const g8_site *site, size_t slot, size_t count);

#endif
