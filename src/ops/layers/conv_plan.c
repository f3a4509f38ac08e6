/* Scratch must never shrink as the input grows. So each part is sized by a bound that only grows
 * with the count of outputs, and the blocks are then fitted into it. */
#include "ops/layers/conv_plan.h"

#include "ops/layers/conv_columns_run.h"
#include "ops/layers/conv_transpose_run.h"
#include "ops/layers/layers.h"

enum {
    BAND_FLOATS = 40 << 10,  /* stays in any second-level cache, beside the weights */
    RESULT_FLOATS = 4 << 10, /* of one product by columns; stays in the first-level cache */
    TILE_FLOATS = 16 << 10,  /* of results that wait for a pool */
    NARROW = 16,             /* a line with fewer outputs costs more to set up than to compute */
    THIN_OUTPUTS = 16,
    SHALLOW_DEPTH = 32,
    SMALL_MATRIX = 512,
    LEAST_COLUMNS = 12
};

static size_t count_outputs(const g8_conv_geometry *g) {
    return (size_t)g->batch * g->height.output * g->width.output;
}

static bool is_pointwise(const g8_conv_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && !axis->pad && axis->output == axis->input;
}

static bool has_padding(const g8_conv_axis *axis) {
    return axis->pad || g8_conv_span(axis, axis->output) > axis->input;
}

/* Where nothing happens along the width, the plane is one long line whose taps lie a row apart. */
static void flatten(g8_conv_geometry *g) {
    const g8_conv_axis down = g->height;
    const uint32_t across = g->width.input;
    const int64_t pad = (int64_t)down.pad * across;
    const bool alike =
        across == 1 || (down.stride == 1 && (g->pad_mode == G8_PAD_ZEROS || !has_padding(&down)));
    const bool pays = across < NARROW || down.kernel == 1;
    const bool fits =
        (uint64_t)down.dilation * across <= INT32_MAX && pad <= INT32_MAX && pad >= -INT32_MAX;
    if (!is_pointwise(&g->width) || g->pool_width || !alike || !pays || !fits)
        return;
    g->width = (g8_conv_axis){down.input * across, down.output * across,   down.kernel,
                              down.stride,         down.dilation * across, (int32_t)pad};
    g->height = (g8_conv_axis){1, 1, 1, 1, 1, 0};
}

/* The size of equal pieces of at most `most`, but of at least one `unit`, of which `total` and the
 * result are multiples. The result is a multiple of `liked` too where that is allowed. */
static size_t even_piece(size_t total, size_t most, size_t unit, size_t liked) {
    const size_t units = total / unit, most_units = g8_max(g8_min(most / unit, units), 1);
    const size_t piece = g8_divide_up(units, g8_max(g8_divide_up(units, most_units), 1));
    return g8_max(g8_min(g8_round_up(piece, liked), most_units) * unit, 1);
}

/* A block holds whole windows of a pool. */
static size_t line_unit(const g8_conv_geometry *g) {
    return g8_max(g->pool_height, 1);
}

static size_t column_unit(const g8_conv_geometry *g) {
    return g8_max(g->pool_width, 1);
}

/* The most outputs in a block: with a pool, what its tile holds, which is at least one window. */
static size_t tile_positions(const g8_prepare *prepare, const g8_conv_geometry *g) {
    const g8_product *product = prepare->weights;
    if (!g->pool_width)
        return SIZE_MAX;
    const size_t cached = TILE_FLOATS / ((size_t)product->groups * product->outputs);
    const size_t wanted = g8_cap_rows(prepare->kernels, g8_max(cached, 64 * line_unit(g)));
    return g8_max(g8_min(wanted, count_outputs(g)), line_unit(g) * column_unit(g));
}

static void reserve_tile(const g8_prepare *prepare, const g8_conv_geometry *g,
                         g8_conv_blocks *blocks, size_t *total) {
    const g8_product *product = prepare->weights;
    if (g->pool_width)
        blocks->tile = g8_reserve_floats(total, tile_positions(prepare, g),
                                         (size_t)product->groups * product->outputs);
}

static bool sharing_is_smaller(const g8_conv_axis *axis, size_t count) {
    return g8_conv_span(axis, count) <= (uint64_t)count * axis->kernel;
}

