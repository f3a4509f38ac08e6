/* Turns an equation and its operands' shapes into the steps of einsum_run.h. Operands are taken
 * from left to right, and an index that only one of a pair still needs is summed first. */
#include "ops/contraction/family.h"

#include <string.h>

#include "ops/contraction/equation.h"
#include "ops/contraction/integer_einsum_run.h"

enum {
    TILE_COLUMNS = 256,
    BLOCK_FLOATS = 65536, /* gathered rows and packed columns each stay within the L2 cache */
    LEAST_GEMM_SIZE = 4,  /* with fewer rows, columns or terms, packing costs more than it saves */
};

/* An input, a partial result or the output. */
typedef struct side {
    g8_term term;
    uint32_t stride[G8_LABELS];
    size_t elements;
    g8_operand_location location;
    size_t at;
} side;

typedef struct planner {
    g8_prepare *prepare;
    size_t sizes[G8_LABELS];
    g8_einsum_params *params;
    size_t scratch; /* in floats */
    size_t work;
} planner;

static const g8_contraction_axis NO_AXIS = {.size = 1};

/* A repeated label walks a diagonal, and an axis of size 1 is broadcast. */
static side dense_side(const g8_term *term, const size_t *shape, g8_operand_location location,
                       size_t at) {
    side dense = {.term = *term, .elements = 1, .location = location, .at = at};
    for (size_t axis = term->count; axis--;) {
        if (shape[axis] > 1)
            dense.stride[term->labels[axis]] += (uint32_t)dense.elements;
        dense.elements = g8_mul(dense.elements, shape[axis]);
    }
    return dense;
}

/* An offset past 32 bits is caught once, when all steps are planned. */
static uint32_t reserve(planner *plan, size_t floats) {
    const size_t at = g8_round_up(plan->scratch, G8_ALIGNMENT / sizeof(float));
    plan->scratch = g8_add(at, floats);
    return (uint32_t)at;
}

static g8_status fail_with_size(const planner *plan) {
    return g8_fail(plan->prepare->error, G8_ERROR_LIMIT,
                   "a partial result or a sum is past the limit of %d axes and %zu elements; "
                   "split the equation or the input",
                   G8_MAX_RANK, G8_MAX_ELEMENTS);
}

static g8_status partial_result(planner *plan, const side *left, const side *right,
                                g8_labels wanted, side *result) {
    g8_term term = {0};
    if (!g8_term_extend(&term, &left->term, wanted) || !g8_term_extend(&term, &right->term, wanted))
        return fail_with_size(plan);
    size_t shape[G8_MAX_RANK];
    for (size_t axis = 0; axis < term.count; axis++)
        shape[axis] = plan->sizes[term.labels[axis]];
    *result = dense_side(&term, shape, G8_AT_SCRATCH, 0);
    result->at = reserve(plan, result->elements);
    return result->elements > G8_MAX_ELEMENTS ? fail_with_size(plan) : G8_OK;
}

static bool continues(const g8_contraction_axis *outer, const g8_contraction_axis *inner) {
    for (size_t i = 0; i < G8_SIDES; i++)
        if (outer->stride[i] != (uint64_t)inner->stride[i] * inner->size)
            return false;
    return true;
}

/* One loop for each label, less those of size 1, and with neighbours merged where strides allow. */
static g8_status make_loops(const planner *plan, const g8_term *term, const side *const *sides,
                            g8_loop_nest *loops) {
    size_t iterations = 1;
    for (size_t i = 0; i < term->count; i++) {
        const size_t label = term->labels[i];
        iterations = g8_mul(iterations, plan->sizes[label]);
        if (iterations > G8_MAX_ELEMENTS)
            return fail_with_size(plan);
        g8_contraction_axis axis = {.size = (uint32_t)plan->sizes[label]};
        if (axis.size == 1)
            continue;
        for (size_t which = 0; which < G8_SIDES; which++)
            axis.stride[which] = sides[which]->stride[label];
        if (loops->count && continues(&loops->axes[loops->count - 1], &axis))
            axis.size *= loops->axes[--loops->count].size;
        loops->axes[loops->count++] = axis;
    }
    loops->iterations = (uint32_t)iterations;
    return G8_OK;
}

