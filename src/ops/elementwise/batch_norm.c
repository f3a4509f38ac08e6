/* BatchNormalization, for inference: a formula over inputs that vary along the channels. */
#include "ops/axes.h"
#include "ops/elementwise/formula.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE, INPUTS };

static g8_status prepare_batch_norm(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[X];
    if (g8_int_attribute(prepare->attributes, "training_mode", 0))
        return g8_fail(prepare->error, G8_ERROR_UNSUPPORTED,
                       "training_mode is set; export the model in eval mode");
    /* Only g8_fuse may set "channels_last". */
    const bool last = x->rank > 2 && g8_int_attribute(prepare->attributes, "channels_last", 0);
    const size_t axis = last ? x->rank - 1 : 1, channels = x->rank > 1 ? x->shape[axis] : 1;
    g8_tensor lined_up[INPUTS];
    const g8_tensor *inputs[INPUTS];
    for (size_t i = 0; i < INPUTS; i++) {
        G8_TRY(g8_expect_dtype(prepare, i, G8_FLOAT32, "input"));
        if (i != X && g8_elements(prepare->inputs[i]) != channels)
            return g8_reject(prepare, "it has %zu channels, but the input has shape %s",
                             g8_elements(prepare->inputs[i]), g8_shape_text(x).text);
        lined_up[i] = (g8_tensor){G8_FLOAT32, x->rank, {1, 1, 1, 1, 1, 1, 1, 1}, NULL};
        lined_up[i].shape[axis] = channels;
        inputs[i] = i == X ? x : &lined_up[i];
    }

    g8_formula f = {0};
    const g8_formula_term epsilon =
        g8_number_term(g8_float_attribute(prepare->attributes, "epsilon", 1e-5f));
    const g8_formula_term deviation =
        g8_unary(&f, G8_SQRT, g8_binary(&f, G8_ADD, g8_input_term(VARIANCE), epsilon));
    const g8_formula_term multiplier = g8_binary(&f, G8_DIVIDE, g8_input_term(SCALE), deviation);
    const g8_formula_term shift =
        g8_binary(&f, G8_SUBTRACT, g8_input_term(BIAS),
                  g8_binary(&f, G8_MULTIPLY, g8_input_term(MEAN), multiplier));
    g8_binary(&f, G8_ADD, g8_binary(&f, G8_MULTIPLY, g8_input_term(X), multiplier), shift);

    const g8_tensor *const *given = prepare->inputs;
    prepare->inputs = inputs;
    const g8_status status = g8_plan_formula(prepare, &f, G8_FLOAT32);
    prepare->inputs = given;
    return status;
}

static g8_axis_use batch_norm_axes(const g8_axis_query *query) {
    return g8_kept_if(query, query->input == X && query->axis != 1);
}

static const g8_op OPS[] = {
    {.name = "BatchNormalization",
     .inputs = INPUTS,
     .outputs = 1,
     .attributes = "epsilon momentum training_mode",
     .prepare = prepare_batch_norm,
     .axes = batch_norm_axes,
     .runner = G8_FORMULA_RUNNER},
};

const g8_op_family g8_batch_norm_ops = {OPS, G8_COUNT(OPS)};
