#include "ops/axes.h"
#include "ops/layers/layers.h"
#include "ops/layers/recurrent_columns_run.h"
#include "ops/layers/recurrent_run.h"
#include "ops/layers/recurrent_sections_run.h"
#include "ops/layers/sparsity.h"

/* An operator's variant is its count of gates, plus CELL if it makes one step. */
enum { RNN = 1, GRU = 3, LSTM = 4, CELL = 8 };
enum { FORWARD, REVERSE, BOTH };
enum { PRODUCTS = 2 * G8_PRODUCTS_PER_DIRECTION, MOST_COLUMN_WIDTH = 32, MOST_COLUMN_DEPTH = 64 };

static size_t gate_count(const g8_prepare *prepare) {
    return (size_t)(prepare->op->variant & ~CELL);
}

static int direction_of(const g8_prepare *prepare) {
    static const char *const DIRECTIONS[] = {"forward", "reverse", "bidirectional"};
    return g8_choice_attribute(prepare->attributes, "direction", DIRECTIONS, G8_COUNT(DIRECTIONS));
}

static const g8_tensor *weight_of(const g8_prepare *prepare, size_t product) {
    return g8_input(prepare, G8_RECURRENT_PRODUCTS + product * G8_SLOTS);
}

static g8_status read_layer(const g8_prepare *prepare, g8_recurrent_weights *layer) {
    static const char *const FUNCTIONS[] = {"tanh", "relu"};
    const int function =
        g8_choice_attribute(prepare->attributes, "nonlinearity", FUNCTIONS, G8_COUNT(FUNCTIONS));
    if (function < 0 || direction_of(prepare) < 0)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "its direction or nonlinearity is unknown");
    G8_TRY(g8_check_weight(prepare, G8_RECURRENT_PRODUCTS));
    const size_t gates = gate_count(prepare), width = weight_of(prepare, 0)->shape[0] / gates;
    const g8_tensor *third = weight_of(prepare, 2);
    layer->cell = function ? G8_CELL_RELU : G8_CELL_TANH;
    if (gates != RNN)
        layer->cell = gates == LSTM ? G8_CELL_LSTM : third ? G8_CELL_GRU_RESET_FIRST : G8_CELL_GRU;
    layer->directions = direction_of(prepare) == BOTH ? 2 : 1;
    layer->width = (uint32_t)width;
    layer->hidden_width = (uint32_t)(gates == LSTM && third ? third->shape[0] : width);
    return G8_OK;
}

/* The shape that a product's weight must have; rank 0 if it must be absent. */
static g8_tensor expected_weight(const g8_prepare *prepare, const g8_recurrent_weights *layer,
                                 size_t product) {
    const size_t gates = gate_count(prepare), width = layer->width, hidden = layer->hidden_width;
    const size_t shapes[G8_PRODUCTS_PER_DIRECTION][2] = {
        {gates * width, weight_of(prepare, 0)->shape[1]},
        {(layer->cell == G8_CELL_GRU_RESET_FIRST ? 2 : gates) * width, hidden},
        {hidden, width}};
    const size_t which = product % G8_PRODUCTS_PER_DIRECTION;
    if (product / G8_PRODUCTS_PER_DIRECTION >= layer->directions ||
        (which == 2 && (gates == RNN || !weight_of(prepare, 2))))
        return (g8_tensor){0};
    return (g8_tensor){.rank = 2, .shape = {shapes[which][0], shapes[which][1]}};
}

/* Sections of a width that is no multiple of a block would mix pruned blocks with kept ones. */
static bool suits_sections(const g8_prepare *prepare, const g8_recurrent_weights *layer) {
    bool suits = prepare->kernels->products[G8_DENSE_8].skip && gate_count(prepare) != RNN &&
                 !weight_of(prepare, 2) && layer->width > G8_SECTION_UNITS;
    for (size_t i = 0; suits && i < PRODUCTS; i++) {
        const g8_tensor *weight = weight_of(prepare, i);
        if (weight)
            suits = (weight->dtype == G8_INT8 || weight->dtype == G8_INT4) &&
                    g8_product_activations(prepare->op, prepare->attributes, weight) == 8 &&
                    (layer->width % G8_BLOCK_OUTPUTS == 0 ||
                     !g8_is_stored_sparse(weight, g8_sparsity_of(weight)));
    }
    return suits;
}

