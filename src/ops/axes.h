/* What an operator does to an axis of an input. Batching, the naming of axes and streaming all rest
 * on these answers, so an answer must hold for any data. G8_AXIS_MIXED is always safe, and is what
 * an operator without an `axes` function gives. */
#ifndef G8_OPS_AXES_H
#define G8_OPS_AXES_H

#include "ops/op.h"

#define G8_NO_AXIS SIZE_MAX

/* How position i along an output's axis depends on the positions along the input's. In each case it
 * may also depend on all of any input that has no such axis, but never on the number i itself. */
typedef enum g8_axis_kind {
    G8_AXIS_MIXED,    /* in some other way */
    G8_AXIS_IGNORED,  /* not at all: this output does not depend on the input's elements */
    G8_AXIS_KEPT,     /* on position i, or on the only one if the input broadcasts */
    G8_AXIS_RESHAPED, /* the elements keep their order, and the two shapes tell the rest */
    G8_AXIS_WINDOW,   /* on `span` positions from i * stride - before on */
    G8_AXIS_SPREAD,   /* the transpose of that: input i adds to `span` outputs from there on */
    G8_AXIS_SCANNED   /* on positions 0 to i, through what each step hands to the next */
} g8_axis_kind;

typedef enum g8_padding {
    G8_PADDING_CONSTANT,
    G8_PADDING_REFLECT,
    G8_PADDING_EDGE,
    G8_PADDING_WRAP
} g8_padding;

/* The names of g8_padding's values in an attribute, as ONNX's Pad has them. */
extern const char *const g8_padding_names[4];

typedef struct g8_axis_window {
    int64_t span, stride;
    int64_t before, after; /* what a window pads its input with, or a spread cuts from its output */
    g8_padding padding;
    float fill;          /* of constant padding */
    bool has_pads;       /* the node takes "pads" and "auto_pad", for the axes from the third on */
    bool follows_length; /* `before` or `after` changes with the size's remainder by the stride */
} g8_axis_window;

typedef struct g8_axis_use {
    g8_axis_kind kind;
    size_t axis; /* of the output; G8_NO_AXIS for a scan's final state */
    g8_axis_window window;
} g8_axis_use;

/* About a node that `prepare` has accepted. */
typedef struct g8_axis_query {
    const g8_prepare *node; /* the operator, the attributes, and at most 64 of the inputs */
    size_t input, axis, output;
    const g8_tensor *x, *y; /* that input and that output */
} g8_axis_query;

#define G8_MIXED ((g8_axis_use){.kind = G8_AXIS_MIXED})
#define G8_IGNORED ((g8_axis_use){.kind = G8_AXIS_IGNORED})

static inline g8_axis_use g8_kept_as(size_t axis) {
    return (g8_axis_use){.kind = G8_AXIS_KEPT, .axis = axis};
}

/* Kept in its place if `kept`; else mixed. */
static inline g8_axis_use g8_kept_if(const g8_axis_query *query, bool kept) {
    return kept ? g8_kept_as(query->axis) : G8_MIXED;
}

/* The attribute "axis" as an axis of a tensor of this rank. */
size_t g8_named_axis(const g8_axis_query *query, int64_t fallback, size_t rank);

/* Where an axis of input 0 lies in the output of a reduction over the axes in `mask`. */
g8_axis_use g8_reduced_axis(const g8_axis_query *query, unsigned mask);

/* The place of the query's axis among the `count` that input `index` lists, or else `count`. An
 * absent input lists the first `count` axes. */
size_t g8_place_among_axes(const g8_axis_query *query, size_t index, size_t count);

/* Rules that several families share. */

/* Every input broadcasts against the output, as in NumPy. */
g8_axes_fn g8_broadcast_axes;
/* Input 0 keeps its first axis, the batch. */
g8_axes_fn g8_batch_axis_only;
/* The data keeps all but the attribute "axis", which by default is the first, or the last. */
g8_axes_fn g8_axes_but_named_or_first, g8_axes_but_named_or_last;

#endif
