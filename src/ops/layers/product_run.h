/* Running a product: see product.h. */
#ifndef G8_OPS_LAYERS_PRODUCT_RUN_H
#define G8_OPS_LAYERS_PRODUCT_RUN_H

#include "ops/run.h"

/* The units of a recurrent layer in one section: see g8_product_options. */
#define G8_SECTION_UNITS ((size_t)32)

/* Offsets count bytes from the start of the node's packed weights. */
typedef struct g8_product {
    uint32_t index; /* among the node's products */
    uint32_t groups;
    uint32_t inputs;
    uint32_t outputs;          /* of each group */
    uint32_t padded;           /* the same, rounded up to the kernels' panel */
    uint32_t quantized;        /* whether the stored weight is an integer */
    uint32_t activations;      /* 8, 16, or 32 for float */
    uint32_t weight_only_bits; /* of integer weights that meet floats; 0 if packed as floats */
    uint32_t planes;           /* of each group's weights: 2 for 16 bits, else 1 */
    uint32_t form;             /* a g8_weight_form; G8_DENSE_8 for float activations */
    uint32_t sanitizes;        /* whether rows go through the `sanitize` kernel first */
    uint32_t has_bias;
    uint32_t flipped; /* see g8_product_options */
    uint32_t gates;   /* likewise */
    g8_quantizer quantizer;
    uint32_t plane_size;
    uint32_t weights_at, scale_at, bias_at;
    int32_t weights_shift; /* added to `weights_at` in firmware, where they lie in another block */
    uint32_t balance_at;   /* 0 without one */
    uint32_t kept_bias_at; /* a bias by channel that the product leaves to its operator; or 0 */
} g8_product;

/* Offsets into a task's scratch. */
typedef struct g8_product_scratch {
    uint32_t sanitized, pointers, bytes, scales, zero_points, sums, workspace;
} g8_product_scratch;

/* Scratch leaves this much for a pointer, so that its layout is the same on every target. */
#define G8_POINTER_ROOM ((size_t)8)

typedef struct g8_product_job {
    const float *const *rows;
    size_t count; /* no more than the scratch was reserved for */
    float *out;
    size_t out_stride;
    size_t group;
    bool backward; /* see g8_gemm */
    /* If not NULL, these are the rows, and the scratch has a row to spare. */
    const g8_windows *windows;
} g8_product_job;

static inline void *g8_scratch_at(const g8_call *call, uint32_t offset) {
    return (char *)call->scratch + offset;
}

/* NULL without one. */
static inline const float *g8_product_balance(const g8_product *product, const g8_call *call) {
    const char *block = call->weights;
    return product->balance_at ? (const float *)(block + product->balance_at) : NULL;
}

/* Whether a job may have `windows`. */
static inline bool g8_product_takes_windows(const g8_product *product, const g8_call *call) {
    return product->activations == 8 && !product->sanitizes && !call->observer &&
           call->kernels->quantize_windows;
}

/* One group's weights: the low plane, if there are two. */
static inline g8_matrix g8_product_matrix(const g8_product *product, const g8_call *call,
                                          size_t group) {
    const char *block = call->weights;
    return (g8_matrix){.weights = block + product->weights_shift + product->weights_at +
                                  group * product->planes * product->plane_size,
                       .scale =
                           (const float *)(block + product->scale_at) + group * product->padded,
                       .bias = (const float *)(block + product->bias_at) + group * product->padded,
                       .inputs = product->inputs,
                       .outputs = product->outputs};
}

/* The first half of g8_product_run, for a product of integers: the job, ready to be multiplied. */
void g8_product_quantize(const g8_product *product, const g8_product_scratch *scratch,
                         const g8_call *call, const g8_product_job *job, g8_gemm *gemm);

void g8_product_run(const g8_product *product, const g8_product_scratch *scratch,
                    const g8_call *call, const g8_product_job *job);

#endif