static g8_status pack_recurrent(g8_prepare *prepare) {
    g8_recurrent_weights layer = {0};
    G8_TRY(read_layer(prepare, &layer));
    const g8_product_options options = {
        .groups = 1,
        .sanitizes = true,
        .gates = suits_sections(prepare, &layer) ? gate_count(prepare) : 0};
    size_t total = sizeof layer;
    for (size_t i = 0; i < PRODUCTS; i++) {
        const g8_tensor expected = expected_weight(prepare, &layer, i),
                        *weight = weight_of(prepare, i);
        if (!weight && !expected.rank)
            continue;
        if (!weight || !expected.rank || !g8_same_shape(weight, &expected))
            return g8_fail(prepare->error, G8_ERROR_MODEL, "weight %zu must %s%s", i,
                           expected.rank ? "have shape " : "be absent",
                           expected.rank ? g8_shape_text(&expected).text : "");
        /* The gates bound the state, so it needs no sanitizing, unless a ReLU lets it grow. */
        const bool is_hidden = i % G8_PRODUCTS_PER_DIRECTION == 1 && layer.cell != G8_CELL_RELU;
        g8_product *product = &layer.products[i / 3][i % 3];
        G8_TRY(g8_product_layout(prepare, i, options, product, &total));
        if (is_hidden && !product->balance_at)
            product->sanitizes = false;
    }
    g8_recurrent_weights *block = g8_packed(prepare, total);
    if (!block)
        return G8_ERROR_MEMORY;
    *block = layer;
    for (size_t i = 0; i < PRODUCTS; i++)
        if (weight_of(prepare, i))
            G8_TRY(g8_product_pack(prepare, &layer.products[i / 3][i % 3], block));
    return G8_OK;
}

static g8_tensor state_shape(const g8_prepare *prepare, size_t batch, size_t width) {
    const g8_recurrent_weights *layer = prepare->weights;
    if (prepare->op->variant & CELL)
        return (g8_tensor){G8_FLOAT32, 2, {batch, width}, NULL};
    return (g8_tensor){G8_FLOAT32, 3, {layer->directions, batch, width}, NULL};
}

static g8_status check_input(const g8_prepare *prepare, size_t index, g8_tensor expected,
                             const char *role) {
    const g8_tensor *given = g8_input(prepare, index);
    G8_TRY(g8_expect_dtype(prepare, index, expected.dtype, role));
    if (given && !g8_same_shape(given, &expected))
        return g8_fail(prepare->error, G8_ERROR_INPUT, "the %s must have shape %s, not %s", role,
                       g8_shape_text(&expected).text, g8_shape_text(given).text);
    return G8_OK;
}

static g8_status read_inputs(const g8_prepare *prepare, g8_recurrent_params *params) {
    const g8_recurrent_weights *layer = prepare->weights;
    const g8_tensor *x = prepare->inputs[G8_RECURRENT_X];
    const size_t rank = prepare->op->variant & CELL ? 2 : 3;
    G8_TRY(g8_expect_dtype(prepare, G8_RECURRENT_X, G8_FLOAT32, "input"));
    if (x->rank != rank || x->shape[rank - 1] != layer->products[0][0].inputs)
        return g8_fail(prepare->error, G8_ERROR_INPUT,
                       "the input has shape %s, but must have %zu axes, the last of size %u",
                       g8_shape_text(x).text, rank, (unsigned)layer->products[0][0].inputs);
    const bool batch_first = rank == 2 || g8_int_attribute(prepare->attributes, "batch_first", 0);
    params->batch = (uint32_t)x->shape[batch_first ? 0 : 1];
    params->steps = rank == 2 ? 1 : (uint32_t)x->shape[batch_first ? 1 : 0];
    params->step_rows = batch_first ? 1 : params->batch;
    params->batch_rows = batch_first ? params->steps : 1;
    params->reversed = direction_of(prepare) == REVERSE ? 0 : 1;

    const g8_tensor *lengths = g8_input(prepare, G8_RECURRENT_LENGTHS);
    const g8_dtype counts = lengths && lengths->dtype == G8_INT32 ? G8_INT32 : G8_INT64;
    params->length_bits = lengths ? (uint32_t)g8_dtype_bits(counts) : 0;
    G8_TRY(check_input(prepare, G8_RECURRENT_LENGTHS, (g8_tensor){counts, 1, {params->batch}, NULL},
                       "lengths"));
    G8_TRY(check_input(prepare, G8_RECURRENT_HIDDEN,
                       state_shape(prepare, params->batch, layer->hidden_width), "hidden state"));
    if (layer->cell != G8_CELL_LSTM && g8_input(prepare, G8_RECURRENT_CELL))
        return g8_fail(prepare->error, G8_ERROR_MODEL, "only an LSTM has a cell state");
    return check_input(prepare, G8_RECURRENT_CELL,
                       state_shape(prepare, params->batch, layer->width), "cell state");
}

