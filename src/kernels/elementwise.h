/* The kernels of the operators without weights. Their errors: docs/reference/operators.md. */
#ifndef G8_KERNELS_ELEMENTWISE_H
#define G8_KERNELS_ELEMENTWISE_H

#include <stdbool.h>
#include <stddef.h>

/* Functions of one float, then of two. Each yields NaN for a NaN. */
typedef enum g8_function {
    G8_COPY,
    G8_NEGATE,
    G8_ABS,
    G8_SIGN,
    G8_FLOOR,
    G8_CEIL,
    G8_ROUND,
    G8_RELU,
    G8_SQRT,
    G8_EXP,
    G8_EXPM1,
    G8_LOG,
    G8_LOG1P,
    G8_SIGMOID,
    G8_TANH,
    G8_ERF,
    G8_SIN,
    G8_COS,
    G8_ATAN,
    G8_UNARY_END,

    G8_ADD = G8_UNARY_END,
    G8_SUBTRACT,
    G8_MULTIPLY,
    G8_DIVIDE,
    G8_MINIMUM,
    G8_MAXIMUM,
    G8_PRELU,     /* a < 0 ? a * b : a */
    G8_THRESHOLD, /* a <= b ? 0 : a */
    G8_COPY_SIGN, /* a with the sign of b */
    G8_POWER,
    G8_ATAN2,
    G8_BINARY_END
} g8_function;

/* `out` may be `in`. */
typedef void g8_unary_fn(const float *in, float *out, size_t count);

typedef struct g8_operand {
    const float *data;
    size_t row_stride;
    bool repeats; /* it has one value for each row; never true of both operands */
} g8_operand;

/* `out` is dense, and may be an operand that is dense too. */
typedef struct g8_binary_operands {
    g8_operand a, b;
    float *out;
    size_t rows, columns;
} g8_binary_operands;

typedef void g8_binary_fn(const g8_binary_operands *pair);

typedef enum g8_reduction {
    G8_REDUCE_SUM,
    G8_REDUCE_SQUARES,
    G8_REDUCE_ABS, /* the sum of absolute values */
    G8_REDUCE_PRODUCT,
    G8_REDUCE_MIN,
    G8_REDUCE_MAX,
    G8_REDUCE_END
} g8_reduction;

/* Term i joins partial result i % G8_PARTIALS; then the upper half of the partial results joins the
 * lower, until one is left. So neither the vector width nor the layout changes a sum's order. */
#define G8_PARTIALS ((size_t)16)

/* Reduces the middle axis of [outer, count, inner] into `out`, which is [outer, inner]. */
typedef void g8_reduce_fn(const float *in, size_t outer, size_t count, size_t inner, float *out);

typedef struct g8_elementwise_kernels {
    g8_unary_fn *unary[G8_UNARY_END];
    g8_binary_fn *binary[G8_BINARY_END - G8_UNARY_END];
    g8_reduce_fn *reduce[G8_REDUCE_END];
} g8_elementwise_kernels;

static inline void g8_apply(const g8_elementwise_kernels *kernels, g8_function function,
                            const g8_binary_operands *pair) {
    kernels->binary[function - G8_UNARY_END](pair);
}

/* values[i] = function(values[i], number) */
static inline void g8_apply_number(const g8_elementwise_kernels *kernels, g8_function function,
                                   float *values, size_t count, float number) {
    const g8_binary_operands pair = {{values, 0, false}, {&number, 0, true}, values, 1, count};
    g8_apply(kernels, function, &pair);
}

#endif
