/* Comparisons, logic, selection, remainders and casts: formulas over any dtype. */
#include "ops/axes.h"
#include "ops/elementwise/formula.h"

enum { SWAPPED = 1 << 8 }; /* in a comparison's variant */

static g8_status plan_step(g8_prepare *prepare, uint32_t function, g8_formula_term a,
                           g8_formula_term b, g8_dtype dtype) {
    g8_formula formula = {0};
    g8_binary(&formula, function, a, b);
    return g8_plan_formula(prepare, &formula, dtype);
}

/* For one of the five functions from G8_EQUAL on, each of which has a form for floats. */
static g8_status plan_by_dtype(g8_prepare *prepare, uint32_t function, bool swapped,
                               g8_dtype result) {
    const g8_dtype dtype = prepare->inputs[0]->dtype;
    G8_TRY(g8_expect_dtype(prepare, 1, dtype, "second input, like the first,"));
    function += dtype == G8_FLOAT32 ? G8_FLOAT_EQUAL - G8_EQUAL : 0;
    return plan_step(prepare, function, g8_input_term(swapped), g8_input_term(!swapped), result);
}

static g8_status prepare_comparison(g8_prepare *prepare) {
    const uint32_t variant = (uint32_t)prepare->op->variant;
    return plan_by_dtype(prepare, variant % SWAPPED, variant >= SWAPPED, G8_BOOL);
}

static g8_status prepare_mod(g8_prepare *prepare) {
    const bool truncates = g8_int_attribute(prepare->attributes, "fmod", 0);
    return plan_by_dtype(prepare, truncates ? G8_REMAINDER : G8_MODULO, false,
                         prepare->inputs[0]->dtype);
}

static g8_status prepare_logic(g8_prepare *prepare) {
    for (size_t i = 0; i < prepare->input_count; i++)
        G8_TRY(g8_expect_dtype(prepare, i, G8_BOOL, "input"));
    return plan_step(prepare, (uint32_t)prepare->op->variant, g8_input_term(0),
                     prepare->input_count > 1 ? g8_input_term(1) : g8_number_term(0.0f), G8_BOOL);
}

static g8_status prepare_is_nan(g8_prepare *prepare) {
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    g8_formula formula = {0};
    g8_binary(&formula, G8_EQUAL, g8_unary(&formula, G8_FLOAT_EQUAL, g8_input_term(0)),
              g8_number_term(0.0f));
    return g8_plan_formula(prepare, &formula, G8_BOOL);
}

static g8_formula_term equals_if(const g8_prepare *prepare, g8_formula *formula, const char *wanted,
                                 float number) {
    number = g8_int_attribute(prepare->attributes, wanted, 1) ? number : G8_NAN;
    return g8_binary(formula, G8_FLOAT_EQUAL, g8_input_term(0), g8_number_term(number));
}

static g8_status prepare_is_inf(g8_prepare *prepare) {
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    g8_formula formula = {0};
    const g8_formula_term above = equals_if(prepare, &formula, "detect_positive", G8_INFINITY);
    const g8_formula_term below = equals_if(prepare, &formula, "detect_negative", -G8_INFINITY);
    g8_binary(&formula, G8_ADD, above, below);
    return g8_plan_formula(prepare, &formula, G8_BOOL);
}

static g8_status prepare_where(g8_prepare *prepare) {
    const g8_dtype dtype = prepare->inputs[1]->dtype;
    G8_TRY(g8_expect_dtype(prepare, 0, G8_BOOL, "condition"));
    G8_TRY(g8_expect_dtype(prepare, 2, dtype, "second choice, like the first,"));
    g8_formula formula = {0};
    const g8_formula_term yes = g8_binary(&formula, G8_KEEP_IF, g8_input_term(1), g8_input_term(0));
    const g8_formula_term no = g8_binary(&formula, G8_DROP_IF, g8_input_term(2), g8_input_term(0));
    g8_binary(&formula, G8_ADD, yes, no);
    return g8_plan_formula(prepare, &formula, dtype);
}

