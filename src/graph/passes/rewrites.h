/* The passes that g8_simplify and g8_fuse are made of, each in the file of its name. */
#ifndef G8_GRAPH_PASSES_REWRITES_H
#define G8_GRAPH_PASSES_REWRITES_H

#include "graph/passes/survey.h"

/* Computes what does not depend on the inputs, settles guards, and drops nodes that do nothing. */
g8_pass g8_fold_constants;
/* Stores equal constants once. */
g8_pass g8_merge_constants;

/* The rest change no bit. */

/* Moves transposes and what follows a convolution into the layers next to them. */
g8_pass g8_fuse_layers;
/* Keeps the channels last from one convolution to the next, through what lies between. */
g8_pass g8_fuse_layouts;
/* Where shapes are fixed, turns each web of slices, joins, transposes, gathers and scatters into
 * one copy, or a view, for each value that leaves it. */
g8_pass g8_fuse_movement;
/* Recognises sums of squares, and normalizations that are spelled out. */
g8_pass g8_fuse_statistics;
/* Turns connected element-wise nodes into one formula. */
g8_pass g8_fuse_arithmetic;

#endif
