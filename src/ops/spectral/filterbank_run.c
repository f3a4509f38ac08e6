#include "ops/spectral/filterbank_run.h"

/* Each sum waits for its last addition, so several rows go side by side. */
enum { ROWS_AT_ONCE = 4 };

G8_INLINE void filter_rows(const g8_filterbank_params *p, const float *weights, const float *x,
                           size_t rows, float *y) {
    for (size_t band = 0; band < p->band_count; band++) {
        const float *bins = x + p->bands[band].start;
        const size_t width = p->bands[band].width;
        float sums[ROWS_AT_ONCE] = {0};
        for (size_t i = 0; i < width; i++) {
            G8_UNROLL
            for (size_t row = 0; row < rows; row++)
                sums[row] += bins[row * p->bins + i] * weights[i];
        }
        G8_UNROLL
        for (size_t row = 0; row < rows; row++)
            y[row * p->band_count + band] = sums[row];
        weights += width;
    }
}

bool g8_run_filterbank(const void *params, const g8_call *call) {
    const g8_filterbank_params *p = params;
    const float *x = call->inputs[0], *weights = call->inputs[1];
    float *y = call->outputs[0];
    size_t row = 0;
    for (; row + ROWS_AT_ONCE <= p->rows; row += ROWS_AT_ONCE)
        filter_rows(p, weights, x + row * p->bins, ROWS_AT_ONCE, y + row * p->band_count);
    for (; row < p->rows; row++)
        filter_rows(p, weights, x + row * p->bins, 1, y + row * p->band_count);
    return true;
}
