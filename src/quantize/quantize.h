/* A float graph, with a precision for each product, becomes a quantized graph. The same graph and
 * rows give the same bits on every CPU. */
#ifndef G8_QUANTIZE_QUANTIZE_H
#define G8_QUANTIZE_QUANTIZE_H

#include "quantize/tuning.h"

/* What a site is to become, and what the user must be told if it does not. */
typedef struct g8_request {
    uint32_t weights;     /* 4, 8, 16, or 32 to leave the site alone */
    uint32_t activations; /* 8 or 16; the sites of a node all get the most that one asks for */
    bool is_static;
    const char *reason; /* for the report; may be NULL */

    const char *warning; /* set by g8_quantize, to a static text or NULL */
    bool stays_float;    /* likewise; if false, the warning is about the calibration */
} g8_request;

typedef struct g8_quantization {
    const g8_graph *graph; /* with the weights of a model that could be created */
    const g8_kernels *kernels;
    g8_request *requests; /* by site */
    /* For an observer of this graph. With NULL, weights round to nearest and nothing is static. */
    g8_tuner *tuner;
    bool keeps_grids; /* for weights that are not tuned: see g8_keep_grids */
} g8_quantization;

/* Products that share a weight go on sharing it, if they ask for the same bits. */
g8_status g8_quantize(const g8_quantization *job, g8_graph **quantized, g8_error *error);

/* For each site, what g8_estimate_noise makes of the precision that g8_quantize would give it; 0 if
 * it would stay float, and -1 if it would not be tuned, as a table is not. */
g8_status g8_estimate_quantization(const g8_quantization *job, float *noise, g8_error *error);

#endif