/* Makes `shape` the next output if the node has one more, and says which that is. */
static uint32_t add_output(g8_prepare *prepare, size_t *count, g8_tensor shape) {
    if (*count == prepare->output_count)
        return G8_NO_OUTPUT;
    prepare->outputs[*count] = shape;
    return (uint32_t)(*count)++;
}

static void shape_outputs(g8_prepare *prepare, g8_recurrent_params *params) {
    const g8_recurrent_weights *layer = prepare->weights;
    g8_tensor rows = *prepare->inputs[G8_RECURRENT_X];
    rows.data = NULL;
    rows.shape[rows.rank - 1] = (size_t)layer->directions * layer->hidden_width;
    size_t count = 0;
    params->y_at = prepare->op->variant & CELL ? G8_NO_OUTPUT : add_output(prepare, &count, rows);
    params->hidden_at =
        add_output(prepare, &count, state_shape(prepare, params->batch, layer->hidden_width));
    params->cell_at = G8_NO_OUTPUT;
    if (layer->cell == G8_CELL_LSTM)
        params->cell_at =
            add_output(prepare, &count, state_shape(prepare, params->batch, layer->width));
    rows.shape[rows.rank - 1] = layer->directions * (gate_count(prepare) + 1) * layer->width;
    params->tape_at = add_output(prepare, &count, rows);
}

/* Whether the kernels for thin layers can take the layer's gates, and its products from `first` on
 * in each direction. */
static bool is_thin(const g8_prepare *prepare, const g8_recurrent_params *params, size_t most_width,
                    size_t first) {
    const g8_recurrent_weights *layer = prepare->weights;
    bool suits = params->tape_at == G8_NO_OUTPUT && gate_count(prepare) != RNN &&
                 layer->width <= most_width && !layer->products[0][2].outputs;
    for (size_t direction = 0; direction < layer->directions; direction++)
        for (size_t i = first; i < 2; i++) {
            const g8_product *product = &layer->products[direction][i];
            suits = suits && product->activations == 8 && product->planes == 1 &&
                    product->form == G8_DENSE_8 && product->inputs <= MOST_COLUMN_DEPTH;
        }
    return suits;
}

/* A slice has up to `most_rows` rows, and but for the last one a multiple of `unit`. */
static void split_work(g8_prepare *prepare, g8_recurrent_params *params, size_t most_rows,
                       size_t unit) {
    const g8_recurrent_weights *layer = prepare->weights;
    const g8_product *input = &layer->products[0][0];
    const size_t batch = g8_max(params->batch, 1), sequences = batch * layer->directions;
    /* A gate costs about as much as a hundred multiply-adds. */
    const size_t step_work =
        g8_mul(input->outputs, (size_t)input->inputs + layer->hidden_width + 100);
    const size_t workers = g8_worthwhile_tasks(prepare, sequences,
                                               g8_mul(g8_mul(sequences, params->steps), step_work));
    const size_t shares = g8_divide_up(workers, layer->directions);
    const size_t slices = g8_round_up(g8_divide_up(batch, most_rows), shares);
    params->slice_rows = (uint32_t)g8_round_up(g8_divide_up(batch, slices), unit);
    params->slices = (uint32_t)g8_divide_up(batch, params->slice_rows);
    prepare->tasks = (size_t)params->slices * layer->directions;
    prepare->threads = workers;
}

