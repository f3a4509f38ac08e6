/* A case for each entry of g8_kernels. Each set encodes rows and weights in its own way, so
 * packing, quantizing and multiplying are compared by what they give together. */
#include <string.h>

#include "base/exact.h"
#include "harness.h"

enum { DYNAMIC, STATIC, EXTREME, WIDE_DYNAMIC, WIDE_STATIC };

/* The extreme scale drives every activation to an end of its range. */
static const g8_quantizer QUANTIZERS[] = {{0, 0}, {0.02f, -7}, {1e-9f, 127}, {0, 0}, {8e-5f, 0}};

static const float **rows_of(trial *t, size_t depth) {
    const float *values = guarded_floats(t, t->rows * depth, 3.0f);
    const float **rows = guarded_block(t, t->rows * sizeof *rows);
    for (size_t i = 0; i < t->rows; i++)
        rows[i] = values + i * depth;
    return rows;
}

/* Zeros follow, up to the set's panel. */
static const float *by_output(trial *t, float size) {
    const size_t bytes = g8_round_up(t->outputs, t->kernels->panel) * sizeof(float);
    float *padded = memset(guarded_block(t, bytes), 0, bytes);
    return memcpy(padded, guarded_floats(t, t->outputs, size), t->outputs * sizeof(float));
}

static g8_rows room_for_rows(const trial *t) {
    const size_t count = t->rows * (t->variant >= WIDE_DYNAMIC ? 2 : 1);
    const size_t stride = g8_round_up(t->inputs, t->kernels->row_unit);
    return (g8_rows){guarded_block(t, count * stride), stride, count,
                     guarded_block(t, count * sizeof(float)), guarded_block(t, count * 4)};
}

static void quantize(const trial *t, const float *const *rows, const g8_rows *out) {
    (t->variant >= WIDE_DYNAMIC ? t->kernels->quantize_16 : t->kernels->quantize)(
        rows, t->inputs, QUANTIZERS[t->variant], out);
}

static void check_quantize(trial *t) {
    const float **rows = rows_of(t, t->inputs);
    const g8_rows out = room_for_rows(t);
    while (timing(t))
        quantize(t, rows, &out);
    hand_in_floats(t, out.scale, out.count);
}

static bool is_sparse(g8_weight_form form) {
    return form == G8_SPARSE_8 || form == G8_SPARSE_4;
}

/* Zeroes blocks, and returns how many it kept: a quarter, or in some rows of blocks none or all. */
static size_t prune(trial *t, int8_t *weights) {
    const bool is_timed = t->repeats > 1;
    size_t kept = 0;
    for (size_t first = 0; first < t->outputs; first += G8_BLOCK_OUTPUTS) {
        const uint32_t choice = is_timed ? 2 : random_bits(t) % 5;
        for (size_t at = 0; at < t->inputs; at += G8_BLOCK_INPUTS) {
            const bool keeps = choice == 1 || (choice && random_bits(t) % 4 == 0);
            kept += keeps;
            for (size_t i = first; !keeps && i < g8_min(first + G8_BLOCK_OUTPUTS, t->outputs); i++)
                memset(weights + i * t->inputs + at, 0, g8_min(t->inputs - at, G8_BLOCK_INPUTS));
        }
    }
    return kept;
}

/* The reference takes weights that suit any form, and multiplies by them in the plainest. */
static const g8_product_kernels *product_of(const trial *t) {
    return &t->kernels->products[t->is_reference ? G8_DENSE_8 : t->form];
}

/* Also hands in what unpacking gives. */
static const void *packed_weights(trial *t) {
    const size_t count = t->outputs * t->inputs;
    const int limit = t->form == G8_DENSE_4 || t->form == G8_SPARSE_4 ? 7 : 127;
    int8_t *weights = guarded_block(t, count);
    for (size_t i = 0; i < count; i++) {
        const int value = (int)(random_bits(t) % (uint32_t)(2 * limit + 1)) - limit;
        weights[i] = (int8_t)(t->variant != EXTREME ? value : i / t->inputs % 2 ? limit : -limit);
    }
    const size_t blocks = is_sparse(t->form) ? prune(t, weights) : 0;
    const size_t size = product_of(t)->packed_size(t->outputs, t->inputs, blocks);
    void *packed = guarded_block(t, g8_round_up(size, sizeof(size_t)));
    product_of(t)->pack(weights, t->outputs, t->inputs, packed);
    if (!t->is_reference)
        product_of(t)->unpack(packed, t->outputs, t->inputs, memset(weights, 99, count));
    hand_in_bytes(t, weights, count);
    return packed;
}

