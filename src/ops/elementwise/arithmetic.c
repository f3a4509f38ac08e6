/* Arithmetic and activations: each is one function of the kernels, or a formula of several. */
#include <string.h>

#include "ops/axes.h"
#include "ops/elementwise/formula.h"

typedef g8_formula_term term;

/* An operator's variant is a g8_function, or one of these. */
enum {
    MEAN = G8_BINARY_END,
    RECIPROCAL,
    CLIP,
    TAN,
    ASIN,
    ACOS,
    SINH,
    COSH,
    ASINH,
    ACOSH,
    ATANH,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    SELU,
    CELU,
    GELU,
    HARD_SIGMOID,
    HARD_SWISH,
    SOFTPLUS,
    SOFTSIGN,
    MISH,
    SWISH
};

static term plus(g8_formula *f, term x, float number) {
    return g8_binary(f, G8_ADD, x, g8_number_term(number));
}

static term times(g8_formula *f, term x, float number) {
    return g8_binary(f, G8_MULTIPLY, x, g8_number_term(number));
}

static term one_minus(g8_formula *f, term x) {
    return g8_binary(f, G8_SUBTRACT, g8_number_term(1.0f), x);
}

static term setting(const g8_arithmetic_node *use, const char *name, float fallback) {
    return g8_number_term(g8_float_attribute(use->attributes, name, fallback));
}

/* Joins all inputs from the left. */
static term chain(g8_formula *f, uint32_t function, const g8_arithmetic_node *use) {
    if (use->input_count == 1)
        return g8_unary(f, G8_COPY, *use->inputs[0]);
    term result = *use->inputs[0];
    for (size_t i = 1; i < use->input_count; i++)
        result = g8_binary(f, function, result, *use->inputs[i]);
    return result;
}

static term clip(g8_formula *f, term x, const term *low, const term *high) {
    if (!low && !high)
        return g8_unary(f, G8_COPY, x);
    x = low ? g8_binary(f, G8_MAXIMUM, *low, x) : x;
    return high ? g8_binary(f, G8_MINIMUM, *high, x) : x;
}

static term hard_sigmoid(g8_formula *f, term x, term alpha, term beta) {
    const term one = g8_number_term(1.0f);
    const term line = g8_binary(f, G8_ADD, g8_binary(f, G8_MULTIPLY, x, alpha), beta);
    return clip(f, g8_unary(f, G8_RELU, line), NULL, &one);
}

/* max(x, 0) + alpha * (exp(exponent) - 1), for an exponent that is 0 where x is positive. */
static term exponential_unit(g8_formula *f, term x, term exponent, term alpha) {
    const term below = g8_binary(f, G8_MULTIPLY, g8_unary(f, G8_EXPM1, exponent), alpha);
    return g8_binary(f, G8_ADD, g8_unary(f, G8_RELU, x), below);
}

static term elu(g8_formula *f, term x, term alpha) {
    return exponential_unit(f, x, g8_binary(f, G8_MINIMUM, x, g8_number_term(0)), alpha);
}

static term celu(g8_formula *f, term x, term alpha) {
    const term ratio = g8_binary(f, G8_DIVIDE, x, alpha);
    const uint32_t clamp = alpha.number < 0.0f ? G8_MAXIMUM : G8_MINIMUM;
    return exponential_unit(f, x, g8_binary(f, clamp, ratio, g8_number_term(0)), alpha);
}

static term gelu(g8_formula *f, term x, const char *approximation) {
    if (!strcmp(approximation, "tanh")) { /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        const term slope =
            plus(f, times(f, g8_binary(f, G8_MULTIPLY, x, x), 0.0713548163f), 1.59576912f);
        return g8_binary(f, G8_MULTIPLY, x,
                         g8_unary(f, G8_SIGMOID, g8_binary(f, G8_MULTIPLY, x, slope)));
    }
    const term error = g8_unary(f, G8_ERF, times(f, x, 0.707106781f));
    return g8_binary(f, G8_MULTIPLY, x, times(f, plus(f, error, 1.0f), 0.5f));
}

