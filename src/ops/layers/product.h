/* The one thing that every layer with weights does: rows of activations times a matrix, plus a
 * bias, in whichever precision the node's constants say. Calibration, quantization and the report
 * know products and no single operator. docs/reference/numerics.md gives the arithmetic. */
#ifndef G8_OPS_LAYERS_PRODUCT_H
#define G8_OPS_LAYERS_PRODUCT_H

#include "ops/layers/product_run.h"
#include "ops/op.h"

/* A product takes this many of its node's inputs, in this order. All but the weight may be absent.
 * The node's attribute "activations" (8, 16, or 32 for float; the default is 8) counts only where
 * the weight is an integer and at least G8_LEAST_DEPTH inputs are summed. */
enum {
    G8_SLOT_WEIGHT,    /* float32, int4, int8 or int16; axis 0 counts the output channels */
    G8_SLOT_SCALE,     /* float32 [channels], with an integer weight */
    G8_SLOT_BIAS,      /* float32 [channels] */
    G8_SLOT_QUANTIZER, /* float32 [2]: a static scale and zero point. Absent: dynamic */
    G8_SLOT_BALANCE,   /* float32 [depth]: multiplies each row before it is quantized */
    G8_SLOTS
};

/* Every layer takes these attributes. "kind" replaces the operator's name in the report, and
 * "reason" says why the layer did not get the precision that was asked for. */
#define G8_LAYER_ATTRIBUTES "activations kind reason"

/* The `value_inputs` of an operator with `count` products from input `first`. */
#define G8_PRODUCT_INPUTS(first, count) ((G8_BIT((count)*G8_SLOTS) - 1) << (first))

/* The input at which the slots of the node's product `index` begin. */
static inline size_t g8_first_slot(const g8_prepare *prepare, size_t index) {
    return prepare->op->products.first + index * G8_SLOTS;
}

/* How many inputs each sum over this weight takes: 0 for a table that is only looked up. */
size_t g8_product_depth(const g8_op *op, const g8_tensor *weight);

/* The bits of the activations that meet this weight: 8, 16, or 32 for float. */
uint32_t g8_product_activations(const g8_op *op, g8_attributes attributes, const g8_tensor *weight);

/* Checks the weight, scale and bias in the slots from input `first`, reading no data. */
g8_status g8_check_weight(const g8_prepare *prepare, size_t first);

typedef struct g8_product_options {
    size_t groups;   /* the channels split evenly into matrices that each get their own rows */
    bool sanitizes;  /* treat the inputs of float weights as a quantized layer's: see `sanitize` */
    bool omits_bias; /* the operator adds it itself, from `kept_bias_at` */
    /* For a transposed convolution that runs as a direct one: a channel's weights are one row of
     * the matrix, back to front. */
    bool flipped;
    /* Unless 0, the outputs are this many gates of a recurrent layer, and are packed in sections:
     * all gates of the first G8_SECTION_UNITS units, then all of the next, and so on. */
    size_t gates;
} g8_product_options;

/* Checks product `index` of the node and fills in its header, for a place at the end of a block of
 * `*total` bytes, which grows. The headers must start that block, as an array by `index`. */
g8_status g8_product_layout(const g8_prepare *prepare, size_t index, g8_product_options options,
                            g8_product *product, size_t *total);

/* The whole `pack` of an operator with one product, whose header then starts the block. */
g8_status g8_pack_one_product(g8_prepare *prepare, g8_product_options options);

/* How many rows to give a product at once, when there are more. */
size_t g8_product_block_rows(const g8_product *product, const g8_kernels *kernels);

/* `rows`, or fewer if the kernel set wants its scratch small. */
size_t g8_cap_rows(const g8_kernels *kernels, size_t rows);

/* Splits scratch memory for calls of up to `rows` rows, from `*total` bytes on, which grows. */
g8_product_scratch g8_product_reserve(const g8_product *product, const g8_kernels *kernels,
                                      size_t rows, size_t *total);

/* Appends rows of floats to scratch likewise, and returns their offset. */
uint32_t g8_reserve_floats(size_t *total, size_t rows, size_t width);

/* Asks for that much scratch. Fails if offsets into it would not fit in 32 bits. */
g8_status g8_set_scratch(g8_prepare *prepare, size_t total);

/* Fails unless the input is absent or a list of `count` floats. */
g8_status g8_expect_floats(const g8_prepare *prepare, size_t index, size_t count, const char *role);

#endif