static void check_multiply(trial *t) {
    g8_gemm gemm = {.matrix = {.inputs = t->inputs, .outputs = t->outputs},
                    .rows = room_for_rows(t),
                    .raw = t->variant >= WIDE_DYNAMIC};
    gemm.matrix.weights = packed_weights(t);
    gemm.matrix.scale = by_output(t, 0.01f);
    gemm.matrix.bias = by_output(t, 1.0f);
    const float **rows = rows_of(t, t->inputs);
    for (size_t i = 0; t->variant == EXTREME && i < t->inputs; i++)
        ((float *)rows[0])[i] = -1.0f; /* the largest sums that there can be */
    quantize(t, rows, &gemm.rows);
    gemm.out_stride = t->outputs + (random_bits(t) % 2 ? 16 : 0);
    const size_t count = (gemm.rows.count - 1) * gemm.out_stride + t->outputs;
    float *out = gemm.out = guarded_block(t, count * sizeof(float));
    gemm.workspace = guarded_block(
        t, g8_round_up(product_of(t)->workspace_size(gemm.rows.count, t->inputs), G8_ALIGNMENT));
    gemm.backward = random_bits(t) % 2;
    for (; timing(t); gemm.backward = !gemm.backward)
        product_of(t)->multiply(&gemm);
    if (!gemm.raw)
        hand_in_floats(t, out, count);
    for (size_t row = 0; gemm.raw && row < gemm.rows.count; row++)
        if (gemm.rows.scale[row] > 0.0f) /* the sums of a row with a NaN mean nothing */
            hand_in_bytes(t, out + row * gemm.out_stride, t->outputs * sizeof(int32_t));
}

/* Half of the time, where the set and the quantizer allow it; else NULL. */
static const uint8_t *quantized_band(trial *t, const float *band, size_t count) {
    const g8_quantizer quantizer = QUANTIZERS[t->variant];
    if (!t->kernels->quantize_band || quantizer.scale == 0.0f || t->outputs % 2)
        return NULL;
    uint8_t *bytes = guarded_block(t, count + t->kernels->row_unit);
    return t->kernels->quantize_band(band, count, quantizer, bytes) ? bytes : NULL;
}

/* Takes the inputs as one tap, or as two. */
static void share_extremes(trial *t, g8_columns *job) {
    if (!t->kernels->find_column_extremes || t->inputs < 4 || t->outputs % 3)
        return;
    job->channels = t->inputs % 2 ? t->inputs : t->inputs / 2;
    float *extremes =
        guarded_block(t, (t->inputs - job->channels + 2) * t->rows * sizeof *extremes);
    for (size_t at = 0; at < t->inputs * t->rows; at += job->channels * t->rows)
        t->kernels->find_column_extremes(job->in + at, job->channels, t->rows, extremes + at);
    job->extremes = extremes;
}

/* A set without the entry answers by rows. */
static void check_multiply_columns(trial *t) {
    t->inputs = 1 + (t->inputs - 1) % G8_COLUMN_DEPTH;
    t->rows = g8_round_up(t->rows, 16);
    const size_t count = t->rows * t->outputs;
    g8_columns job = {.matrix = {packed_weights(t), NULL, NULL, t->inputs, t->outputs},
                      .quantizer = QUANTIZERS[t->variant],
                      .count = t->rows};
    job.matrix.scale = by_output(t, 0.01f);
    job.matrix.bias = by_output(t, 1.0f);
    const float **rows = rows_of(t, t->inputs);
    float *in = guarded_block(t, t->rows * t->inputs * sizeof *in);
    t->kernels->transpose(rows[0], t->inputs, t->rows, t->inputs, in, t->rows);
    job.in = in;
    job.bytes = quantized_band(t, in, t->rows * t->inputs);
    share_extremes(t, &job);
    job.out = guarded_block(t, g8_round_up(t->outputs, t->kernels->panel) * t->rows * sizeof *in);
    const g8_gemm gemm = {
        job.matrix,
        room_for_rows(t),
        guarded_block(t, count * sizeof *in),
        t->outputs,
        guarded_block(t,
                      g8_round_up(product_of(t)->workspace_size(t->rows, t->inputs), G8_ALIGNMENT)),
        false,
        false};
    while (timing(t)) {
        if (t->kernels->multiply_columns) {
            t->kernels->multiply_columns(&job);
            continue;
        }
        quantize(t, rows, &gemm.rows);
        product_of(t)->multiply(&gemm);
        t->kernels->transpose(gemm.out, t->outputs, t->rows, t->outputs, job.out, t->rows);
    }
    hand_in_floats(t, job.out, count);
}