/* How well an axis would serve in some role; 0 if it cannot. */
typedef uint64_t rating_fn(const g8_contraction_axis *axis);

static uint64_t as_any(const g8_contraction_axis *axis) {
    return axis->size > 0;
}

static uint64_t as_gemm_rows(const g8_contraction_axis *axis) {
    return axis->stride[G8_RIGHT] ? 0 : axis->size;
}

static uint64_t as_gemm_columns(const g8_contraction_axis *axis) {
    const uint64_t bonus = axis->stride[G8_RESULT] == 1 && axis->size >= 16 ? UINT32_MAX : 0;
    return axis->stride[G8_LEFT] ? 0 : axis->size + bonus;
}

static uint64_t as_vector_lanes(const g8_contraction_axis *axis) {
    uint64_t weight = 1;
    for (size_t i = 0; i < G8_SIDES; i++)
        weight *= axis->stride[i] <= 1 && axis->size >= 4 ? 2 : 1;
    return weight * g8_min(axis->size, 16);
}

/* Removes and returns the best axis, the innermost of equals. */
static g8_contraction_axis take_axis(g8_loop_nest *loops, rating_fn *rate) {
    size_t best = 0;
    for (size_t i = 1; i < loops->count; i++)
        if (rate(&loops->axes[i]) >= rate(&loops->axes[best]))
            best = i;
    if (!loops->count || !rate(&loops->axes[best]))
        return NO_AXIS;
    const g8_contraction_axis taken = loops->axes[best];
    memmove(&loops->axes[best], &loops->axes[best + 1], (--loops->count - best) * sizeof taken);
    loops->iterations /= taken.size;
    return taken;
}

static void swap_sides(uint32_t *pair) {
    const uint32_t left = pair[G8_LEFT];
    pair[G8_LEFT] = pair[G8_RIGHT];
    pair[G8_RIGHT] = left;
}

/* Products commute, so this changes no bit. */
static void swap_operands(g8_contraction *step) {
    swap_sides(step->location);
    swap_sides(step->at);
    swap_sides(step->rows.stride);
    swap_sides(step->columns.stride);
    swap_sides(step->depth.stride);
    for (size_t i = 0; i < G8_MAX_LOOPS; i++) {
        swap_sides(step->outer.axes[i].stride);
        swap_sides(step->sums.axes[i].stride);
    }
}

/* Moves the outer loops that leave the right side alone inwards, so that it is packed once. */
static void order_for_packing(g8_loop_nest *outer) {
    const g8_loop_nest given = *outer;
    size_t count = 0;
    for (size_t stays = 0; stays < 2; stays++)
        for (size_t i = 0; i < given.count; i++)
            if ((given.axes[i].stride[G8_RIGHT] == 0) == stays)
                outer->axes[count++] = given.axes[i];
}

static void use_loops(g8_contraction *step) {
    step->method = G8_BY_LOOPS;
    step->columns = take_axis(&step->outer, as_vector_lanes);
    step->rows = take_axis(&step->outer, as_any);
    step->tile_rows = G8_MAX_TILE_ROWS;
    step->tile_columns = 16 * TILE_COLUMNS;
    if (step->columns.stride[G8_LEFT] == 0)
        swap_operands(step);
}

static void use_integer_gemm(planner *plan, g8_contraction *step, size_t depth) {
    step->method = G8_BY_INTEGER_GEMM;
    step->columns = take_axis(&step->outer, as_gemm_columns);
    step->rows = take_axis(&step->outer, as_gemm_rows);
    order_for_packing(&step->outer);
    step->tile_rows = G8_MAX_TILE_ROWS;
    step->tile_columns = G8_INTEGER_TILE_COLUMNS;
    const size_t bytes = g8_integer_scratch(plan->prepare->kernels, depth);
    step->gathered_at = reserve(plan, g8_divide_up(bytes, sizeof(float)));
}

