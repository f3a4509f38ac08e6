/* The table of inner loops. Every set gives the same bits; none touches a byte past an operand. */
#ifndef G8_KERNELS_KERNELS_H
#define G8_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/elementwise.h"
#include "kernels/fourier.h"

/* The most inputs that an integer product sums: 65536 * 255 * 127 fits in int32. */
#define G8_MAX_DEPTH 65536
/* Products with fewer summed inputs keep float activations. */
#define G8_LEAST_DEPTH 8
/* 16-bit weights lie within this: 255 * high + low, with both planes in [-127, 127]. */
#define G8_WEIGHT16_MAX 32512
#define G8_ACTIVATION16_MAX 32767

/* How rows of floats become integers. */
typedef struct g8_quantizer {
    float scale;        /* 0: found for each row */
    int32_t zero_point; /* in [-128, 127]; 0 with 16 bits */
} g8_quantizer;

/* Quantized rows, in a kernel set's own encoding of a byte. A row with a NaN or an infinity has a
 * NaN scale. */
typedef struct g8_rows {
    uint8_t *data;
    size_t stride; /* the depth, rounded up to the set's `row_unit` */
    size_t count;
    float *scale;
    int32_t *zero_point;
} g8_rows;

/* Packed weights. `scale` and `bias` are padded to the set's panel. */
typedef struct g8_matrix {
    const void *weights;
    const float *scale;
    const float *bias;
    size_t inputs;
    size_t outputs;
} g8_matrix;

typedef struct g8_gemm {
    g8_matrix matrix;
    g8_rows rows;
    void *out; /* rows.count rows of matrix.outputs values, `out_stride` values apart */
    size_t out_stride;
    void *workspace; /* of `workspace_size` bytes */
    bool raw;        /* write the int32 sums as they are */
    bool backward;   /* walk the weights from the end, where the last call left them in cache */
} g8_gemm;

/* A block of weights, which the sparse forms leave out if it holds only zeros. */
#define G8_BLOCK_OUTPUTS ((size_t)16)
#define G8_BLOCK_INPUTS ((size_t)4)

/* How packed weights lie. The 4-bit forms take weights in [-7, 7] and keep two to a byte; the
 * others take them in [-127, 127]. The same weights give the same sums in every form. */
typedef enum g8_weight_form {
    G8_DENSE_8,
    G8_DENSE_4,
    G8_SPARSE_8,
    G8_SPARSE_4,
    G8_FORM_COUNT
} g8_weight_form;

/* The integer product, in one form. Plain weights are `outputs` dense rows of `inputs`. */
typedef struct g8_product_kernels {
    /* Enough for any weights with at most `blocks` blocks that are not all zeros. */
    size_t (*packed_size)(size_t outputs, size_t inputs, size_t blocks);
    void (*pack)(const int8_t *weights, size_t outputs, size_t inputs, void *packed);
    void (*unpack)(const void *packed, size_t outputs, size_t inputs, int8_t *weights);
    size_t (*workspace_size)(size_t rows, size_t inputs);
    /* out = (sum * row_scale) * weight_scale + bias, as floats, unless the job is `raw`. */
    void (*multiply)(const g8_gemm *gemm);
    /* The rest of the packed weights, past their first `outputs`, which are whole blocks. A set
     * that has it gets recurrent layers in sections, to save memory; in others it is NULL. */
    const void *(*skip)(const void *packed, size_t outputs, size_t inputs);
} g8_product_kernels;

/* The most inputs of a product by columns. */
#define G8_COLUMN_DEPTH 512

/* A product, transposed: input i is the `count` floats from `in + offsets[i]` on, so inputs may
 * overlap, as a convolution's do. `out` is [outputs][count], with room for the outputs rounded up
 * to the set's panel. `count` is a multiple of the set's lanes. */
typedef struct g8_columns {
    g8_matrix matrix;
    g8_quantizer quantizer;
    const float *balance; /* or NULL */
    const float *in;
    const uint32_t *offsets; /* NULL: `in` is [inputs][count] */
    float *out;
    size_t count;
    /* Optional, for inputs that are taps of `channels` planes, evenly spaced. It lies as `in` does,
     * with what `find_column_extremes` wrote in the place of each tap's first two planes. */
    const float *extremes;
    size_t channels;
    const uint8_t *bytes; /* optional: `in`, as `quantize_band` wrote it */
} g8_columns;