static void join_in_64_bits(const g8_planes *planes, float *out) {
    static const int64_t WORTH[4] = {1, 255, 256, 65280};
    for (size_t row = 0; row < planes->rows; row++)
        for (size_t at = 0; at < planes->outputs; at++) {
            const size_t plane = row * planes->row_planes;
            int64_t total = 0;
            for (size_t i = 0; i < 4; i++)
                if (planes->sums[i / 2][i % 2])
                    total += WORTH[i] * planes->sums[i / 2][i % 2][plane * planes->outputs + at];
            const float scaled = (float)total * planes->row_scale[plane];
            out[row * planes->out_stride + at] =
                scaled * planes->weight_scale[at] + planes->bias[at];
        }
}

static void check_join_planes(trial *t) {
    g8_planes planes = {.row_planes = 1 + t->variant / 2,
                        .rows = t->rows,
                        .outputs = t->outputs,
                        .out_stride = t->outputs};
    const size_t count = t->rows * planes.row_planes * t->outputs;
    planes.weight_scale = by_output(t, 0.01f);
    planes.bias = by_output(t, 1.0f);
    planes.row_scale = guarded_floats(t, t->rows * planes.row_planes, 1e-4f);
    for (size_t i = 0; i < 4; i++) {
        int32_t *sums = guarded_block(t, count * sizeof *sums);
        for (size_t j = 0; j < count; j++) /* the high planes' sums take one bit less */
            sums[j] = (int32_t)random_bits(t) >> (j % 2 ? 1 + j % 29 : i / 3);
        planes.sums[i / 2][i % 2] = (i & t->variant) == i ? sums : NULL;
    }
    float *out = guarded_block(t, t->rows * t->outputs * sizeof *out);
    while (timing(t))
        (t->is_reference ? join_in_64_bits : t->kernels->join_planes)(&planes, out);
    hand_in_floats(t, out, t->rows * t->outputs);
}

static void check_round_weights(trial *t) {
    static const int32_t LIMITS[] = {7, 127, G8_WEIGHT16_MAX};
    const float *weights = guarded_floats(t, t->inputs, 0.3f);
    int16_t *rounded = guarded_block(t, t->inputs * sizeof *rounded);
    float scale = 0.0f;
    while (timing(t))
        scale = t->kernels->round_weights(weights, t->inputs, LIMITS[t->variant], rounded);
    hand_in_floats(t, &scale, 1);
    hand_in_bytes(t, rounded, t->inputs * sizeof *rounded);
}

static void check_sanitize(trial *t) {
    const float *row = guarded_floats(t, t->inputs, 1.0f);
    const float *balance = t->variant ? guarded_floats(t, t->inputs, 2.0f) : NULL;
    float *out = guarded_block(t, t->inputs * sizeof *out);
    while (timing(t))
        t->kernels->sanitize(row, balance, t->inputs, out);
    hand_in_floats(t, out, t->inputs);
}

static g8_matrix float_matrix(trial *t, size_t inputs) {
    const size_t panel = t->kernels->panel, count = g8_round_up(t->outputs, panel) * inputs;
    const float *plain = guarded_floats(t, t->outputs * inputs, 0.3f);
    float *packed = memset(guarded_block(t, count * sizeof *packed), 0, count * sizeof *packed);
    for (size_t output = 0; output < t->outputs; output++)
        for (size_t i = 0; i < inputs; i++)
            packed[(output / panel * inputs + i) * panel + output % panel] = *plain++;
    return (g8_matrix){packed, NULL, by_output(t, 1.0f), inputs, t->outputs};
}

static void check_multiply_float(trial *t) {
    const g8_matrix matrix = float_matrix(t, t->inputs);
    const float **rows = rows_of(t, t->inputs);
    float *out = guarded_block(t, t->rows * t->outputs * sizeof *out);
    while (timing(t))
        t->kernels->multiply_float(&matrix, rows, t->rows, out, t->outputs);
    hand_in_floats(t, out, t->rows * t->outputs);
}

