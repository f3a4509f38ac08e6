#include "train/backward.h"

#include "train/gate_gradients.h"

#include <string.h>

size_t g8_gates_width(g8_recurrence kind, size_t width) {
    static const size_t GATES[G8_RECURRENCES] = {3, 4, 1, 1};
    return g8_mul(GATES[kind], width);
}

size_t g8_tape_width(g8_recurrence kind, size_t width) {
    static const size_t PARTS[G8_RECURRENCES] = {4, 5, 0, 0};
    return g8_mul(PARTS[kind], width);
}

g8_transposed *g8_transpose_weight(const g8_memory *memory, const g8_kernels *kernels,
                                   const float *weight, size_t outputs, size_t inputs,
                                   g8_error *error) {
    const size_t panel = kernels->panel;
    const size_t padded_bytes = g8_mul(g8_round_up(inputs, panel), sizeof(float));
    size_t total = sizeof(g8_transposed);
    const size_t zeros_at = g8_append(&total, padded_bytes);
    const size_t weights_at = g8_append(&total, g8_mul(padded_bytes, outputs));
    char *block = g8_allocate_zeros(memory, total, 1, error);
    if (!block)
        return NULL;

    float *packed = (float *)(block + weights_at);
    for (size_t first = 0; first < inputs; first += panel) {
        const size_t bytes = g8_min(panel, inputs - first) * sizeof(float);
        for (size_t row = 0; row < outputs; row++, packed += panel)
            memcpy(packed, weight + row * inputs + first, bytes);
    }
    g8_transposed *result = (g8_transposed *)block;
    result->kernels = kernels;
    result->matrix = (g8_matrix){.weights = block + weights_at,
                                 .bias = (const float *)(block + zeros_at),
                                 .inputs = outputs,
                                 .outputs = inputs};
    return result;
}

/* A sequence that takes part in the current step. */
typedef struct active_sequence {
    size_t sequence;
    size_t row;
    size_t previous_row; /* SIZE_MAX at the sequence's first step */
} active_sequence;

/* One thread's part of the backward pass: its share of the sequences and of the scratch memory. */
typedef struct backward_task {
    const g8_backward *pass;
    size_t first, end;   /* the sequences */
    size_t share;        /* how many each thread has at most */
    size_t output_width; /* P */
    size_t gates_width;
    active_sequence *active;
    size_t count;
    const float **operands; /* [B] */
    float *d_inputs;        /* [B, max(H, P)]: what `through_product` gives */
    float *cell_tanh;       /* [B, H] */
} backward_task;

static size_t row_of(const g8_backward *pass, size_t step, size_t sequence) {
    return pass->batch_first ? sequence * pass->steps + step : step * pass->batch + sequence;
}

/* This direction's part of a row that holds `width` floats for each direction. */
static const float *part_of(const g8_backward *pass, const float *rows, size_t row, size_t width) {
    return rows + (row * pass->directions + pass->direction) * width;
}

static const float *tape_of(const g8_backward *pass, size_t row) {
    return part_of(pass, pass->tape, row, g8_tape_width(pass->kind, pass->width));
}

static void zero_row(float *rows, size_t row, size_t width) {
    if (rows)
        memset(rows + row * width, 0, width * sizeof(float));
}

/* Lists the sequences that reach `step`, and gives the others their zeros. */
static void find_active(backward_task *state, size_t step) {
    const g8_backward *pass = state->pass;
    state->count = 0;
    for (size_t sequence = state->first; sequence < state->end; sequence++) {
        const size_t length = (size_t)pass->lengths[sequence];
        const size_t row = row_of(pass, step, sequence);
        if (step < length) {
            const size_t before = pass->direction ? step + 1 : step - 1; /* wraps round at 0 */
            const size_t previous = before < length ? row_of(pass, before, sequence) : SIZE_MAX;
            state->active[state->count++] = (active_sequence){sequence, row, previous};
            continue;
        }
        zero_row(pass->d_input_sums, row, state->gates_width);
        zero_row(pass->hidden.d_sums, row, state->gates_width);
        zero_row(pass->hidden.inputs, row, state->output_width);
        zero_row(pass->projection.d_sums, row, state->output_width);
        zero_row(pass->projection.inputs, row, pass->width);
    }
}