static g8_status plan_scratch(g8_prepare *prepare, g8_recurrent_params *params) {
    const g8_recurrent_weights *layer = prepare->weights;
    const size_t sums = layer->products[0][0].padded;
    /* The sums of a narrow layer stay in the first-level cache; a wide one shares its weights. */
    const size_t most_rows = g8_cap_rows(prepare->kernels, sums <= 128 ? 32 : 64);
    const bool columns = prepare->kernels->multiply_columns && !params->length_bits &&
                         is_thin(prepare, params, MOST_COLUMN_WIDTH, 0);
    params->by_sequence = prepare->kernels->run_sequence && params->steps > 1 &&
                          is_thin(prepare, params, G8_SEQUENCE_WIDTH, 1);
    const size_t lanes = columns ? prepare->kernels->lanes : 1;
    const size_t rows = g8_min(g8_round_up(g8_max(params->batch, 1), lanes), most_rows);
    static const g8_runner BY_COLUMNS = G8_RUNNER(g8_run_recurrent_columns, g8_recurrent_params,
                                                  "ops/layers/recurrent_columns_run");
    /* At least three lanes in four must have work. */
    if (columns && 4 * (size_t)params->batch >= 3 * g8_round_up(params->batch, lanes))
        prepare->runner = &BY_COLUMNS;
    split_work(prepare, params, rows, prepare->runner == &BY_COLUMNS ? lanes : 1);
    /* `run_sequence` lays its weights out in each call, so it takes longer chunks. Every batch has
     * room for those, since scratch must not shrink as the batch grows. */
    const size_t longest = params->by_sequence ? g8_cap_rows(prepare->kernels, 64) : most_rows;
    const size_t chunk_room = g8_min(rows * g8_max(params->steps, 1), longest);
    params->chunk_rows = (uint32_t)(params->batch > 1 ? g8_min(chunk_room, most_rows) : chunk_room);

    size_t total = 0;
    params->sequences = (uint32_t)g8_append(&total, rows * sizeof(g8_sequence));
    params->pointers = (uint32_t)g8_append(&total, chunk_room * G8_POINTER_ROOM);
    params->hidden = g8_reserve_floats(&total, rows, layer->hidden_width);
    params->cell = g8_reserve_floats(&total, layer->cell == G8_CELL_LSTM ? rows : 0, layer->width);
    /* What the third product reads; by columns, the transposed input. */
    const size_t third_input = layer->products[0][columns ? 0 : 2].inputs;
    params->third_input = g8_reserve_floats(&total, rows, third_input);
    params->input_sums = g8_reserve_floats(&total, chunk_room, sums);
    params->hidden_sums = g8_reserve_floats(&total, rows, sums);
    size_t most = total; /* the products take turns with what follows */
    for (size_t i = 0; i < PRODUCTS; i++) {
        const g8_product *product = &layer->products[i / 3][i % 3];
        size_t end = total;
        if (product->outputs)
            params->scratch[i / 3][i % 3] =
                g8_product_reserve(product, prepare->kernels, i % 3 ? rows : chunk_room, &end);
        most = g8_max(most, end);
    }
    return g8_set_scratch(prepare, most);
}

static g8_status plan_sections(g8_prepare *prepare, g8_recurrent_params *params) {
    static const g8_runner IN_SECTIONS = G8_RUNNER(g8_run_recurrent_sections, g8_recurrent_params,
                                                   "ops/layers/recurrent_sections_run");
    const g8_recurrent_weights *layer = prepare->weights;
    if (params->tape_at != G8_NO_OUTPUT)
        return g8_fail(prepare->error, G8_ERROR_UNSUPPORTED,
                       "exported C keeps no tape for training");
    prepare->runner = &IN_SECTIONS;
    prepare->tasks = layer->directions;
    const bool lacks_cell = layer->cell == G8_CELL_LSTM && params->cell_at == G8_NO_OUTPUT;
    size_t total = 0;
    params->hidden = g8_reserve_floats(&total, params->hidden_at == G8_NO_OUTPUT, layer->width);
    params->cell = g8_reserve_floats(&total, lacks_cell, layer->width);
    size_t most = total;
    for (size_t direction = 0; direction < layer->directions; direction++) {
        size_t end = total;
        for (size_t i = 0; i < 2; i++) {
            g8_product product = layer->products[direction][i];
            product.sanitizes = false;
            params->scratch[direction][i] = g8_product_reserve(&product, prepare->kernels, 1, &end);
        }
        most = g8_max(most, end);
    }
    /* A balanced row is needed only until it is quantized, so it lies where the sums will. */
    const uint32_t pointer = (uint32_t)g8_append(&most, G8_POINTER_ROOM);
    params->input_sums = g8_reserve_floats(&most, gate_count(prepare), G8_SECTION_UNITS);
    params->hidden_sums = g8_reserve_floats(&most, gate_count(prepare), G8_SECTION_UNITS);
    for (size_t i = 0; i < 2 * (size_t)layer->directions; i++) {
        const g8_product *product = &layer->products[i / 2][i % 2];
        params->scratch[i / 2][i % 2].pointers = pointer;
        params->scratch[i / 2][i % 2].sanitized = params->input_sums;
        if (product->sanitizes)
            most = g8_max(most, params->input_sums + product->inputs * sizeof(float));
    }
    return g8_set_scratch(prepare, most);
}

