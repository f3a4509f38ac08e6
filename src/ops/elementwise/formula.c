#include "ops/elementwise/formula.h"

#include "ops/elementwise/masks_run.h"

/* Floats in a register: a few of these fit in any first-level cache. */
enum { FLOAT_TILE = 1024 };

g8_formula_term g8_binary(g8_formula *formula, uint32_t function, g8_formula_term a,
                          g8_formula_term b) {
    const uint32_t target = (uint32_t)g8_min(formula->count++, G8_FORMULA_STEPS - 1);
    formula->steps[target] = (g8_formula_step){function, target, a, b};
    return (g8_formula_term){.place = G8_IN_REGISTER + target};
}

g8_formula_term g8_unary(g8_formula *formula, uint32_t function, g8_formula_term x) {
    return g8_binary(formula, function, x, x);
}

/* The output's axes, innermost first, joined wherever the same inputs vary along them. */
typedef struct joined_axes {
    size_t rank;
    uint32_t sizes[G8_MAX_RANK];
    uint32_t varying[G8_MAX_RANK]; /* a bit for each input */
} joined_axes;

static joined_axes join_axes(const g8_prepare *prepare) {
    const g8_tensor *y = &prepare->outputs[0];
    joined_axes axes = {.sizes = {1, 1}};
    for (size_t back = 1; back <= y->rank; back++) {
        const uint32_t size = (uint32_t)y->shape[y->rank - back];
        if (size <= 1)
            continue;
        uint32_t varying = 0;
        for (size_t i = 0; i < prepare->input_count; i++) {
            const g8_tensor *x = prepare->inputs[i];
            varying |= (uint32_t)(x && back <= x->rank && x->shape[x->rank - back] > 1) << i;
        }
        if (axes.rank && axes.varying[axes.rank - 1] == varying) {
            axes.sizes[axes.rank - 1] *= size;
        } else {
            axes.sizes[axes.rank] = size;
            axes.varying[axes.rank++] = varying;
        }
    }
    axes.rank = g8_max(axes.rank, 2);
    return axes;
}

static void describe_inputs(const g8_prepare *prepare, const joined_axes *axes,
                            g8_formula_input *inputs) {
    uint32_t *stack = (uint32_t *)(inputs + prepare->input_count);
    for (size_t i = 0; i < prepare->input_count; i++) {
        inputs[i].dtype = prepare->inputs[i] ? prepare->inputs[i]->dtype : 0;
        inputs[i].varies = (axes->varying[0] >> i & 1) * G8_ALONG_COLUMNS +
                           (axes->varying[1] >> i & 1) * G8_ALONG_ROWS;
        uint32_t stride = 1;
        for (size_t axis = 0; axis < axes->rank; axis++) {
            const bool varies = axes->varying[axis] >> i & 1;
            if (axis >= 2) {
                stack[(axis - 2) * (1 + prepare->input_count)] = axes->sizes[axis];
                stack[(axis - 2) * (1 + prepare->input_count) + 1 + i] = varies ? stride : 0;
            }
            stride *= varies ? axes->sizes[axis] : 1;
        }
    }
}

/* The commonest powers have cheaper functions that give the same bits. */
static void shorten_power(const g8_prepare *prepare, g8_formula_step *step) {
    if (step->function != G8_POWER || step->b.place >= G8_IN_REGISTER)
        return;
    const g8_tensor *exponent = prepare->inputs[step->b.place];
    if (!exponent->data || exponent->dtype != G8_FLOAT32 || g8_elements(exponent) != 1)
        return;
    const float value = *(const float *)exponent->data;
    if (value == 2.0f || value == 0.5f) {
        step->function = value == 2.0f ? G8_MULTIPLY : G8_SQRT;
        step->b = step->a;
    }
}

static bool is_register(g8_formula_term term) {
    return term.place >= G8_IN_REGISTER && term.place < G8_IN_NUMBER;
}

/* Works out along which axes each term varies, and lets steps reuse registers. Returns how many. */
static size_t place_steps(const g8_prepare *prepare, const g8_formula *formula,
                          const g8_formula_input *inputs, g8_formula_step *steps) {
    size_t last_use[G8_FORMULA_STEPS] = {0};
    for (size_t i = 0; i < formula->count; i++) {
        steps[i] = formula->steps[i];
        shorten_power(prepare, &steps[i]);
        if (is_register(steps[i].a))
            last_use[steps[i].a.place - G8_IN_REGISTER] = i;
        if (is_register(steps[i].b))
            last_use[steps[i].b.place - G8_IN_REGISTER] = i;
    }
    size_t busy_until[G8_FORMULA_STEPS] = {0};
    size_t registers = 0;
    for (size_t i = 0; i < formula->count; i++) {
        g8_formula_term *const terms[] = {&steps[i].a, &steps[i].b};
        for (size_t t = 0; t < 2; t++) {
            if (is_register(*terms[t])) {
                const g8_formula_step *maker = &steps[terms[t]->place - G8_IN_REGISTER];
                terms[t]->place = G8_IN_REGISTER + maker->target;
                terms[t]->varies = maker->a.varies | maker->b.varies;
            } else if (terms[t]->place != G8_IN_NUMBER) {
                terms[t]->varies = inputs[terms[t]->place].varies;
            }
        }
        size_t target = 0;
        while (target < registers && busy_until[target] >= i)
            target++;
        registers = g8_max(registers, target + 1);
        busy_until[target] = last_use[i];
        steps[i].target = (uint32_t)target;
    }
    return registers;
}