static term softplus(g8_formula *f, term x) {
    const term falling = g8_binary(f, G8_COPY_SIGN, x, g8_number_term(-1.0f));
    const term rest = g8_unary(f, G8_LOG1P, g8_unary(f, G8_EXP, falling));
    return g8_binary(f, G8_ADD, g8_unary(f, G8_RELU, x), rest);
}

/* sqrt(1 - x * x), without the cancellation */
static term root_of_one_less_square(g8_formula *f, term x) {
    const term above = plus(f, x, 1.0f);
    return g8_unary(f, G8_SQRT, g8_binary(f, G8_MULTIPLY, one_minus(f, x), above));
}

/* (function(x) `join` function(-x)) / 2 */
static term mirrored(g8_formula *f, uint32_t function, uint32_t join, term x) {
    const term backward = g8_unary(f, function, g8_unary(f, G8_NEGATE, x));
    return times(f, g8_binary(f, join, g8_unary(f, function, x), backward), 0.5f);
}

/* log1p(s + s / (1 / s + sqrt(1 + 1 / s^2))) for s = |x|: no square of a large number is taken. */
static term inverse_sinh(g8_formula *f, term x) {
    const term size = g8_unary(f, G8_ABS, x);
    const term inverse = g8_binary(f, G8_DIVIDE, g8_number_term(1.0f), size);
    const term root =
        g8_unary(f, G8_SQRT, plus(f, g8_binary(f, G8_MULTIPLY, inverse, inverse), 1.0f));
    const term rest = g8_binary(f, G8_DIVIDE, size, g8_binary(f, G8_ADD, inverse, root));
    return g8_binary(f, G8_COPY_SIGN, g8_unary(f, G8_LOG1P, g8_binary(f, G8_ADD, size, rest)), x);
}

static term inverse_cosh(g8_formula *f, term x) {
    const term excess = plus(f, x, -1.0f);
    const term above = g8_unary(f, G8_SQRT, plus(f, x, 1.0f));
    const term root = g8_binary(f, G8_MULTIPLY, g8_unary(f, G8_SQRT, excess), above);
    return g8_unary(f, G8_LOG1P, g8_binary(f, G8_ADD, excess, root));
}

static term append_activation(g8_formula *f, const g8_arithmetic_node *use, term x) {
    const term alpha = setting(use, "alpha", 1.0f);
    switch (use->op->variant) {
    case LEAKY_RELU:
        return g8_binary(f, G8_PRELU, x, setting(use, "alpha", 0.01f));
    case THRESHOLDED_RELU:
        return g8_binary(f, G8_THRESHOLD, x, alpha);
    case ELU:
        return elu(f, x, alpha);
    case SELU:
        return g8_binary(f, G8_MULTIPLY, elu(f, x, setting(use, "alpha", 1.67326319f)),
                         setting(use, "gamma", 1.05070102f));
    case CELU:
        return celu(f, x, alpha);
    case GELU:
        return gelu(f, x, g8_text_attribute(use->attributes, "approximate", "none"));
    case HARD_SIGMOID:
        return hard_sigmoid(f, x, setting(use, "alpha", 0.2f), setting(use, "beta", 0.5f));
    case HARD_SWISH:
        return g8_binary(f, G8_MULTIPLY, x,
                         hard_sigmoid(f, x, g8_number_term(1.0f / 6), g8_number_term(0.5f)));
    case SOFTPLUS:
        return softplus(f, x);
    case SOFTSIGN:
        return g8_binary(f, G8_DIVIDE, x, plus(f, g8_unary(f, G8_ABS, x), 1.0f));
    case MISH:
        return g8_binary(f, G8_MULTIPLY, x, g8_unary(f, G8_TANH, softplus(f, x)));
    default: /* SWISH */
        return g8_binary(f, G8_MULTIPLY, x,
                         g8_unary(f, G8_SIGMOID, g8_binary(f, G8_MULTIPLY, x, alpha)));
    }
}