static inline const float *g8_column_input(const g8_columns *job, size_t input) {
    return job->in + (job->offsets ? job->offsets[input] : input * job->count);
}

/* One step of `rows` sequences. Both sets of sums are dense rows of all gates. `input_sums` may
 * be overwritten; `hidden` and `cell` are dense rows of `width`. */
typedef struct g8_cell_step {
    float *input_sums;
    const float *hidden_sums;
    float *hidden;
    float *cell;
    size_t rows;
    size_t width;
    bool writes_tape; /* leave the gates' values in `input_sums` */
} g8_cell_step;

typedef void g8_cell_step_fn(const g8_cell_step *step);

/* The widest layer that `run_sequence` takes. */
#define G8_SEQUENCE_WIDTH 48

/* Steps of one sequence through a GRU or an LSTM with fast gates, whose hidden product is in the
 * form G8_DENSE_8 and takes 8-bit activations. `hidden` and `cell` are read, then overwritten. */
typedef struct g8_sequence_job {
    g8_matrix matrix;
    g8_quantizer quantizer;
    const float *balance;    /* or NULL */
    const float *input_sums; /* a dense row for each step */
    size_t steps;
    float *hidden;
    float *cell; /* NULL for a GRU */
    float *y;    /* takes each step's hidden state, `y_step` floats after the last; or NULL */
    ptrdiff_t y_step;
} g8_sequence_job;

/* The gates of the recurrent layers, in one accuracy. */
typedef struct g8_gate_kernels {
    /* Gates are ordered reset, update, candidate. */
    g8_cell_step_fn *gru;
    /* A GRU that resets before the product, in two halves. The first takes hidden sums of two gates
     * and writes reset * hidden to `cell`; the second takes the candidate's hidden sums alone. */
    g8_cell_step_fn *gru_reset;
    g8_cell_step_fn *gru_finish;
    /* Gates are ordered input, forget, candidate, output. */
    g8_cell_step_fn *lstm;
    g8_cell_step_fn *rnn_tanh;
    g8_cell_step_fn *rnn_relu;
} g8_gate_kernels;

/* The int32 sums of each pair of byte planes, and what turns them into floats. */
typedef struct g8_planes {
    const int32_t *sums[2][2]; /* [activations][weights], low plane first; NULL where absent */
    const float *weight_scale;
    const float *bias;
    const float *row_scale;
    size_t row_planes; /* a row's sums lie so many times `outputs` apart, and its scale so many */
    size_t rows, outputs;
    size_t out_stride;
} g8_planes;

/* Where the taps of a convolution's windows lie, in floats from a window's start. */
typedef struct g8_taps {
    size_t height, width;
    size_t row_step, column_step;
    size_t length; /* the floats at each tap */
} g8_taps;

/* Makes one longer tap of those that follow one another in memory. */
static inline g8_taps g8_join_taps(g8_taps taps) {
    if (taps.width == 1 || taps.column_step == taps.length)
        taps = (g8_taps){1, taps.height, 0, taps.row_step, taps.length * taps.width};
    if (taps.height == 1 && taps.column_step == taps.length)
        taps = (g8_taps){1, 1, 0, 0, taps.length * taps.width};
    return taps;
}

/* Rows that lie in pieces. */
typedef struct g8_windows {
    const g8_taps *taps;
    const float *const *starts;
    /* Optional: what `quantize_band` made of the floats from `band` on, where the windows lie. */
    const uint8_t *bytes;
    const float *band;
} g8_windows;

/* A float product whose weights are integers of 4, 8 or 16 bits, which lie as float weights would,
 * and are each multiplied by their output's scale. */
typedef struct g8_weight_only {
    g8_matrix matrix;
    unsigned bits;
    const g8_taps *taps; /* of a depthwise convolution, whose rows are windows; else NULL */
    size_t first;        /* the input that the first tap meets */
    const float *const *rows;
    size_t count;
    float *out;
    size_t out_stride;
} g8_weight_only;

/* What follows a convolution, by channel and in this order. Any part may be left out. */
typedef struct g8_epilogue {
    const float *bias;
    const float *multiplier; /* with the shift */
    const float *shift;
    const float *slope; /* of PRelu */
    bool relu;
    bool channels_first; /* each channel is a row, of whole vectors, and not a column */
} g8_epilogue;

