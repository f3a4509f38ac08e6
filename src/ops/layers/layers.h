/* The operators with weights. Their tensors are laid out as PyTorch's are, except that a
 * convolution's weight has its input channels last; a product's slots are those of product.h.
 *
 * Linear         x [..., I] -> [..., O]; weight [O, I]. With "groups" G above 0, x [..., G, I] ->
 *                [..., G, O / G].
 * Conv           x [N, C, (H,) W] -> [N, O, (H,) W]; weight [O, (KH,) KW, C / group]. Attributes as
 *                in ONNX: "strides", "dilations", "pads" (the starts, then the ends), "group",
 *                "auto_pad"; and "pad_mode": "zeros", "reflect", "edge" or "wrap".
 * ConvTranspose  the same, weight included, with "output_padding" and "output_shape" and no
 *                "pad_mode". A row of its product is one input position.
 * Embedding      int32 or int64 indices [...] -> [..., D]; weight [rows, D], no bias.
 *                With "wrap" 1, a negative index counts from the end.
 * GRU, LSTM, RNN x [T, B, I] -> y [T, B, directions * H]; hidden [directions, B, H]; for an LSTM
 *                cell [directions, B, H]; and last, for training, a tape (G8_TAPE below). Only y
 *                is required. "batch_first" 1 swaps T and B in x, y and the tape. "direction" is
 *                "forward", "reverse" or "bidirectional". Past a sequence's length, y is zero.
 *                An RNN's "nonlinearity" is "tanh" or "relu".
 * GRUCell, LSTMCell, RNNCell
 *                x [B, I] -> hidden [B, H], then cell and tape as above, without T and directions.
 */
#ifndef G8_OPS_LAYERS_LAYERS_H
#define G8_OPS_LAYERS_LAYERS_H

#include "ops/layers/product.h"
#include "ops/layers/product_packing.h"
#include "ops/layers/recurrent_run.h" /* for the inputs of the recurrent operators */

/* The inputs of Linear, Conv, ConvTranspose and Embedding. The epilogue belongs to convolutions and
 * is put there by g8_fuse: y * multiplier + shift, then PRelu, or ReLU if "relu" is 1, each with
 * the bits of the operator that it replaces. g8_fuse may also set their "channels_last_in" and
 * "channels_last_out" to 1, for x or y with the channels on the last axis. */
enum {
    G8_LAYER_X,
    G8_LAYER_PRODUCT,
    G8_CONV_MULTIPLIER = G8_LAYER_PRODUCT + G8_SLOTS, /* float32 [O], with the shift */
    G8_CONV_SHIFT,
    G8_CONV_SLOPE, /* float32 [O] */
    G8_CONV_INPUTS
};

/* Adds to the node's work what `rows` rows take, through each of the product's groups. */
static inline void g8_count_product(g8_prepare *prepare, const g8_product *product, size_t rows) {
    uint64_t *count = product->activations == 32 ? &prepare->work.floats : &prepare->work.integer;
    *count += (uint64_t)rows * product->groups * product->inputs * product->outputs;
}

/* G8_TAPE: [T, B, directions * W]. For each direction it holds the gates' values, then a GRU's
 * hidden sums of the candidate (W = 4H) or an LSTM's new cell (W = 5H). An RNN has no tape. */

#endif