/* The scratch is reserved whichever method wins, so that it never shrinks as the inputs grow. */
static void use_float_gemm_if_it_pays(planner *plan, g8_contraction *step, const side *const *sides,
                                      size_t depth) {
    const size_t panel = plan->prepare->kernels->panel, one_panel = g8_mul(depth, panel);
    const size_t largest = g8_max(sides[G8_LEFT]->elements, sides[G8_RIGHT]->elements);
    const size_t block = g8_max(one_panel, g8_min(g8_add(largest, one_panel), BLOCK_FLOATS));
    const size_t results = sides[G8_RESULT]->elements;
    g8_contraction gemm = *step;
    gemm.gathered_at = reserve(plan, block);
    gemm.packed_at = reserve(plan, block);
    gemm.zeros_at = reserve(plan, g8_round_up(g8_min(results, TILE_COLUMNS), panel));
    gemm.tile_at = reserve(plan, g8_min(results, (size_t)G8_MAX_TILE_ROWS * TILE_COLUMNS));

    gemm.method = G8_BY_FLOAT_GEMM;
    gemm.columns = take_axis(&gemm.outer, as_gemm_columns);
    gemm.rows = take_axis(&gemm.outer, as_gemm_rows);
    const g8_contraction_axis rows = gemm.rows, columns = gemm.columns;
    if (g8_min(depth, g8_min(rows.size, columns.size)) < LEAST_GEMM_SIZE) {
        use_loops(step);
        return;
    }
    const bool fills_panels = g8_min(rows.size, panel) > columns.size;
    if (fills_panels || (rows.stride[G8_RESULT] == 1 && rows.size >= panel)) {
        gemm.rows = columns;
        gemm.columns = rows;
        swap_operands(&gemm);
    }
    order_for_packing(&gemm.outer);
    gemm.tile_rows = (uint32_t)g8_min(block / depth, G8_MAX_TILE_ROWS);
    gemm.tile_columns =
        (uint32_t)g8_min(g8_min(block / one_panel * panel, TILE_COLUMNS), gemm.columns.size);
    *step = gemm;
}

/* Each summed label is on the left side; in a product, on the right side too. */
static g8_status add_step(planner *plan, const side *left, const side *right, const side *result) {
    const side *const sides[G8_SIDES] = {left, right, result};
    g8_contraction *step = &plan->params->steps[plan->params->step_count++];
    for (size_t i = 0; i < G8_SIDES; i++) {
        step->location[i] = sides[i]->location;
        step->at[i] = (uint32_t)sides[i]->at;
    }
    g8_term summed = {0};
    g8_term_extend(&summed, &left->term, ~g8_term_labels(&result->term));
    G8_TRY(make_loops(plan, &result->term, sides, &step->outer));
    G8_TRY(make_loops(plan, &summed, sides, &step->sums));
    const size_t depth = step->sums.iterations;
    step->depth = take_axis(&step->sums, as_any);
    plan->work = g8_mul(result->elements, depth);

    const bool is_product = summed.count && right->location != G8_AT_ONE;
    const bool is_matrix = (g8_term_labels(&left->term) & ~g8_term_labels(&right->term)) &&
                           (g8_term_labels(&right->term) & ~g8_term_labels(&left->term));
    if (is_product && plan->prepare->op->variant == G8_INTEGER_EINSUM)
        use_integer_gemm(plan, step, depth);
    else if (is_product && is_matrix)
        use_float_gemm_if_it_pays(plan, step, sides, depth);
    else
        use_loops(step);
    g8_work *work = &plan->prepare->work;
    *(step->method == G8_BY_INTEGER_GEMM ? &work->integer : &work->floats) += plan->work;
    return G8_OK;
}

static const side ONE = {.elements = 1, .location = G8_AT_ONE};

/* Sums whatever is not `wanted` out of the operand. */
static g8_status reduce(planner *plan, side *operand, g8_labels wanted) {
    if (!(g8_term_labels(&operand->term) & ~wanted))
        return G8_OK;
    const side whole = *operand;
    G8_TRY(partial_result(plan, &whole, &ONE, wanted, operand));
    return add_step(plan, &whole, &ONE, operand);
}