static void check_multiply_float_columns(trial *t) {
    t->rows = g8_round_up(t->rows, 16);
    uint32_t *offsets = guarded_block(t, t->inputs * sizeof *offsets);
    for (size_t i = 0; i < t->inputs; i++)
        offsets[i] = (uint32_t)(t->inputs - 1 - i);
    g8_columns job = {.matrix = float_matrix(t, t->inputs), .offsets = offsets, .count = t->rows};
    job.in = guarded_floats(t, t->inputs - 1 + t->rows, 3.0f);
    job.out = guarded_block(t, t->rows * t->outputs * sizeof(float));
    while (timing(t))
        t->kernels->multiply_float_columns(&job);
    hand_in_floats(t, job.out, t->rows * t->outputs);
}

/* Windows of 2 by 3 taps that slide by one column, with and without gaps between the taps. A set's
 * bytes are its own, so a product of them is compared. */
static void check_quantize_windows(trial *t) {
    const size_t length = random_bits(t) % 2 ? 1 + t->inputs % 97 : 8 * (1 + t->inputs % 12);
    const size_t step = length + random_bits(t) % 2, width = 2 + random_bits(t) % 3;
    const g8_taps taps = {2, width, (t->rows + width - 1) * step, step, length};
    t->inputs = taps.height * taps.width * length;
    const float *band = guarded_floats(t, 2 * taps.row_step - step + length, 3.0f);
    const float **windows = guarded_block(t, t->rows * sizeof *windows);
    for (size_t i = 0; i < t->rows; i++)
        windows[i] = band + (i == 5 ? 0 : i) * step;
    g8_gemm gemm = {.matrix = {.inputs = t->inputs, .outputs = t->outputs},
                    .rows = room_for_rows(t),
                    .out_stride = t->outputs};
    gemm.rows.data = guarded_block(t, (t->rows + 1) * gemm.rows.stride);
    gemm.matrix.weights = packed_weights(t);
    gemm.matrix.scale = by_output(t, 0.01f);
    gemm.matrix.bias = by_output(t, 1.0f);
    gemm.out = guarded_block(t, t->rows * t->outputs * sizeof(float));
    gemm.workspace = guarded_block(
        t, g8_round_up(product_of(t)->workspace_size(t->rows, t->inputs), G8_ALIGNMENT));
    const g8_windows all = {&taps, windows,
                            quantized_band(t, band, 2 * taps.row_step - step + length), band};
    while (timing(t))
        t->kernels->quantize_windows(&all, QUANTIZERS[t->variant], &gemm.rows);
    product_of(t)->multiply(&gemm);
    hand_in_floats(t, gemm.out, t->rows * t->outputs);
}

static void check_multiply_depthwise(trial *t) {
    const g8_taps taps = {t->variant, 3, 5 * t->outputs, 2 * t->outputs, t->outputs};
    const g8_matrix matrix = float_matrix(t, taps.height * taps.width);
    const float **windows = rows_of(t, taps.height * taps.row_step);
    float *out = guarded_block(t, t->rows * t->outputs * sizeof *out);
    while (timing(t))
        t->kernels->multiply_depthwise(&matrix, &taps, windows, t->rows, out, t->outputs);
    hand_in_floats(t, out, t->rows * t->outputs);
}

static void check_epilogue(trial *t) {
    const float *parts[4];
    for (size_t i = 0; i < 4; i++)
        parts[i] = guarded_floats(t, t->outputs, 1.0f);
    const uint32_t chosen = random_bits(t);
    const g8_epilogue epilogue = {chosen & 1 ? parts[0] : NULL,
                                  chosen & 2 ? parts[1] : NULL,
                                  parts[2],
                                  chosen & 4 ? parts[3] : NULL,
                                  chosen & 8,
                                  chosen & 16};
    t->rows = epilogue.channels_first ? g8_round_up(t->rows, 16) : t->rows;
    float *rows = guarded_floats(t, t->rows * t->outputs, 1.0f);
    while (timing(t))
        t->kernels->apply_epilogue(&epilogue, rows, epilogue.channels_first ? t->rows : t->outputs,
                                   t->rows, t->outputs);
    hand_in_floats(t, rows, t->rows * t->outputs);
}

