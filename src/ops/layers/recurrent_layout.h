/* The inputs, the packed weights and the parameters that all run halves of a recurrent layer share.
 */
#ifndef G8_OPS_LAYERS_RECURRENT_LAYOUT_H
#define G8_OPS_LAYERS_RECURRENT_LAYOUT_H

#include "ops/layers/product_run.h"

/* The inputs of the recurrent operators. Each direction has three products, the forward direction's
 * first: input, hidden, and a third that is absent unless the layer is
 *  - an LSTM with a projection: weight [P, H], no bias; y and hidden are then P wide;
 *  - a GRU that resets before the product: the candidate's hidden weight [H, H]. The hidden product
 *    then has the other two gates only.
 * Gates are ordered as in PyTorch: reset, update, candidate; input, forget, candidate, output. */
enum {
    G8_RECURRENT_X,
    G8_RECURRENT_LENGTHS, /* optional: int32 or int64 [B], each in [0, T] */
    G8_RECURRENT_HIDDEN,  /* optional: zeros */
    G8_RECURRENT_CELL,    /* optional: zeros */
    G8_RECURRENT_PRODUCTS,
    G8_PRODUCTS_PER_DIRECTION = 3
};

enum { G8_CELL_GRU, G8_CELL_GRU_RESET_FIRST, G8_CELL_LSTM, G8_CELL_TANH, G8_CELL_RELU };

/* The start of the packed weights. A product that is absent has no outputs. */
typedef struct g8_recurrent_weights {
    g8_product products[2][3];
    uint32_t cell;
    uint32_t directions;
    uint32_t width;        /* of a gate, and of an LSTM's cell */
    uint32_t hidden_width; /* less with a projection */
} g8_recurrent_weights;

#define G8_NO_OUTPUT UINT32_MAX

typedef struct g8_recurrent_params {
    uint32_t steps, batch;
    uint32_t step_rows, batch_rows; /* how far apart the rows of x, y and the tape lie */
    uint32_t reversed;              /* the first direction that runs backwards in time */
    uint32_t length_bits;           /* 0 without lengths */
    uint32_t y_at, hidden_at, cell_at, tape_at; /* which outputs they are */
    uint32_t slice_rows, slices;
    uint32_t chunk_rows;  /* of one input product; at least `slice_rows` */
    uint32_t by_sequence; /* a lone sequence may go to the kernel `run_sequence` */
    /* In scratch. */
    uint32_t sequences, pointers, hidden, cell, third_input, input_sums, hidden_sums;
    g8_product_scratch scratch[2][3];
} g8_recurrent_params;

/* Gives a sequence's length, unless it is out of range. */
static inline bool g8_read_length(const g8_recurrent_params *params, const g8_call *call,
                                  size_t sequence, uint32_t *length) {
    const void *lengths = call->inputs[G8_RECURRENT_LENGTHS];
    int64_t given = params->steps;
    if (params->length_bits)
        given = params->length_bits == 64 ? ((const int64_t *)lengths)[sequence]
                                          : ((const int32_t *)lengths)[sequence];
    *length = (uint32_t)given;
    return (given >= 0 && given <= params->steps) ||
           g8_report_fault(call, (g8_fault){"length", given, 0, params->steps});
}

#endif