/* What limits a block's lines. The band has room for one unit of them, unshared. */
typedef struct line_limits {
    size_t band_rows, lines, unshared_lines;
    bool may_share;
} line_limits;

static void fit_lines(const g8_conv_geometry *g, line_limits most, g8_conv_blocks *blocks) {
    const g8_conv_axis *height = &g->height;
    const size_t unit = line_unit(g), rows = most.band_rows;
    const uint64_t window = g8_conv_span(height, 1);
    const size_t fitting = window <= rows ? (rows - (size_t)window) / height->stride + 1 : 1;
    const size_t shared = even_piece(height->output, g8_min(fitting, most.lines), unit, 1);
    const size_t unshared = g8_min(g8_min(rows / height->kernel, most.unshared_lines), most.lines);
    blocks->shares_rows =
        most.may_share && g8_conv_span(height, shared) < (uint64_t)shared * height->kernel;
    blocks->lines = (uint32_t)(blocks->shares_rows ? shared : g8_max(unshared / unit, 1) * unit);
}

static size_t count_blocks(const g8_conv_geometry *g, const g8_conv_blocks *blocks) {
    return (blocks->shares_rows ? g->batch : 1) *
           g8_divide_up(g8_lines_in_a_run(g, blocks), blocks->lines) *
           g8_divide_up(g->width.output, blocks->columns);
}

static void share_blocks(const g8_prepare *prepare, const g8_conv_geometry *g,
                         g8_conv_blocks *blocks) {
    blocks->count = (uint32_t)count_blocks(g, blocks);
    blocks->per_task = (uint32_t)g8_divide_up(blocks->count, prepare->tasks);
}

static void fit_row_blocks(const g8_prepare *prepare, size_t capacity, g8_conv_params *params) {
    const g8_conv_geometry *g = &params->geometry;
    g8_conv_blocks *blocks = &params->blocks;
    const size_t cached = g8_min(capacity, BAND_FLOATS / g->in_channels); /* both in positions */
    const size_t tile = tile_positions(prepare, g), taps_down = g->height.kernel;
    size_t most_columns = g8_min(params->most_rows, tile / line_unit(g));
    most_columns = g8_min(most_columns, capacity / taps_down / g->width.kernel / line_unit(g));
    /* A depthwise product reuses no weights, so a taller band is worth more to it than a wider. */
    if (g->depthwise && taps_down > 1)
        most_columns =
            g8_min(most_columns, g8_max(cached / (3 * taps_down) / g->width.stride, NARROW));
    const size_t columns = even_piece(g->width.output, most_columns, column_unit(g), 4);
    blocks->columns = (uint32_t)columns;
    blocks->shares_columns = sharing_is_smaller(&g->width, columns);
    const size_t pitch = blocks->shares_columns ? (size_t)g8_conv_span(&g->width, columns)
                                                : columns * g->width.kernel;
    const size_t at_once = params->most_rows / columns;
    const size_t rows = g8_min(capacity / pitch, g8_max(cached / pitch, at_once * taps_down));
    fit_lines(g, (line_limits){rows, tile / columns, at_once, !params->in_place}, blocks);
}

static bool windows_overlap(const g8_conv_geometry *g) {
    return g->height.kernel > g->height.stride || g->width.kernel > g->width.stride;
}

/* See g8_quantize_band. A balance differs from tap to tap. */
static bool quantizes_band(const g8_prepare *prepare, const g8_conv_geometry *g) {
    const g8_product *product = prepare->weights;
    return prepare->kernels->quantize_band && product->activations == 8 && !product->sanitizes &&
           product->quantizer.scale != 0.0f && windows_overlap(g);
}

static uint32_t reserve_band_bytes(const g8_prepare *prepare, const g8_conv_geometry *g,
                                   size_t capacity, size_t *total) {
    return (uint32_t)g8_append(
        total, g8_add(g8_mul(capacity, g->in_channels), 2 * (size_t)prepare->kernels->row_unit));
}

