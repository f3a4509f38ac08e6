#include "ops/control/sizes.h"

#include "base/exact.h"

#include <string.h>

#include "ops/arguments.h"

static g8_status prepare_requirement(g8_prepare *prepare) {
    const g8_tensor *condition = prepare->inputs[0];
    if (condition->dtype != G8_BOOL || g8_elements(condition) != 1)
        return g8_reject(prepare, "its condition must be one bool");
    if (!g8_integer_at(condition, 0))
        return g8_reject(prepare, "%s",
                         g8_text_attribute(prepare->attributes, "message",
                                           "the model does not take inputs of these sizes"));
    prepare->outputs[0] = (g8_tensor){.dtype = G8_BOOL};
    return g8_known_output(prepare, 0) ? G8_OK : G8_ERROR_MEMORY;
}

/* False for NaN, and for a double so large that it has no fraction. */
static bool may_have_fraction(double x) {
    return x > -0x1p52 && x < 0x1p52;
}

static double truncated(double x) {
    return may_have_fraction(x) ? (double)(int64_t)x : x;
}

static double rounded(double x) {
    const double shift = x < 0.0 ? -0x1p52 : 0x1p52;
    return may_have_fraction(x) ? (x + shift) - shift : x;
}

/* Correctly rounded, in integers, since the library does not link to libm. */
static double square_root(double x) {
    if (!(x > 0.0 && x <= 0x1.fffffffffffffp1023))
        return x < 0.0 ? (double)G8_NAN : x;
    double scale = 0x1p-52;
    while (x >= 4.0) {
        x *= 0.25;
        scale *= 2.0;
    }
    while (x < 1.0) {
        x *= 4.0;
        scale *= 0.5;
    }
    uint64_t rest = (uint64_t)(x * 0x1p53), root = 0; /* the root has one bit more, to round by */
    for (uint64_t bit = (uint64_t)1 << 53; bit; bit >>= 1) {
        if (rest >= 2 * root + bit) {
            rest -= 2 * root + bit;
            root += bit;
        }
        rest <<= 1;
    }
    return (double)((root + 1) >> 1) * scale;
}

static double apply_unary(g8_size_step step, double x) {
    const double whole = truncated(x);
    switch (step) {
    case G8_SIZE_FLOOR:
        return whole > x ? whole - 1.0 : whole;
    case G8_SIZE_CEIL:
        return whole < x ? whole + 1.0 : whole;
    case G8_SIZE_TRUNC:
        return whole;
    case G8_SIZE_ROUND:
        return rounded(x);
    default:
        return square_root(x);
    }
}

static double apply_binary(g8_size_step step, double a, double b) {
    switch (step) {
    case G8_SIZE_ADD:
        return a + b;
    case G8_SIZE_SUB:
        return a - b;
    case G8_SIZE_MUL:
        return a * b;
    case G8_SIZE_DIV:
        return a / b;
    case G8_SIZE_MIN:
        return b < a ? b : a;
    case G8_SIZE_MAX:
        return b > a ? b : a;
    case G8_SIZE_EQ:
        return a == b ? 1.0 : 0.0;
    case G8_SIZE_LT:
        return a < b ? 1.0 : 0.0;
    default:
        return a <= b ? 1.0 : 0.0;
    }
}

/* The value that G8_SIZE_INPUT or G8_SIZE_NUMBER pushes. */
static g8_status load(g8_prepare *prepare, g8_size_step step, int64_t operand, double *value) {
    if (step == G8_SIZE_NUMBER) {
        memcpy(value, &operand, sizeof *value);
        return G8_OK;
    }
    const bool listed = operand >= 0 && operand < G8_FORMULA_INPUTS;
    const g8_tensor *input = listed ? g8_input(prepare, (size_t)operand) : NULL;
    if (!input || g8_elements(input) != 1 || input->dtype == G8_INT4)
        return g8_reject(prepare, "its input %lld must be one number", (long long)operand);
    *value = input->dtype == G8_FLOAT32 ? (double)*(const float *)input->data
                                        : (double)g8_integer_at(input, 0);
    return G8_OK;
}

static g8_status evaluate(g8_prepare *prepare, double *result) {
    size_t length, depth = 0;
    const int64_t *program = g8_ints_attribute(prepare->attributes, "program", &length);
    double stack[G8_FORMULA_STACK] = {0};
    for (size_t at = 0; at < length; at++) {
        if (program[at] < 0 || program[at] >= G8_SIZE_STEPS)
            return g8_reject(prepare, "its program has an unknown step");
        const g8_size_step step = (g8_size_step)program[at];
        if (step <= G8_SIZE_NUMBER && at + 1 < length && depth < G8_FORMULA_STACK) {
            at++;
            G8_TRY(load(prepare, step, program[at], &stack[depth]));
            depth++;
        } else if (step > G8_SIZE_NUMBER && step < G8_SIZE_ADD && depth >= 1) {
            stack[depth - 1] = apply_unary(step, stack[depth - 1]);
        } else if (step >= G8_SIZE_ADD && depth >= 2) {
            depth--;
            stack[depth - 1] = apply_binary(step, stack[depth - 1], stack[depth]);
        } else {
            return g8_reject(prepare, "step %zu of its program lacks an operand, or room", at);
        }
    }
    *result = stack[0];
    return depth == 1 ? G8_OK : g8_reject(prepare, "its program must leave one value");
}

static g8_status prepare_formula(g8_prepare *prepare) {
    static const char *const NAMES[] = {"int64", "float32", "bool"};
    static const g8_dtype DTYPES[] = {G8_INT64, G8_FLOAT32, G8_BOOL};
    const int choice = g8_choice_attribute(prepare->attributes, "dtype", NAMES, G8_COUNT(NAMES));
    if (choice < 0)
        return g8_reject(prepare, "its dtype must be int64, float32 or bool");
    double result = 0.0;
    G8_TRY(evaluate(prepare, &result));
    if (DTYPES[choice] == G8_INT64 && !(result > -0x1p63 && result < 0x1p63))
        return g8_reject(prepare, "its result is too large for a size, or is no number");
    prepare->outputs[0] = (g8_tensor){.dtype = DTYPES[choice]};
    void *output = g8_known_output(prepare, 0);
    if (!output)
        return G8_ERROR_MEMORY;
    if (DTYPES[choice] == G8_INT64)
        *(int64_t *)output = (int64_t)result;
    else if (DTYPES[choice] == G8_FLOAT32)
        *(float *)output = (float)result;
    else
        *(uint8_t *)output = result != 0.0;
    return G8_OK;
}

static const g8_op OPS[] = {
    {.name = "Require",
     .inputs = 1,
     .outputs = 1,
     .value_inputs = G8_BIT(0),
     .attributes = "message",
     .is_requirement = true,
     .prepare = prepare_requirement},
    {.name = "SizeFormula",
     .inputs = 1,
     .optional_inputs = G8_FORMULA_INPUTS - 1,
     .outputs = 1,
     .value_inputs = UINT64_MAX,
     .attributes = "dtype program",
     .changes_dtype = true,
     .prepare = prepare_formula},
};

const g8_op_family g8_size_ops = {OPS, G8_COUNT(OPS)};