static bool is_all_float(const g8_prepare *prepare, const g8_formula *formula) {
    for (size_t i = 0; i < prepare->input_count; i++)
        if (prepare->inputs[i] && prepare->inputs[i]->dtype != G8_FLOAT32)
            return false;
    for (size_t i = 0; i < formula->count; i++)
        if (formula->steps[i].function >= G8_BINARY_END)
            return false;
    return prepare->outputs[0].dtype == G8_FLOAT32;
}

/* Chooses the run half, and with it the tiles and the scratch. */
static void choose_runner(g8_prepare *prepare, bool floats, size_t registers,
                          g8_formula_params *params) {
    static const g8_runner FLOATS = G8_FORMULA_RUNNER, ANY_DTYPE = G8_ANY_DTYPE_RUNNER;
    static const g8_runner MASKS =
        G8_RUNNER(g8_run_masks, g8_formula_params, "ops/elementwise/masks_run");
    const size_t elements = g8_elements(&prepare->outputs[0]);
    const bool saves_memory = prepare->kernels->most_rows; /* as firmware does, and code too */
    size_t tile = G8_ANY_DTYPE_TILE;
    if (floats) {
        tile = params->steps > 1 ? FLOAT_TILE : G8_MAX_ELEMENTS;
        prepare->runner = &FLOATS;
        prepare->scratch =
            params->steps > 1 ? registers * g8_min(tile, elements) * sizeof(float) : 0;
    } else if (!saves_memory && g8_has_mask_loop(params)) {
        tile = G8_MASKS_TILE;
        prepare->runner = &MASKS;
        prepare->scratch = 3 * g8_min(tile, elements) * sizeof(int64_t);
    } else {
        prepare->runner = &ANY_DTYPE;
        prepare->scratch = (2 + registers) * tile * sizeof(int64_t);
    }
    params->tile_rows = (uint32_t)g8_min(params->rows, g8_max(tile / params->columns, 1));
    params->tile_columns = (uint32_t)g8_min(params->columns, tile);
}

g8_status g8_plan_formula(g8_prepare *prepare, const g8_formula *formula, g8_dtype dtype) {
    G8_TRY(g8_expect_whole_bytes(prepare));
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = dtype});
    for (size_t i = 0; i < prepare->input_count; i++)
        if (prepare->inputs[i])
            G8_TRY(g8_broadcast(prepare, y, prepare->inputs[i]));
    for (size_t i = 0; i < prepare->input_count; i++)
        if (prepare->inputs[i] && prepare->inputs[i]->dtype == dtype &&
            g8_elements(prepare->inputs[i]) == g8_elements(y))
            prepare->overwrites |= G8_BIT(i);

    const joined_axes axes = join_axes(prepare);
    const size_t axis_size = (1 + prepare->input_count) * sizeof(uint32_t);
    const size_t head = sizeof(g8_formula_params) + formula->count * sizeof(g8_formula_step) +
                        prepare->input_count * sizeof(g8_formula_input);
    g8_formula_params *params = g8_params(prepare, head + y->rank * axis_size);
    if (!params)
        return G8_ERROR_MEMORY;
    prepare->params_size = head + (axes.rank - 2) * axis_size;

    *params = (g8_formula_params){
        .steps = (uint32_t)formula->count,
        .inputs = (uint32_t)prepare->input_count,
        .stack_rank = (uint32_t)(axes.rank - 2),
        .planes = (uint32_t)(g8_elements(y) / axes.sizes[0] / axes.sizes[1]),
        .rows = axes.sizes[1],
        .columns = axes.sizes[0],
        .dtype = dtype,
    };
    g8_formula_step *steps = (g8_formula_step *)(params + 1);
    g8_formula_input *inputs = (g8_formula_input *)(steps + formula->count);
    describe_inputs(prepare, &axes, inputs);
    const size_t registers = place_steps(prepare, formula, inputs, steps);
    choose_runner(prepare, is_all_float(prepare, formula), registers, params);
    return G8_OK;
}