static void check_accumulate(trial *t) {
    const size_t count = t->rows * t->outputs;
    const float *in = guarded_floats(t, count, 1.0f);
    float *out = guarded_floats(t, count, 1.0f);
    while (timing(t))
        t->kernels->accumulate(in, t->outputs, t->rows, t->outputs, out, t->outputs);
    hand_in_floats(t, out, count);
}

static void check_transpose(trial *t) {
    const size_t count = t->rows * t->outputs;
    const float *in = guarded_floats(t, count, 1.0f);
    float *out = guarded_block(t, count * sizeof *out);
    while (timing(t))
        t->kernels->transpose(in, t->outputs, t->rows, t->outputs, out, t->rows);
    hand_in_bytes(t, out, count * sizeof *out);
}

static void check_gates(trial *t, const g8_gate_kernels *kernels) {
    const struct {
        g8_cell_step_fn *step;
        size_t input_gates, hidden_gates;
    } steps[] = {{kernels->gru, 3, 3},        {kernels->lstm, 4, 4},     {kernels->gru_reset, 3, 2},
                 {kernels->gru_finish, 3, 1}, {kernels->rnn_tanh, 1, 1}, {kernels->rnn_relu, 1, 1}};
    const size_t units = t->rows * t->inputs, sums = units * steps[t->variant].input_gates;
    g8_cell_step step = {.rows = t->rows, .width = t->inputs, .writes_tape = t->outputs % 2};
    step.input_sums = guarded_floats(t, sums, 12.0f);
    step.hidden_sums = guarded_floats(t, units * steps[t->variant].hidden_gates, 4.0f);
    step.hidden = guarded_floats(t, units, 1.0f);
    step.cell = guarded_floats(t, units, 9.0f);
    while (timing(t))
        steps[t->variant].step(&step);
    hand_in_floats(t, step.input_sums, sums);
    hand_in_floats(t, step.hidden, units);
    hand_in_floats(t, step.cell, units);
}

/* A set without the entry answers step by step. */
static void run_steps(trial *t, const g8_sequence_job *job) {
    const size_t width = job->matrix.inputs, outputs = job->matrix.outputs;
    float *sums = guarded_block(t, (2 * outputs + width) * sizeof *sums),
          *balanced = sums + 2 * outputs;
    const size_t workspace = g8_round_up(product_of(t)->workspace_size(1, width), G8_ALIGNMENT);
    const g8_gemm gemm = {
        job->matrix, room_for_rows(t), sums + outputs, outputs, guarded_block(t, workspace), false,
        false};
    const g8_cell_step step = {sums, gemm.out, job->hidden, job->cell, 1, width, false};
    for (size_t i = 0; i < job->steps; i++) {
        t->kernels->sanitize(job->hidden, job->balance, width, balanced);
        quantize(t, (const float *[]){balanced}, &gemm.rows);
        product_of(t)->multiply(&gemm);
        memcpy(sums, job->input_sums + i * outputs, outputs * sizeof *sums);
        (job->cell ? t->kernels->fast_gates.lstm : t->kernels->fast_gates.gru)(&step);
        memcpy(job->y + (ptrdiff_t)i * job->y_step, job->hidden, width * sizeof *sums);
    }
}

static float *sanitized_floats(trial *t, size_t count, float size) {
    float *values = guarded_floats(t, count, size);
    t->kernels->sanitize(values, NULL, count, values);
    return values;
}

static void check_run_sequence(trial *t) {
    const bool has_cell = t->outputs % 2, backward = random_bits(t) % 2;
    const size_t steps = t->rows, width = 1 + (t->inputs - 1) % G8_SEQUENCE_WIDTH;
    t->rows = 1;
    t->inputs = width;
    t->outputs = (has_cell ? 4 : 3) * width;
    g8_sequence_job job = {.matrix = {packed_weights(t), NULL, NULL, width, t->outputs},
                           .quantizer = QUANTIZERS[t->variant],
                           .steps = steps,
                           .y_step = backward ? -(ptrdiff_t)width : (ptrdiff_t)width};
    job.matrix.scale = by_output(t, 0.01f);
    /* Now and then the state hovers about the size below which it is flushed. */
    const float level = random_bits(t) % 3 ? 1.0f : 4 * G8_TINY;
    job.matrix.bias = by_output(t, level);
    job.balance = random_bits(t) % 2 ? guarded_floats(t, width, 2.0f) : NULL;
    job.input_sums = guarded_floats(t, steps * t->outputs, 3 * level);
    job.hidden = sanitized_floats(t, width, level);
    job.cell = has_cell ? sanitized_floats(t, width, 4 * level) : NULL;
    float *y = guarded_block(t, steps * width * sizeof *y);
    job.y = backward ? y + (steps - 1) * width : y;
    if (!t->kernels->run_sequence)
        t->repeats = 1;
    while (timing(t))
        if (t->kernels->run_sequence)
            t->kernels->run_sequence(&job);
        else
            run_steps(t, &job);
    hand_in_floats(t, y, steps * width);
    hand_in_floats(t, job.hidden, width);
    hand_in_floats(t, job.cell, has_cell ? width : 0);
}

