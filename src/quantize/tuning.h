/* Quantizing products with the help of their observed input rows. A tuner remembers its results,
 * since a search asks for the same product many times. */
#ifndef G8_QUANTIZE_TUNING_H
#define G8_QUANTIZE_TUNING_H

#include "quantize/observer.h"
#include "quantize/rounding.h"

/* docs/guides/accuracy.md measures each. These numbers are those of gate8.options.Method. */
typedef enum g8_tuning_method {
    G8_CLIP = 1,
    G8_BALANCE = 2,
    G8_ROUND_FOR_DATA = 4
} g8_tuning_method;

/* What a product becomes. */
typedef struct g8_precision {
    g8_dtype weights;
    uint32_t activations; /* 8, 16, or 32 for float */
    bool is_static;
} g8_precision;

/* How a product's inputs are scaled before they are rounded. */
typedef struct g8_input_scaling {
    const float *balance; /* by input, or NULL for none; the tuner owns it */
    g8_range range;       /* for a static scale */
} g8_input_scaling;

/* One thread at a time. */
typedef struct g8_tuner {
    const g8_observer *observer;
    unsigned methods; /* of g8_tuning_method */
    g8_hold_back hold_back;
    struct g8_tuned **results; /* a list for each site */
    g8_arena arena;
} g8_tuner;

/* It never fits to the rows of `hold_back`, which is copied. The observer must outlive it. */
g8_status g8_tuner_create(const g8_observer *observer, unsigned methods, g8_hold_back hold_back,
                          g8_tuner **tuner, g8_error *error);
void g8_tuner_free(g8_tuner *tuner);

/* The extremes of the rows that the site is fitted to. */
g8_range g8_fitted_range(const g8_tuner *tuner, size_t site);

/* The two below need a site with sampled rows, whose weights are finite and not empty. They rewind
 * `scratch`. */
g8_status g8_tune_inputs(g8_tuner *tuner, size_t site, g8_precision precision, g8_arena *scratch,
                         g8_input_scaling *scaling, g8_error *error);
/* Rounds the weights, divided by the balance that g8_tune_inputs gives. */
g8_status g8_tune_weights(g8_tuner *tuner, size_t site, g8_precision precision,
                          const g8_kernels *kernels, g8_arena *scratch,
                          const g8_integer_weights *out, g8_error *error);

/* The float weights of a site, as rows that each make one sum. */
g8_float_weights g8_site_weights(const g8_site *site);

#endif