bool g8_has_valid_approximation(g8_attributes attributes) {
    static const char *const APPROXIMATIONS[] = {"none", "tanh"};
    return g8_choice_attribute(attributes, "approximate", APPROXIMATIONS,
                               G8_COUNT(APPROXIMATIONS)) >= 0;
}

g8_formula_term g8_append_operator(g8_formula *formula, const g8_arithmetic_node *use) {
    const uint32_t variant = (uint32_t)use->op->variant;
    const term x = *use->inputs[0];
    if (variant < G8_UNARY_END)
        return g8_unary(formula, variant, x);
    if (variant < G8_BINARY_END)
        return chain(formula, variant, use);
    switch (variant) {
    case MEAN:
        return g8_binary(formula, G8_DIVIDE, chain(formula, G8_ADD, use),
                         g8_number_term((float)use->input_count));
    case RECIPROCAL:
        return g8_binary(formula, G8_DIVIDE, g8_number_term(1.0f), x);
    case CLIP:
        return clip(formula, x, use->inputs[1], use->inputs[2]);
    case TAN: {
        const term cosine = g8_unary(formula, G8_COS, x);
        return g8_binary(formula, G8_DIVIDE, g8_unary(formula, G8_SIN, x), cosine);
    }
    case ASIN:
        return g8_binary(formula, G8_ATAN2, x, root_of_one_less_square(formula, x));
    case ACOS:
        return g8_binary(formula, G8_ATAN2, root_of_one_less_square(formula, x), x);
    case SINH:
        return mirrored(formula, G8_EXPM1, G8_SUBTRACT, x);
    case COSH:
        return mirrored(formula, G8_EXP, G8_ADD, x);
    case ASINH:
        return inverse_sinh(formula, x);
    case ACOSH:
        return inverse_cosh(formula, x);
    case ATANH:
        return mirrored(formula, G8_LOG1P, G8_SUBTRACT, x);
    default:
        return append_activation(formula, use, x);
    }
}

/* Pow alone may mix dtypes. */
static g8_status prepare_mixed_power(g8_prepare *prepare) {
    const g8_dtype dtype = prepare->inputs[0]->dtype;
    g8_formula formula = {0};
    term terms[] = {g8_input_term(0), g8_input_term(1)};
    if (dtype != G8_FLOAT32 && prepare->inputs[1]->dtype != G8_FLOAT32) {
        g8_binary(&formula, G8_POWER, terms[0], terms[1]);
    } else {
        term *integer = &terms[dtype == G8_FLOAT32];
        *integer = g8_unary(&formula, G8_TO_FLOAT, *integer);
        const term power = g8_binary(&formula, G8_FLOAT_POWER, terms[0], terms[1]);
        if (dtype != G8_FLOAT32)
            g8_unary(&formula, G8_TO_INTEGER, power);
    }
    return g8_plan_formula(prepare, &formula, dtype);
}

static g8_status prepare_arithmetic(g8_prepare *prepare) {
    const int variant = prepare->op->variant;
    const g8_dtype dtype = prepare->inputs[0]->dtype;
    if (variant == G8_POWER && prepare->inputs[1]->dtype != dtype)
        return prepare_mixed_power(prepare);
    if (!g8_has_valid_approximation(prepare->attributes))
        return g8_reject(prepare, "approximate must be none or tanh");
    if (dtype != G8_FLOAT32 && variant != CLIP &&
        (variant >= G8_BINARY_END || !g8_any_dtype_supports((uint32_t)variant)))
        return g8_expect_dtype(prepare, 0, G8_FLOAT32, "input");

    term terms[G8_FORMULA_INPUTS] = {g8_input_term(0)};
    g8_arithmetic_node use = {prepare->op, prepare->attributes, {&terms[0]}, prepare->input_count};
    for (size_t i = 1; i < prepare->input_count; i++) {
        if (!prepare->inputs[i] && variant != CLIP)
            return g8_reject(prepare, "input %zu is missing", i);
        G8_TRY(g8_expect_dtype(prepare, i, dtype, "other inputs, like the first,"));
        terms[i] = g8_input_term(i);
        use.inputs[i] = prepare->inputs[i] ? &terms[i] : NULL;
    }
    g8_formula formula = {0};
    g8_append_operator(&formula, &use);
    return g8_plan_formula(prepare, &formula, dtype);
}