static g8_status plan_rows(g8_prepare *prepare, g8_conv_params *params) {
    const g8_product *product = prepare->weights;
    const g8_conv_geometry *g = &params->geometry;
    const size_t taps = (size_t)g->height.kernel * g->width.kernel;
    const size_t most = g8_min(count_outputs(g), g8_product_block_rows(product, prepare->kernels));
    const size_t rows = g8_max(most, column_unit(g));
    const size_t capacity = g8_mul(rows * line_unit(g), taps);
    params->most_rows = (uint32_t)rows;
    const bool reads_input =
        g->channels_last_in && !(g->depthwise && product->sanitizes) && !quantizes_band(prepare, g);
    params->in_place = reads_input && !has_padding(&g->height) && !has_padding(&g->width);
    params->copies_only_edges =
        reads_input && !params->in_place && (g->width.input >= NARROW || !has_padding(&g->width));
    params->skips_padding = g->depthwise && product->quantized && g->pad_mode == G8_PAD_ZEROS &&
                            has_padding(&g->height) && g->width.output >= NARROW;
    size_t total = 0;
    params->pointers = (uint32_t)g8_append(&total, rows * G8_POINTER_ROOM);
    params->band = g8_reserve_floats(&total, capacity, g->in_channels);
    if (quantizes_band(prepare, g))
        params->bytes = reserve_band_bytes(prepare, g, capacity, &total);
    reserve_tile(prepare, g, &params->blocks, &total);
    if (taps > 1 && !g->depthwise)
        params->gathered = g8_reserve_floats(&total, rows, product->inputs);
    if (!g->channels_last_out)
        params->results = g8_reserve_floats(&total, rows, product->outputs);
    if (!g->depthwise) {
        const size_t spare_rows = prepare->kernels->quantize_windows ? 1 : 0;
        params->scratch = g8_product_reserve(product, prepare->kernels, rows + spare_rows, &total);
    }
    G8_TRY(g8_set_scratch(prepare, total));
    fit_row_blocks(prepare, capacity, params);
    const size_t work = g8_mul(g8_elements(&prepare->outputs[0]), product->inputs);
    prepare->tasks = g8_worthwhile_tasks(prepare, count_blocks(g, &params->blocks), work);
    share_blocks(prepare, g, &params->blocks);
    return G8_OK;
}

bool g8_is_thin_conv(size_t outputs, size_t depth, size_t channels) {
    if (outputs <= THIN_OUTPUTS)
        return depth <= G8_COLUMN_DEPTH;
    /* A row of a few scattered floats costs far more to quantize than to multiply. */
    const bool scattered = channels < G8_LEAST_DEPTH && channels < depth;
    return depth <= SHALLOW_DEPTH && (scattered || depth * outputs <= SMALL_MATRIX);
}

static bool can_run_by_columns(const g8_prepare *prepare, const g8_conv_geometry *g) {
    const g8_product *product = prepare->weights;
    if (g->depthwise || !prepare->kernels->multiply_columns ||
        !g8_is_thin_conv(product->outputs, product->inputs, g->in_channels))
        return false;
    if (product->activations == 32)
        return !product->balance_at;
    return product->activations == 8 && product->planes == 1 && product->form == G8_DENSE_8;
}

/* `capacity` counts a band's floats for each channel. False if no useful block fits. */
static bool fit_column_blocks(const g8_prepare *prepare, const g8_conv_geometry *g, size_t capacity,
                              g8_conv_blocks *blocks) {
    const size_t tile = tile_positions(prepare, g), least_rows = line_unit(g) * g->height.kernel;
    const uint64_t window = g8_conv_span(&g->width, 1);
    /* Short lines are copied a few floats at a time, which costs more than the lanes save. */
    for (size_t most = g8_min(g->width.output, tile / line_unit(g)); most >= LEAST_COLUMNS;
         most /= 2) {
        const size_t columns = even_piece(g->width.output, most, column_unit(g), NARROW);
        /* The lanes between shared lines are wasted, so they must be few. */
        const bool shares =
            window >= g->width.stride && window / g->width.stride <= columns / 3 + 1;
        const size_t row =
            g8_mul(g8_band_phases(&g->width, shares), g8_band_pitch(&g->width, columns, shares));
        const bool wants_more_lines = g->height.output > 1 && columns > 4 * (size_t)NARROW;
        if (capacity / row < (wants_more_lines ? 2 : 1) * least_rows)
            continue;
        blocks->columns = (uint32_t)columns;
        blocks->shares_columns = shares;
        fit_lines(g, (line_limits){capacity / row, tile / columns, SIZE_MAX, g->height.stride == 1},
                  blocks);
        return true;
    }
    return false;
}

