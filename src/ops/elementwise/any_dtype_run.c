#include "ops/elementwise/any_dtype_run.h"

#include "ops/elements.h"

/* fmod, which is exact: long division, keeping only the rest. */
static float float_remainder(float a, float b) {
    float rest = g8_abs(a);
    const float divisor = g8_abs(b);
    if (!g8_is_finite(a) || !(divisor > 0.0f))
        return G8_NAN;
    if (rest < divisor)
        return a;
    float part = divisor;
    while (part + part <= rest)
        part += part;
    while (rest >= divisor) {
        rest -= rest >= part ? part : 0.0f;
        part *= 0.5f;
    }
    return a < 0.0f ? -rest : rest;
}

static float float_modulo(float a, float b) {
    const float rest = float_remainder(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

static float float_power(const g8_kernels *kernels, float base, float exponent) {
    g8_apply_number(&kernels->elementwise, G8_POWER, &base, 1, exponent);
    return base;
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    int64_t result = 1;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        result = bits & 1 ? g8_wrapping_multiply(result, base) : result;
        base = g8_wrapping_multiply(base, base);
    }
    return result;
}

/* The divisor is not 0. */
static int64_t divide(uint32_t function, int64_t a, int64_t b) {
    if (function == G8_DIVIDE)
        return b == -1 ? g8_wrapping_multiply(a, -1) : a / b;
    const int64_t rest = b == -1 ? 0 : a % b;
    return function == G8_MODULO && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t compute_rare(const g8_kernels *kernels, uint32_t function, int64_t a, int64_t b) {
    const float x = g8_element_as_float(a), y = g8_element_as_float(b);
    switch (function) {
    case G8_NEGATE:
        return g8_wrapping_multiply(a, -1);
    case G8_ABS:
        return a < 0 ? g8_wrapping_multiply(a, -1) : a;
    case G8_SIGN:
        return (a > 0) - (a < 0);
    case G8_RELU:
        return a < 0 ? 0 : a;
    case G8_PRELU:
        return a < 0 ? g8_wrapping_multiply(a, b) : a;
    case G8_POWER:
        return integer_power(a, b);
    case G8_DIVIDE:
    case G8_REMAINDER:
    case G8_MODULO:
        return divide(function, a, b);
    case G8_FLOAT_REMAINDER:
        return g8_float_bits(float_remainder(x, y));
    case G8_FLOAT_MODULO:
        return g8_float_bits(float_modulo(x, y));
    case G8_FLOAT_POWER:
        return g8_float_bits(float_power(kernels, x, y));
    case G8_TO_INTEGER:
        return g8_truncate(x);
    default: /* copying or rounding an integer */
        return a;
    }
}

G8_INLINE int64_t compute(const g8_kernels *kernels, uint32_t function, int64_t a, int64_t b) {
    switch (function) {
    case G8_ADD:
        return g8_wrapping_add(a, b);
    case G8_SUBTRACT:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case G8_MULTIPLY:
        return g8_wrapping_multiply(a, b);
    case G8_MINIMUM:
        return a < b ? a : b;
    case G8_MAXIMUM:
        return a > b ? a : b;
    case G8_EQUAL:
        return a == b;
    case G8_DIFFERS:
        return a != b;
    case G8_LESS:
        return a < b;
    case G8_LESS_OR_EQUAL:
        return a <= b;
    case G8_FLOAT_EQUAL:
        return g8_element_as_float(a) == g8_element_as_float(b);
    case G8_FLOAT_LESS:
        return g8_element_as_float(a) < g8_element_as_float(b);
    case G8_FLOAT_LESS_OR_EQUAL:
        return g8_element_as_float(a) <= g8_element_as_float(b);
    case G8_TO_FLOAT:
        return g8_float_bits((float)a);
    case G8_KEEP_IF:
        return a & -(int64_t)(b != 0);
    case G8_DROP_IF:
        return a & -(int64_t)(b == 0);
    default:
        return compute_rare(kernels, function, a, b);
    }
}

G8_INLINE void compute_each(const g8_kernels *kernels, uint32_t function, const int64_t *a,
                            const int64_t *b, int64_t *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = compute(kernels, function, a[i], b[i]);
}

/* Masks and indices can be large, so their functions get loops of their own. */
static void compute_tile(const g8_kernels *kernels, uint32_t function, const int64_t *a,
                         const int64_t *b, int64_t *out, size_t count) {
    if (function == G8_ADD)
        compute_each(kernels, G8_ADD, a, b, out, count);
    else if (function == G8_KEEP_IF)
        compute_each(kernels, G8_KEEP_IF, a, b, out, count);
    else if (function == G8_DROP_IF)
        compute_each(kernels, G8_DROP_IF, a, b, out, count);
    else if (function == G8_LESS)
        compute_each(kernels, G8_LESS, a, b, out, count);
    else if (function == G8_FLOAT_LESS)
        compute_each(kernels, G8_FLOAT_LESS, a, b, out, count);
    else if (function == G8_TO_FLOAT)
        compute_each(kernels, G8_TO_FLOAT, a, b, out, count);
    else
        compute_each(kernels, function, a, b, out, count);
}

G8_INLINE void load_each(const void *data, uint32_t dtype, size_t start, size_t step, int64_t *out,
                         size_t count) {
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++)
        out[i] = g8_load_element(data, dtype, start + i * step);
}

static void load_row(const void *data, uint32_t dtype, size_t start, size_t step, int64_t *out,
                     size_t count) {
    if (dtype == G8_FLOAT32)
        load_each(data, G8_FLOAT32, start, step, out, count);
    else if (dtype == G8_INT64)
        load_each(data, G8_INT64, start, step, out, count);
    else if (dtype == G8_BOOL)
        load_each(data, G8_BOOL, start, step, out, count);
    else
        load_each(data, dtype, start, step, out, count);
}

G8_INLINE void store_each(void *data, uint32_t dtype, size_t start, const int64_t *words,
                          size_t count) {
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++)
        g8_store_element(data, dtype, start + i, words[i]);
}