static side input_side(const planner *plan, const g8_equation *equation, size_t index) {
    return dense_side(&equation->operands[index], plan->prepare->inputs[index]->shape, G8_AT_INPUT,
                      index);
}

static g8_status plan_steps(planner *plan, const g8_equation *equation) {
    const side output =
        dense_side(&equation->output, plan->prepare->outputs[0].shape, G8_AT_OUTPUT, 0);
    side left = input_side(plan, equation, 0);
    if (equation->count == 1)
        return add_step(plan, &left, &ONE, &output);
    for (size_t i = 1; i < equation->count; i++) {
        g8_labels later = g8_term_labels(&equation->output);
        for (size_t other = i + 1; other < equation->count; other++)
            later |= g8_term_labels(&equation->operands[other]);
        side right = input_side(plan, equation, i), result = output;
        G8_TRY(reduce(plan, &left, later | g8_term_labels(&right.term)));
        G8_TRY(reduce(plan, &right, later | g8_term_labels(&left.term)));
        if (i + 1 < equation->count)
            G8_TRY(partial_result(plan, &left, &right, later, &result));
        G8_TRY(add_step(plan, &left, &right, &result));
        left = result;
    }
    return G8_OK;
}

static g8_status prepare_equation(g8_prepare *prepare, g8_equation *equation) {
    bool has_terms = true;
    for (size_t i = 0; i < equation->count; i++) {
        if (!prepare->inputs[i])
            return g8_fail(prepare->error, G8_ERROR_MODEL, "operand %zu is missing", i);
        G8_TRY(g8_expect_dtype(prepare, i, G8_FLOAT32, "operands"));
        has_terms = has_terms && g8_elements(prepare->inputs[i]);
    }
    planner plan = {.prepare = prepare};
    G8_TRY(g8_fit_equation(equation, prepare->inputs, plan.sizes, prepare->error));
    g8_tensor *output = &prepare->outputs[0];
    *output = (g8_tensor){.dtype = G8_FLOAT32, .rank = equation->output.count};
    for (size_t axis = 0; axis < output->rank; axis++)
        output->shape[axis] = plan.sizes[equation->output.labels[axis]];
    G8_TRY(g8_check_tensor(output, prepare->error));

    const size_t most_steps = 2 * equation->count - 1;
    plan.params = g8_params(prepare, sizeof *plan.params + most_steps * sizeof(g8_contraction));
    if (!plan.params)
        return G8_ERROR_MEMORY;
    if (has_terms)
        G8_TRY(plan_steps(&plan, equation));
    if (plan.scratch > G8_MAX_ELEMENTS)
        return fail_with_size(&plan);
    const size_t steps = plan.params->step_count;
    prepare->params_size = sizeof *plan.params + steps * sizeof(g8_contraction);
    prepare->scratch = g8_mul(plan.scratch, sizeof(float));
    if (steps == 1) /* later steps would read what other tasks wrote */
        prepare->tasks =
            g8_worthwhile_tasks(prepare, g8_count_tiles(plan.params->steps), plan.work);
    plan.params->elements = (uint32_t)g8_elements(output);
    plan.params->tasks = (uint32_t)prepare->tasks;
    return G8_OK;
}

g8_status g8_prepare_einsum(g8_prepare *prepare) {
    const char *text = g8_text_attribute(prepare->attributes, "equation", NULL);
    if (!text)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "it has no equation");
    g8_equation equation;
    G8_TRY(g8_parse_equation(text, prepare->input_count, &equation, prepare->error));
    return prepare_equation(prepare, &equation);
}

g8_status g8_prepare_matmul(g8_prepare *prepare) {
    const g8_tensor *left = prepare->inputs[0], *right = prepare->inputs[1];
    if (!left->rank || !right->rank ||
        left->shape[left->rank - 1] != right->shape[right->rank - g8_min(right->rank, 2)])
        return g8_fail(prepare->error, G8_ERROR_INPUT, "shapes %s and %s cannot be multiplied",
                       g8_shape_text(left).text, g8_shape_text(right).text);
    g8_equation equation = g8_matmul_equation(left->rank, right->rank);
    return prepare_equation(prepare, &equation);
}
