#include "ops/layers/recurrent_run.h"

#include <string.h>

#include "base/sizes.h"

enum { INPUT_PRODUCT, HIDDEN_PRODUCT, THIRD_PRODUCT };

typedef struct slice {
    const g8_recurrent_params *params;
    const g8_recurrent_weights *layer;
    const g8_call *call;
    size_t direction;
    g8_sequence *sequences; /* the longest first */
    size_t count;
    const float **rows;
    float *hidden, *cell;
} slice;

static bool sort_sequences(slice *s, size_t first) {
    for (size_t i = 0; i < s->count; i++) {
        uint32_t length;
        if (!g8_read_length(s->params, s->call, first + i, &length))
            return false;
        size_t at = i;
        for (; at > 0 && s->sequences[at - 1].length < length; at--)
            s->sequences[at] = s->sequences[at - 1];
        s->sequences[at] = (g8_sequence){(uint32_t)(first + i), length};
    }
    return true;
}

/* How many of the first `running` sequences have this step. */
static size_t running_at(const slice *s, size_t step, size_t running) {
    while (running && s->sequences[running - 1].length <= step)
        running--;
    return running;
}

/* The row of x, y and the tape for a sequence's step, or for a step in its padding. */
G8_INLINE size_t row_of(const slice *s, size_t i, size_t step) {
    const g8_sequence sequence = s->sequences[i];
    if (s->direction >= s->params->reversed && step < sequence.length)
        step = sequence.length - 1 - step;
    return step * s->params->step_rows + (size_t)sequence.index * s->params->batch_rows;
}

static size_t state_row(const slice *s, size_t i) {
    return s->direction * s->params->batch + s->sequences[i].index;
}

/* How many rows of state are sure to follow one another: only lengths reorder the sequences. */
static size_t state_run(const slice *s) {
    return s->params->length_bits ? 1 : s->count;
}

static void load_state(const slice *s, size_t input, size_t width, float *to) {
    const float *from = s->call->inputs[input];
    if (!from)
        memset(to, 0, s->count * width * sizeof *to);
    for (size_t i = 0, n = state_run(s); from && i < s->count; i += n)
        s->call->kernels->sanitize(from + state_row(s, i) * width, NULL, n * width, to + i * width);
}

static void store_state(const slice *s, uint32_t output, size_t width, const float *from) {
    for (size_t i = 0, n = state_run(s); output != G8_NO_OUTPUT && i < s->count; i += n)
        memcpy((float *)s->call->outputs[output] + state_row(s, i) * width, from + i * width,
               n * width * sizeof *from);
}

/* This direction's part of a row of y or of the tape. */
G8_INLINE float *output_row(const slice *s, uint32_t output, size_t width, size_t i, size_t step) {
    return (float *)s->call->outputs[output] +
           (row_of(s, i, step) * s->layer->directions + s->direction) * width;
}

static size_t tape_width(const g8_recurrent_weights *layer) {
    return (size_t)layer->products[0][INPUT_PRODUCT].outputs + layer->width;
}

static void clear_padding(const slice *s, uint32_t output, size_t width) {
    for (size_t i = 0; output != G8_NO_OUTPUT && i < s->count; i++)
        for (size_t step = s->sequences[i].length; step < s->params->steps; step++)
            memset(output_row(s, output, width, i, step), 0, width * sizeof(float));
}

/* Multiplies the first `count` of the slice's `rows`. */
static void multiply(const slice *s, size_t index, size_t count, float *out, bool backward) {
    const g8_product *product = &s->layer->products[s->direction][index];
    const g8_product_job job = {s->rows, count, out, product->outputs, 0, backward, NULL};
    g8_product_run(product, &s->params->scratch[s->direction][index], s->call, &job);
}

static void multiply_dense(const slice *s, size_t index, const float *from, size_t count,
                           float *out, bool backward) {
    const size_t depth = s->layer->products[s->direction][index].inputs;
    for (size_t i = 0; i < count; i++)
        s->rows[i] = from + i * depth;
    multiply(s, index, count, out, backward);
}

static void record(const slice *s, const g8_cell_step *gates, size_t step) {
    const size_t width = s->layer->width, sums = tape_width(s->layer) - width;
    const size_t cell = s->layer->cell, hidden_sums = cell == G8_CELL_GRU ? 3 * width : width;
    for (size_t i = 0; i < gates->rows; i++) {
        float *to = output_row(s, s->params->tape_at, sums + width, i, step);
        const float *last = cell == G8_CELL_LSTM
                                ? s->cell + i * width
                                : gates->hidden_sums + (i + 1) * hidden_sums - width;
        memcpy(to, gates->input_sums + i * sums, sums * sizeof *to);
        memcpy(to + sums, last, width * sizeof *to);
    }
}

static void write_y(const slice *s, size_t running, size_t step) {
    const size_t width = s->layer->hidden_width;
    for (size_t i = 0; i < running; i++)
        memcpy(output_row(s, s->params->y_at, width, i, step), s->hidden + i * width,
               width * sizeof(float));
}