static void store_tile(void *data, uint32_t dtype, size_t start, const int64_t *words,
                       size_t count) {
    if (dtype == G8_FLOAT32)
        store_each(data, G8_FLOAT32, start, words, count);
    else if (dtype == G8_INT64)
        store_each(data, G8_INT64, start, words, count);
    else if (dtype == G8_BOOL)
        store_each(data, G8_BOOL, start, words, count);
    else
        store_each(data, dtype, start, words, count);
}

/* The term over the whole tile: in its register, or spread into `spare`. */
static const int64_t *fetch(const g8_formula_params *formula, const g8_call *call,
                            const g8_formula_tile *tile, g8_formula_term term, int64_t *spare) {
    if (term.place == G8_IN_NUMBER) {
        for (size_t i = 0; i < tile->rows * tile->columns; i++)
            spare[i] = g8_float_bits(term.number);
        return spare;
    }
    if (term.place >= G8_IN_REGISTER)
        return (const int64_t *)call->scratch +
               (size_t)(2 + term.place - G8_IN_REGISTER) * G8_ANY_DTYPE_TILE;
    const void *data = call->inputs[term.place];
    const uint32_t dtype = g8_formula_inputs(formula)[term.place].dtype;
    const size_t step = term.varies & G8_ALONG_COLUMNS;
    size_t start = g8_tile_start(formula, tile, term.place);
    for (size_t row = 0; row < tile->rows; row++) {
        load_row(data, dtype, start, step, spare + row * tile->columns, tile->columns);
        start += g8_row_stride(term.varies, tile->columns);
    }
    return spare;
}

bool g8_run_any_dtype(const void *params, const g8_call *call) {
    const g8_formula_params *formula = params;
    int64_t *const scratch = call->scratch;
    g8_formula_tile tile = g8_first_tile(formula);
    do {
        const size_t count = tile.rows * tile.columns;
        int64_t *out = scratch;
        for (size_t s = 0; s < formula->steps; s++) {
            const g8_formula_step *step = &g8_formula_steps(formula)[s];
            const uint32_t function = step->function;
            const int64_t *a = fetch(formula, call, &tile, step->a, scratch);
            const bool twice = step->b.place == step->a.place && step->b.place != G8_IN_NUMBER;
            const int64_t *b =
                twice ? a : fetch(formula, call, &tile, step->b, scratch + G8_ANY_DTYPE_TILE);
            if (function == G8_DIVIDE || function == G8_REMAINDER || function == G8_MODULO)
                for (size_t i = 0; i < count; i++)
                    if (!b[i])
                        return g8_report_fault(
                            call, (g8_fault){"an integer divisor of size", 0, 1, INT64_MAX});
            out = scratch + (size_t)(2 + step->target) * G8_ANY_DTYPE_TILE;
            compute_tile(call->kernels, function, a, b, out, count);
        }
        store_tile(call->outputs[0], formula->dtype, tile.offset, out, count);
    } while (g8_next_tile(formula, &tile));
    return true;
}