static void add_gradient(const float *restrict more, size_t width, float *restrict total) {
    for (size_t i = 0; i < width; i++)
        total[i] = flush_tiny(total[i] + more[i]);
}

G8_INLINE float passes(float input, float low, float high) {
    const float above_low = input < low ? 0.0f : 1.0f;
    return input > high ? 0.0f : above_low;
}

static void drop_clipped(const g8_backward_product *product, const float *restrict inputs,
                         size_t width, float *restrict gradient) {
    const float low = product->low, high = product->high, *restrict balance = product->balance;
    if (balance)
        for (size_t i = 0; i < width; i++)
            gradient[i] *= passes(inputs[i] * balance[i], low, high);
    else
        for (size_t i = 0; i < width; i++)
            gradient[i] *= passes(inputs[i], low, high);
}

/* Takes each active sequence's gradient of a product's sums back to its inputs, in `d_inputs`. */
static void through_product(backward_task *state, const g8_backward_product *product) {
    const g8_matrix *matrix = &product->weight->matrix;
    const size_t depth = matrix->outputs;
    for (size_t i = 0; i < state->count; i++)
        state->operands[i] = product->d_sums + state->active[i].row * matrix->inputs;
    product->weight->kernels->multiply_float(matrix, state->operands, state->count, state->d_inputs,
                                             depth);
    for (size_t i = 0; i < state->count; i++)
        drop_clipped(product, product->inputs + state->active[i].row * depth, depth,
                     state->d_inputs + i * depth);
}

/* Adds the output's gradient to the state's, and notes the state that entered the step. */
static void enter_step(const backward_task *state, const active_sequence *one) {
    const g8_backward *pass = state->pass;
    const size_t width = state->output_width;
    if (pass->d_output)
        add_gradient(part_of(pass, pass->d_output, one->row, width), width,
                     pass->d_hidden + one->sequence * width);
    const float *previous = one->previous_row == SIZE_MAX
                                ? pass->initial_hidden + one->sequence * width
                                : part_of(pass, pass->output, one->previous_row, width);
    memcpy(pass->hidden.inputs + one->row * width, previous, width * sizeof(float));
}

static void gru_step(backward_task *state) {
    const g8_backward *pass = state->pass;
    for (const active_sequence *one = state->active; one < state->active + state->count; one++) {
        const size_t sums_at = one->row * state->gates_width;
        gru_backward(tape_of(pass, one->row), pass->hidden.inputs + one->row * pass->width,
                     pass->width, pass->d_hidden + one->sequence * pass->width,
                     pass->d_input_sums + sums_at, pass->hidden.d_sums + sums_at);
    }
}

/* Leaves the gradient of what each active sequence's projection took in `d_inputs`. */
static void undo_projection(backward_task *state) {
    const g8_backward *pass = state->pass;
    const size_t width = pass->width, projected = state->output_width;
    for (size_t i = 0; i < state->count; i++) {
        const active_sequence *one = &state->active[i];
        const float *output_gate = tape_of(pass, one->row) + 3 * width;
        float *emitted = pass->projection.inputs + one->row * width;
        for (size_t unit = 0; unit < width; unit++)
            emitted[unit] = output_gate[unit] * state->cell_tanh[i * width + unit];
        memcpy(pass->projection.d_sums + one->row * projected,
               pass->d_hidden + one->sequence * projected, projected * sizeof(float));
    }
    through_product(state, &pass->projection);
}

static void lstm_step(backward_task *state) {
    const g8_backward *pass = state->pass;
    const size_t width = pass->width;
    g8_unary_fn *map_tanh = pass->hidden.weight->kernels->elementwise.unary[G8_TANH];
    for (size_t i = 0; i < state->count; i++)
        map_tanh(tape_of(pass, state->active[i].row) + 4 * width, state->cell_tanh + i * width,
                 width);
    if (pass->projection.weight)
        undo_projection(state);
    for (size_t i = 0; i < state->count; i++) {
        const active_sequence *one = &state->active[i];
        const float *previous_cell = one->previous_row == SIZE_MAX
                                         ? pass->initial_cell + one->sequence * width
                                         : tape_of(pass, one->previous_row) + 4 * width;
        const float *d_emitted = pass->projection.weight ? state->d_inputs + i * width
                                                         : pass->d_hidden + one->sequence * width;
        lstm_backward(tape_of(pass, one->row), previous_cell, state->cell_tanh + i * width,
                      d_emitted, width, pass->d_cell + one->sequence * width,
                      pass->hidden.d_sums + one->row * state->gates_width);
        zero_row(pass->d_hidden, one->sequence, state->output_width);
    }
}

