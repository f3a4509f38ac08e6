/* The passes of g8_fuse, each in the file of its name. None changes a bit of any result. */
#ifndef G8_GRAPH_FUSE_PASSES_H
#define G8_GRAPH_FUSE_PASSES_H

#include "graph/rewrite/pass.h"

/* Moves transposes, and the scaling and activation after a convolution, into the layer. */
g8_pass_fn g8_fuse_into_layers;

/* Keeps the channels last from one convolution to the next, through the nodes between them. */
g8_pass_fn g8_keep_channels_last;

/* Moves a pool whose windows lie side by side into the convolution before it. */
g8_pass_fn g8_fuse_pools;

/* Moves framing, a window, and the nodes that take a spectrum's two parts, into the DFT. */
g8_pass_fn g8_fuse_spectra;

/* Where shapes are fixed, turns connected slices, joins, transposes, gathers and scatters into one
 * copy, or a view, for each value that another node reads. */
g8_pass_fn g8_fuse_data_movement;

/* At any shapes, drops a Concat that only slices read: they read its parts. */
g8_pass_fn g8_fuse_sliced_concats;

/* Recognises sums of squares, and normalizations that are written as separate operators. */
g8_pass_fn g8_fuse_normalizations;

/* Turns connected element-wise nodes into one formula. */
g8_pass_fn g8_fuse_elementwise_chains;

#endif