static void check_fast_gates(trial *t) {
    check_gates(t, &t->kernels->fast_gates);
}

static void check_precise_gates(trial *t) {
    check_gates(t, &t->kernels->precise_gates);
}

static void check_unary(trial *t) {
    float *in = guarded_floats(t, t->outputs, 6.0f);
    float *out = t->rows % 2 ? in : guarded_block(t, t->outputs * sizeof *out);
    while (timing(t))
        t->kernels->elementwise.unary[t->variant](in, out, t->outputs);
    hand_in_floats(t, out, t->outputs);
}

/* One operand may repeat along its rows, one may be the same for all rows, and one may be `out`. */
static void check_binary(trial *t) {
    const size_t repeating = random_bits(t) % 3, shared = random_bits(t) % 4;
    const size_t overwritten = random_bits(t) % 3, count = t->rows * t->outputs;
    float *out = guarded_block(t, count * sizeof *out);
    g8_operand operands[2];
    for (size_t i = 0; i < 2; i++) {
        const size_t width = i == repeating ? 1 : t->outputs;
        float *data = guarded_floats(t, (i == shared ? 1 : t->rows) * width, 4.0f);
        operands[i] = (g8_operand){data, i == shared ? 0 : width, i == repeating};
        if (i == overwritten && i != repeating && i != shared)
            out = data;
    }
    const g8_binary_operands pair = {operands[0], operands[1], out, t->rows, t->outputs};
    while (timing(t))
        g8_apply(&t->kernels->elementwise, (g8_function)t->variant, &pair);
    hand_in_floats(t, out, count);
}

static void check_reduce(trial *t) {
    const size_t inner = random_bits(t) % 2 ? t->rows : 1;
    const float *in = guarded_floats(t, 2 * t->inputs * inner, 2.0f);
    float *out = guarded_block(t, 2 * inner * sizeof *out);
    while (timing(t))
        t->kernels->elementwise.reduce[t->variant](in, 2, t->inputs, inner, out);
    hand_in_floats(t, out, 2 * inner);
}

const kernel_case CASES[] = {
    {"quantize", check_quantize, DYNAMIC, WIDE_STATIC},
    {"multiply", check_multiply, DYNAMIC, WIDE_STATIC},
    {"multiply_columns", check_multiply_columns, DYNAMIC, EXTREME},
    {"join_planes", check_join_planes, 1, 3},
    {"round_weights", check_round_weights, 0, 2},
    {"sanitize", check_sanitize, 0, 1},
    {"multiply_float", check_multiply_float, 0, 0},
    {"multiply_depthwise", check_multiply_depthwise, 1, 2},
    {"multiply_float_columns", check_multiply_float_columns, 0, 0},
    {"quantize_windows", check_quantize_windows, DYNAMIC, EXTREME},
    {"epilogue", check_epilogue, 0, 0},
    {"accumulate", check_accumulate, 0, 0},
    {"transpose", check_transpose, 0, 0},
    {"butterflies", check_butterflies, 2, 5},
    {"complex_product", check_complex_product, 0, 1},
    {"complex_copy", check_complex_copy, 0, 1},
    {"fourier_lanes", check_fourier_lanes, 0, 1},
    {"run_sequence", check_run_sequence, DYNAMIC, EXTREME},
    {"fast_gates", check_fast_gates, 0, 5},
    {"precise_gates", check_precise_gates, 0, 5},
    {"unary", check_unary, 0, G8_UNARY_END - 1},
    {"binary", check_binary, G8_UNARY_END, G8_BINARY_END - 1},
    {"reduce", check_reduce, 0, G8_REDUCE_END - 1},
};
const size_t CASE_COUNT = G8_COUNT(CASES);
