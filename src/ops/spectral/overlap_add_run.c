#include "ops/spectral/overlap_add_run.h"

#include <string.h>

bool g8_run_overlap_add(const void *params, const g8_call *call) {
    const g8_overlap_add_params *p = params;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (size_t signal = 0; signal < p->signals; signal++, y += p->length) {
        memset(y, 0, p->length * sizeof *y);
        if (p->frames)
            call->kernels->accumulate(x + signal * p->frames * p->size, p->size, p->frames, p->size,
                                      y, p->step);
    }
    return true;
}