static void advance(const slice *s, float *input_sums, size_t running, size_t step) {
    const g8_recurrent_weights *layer = s->layer;
    const g8_product *products = layer->products[s->direction];
    const g8_kernels *all = s->call->kernels;
    const g8_gate_kernels *kernels =
        products[HIDDEN_PRODUCT].quantized ? &all->fast_gates : &all->precise_gates;
    float *hidden_sums = g8_scratch_at(s->call, s->params->hidden_sums);
    float *third_input = g8_scratch_at(s->call, s->params->third_input);
    g8_cell_step gates = {input_sums,
                          hidden_sums,
                          s->hidden,
                          s->cell,
                          running,
                          layer->width,
                          s->params->tape_at != G8_NO_OUTPUT};
    const bool backward = step & 1;
    multiply_dense(s, HIDDEN_PRODUCT, s->hidden, running, hidden_sums, backward);
    if (layer->cell == G8_CELL_GRU) {
        kernels->gru(&gates);
    } else if (layer->cell == G8_CELL_GRU_RESET_FIRST) {
        gates.cell = third_input;
        kernels->gru_reset(&gates);
        multiply_dense(s, THIRD_PRODUCT, third_input, running, hidden_sums, backward);
        kernels->gru_finish(&gates);
    } else if (layer->cell != G8_CELL_LSTM) {
        (layer->cell == G8_CELL_TANH ? kernels->rnn_tanh : kernels->rnn_relu)(&gates);
    } else if (!products[THIRD_PRODUCT].outputs) {
        kernels->lstm(&gates);
    } else {
        gates.hidden = third_input;
        kernels->lstm(&gates);
        multiply_dense(s, THIRD_PRODUCT, third_input, running, s->hidden, backward);
        all->sanitize(s->hidden, NULL, running * layer->hidden_width, s->hidden);
    }
    if (s->params->y_at != G8_NO_OUTPUT)
        write_y(s, running, step);
    if (gates.writes_tape)
        record(s, &gates, step);
}

/* Steps [first, end) of the only sequence that still runs. */
static void advance_alone(const slice *s, const float *input_sums, size_t first, size_t end) {
    const g8_recurrent_params *p = s->params;
    const g8_product *product = &s->layer->products[s->direction][HIDDEN_PRODUCT];
    const size_t width = s->layer->width;
    const ptrdiff_t y_step = (ptrdiff_t)(p->step_rows * width * s->layer->directions);
    const g8_sequence_job job = {
        .matrix = g8_product_matrix(product, s->call, 0),
        .quantizer = product->quantizer,
        .balance = g8_product_balance(product, s->call),
        .input_sums = input_sums,
        .steps = end - first,
        .hidden = s->hidden,
        .cell = s->layer->cell == G8_CELL_LSTM ? s->cell : NULL,
        .y = p->y_at == G8_NO_OUTPUT ? NULL : output_row(s, p->y_at, width, 0, first),
        .y_step = s->direction >= p->reversed ? -y_step : y_step};
    s->call->kernels->run_sequence(&job);
}

/* Points the slice's `rows` at the inputs of as many steps from `*end` on as one product takes, and
 * moves `*end` past them. Returns how many rows that is. */
static size_t point_at_inputs(const slice *s, size_t running, size_t *end) {
    const size_t depth = s->layer->products[s->direction][INPUT_PRODUCT].inputs;
    const float *x = s->call->inputs[G8_RECURRENT_X];
    size_t rows = 0;
    if (running == 1) {
        const size_t row_step = s->params->step_rows * depth, first = row_of(s, 0, *end) * depth;
        const bool backward = s->direction >= s->params->reversed;
        const size_t count = g8_min(s->sequences[0].length - *end, s->params->chunk_rows);
        for (; rows < count; rows++)
            s->rows[rows] = x + (backward ? first - rows * row_step : first + rows * row_step);
        *end += count;
        return count;
    }
    for (; running && rows + running <= s->params->chunk_rows;
         running = running_at(s, ++*end, running))
        for (size_t i = 0; i < running; i++)
            s->rows[rows++] = x + row_of(s, i, *end) * depth;
    return rows;
}

static void run_steps(const slice *s) {
    const g8_product *input = &s->layer->products[s->direction][INPUT_PRODUCT];
    size_t step = 0, running = running_at(s, 0, s->count);
    while (running) {
        size_t end = step;
        const size_t rows = point_at_inputs(s, running, &end);
        float *sums = g8_scratch_at(s->call, s->params->input_sums);
        multiply(s, INPUT_PRODUCT, rows, sums, false);
        if (running == 1 && s->params->by_sequence && !s->call->observer) {
            advance_alone(s, sums, step, end);
            step = end;
            running = running_at(s, step, running);
        }
        for (; step < end; running = running_at(s, ++step, running)) {
            advance(s, sums, running, step);
            sums += running * input->outputs;
        }
    }
}

bool g8_run_recurrent(const void *params, const g8_call *call) {
    const g8_recurrent_params *p = params;
    const g8_recurrent_weights *layer = call->weights;
    const size_t first = call->task % p->slices * p->slice_rows;
    slice s = {.params = p,
               .layer = layer,
               .call = call,
               .direction = call->task / p->slices,
               .sequences = g8_scratch_at(call, p->sequences),
               .count = g8_min(p->batch - first, p->slice_rows),
               .rows = g8_scratch_at(call, p->pointers),
               .hidden = g8_scratch_at(call, p->hidden),
               .cell = g8_scratch_at(call, p->cell)};
    if (!sort_sequences(&s, first))
        return false;
    load_state(&s, G8_RECURRENT_HIDDEN, layer->hidden_width, s.hidden);
    if (layer->cell == G8_CELL_LSTM)
        load_state(&s, G8_RECURRENT_CELL, layer->width, s.cell);
    run_steps(&s);
    clear_padding(&s, p->y_at, layer->hidden_width);
    clear_padding(&s, p->tape_at, tape_width(layer));
    store_state(&s, p->hidden_at, layer->hidden_width, s.hidden);
    store_state(&s, p->cell_at, layer->width, s.cell);
    return true;
}
