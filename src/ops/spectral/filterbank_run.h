/* Running Filterbank. */
#ifndef G8_OPS_SPECTRAL_FILTERBANK_RUN_H
#define G8_OPS_SPECTRAL_FILTERBANK_RUN_H

#include "ops/run.h"

typedef struct g8_band {
    uint32_t start, width;
} g8_band;

typedef struct g8_filterbank_params {
    uint32_t rows, bins;
    uint32_t band_count;
    g8_band bands[];
} g8_filterbank_params;

g8_run_fn g8_run_filterbank;

#endif
