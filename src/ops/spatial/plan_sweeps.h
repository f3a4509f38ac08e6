/* Planning the sweeps of separable.h. */
#ifndef G8_OPS_SPATIAL_PLAN_SWEEPS_H
#define G8_OPS_SPATIAL_PLAN_SWEEPS_H

#include "ops/arguments.h"
#include "ops/spatial/separable.h"

/* Gives an axis of output 0, which has the shape so far, a new size. Describes that in `sweep`,
 * counts it in `sweeps`, and asks for the scratch. */
static inline g8_status g8_add_sweep(g8_prepare *prepare, size_t axis, int64_t size,
                                     g8_sweeps *sweeps, g8_sweep *sweep) {
    g8_tensor *y = &prepare->outputs[0];
    if (size < 0 || size > INT32_MAX || (size && !y->shape[axis]))
        return g8_reject(prepare, "axis %zu of shape %s would get the size %lld", axis,
                         g8_shape_text(prepare->inputs[0]).text, (long long)size);
    if (sweeps->count++)
        sweeps->half = (uint32_t)g8_max(sweeps->half, g8_elements(y));
    prepare->scratch = g8_mul(sweeps->half, 2 * sizeof(float));
    *sweep = (g8_sweep){(uint32_t)g8_extent(y, 0, axis), (uint32_t)y->shape[axis], (uint32_t)size,
                        (uint32_t)g8_extent(y, axis + 1, y->rank)};
    y->shape[axis] = (size_t)size;
    return g8_check_tensor(y, prepare->error);
}

#endif
