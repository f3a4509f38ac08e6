/* Infers a graph whose inputs have free sizes, at sizes that it accepts. This gives every value's
 * rank and fixed sizes, and shows which of its axes follow which free size. */
#ifndef G8_GRAPH_PROBE_H
#define G8_GRAPH_PROBE_H

#include "graph/infer.h"

typedef struct g8_free_size {
    const char *name;
    size_t axis;  /* where the first input that has it has it */
    size_t least; /* the example's, or one that was found to work */
    size_t size;  /* in the probe's `base`: above 1 if it can vary */
    bool can_vary;
    size_t other_size;   /* these two, only if it can */
    g8_inference varied; /* as `base`, but with `other_size` */
} g8_free_size;

typedef struct g8_probe {
    const g8_graph *graph;
    g8_arena *arena;
    g8_weights *weights;
    g8_inference base;
    g8_free_size *sizes;
    size_t size_count;
} g8_probe;

/* Gives each free axis of an input a name, if it has none. A probe needs them. */
g8_status g8_name_free_axes(g8_graph *graph, g8_error *error);

/* Finds sizes that work, and fills in `probe`, whose `graph` and `arena` are set. Conditions on
 * sizes are not checked. An integer input whose values decide a shape is filled with the largest
 * free size, as lengths would be. Fails if no sizes work, with the graph's own complaint. */
g8_status g8_start_probe(g8_probe *probe, g8_error *error);

/* Makes `base` and each `varied` again, after the caller has changed `size` or `can_vary`. */
g8_status g8_repeat_probe(g8_probe *probe, g8_error *error);

/* NULL if no input has a free size of that name. */
g8_free_size *g8_find_free_size(g8_probe *probe, const char *name);

/* The value's tensor in `base`; NULL if it is absent, or if its shape is not known. */
const g8_tensor *g8_probed(const g8_probe *probe, g8_id id);

/* Whether an axis of a value changes with a free size. */
bool g8_axis_follows(const g8_probe *probe, const g8_free_size *size, g8_id id, size_t axis);

/* Where a reshape puts the elements of an axis: on the first axis of `to` that is not used up by
 * the `in_front` elements that precede it. G8_NO_AXIS if there is none. */
size_t g8_axis_after_reshape(const g8_tensor *to, size_t in_front);

#endif
