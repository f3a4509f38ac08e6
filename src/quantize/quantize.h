/* A float graph, with a precision for each layer, becomes a quantized graph. The same graph and
 * rows give the same bits on every CPU. */
#ifndef G8_QUANTIZE_QUANTIZE_H
#define G8_QUANTIZE_QUANTIZE_H

#include "quantize/tuning.h"

/* What a node is to become, and what the user must be told if it does not. */
typedef struct g8_request {
    uint32_t weights;     /* 4, 8, 16, or 32 to leave the node alone */
    uint32_t activations; /* 8 or 16 */
    bool is_static;
    const char *reason; /* for the report; may be NULL */

    const char *warning; /* set by g8_quantize, to a static text or NULL */
    bool stays_float;    /* likewise; if false, the warning is about the calibration */
} g8_request;

typedef struct g8_quantization {
    const g8_graph *graph; /* with the weights of a model that could be created */
    const g8_kernels *kernels;
    g8_request *requests; /* by node */
    /* Static scales come from an observer of this graph, with the help of `methods`; or else from
     * `ranges`, by site, and weights round to nearest. Both may be NULL. */
    const g8_observer *observer;
    unsigned methods;
    const g8_range *ranges;
} g8_quantization;

/* Products that share a weight go on sharing it, if they ask for the same bits. */
g8_status g8_quantize(const g8_quantization *job, g8_graph **quantized, g8_error *error);

#endif