static g8_status prepare_recurrent(g8_prepare *prepare) {
    g8_recurrent_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    G8_TRY(read_inputs(prepare, params));
    shape_outputs(prepare, params);
    const g8_recurrent_weights *layer = prepare->weights;
    for (size_t i = 0; i < PRODUCTS; i++)
        g8_count_product(prepare, &layer->products[i / 3][i % 3],
                         (size_t)params->steps * params->batch);
    /* Every run half reads a sequence's state before it writes it. */
    if (params->hidden_at != G8_NO_OUTPUT)
        prepare->updates[params->hidden_at] = G8_RECURRENT_HIDDEN;
    if (params->cell_at != G8_NO_OUTPUT)
        prepare->updates[params->cell_at] = G8_RECURRENT_CELL;
    return layer->products[0][0].gates ? plan_sections(prepare, params)
                                       : plan_scratch(prepare, params);
}

static g8_axis_use recurrent_axes(const g8_axis_query *query) {
    const g8_prepare *node = query->node;
    if (query->input >= G8_RECURRENT_PRODUCTS)
        return G8_MIXED;
    if (node->op->variant & CELL)
        return g8_kept_if(query, query->axis == 0);
    const size_t time = g8_int_attribute(node->attributes, "batch_first", 0) != 0;
    const size_t states = gate_count(node) == LSTM ? 2 : 1;
    const bool is_state = query->output >= 1 && query->output <= states;
    const size_t batch_axes[] = {[G8_RECURRENT_X] = 1 - time,
                                 [G8_RECURRENT_LENGTHS] = 0,
                                 [G8_RECURRENT_HIDDEN] = 1,
                                 [G8_RECURRENT_CELL] = 1};
    if (query->axis == batch_axes[query->input])
        return g8_kept_as(is_state ? 1 : 1 - time);
    if (query->input != G8_RECURRENT_X || query->axis != time || direction_of(node) != FORWARD)
        return G8_MIXED;
    return (g8_axis_use){.kind = G8_AXIS_SCANNED, .axis = is_state ? G8_NO_AXIS : time};
}

#define RECURRENT(kind, most_outputs, own_attributes)                                              \
    .variant = (kind), .inputs = 1,                                                                \
    .optional_inputs = G8_RECURRENT_PRODUCTS - 1 + PRODUCTS * G8_SLOTS, .outputs = 1,              \
    .optional_outputs = (most_outputs)-1,                                                          \
    .value_inputs = G8_PRODUCT_INPUTS(G8_RECURRENT_PRODUCTS, PRODUCTS),                            \
    .attributes = G8_LAYER_ATTRIBUTES own_attributes,                                              \
    .products = {G8_RECURRENT_PRODUCTS, PRODUCTS, G8_SUMS_ALL_AXES}, .pack = pack_recurrent,       \
    .prepare = prepare_recurrent, .axes = recurrent_axes,                                          \
    .runner = G8_RUNNER(g8_run_recurrent, g8_recurrent_params, "ops/layers/recurrent_run")

static const g8_op OPS[] = {
    {.name = "GRU", RECURRENT(GRU, 3, " direction batch_first")},
    {.name = "LSTM", RECURRENT(LSTM, 4, " direction batch_first")},
    {.name = "RNN", RECURRENT(RNN, 2, " direction batch_first nonlinearity")},
    {.name = "GRUCell", RECURRENT(GRU | CELL, 2, "")},
    {.name = "LSTMCell", RECURRENT(LSTM | CELL, 3, "")},
    {.name = "RNNCell", RECURRENT(RNN | CELL, 1, " nonlinearity")},
};

const g8_op_family g8_recurrent_ops = {OPS, G8_COUNT(OPS)};