static g8_status plan_cast(g8_prepare *prepare, g8_dtype to) {
    const g8_dtype from = prepare->inputs[0]->dtype;
    if (from == to) {
        g8_output_like(prepare, prepare->inputs[0]);
        return g8_yield_view(prepare, 0, 0);
    }
    g8_formula formula = {0};
    const g8_formula_term x = g8_input_term(0), zero = g8_number_term(0.0f);
    if (from != G8_FLOAT32)
        g8_unary(&formula, to == G8_FLOAT32 ? G8_TO_FLOAT : G8_COPY, x);
    else if (to == G8_BOOL)
        g8_binary(&formula, G8_EQUAL, g8_binary(&formula, G8_FLOAT_EQUAL, x, zero), zero);
    else
        g8_unary(&formula, G8_TO_INTEGER, x);
    const size_t count = prepare->input_count;
    prepare->input_count = 1; /* CastLike's second input does not broadcast */
    const g8_status status = g8_plan_formula(prepare, &formula, to);
    prepare->input_count = count;
    return status;
}

static g8_dtype cast_target(g8_attributes attributes) {
    static const g8_dtype BY_ONNX_NUMBER[] = {
        [1] = G8_FLOAT32, [2] = G8_UINT8, [3] = G8_INT8, [5] = G8_INT16,
        [6] = G8_INT32,   [7] = G8_INT64, [9] = G8_BOOL};
    const uint64_t to = (uint64_t)g8_int_attribute(attributes, "to", 0);
    return BY_ONNX_NUMBER[to < G8_COUNT(BY_ONNX_NUMBER) ? to : 0];
}

static g8_status prepare_cast(g8_prepare *prepare) {
    const g8_dtype to = cast_target(prepare->attributes);
    if (!to)
        return g8_fail(
            prepare->error, G8_ERROR_UNSUPPORTED,
            "gate8 has no dtype with ONNX's number %lld; use float32, int64, int32 or bool",
            (long long)g8_int_attribute(prepare->attributes, "to", 0));
    return plan_cast(prepare, to);
}

static g8_status prepare_cast_like(g8_prepare *prepare) {
    G8_TRY(g8_expect_whole_bytes(prepare));
    return plan_cast(prepare, prepare->inputs[1]->dtype);
}

static g8_axis_use logic_axes(const g8_axis_query *query) {
    const bool gives_dtype_only = query->node->op->prepare == prepare_cast_like && query->input;
    return gives_dtype_only ? G8_IGNORED : g8_broadcast_axes(query);
}

#define OP(op_name, count, function)                                                               \
    .name = (op_name), .inputs = (count), .outputs = 1, .prepare = (function), .axes = logic_axes, \
    .runner = G8_ANY_DTYPE_RUNNER

static const g8_op OPS[] = {
    {OP("Equal", 2, prepare_comparison), .changes_dtype = true, .variant = G8_EQUAL},
    {OP("Less", 2, prepare_comparison), .changes_dtype = true, .variant = G8_LESS},
    {OP("LessOrEqual", 2, prepare_comparison), .changes_dtype = true, .variant = G8_LESS_OR_EQUAL},
    {OP("Greater", 2, prepare_comparison), .changes_dtype = true, .variant = G8_LESS + SWAPPED},
    {OP("GreaterOrEqual", 2, prepare_comparison), .changes_dtype = true,
     .variant = G8_LESS_OR_EQUAL + SWAPPED},
    {OP("And", 2, prepare_logic), .variant = G8_MINIMUM},
    {OP("Or", 2, prepare_logic), .variant = G8_MAXIMUM},
    {OP("Xor", 2, prepare_logic), .variant = G8_DIFFERS},
    {OP("Not", 1, prepare_logic), .variant = G8_EQUAL},
    {OP("IsNaN", 1, prepare_is_nan), .changes_dtype = true},
    {OP("IsInf", 1, prepare_is_inf), .changes_dtype = true,
     .attributes = "detect_negative detect_positive"},
    {OP("Where", 3, prepare_where), .changes_dtype = true},
    {OP("Mod", 2, prepare_mod), .attributes = "fmod"},
    {OP("Cast", 1, prepare_cast), .changes_dtype = true, .attributes = "to saturate round_mode"},
    {OP("CastLike", 2, prepare_cast_like), .changes_dtype = true,
     .attributes = "saturate round_mode"},
};

const g8_op_family g8_logic_ops = {OPS, G8_COUNT(OPS)};

bool g8_is_element_wise(const g8_op *op) {
    return g8_is_arithmetic(op) || op->runner.run == g8_run_any_dtype;
}