static g8_status plan_columns(g8_prepare *prepare, g8_conv_columns_params *params) {
    static const g8_runner BY_COLUMNS =
        G8_RUNNER(g8_run_conv_columns, g8_conv_columns_params, "ops/layers/conv_columns_run");
    const g8_product *product = prepare->weights;
    const g8_conv_geometry *g = &params->by_rows.geometry;
    const size_t lanes = prepare->kernels->lanes, outputs = count_outputs(g);
    const size_t taps = (size_t)g->height.kernel * g->width.kernel;
    const size_t capacity =
        g8_min(g8_mul(2 * g8_max(outputs, 1), taps), BAND_FLOATS / g->in_channels);
    params->most_lanes =
        (uint32_t)g8_round_up(g8_max(RESULT_FLOATS / product->padded, 1), 2 * lanes);
    size_t total = 0;
    params->offsets = g8_reserve_floats(&total, product->inputs, 1);
    params->band = g8_reserve_floats(&total, capacity * g->in_channels + lanes, 1);
    if (quantizes_band(prepare, g))
        params->bytes = reserve_band_bytes(prepare, g, capacity, &total);
    else if (product->activations == 8 && !product->balance_at && g->in_channels >= 4 &&
             windows_overlap(g))
        params->extremes = g8_reserve_floats(&total, capacity * g->in_channels + lanes, 1);
    const size_t products = g->pool_height > 1 ? 2 : 1; /* a line, and the pool of those before */
    params->results = g8_reserve_floats(&total, products * params->most_lanes, product->padded);
    reserve_tile(prepare, g, &params->blocks, &total);
    if (fit_column_blocks(prepare, g, capacity, &params->blocks)) {
        params->blocks.pools_lines = g->pool_height > 1 && params->blocks.columns >= 4 * lanes;
        share_blocks(prepare, g, &params->blocks);
        prepare->runner = &BY_COLUMNS;
    }
    return g8_set_scratch(prepare, g8_max(prepare->scratch, total));
}

g8_status g8_plan_conv(g8_prepare *prepare, g8_conv_geometry geometry) {
    flatten(&geometry);
    g8_count_product(prepare, prepare->weights, count_outputs(&geometry));
    const bool thin = can_run_by_columns(prepare, &geometry);
    g8_conv_params *params =
        g8_params(prepare, thin ? sizeof(g8_conv_columns_params) : sizeof(g8_conv_params));
    if (!params)
        return G8_ERROR_MEMORY;
    params->geometry = geometry;
    G8_TRY(plan_rows(prepare, params));
    return thin ? plan_columns(prepare, (g8_conv_columns_params *)params) : G8_OK;
}

g8_status g8_plan_conv_transpose(g8_prepare *prepare, g8_conv_geometry geometry) {
    static const g8_runner TRANSPOSED =
        G8_RUNNER(g8_run_conv_transpose, g8_conv_transpose_params, "ops/layers/conv_transpose_run");
    const g8_product *product = prepare->weights;
    g8_conv_transpose_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    const size_t inputs = (size_t)geometry.height.input * geometry.width.input;
    const size_t rows = g8_min(inputs, g8_product_block_rows(product, prepare->kernels));
    const size_t work = g8_mul(g8_elements(prepare->inputs[G8_LAYER_X]), product->outputs);
    g8_count_product(prepare, product, geometry.batch * inputs);
    prepare->runner = &TRANSPOSED;
    prepare->tasks = g8_worthwhile_tasks(prepare, geometry.batch, work);
    params->geometry = geometry;
    params->task_items = (uint32_t)g8_divide_up(geometry.batch, prepare->tasks);
    params->most_rows = (uint32_t)rows;
    size_t total = 0;
    params->pointers = (uint32_t)g8_append(&total, rows * G8_POINTER_ROOM);
    if (!geometry.channels_last_in)
        params->rows = g8_reserve_floats(&total, rows, geometry.in_channels);
    params->results = g8_reserve_floats(&total, rows, product->outputs);
    if (!geometry.channels_last_out)
        params->accumulator = g8_reserve_floats(
            &total, (size_t)geometry.height.output * geometry.width.output, geometry.out_channels);
    params->scratch = g8_product_reserve(product, prepare->kernels, rows, &total);
    return g8_set_scratch(prepare, total);
}
