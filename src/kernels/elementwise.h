/* The kernels of the operators that have no weights. */
#ifndef G8_KERNELS_ELEMENTWISE_H
#define G8_KERNELS_ELEMENTWISE_H

#include <stddef.h>

/* `out` may be `in`. */
typedef void g8_unary_fn(const float *in, float *out, size_t count);

typedef struct g8_elementwise_kernels {
    g8_unary_fn *sigmoid;
    g8_unary_fn *tanh;
} g8_elementwise_kernels;

#endif