bool g8_is_arithmetic(const g8_op *op) {
    return op->prepare == prepare_arithmetic;
}

#define OP(op_name, count, function)                                                               \
    .name = (op_name), .inputs = (count), .outputs = 1, .variant = (function),                     \
    .prepare = prepare_arithmetic, .axes = g8_broadcast_axes, .runner = G8_FORMULA_RUNNER

static const g8_op OPS[] = {
    {OP("Add", 2, G8_ADD)},
    {OP("Sub", 2, G8_SUBTRACT)},
    {OP("Mul", 2, G8_MULTIPLY)},
    {OP("Div", 2, G8_DIVIDE)},
    {OP("Pow", 2, G8_POWER)},
    {OP("Min", 1, G8_MINIMUM), .optional_inputs = G8_FORMULA_INPUTS - 1},
    {OP("Max", 1, G8_MAXIMUM), .optional_inputs = G8_FORMULA_INPUTS - 1},
    {OP("Sum", 1, G8_ADD), .optional_inputs = G8_FORMULA_INPUTS - 1},
    {OP("Mean", 1, MEAN), .optional_inputs = G8_FORMULA_INPUTS - 1},
    {OP("Clip", 1, CLIP), .optional_inputs = 2},
    {OP("Neg", 1, G8_NEGATE)},
    {OP("Abs", 1, G8_ABS)},
    {OP("Sign", 1, G8_SIGN)},
    {OP("Floor", 1, G8_FLOOR)},
    {OP("Ceil", 1, G8_CEIL)},
    {OP("Round", 1, G8_ROUND)},
    {OP("Reciprocal", 1, RECIPROCAL)},
    {OP("Sqrt", 1, G8_SQRT)},
    {OP("Exp", 1, G8_EXP)},
    {OP("Expm1", 1, G8_EXPM1)},
    {OP("Log", 1, G8_LOG)},
    {OP("Log1p", 1, G8_LOG1P)},
    {OP("Erf", 1, G8_ERF)},
    {OP("Sin", 1, G8_SIN)},
    {OP("Cos", 1, G8_COS)},
    {OP("Tan", 1, TAN)},
    {OP("Asin", 1, ASIN)},
    {OP("Acos", 1, ACOS)},
    {OP("Atan", 1, G8_ATAN)},
    {OP("Atan2", 2, G8_ATAN2)},
    {OP("Sinh", 1, SINH)},
    {OP("Cosh", 1, COSH)},
    {OP("Tanh", 1, G8_TANH)},
    {OP("Asinh", 1, ASINH)},
    {OP("Acosh", 1, ACOSH)},
    {OP("Atanh", 1, ATANH)},
    {OP("Sigmoid", 1, G8_SIGMOID)},
    {OP("Relu", 1, G8_RELU)},
    {OP("PRelu", 2, G8_PRELU)},
    {OP("LeakyRelu", 1, LEAKY_RELU), .attributes = "alpha"},
    {OP("ThresholdedRelu", 1, THRESHOLDED_RELU), .attributes = "alpha"},
    {OP("Elu", 1, ELU), .attributes = "alpha"},
    {OP("Selu", 1, SELU), .attributes = "alpha gamma"},
    {OP("Celu", 1, CELU), .attributes = "alpha"},
    {OP("Gelu", 1, GELU), .attributes = "approximate"},
    {OP("HardSigmoid", 1, HARD_SIGMOID), .attributes = "alpha beta"},
    {OP("HardSwish", 1, HARD_SWISH)},
    {OP("Softplus", 1, SOFTPLUS)},
    {OP("Softsign", 1, SOFTSIGN)},
    {OP("Mish", 1, MISH)},
    {OP("Swish", 1, SWISH), .attributes = "alpha"},
};

const g8_op_family g8_arithmetic_ops = {OPS, G8_COUNT(OPS)};
