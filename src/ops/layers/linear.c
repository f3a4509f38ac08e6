#include "ops/axes.h"
#include "ops/layers/layers.h"
#include "ops/layers/linear_columns_run.h"
#include "ops/layers/linear_run.h"

static g8_status pack_linear(g8_prepare *prepare) {
    const int64_t groups = g8_int_attribute(prepare->attributes, "groups", 0);
    if (prepare->inputs[G8_LAYER_PRODUCT]->rank != 2 || groups < 0 || groups > INT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_MODEL,
                       "the weight must have two axes, and the groups cannot be negative");
    return g8_pack_one_product(prepare, (g8_product_options){.groups = g8_max((size_t)groups, 1)});
}

/* Transposing the rows pays only for a small matrix, and on wide vectors. */
static bool runs_by_columns(const g8_prepare *prepare, size_t rows) {
    enum { LEAST_LANES = 8, LEAST_ROWS = 32, WIDEST = 32, MOST_WEIGHTS = 512 };
    const g8_product *product = prepare->weights;
    const bool is_plain = product->groups == 1 && product->activations == 8 &&
                          product->planes == 1 && product->form == G8_DENSE_8;
    return is_plain && prepare->kernels->multiply_columns &&
           prepare->kernels->lanes >= LEAST_LANES && rows >= LEAST_ROWS &&
           g8_max(product->inputs, product->outputs) <= WIDEST &&
           product->inputs * product->outputs <= MOST_WEIGHTS;
}

static g8_status plan_columns(g8_prepare *prepare, g8_linear_columns_params *params) {
    static const g8_runner BY_COLUMNS =
        G8_RUNNER(g8_run_linear_columns, g8_linear_columns_params, "ops/layers/linear_columns_run");
    const g8_product *product = prepare->weights;
    size_t total = 0;
    params->inputs = g8_reserve_floats(&total, G8_LINEAR_LANES, product->inputs);
    params->results = g8_reserve_floats(&total, G8_LINEAR_LANES, product->padded);
    prepare->runner = &BY_COLUMNS;
    return g8_set_scratch(prepare, g8_max(prepare->scratch, total));
}

static g8_status prepare_linear(g8_prepare *prepare) {
    const g8_product *product = prepare->weights;
    const g8_tensor *x = prepare->inputs[G8_LAYER_X];
    G8_TRY(g8_expect_dtype(prepare, G8_LAYER_X, G8_FLOAT32, "input"));
    if (!x->rank || x->shape[x->rank - 1] != product->inputs)
        return g8_fail(prepare->error, G8_ERROR_INPUT,
                       "the input has shape %s, but its last size must be %u",
                       g8_shape_text(x).text, (unsigned)product->inputs);
    const bool grouped = g8_int_attribute(prepare->attributes, "groups", 0) > 0;
    if (grouped && (x->rank < 2 || x->shape[x->rank - 2] != product->groups))
        return g8_fail(prepare->error, G8_ERROR_INPUT,
                       "the input has shape %s, but it must end in (%u, %u)", g8_shape_text(x).text,
                       (unsigned)product->groups, (unsigned)product->inputs);
    prepare->outputs[0] = *x;
    prepare->outputs[0].data = NULL;
    prepare->outputs[0].shape[x->rank - 1] = product->outputs;

    const size_t rows = g8_extent(x, 0, x->rank - 1) / product->groups;
    const bool by_columns = runs_by_columns(prepare, rows);
    g8_linear_params *params =
        g8_params(prepare, by_columns ? sizeof(g8_linear_columns_params) : sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    const size_t most = g8_max(g8_min(rows, g8_product_block_rows(product, prepare->kernels)), 1);
    prepare->tasks = g8_worthwhile_tasks(prepare, rows, g8_mul(g8_elements(x), product->outputs));
    g8_count_product(prepare, product, rows);
    params->rows = (uint32_t)rows;
    params->task_rows = (uint32_t)g8_divide_up(rows, prepare->tasks);
    params->block_rows = (uint32_t)most;
    size_t total = 0;
    params->pointers = (uint32_t)g8_append(&total, most * G8_POINTER_ROOM);
    params->scratch = g8_product_reserve(product, prepare->kernels, most, &total);
    G8_TRY(g8_set_scratch(prepare, total));
    return by_columns ? plan_columns(prepare, (g8_linear_columns_params *)params) : G8_OK;
}

static g8_axis_use linear_axes(const g8_axis_query *query) {
    const size_t own_axes = g8_int_attribute(query->node->attributes, "groups", 0) > 0 ? 2 : 1;
    return g8_kept_if(query, query->input == G8_LAYER_X && query->axis + own_axes < query->x->rank);
}

static const g8_op OPS[] = {{
    .name = "Linear",
    .inputs = 2,
    .optional_inputs = G8_SLOTS - 1,
    .outputs = 1,
    .value_inputs = G8_PRODUCT_INPUTS(G8_LAYER_PRODUCT, 1),
    .attributes = G8_LAYER_ATTRIBUTES " groups",
    .products = {G8_LAYER_PRODUCT, 1, G8_SUMS_ALL_AXES},
    .pack = pack_linear,
    .prepare = prepare_linear,
    .axes = linear_axes,
    .runner = G8_RUNNER(g8_run_linear, g8_linear_params, "ops/layers/linear_run"),
}};

const g8_op_family g8_linear_ops = {OPS, G8_COUNT(OPS)};