static void rnn_step(backward_task *state) {
    const g8_backward *pass = state->pass;
    const size_t width = pass->width;
    for (const active_sequence *one = state->active; one < state->active + state->count; one++) {
        (pass->kind == G8_RECURRENCE_TANH ? tanh_backward : relu_backward)(
            part_of(pass, pass->output, one->row, width), pass->d_hidden + one->sequence * width,
            width, pass->hidden.d_sums + one->row * width);
        zero_row(pass->d_hidden, one->sequence, width);
    }
}

/* Each fills in the active sequences' gradients of the sums, and leaves in `d_hidden` the part that
 * reaches the previous state without passing the hidden product. */
static void (*const STEPS[G8_RECURRENCES])(backward_task *) = {gru_step, lstm_step, rnn_step,
                                                               rnn_step};

static void run_steps_backward(backward_task *state) {
    const g8_backward *pass = state->pass;
    const size_t width = state->output_width;
    for (size_t done = 0; done < pass->steps; done++) {
        find_active(state, pass->direction ? done : pass->steps - 1 - done);
        if (!state->count)
            continue;
        for (size_t i = 0; i < state->count; i++)
            enter_step(state, &state->active[i]);
        STEPS[pass->kind](state);
        through_product(state, &pass->hidden);
        for (size_t i = 0; i < state->count; i++)
            add_gradient(state->d_inputs + i * width, width,
                         pass->d_hidden + state->active[i].sequence * width);
    }
}

static void run_task(void *whole, size_t worker) {
    backward_task state = *(const backward_task *)whole;
    const size_t widest = g8_max(state.pass->width, state.output_width);
    state.first = worker * state.share;
    state.end = g8_min(state.first + state.share, state.pass->batch);
    state.active += state.first;
    state.operands += state.first;
    state.d_inputs += state.first * widest;
    state.cell_tanh += state.first * widest;
    run_steps_backward(&state);
}

/* With fewer, a thread would wait on the weights rather than multiply. */
enum { LEAST_SHARE = 4 };

g8_status g8_run_backward(const g8_backward *pass, const g8_pool *pool, const g8_memory *memory,
                          g8_error *error) {
    backward_task state = {.pass = pass,
                           .output_width = pass->hidden.weight->matrix.outputs,
                           .gates_width = g8_gates_width(pass->kind, pass->width)};
    const size_t row_bytes = g8_mul(g8_max(pass->width, state.output_width), sizeof(float));
    size_t total = g8_mul(pass->batch, sizeof(active_sequence));
    const size_t operands_at = g8_append(&total, g8_mul(pass->batch, sizeof(const float *)));
    const size_t d_inputs_at = g8_append(&total, g8_mul(pass->batch, row_bytes));
    const size_t squashed_at = g8_append(&total, g8_mul(pass->batch, row_bytes));
    char *scratch = g8_allocate(memory, total, error);
    if (!scratch)
        return G8_ERROR_MEMORY;
    state.active = (active_sequence *)scratch;
    state.operands = (const float **)(scratch + operands_at);
    state.d_inputs = (float *)(scratch + d_inputs_at);
    state.cell_tanh = (float *)(scratch + squashed_at);
    state.share = g8_max(g8_divide_up(pass->batch, pool ? pool->threads : 1), LEAST_SHARE);
    if (pool && state.share < pass->batch && pass->steps > 1) {
        pool->run(pool->context, g8_divide_up(pass->batch, state.share), run_task, &state);
    } else {
        state.share = pass->batch;
        run_task(&state, 0);
    }
    g8_release(memory, scratch);
    return G8_OK;
}