typedef struct g8_kernels {
    const char *name;
    uint32_t lanes;     /* floats in a vector */
    uint32_t panel;     /* outputs that are packed side by side */
    uint32_t row_unit;  /* a quantized row's stride is a multiple of this power of two */
    uint32_t most_rows; /* of one product, to keep scratch small; 0 for no limit */
    /* What a block costs in each form, in percent of G8_DENSE_8. Packing takes the cheapest. */
    uint16_t block_costs[G8_FORM_COUNT];

    /* `sanitize`, `quantize` and `multiply` in one; NULL in a set without panels. */
    void (*multiply_columns)(const g8_columns *job);
    /* From planes of `count` floats, at least a vector, makes two that hold the range of each
     * position, in the set's own encoding. Windows that share a position then share the work. */
    void (*find_column_extremes)(const float *in, size_t channels, size_t count, float *out);
    /* `multiply_float` by columns, with no quantizer or balance. NULL in firmware, as the next is.
     */
    void (*multiply_float_columns)(const g8_columns *job);
    /* `quantize`, of windows. `out->data` has room for one more row. */
    void (*quantize_windows)(const g8_windows *windows, g8_quantizer quantizer, const g8_rows *out);
    /* With a static scale, quantizes floats once for all the windows that share them. `out` has
     * room for a `row_unit` more. False if one is not finite. NULL in a set without panels. */
    bool (*quantize_band)(const float *band, size_t count, g8_quantizer quantizer, uint8_t *out);
    /* The hidden product and the gates of many steps in one; NULL in a set without panels. */
    void (*run_sequence)(const g8_sequence_job *job);
    /* `fourier`, with a frame to each lane; NULL in a set without panels. */
    g8_fourier_kernels fourier_lanes;

    g8_product_kernels products[G8_FORM_COUNT];

    /* Rounds a channel of finite weights to nearest within [-limit, limit], at the scale that puts
     * its largest on the limit, and returns that scale: NaN if a weight is not finite. */
    float (*round_weights)(const float *weights, size_t count, int32_t limit, int16_t *rounded);

    /* Quantizes `out->count` rows of `depth` floats to 8 bits. */
    void (*quantize)(const float *const *rows, size_t depth, g8_quantizer quantizer,
                     const g8_rows *out);
    /* The same to 16 bits: row r becomes the low plane 2r and the high plane 2r + 1. */
    void (*quantize_16)(const float *const *rows, size_t depth, g8_quantizer quantizer,
                        const g8_rows *out);
    /* Copies a row with tiny values as zero and infinities as NaN, then times `balance` if any. */
    void (*sanitize)(const float *row, const float *balance, size_t depth, float *out);

    /* Joins the planes' sums exactly, and scales them back as `multiply` does. */
    void (*join_planes)(const g8_planes *planes, float *out);
    /* Float weights lie as [outputs / panel][inputs][panel]. Each sum starts from zero, takes its
     * inputs in order, and gets its bias last. */
    void (*multiply_float)(const g8_matrix *matrix, const float *const *rows, size_t count,
                           float *out, size_t out_stride);

    /* The same for one channel to each output: a tap holds all channels side by side. */
    void (*multiply_depthwise)(const g8_matrix *matrix, const g8_taps *taps,
                               const float *const *windows, size_t count, float *out,
                               size_t out_stride);
    /* Either of those two. Firmware has it, to save flash; in other sets it is NULL. */
    void (*multiply_weight_only)(const g8_weight_only *job);
    /* In place, on `count` positions of `channels`, in rows that lie `stride` apart. */
    void (*apply_epilogue)(const g8_epilogue *epilogue, float *rows, size_t stride, size_t count,
                           size_t channels);

    /* Adds `rows` rows of `columns` to those of `out`. */
    void (*accumulate)(const float *in, size_t in_stride, size_t rows, size_t columns, float *out,
                       size_t out_stride);
    /* out[c * out_stride + r] = in[r * in_stride + c], for any 32-bit elements. */
    void (*transpose)(const float *in, size_t in_stride, size_t rows, size_t columns, float *out,
                      size_t out_stride);

    g8_gate_kernels precise_gates; /* float layers: within 2e-7 */
    g8_gate_kernels fast_gates;    /* quantized layers: within 1e-5 */
    g8_elementwise_kernels elementwise;
    g8_fourier_kernels fourier;
} g8_kernels;

#endif
