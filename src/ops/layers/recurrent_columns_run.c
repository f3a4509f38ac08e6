#include "ops/layers/recurrent_columns_run.h"

#include <string.h>

#include "base/sizes.h"

typedef struct slice {
    const g8_recurrent_params *params;
    const g8_recurrent_weights *layer;
    const g8_call *call;
    size_t direction, first, count;
    size_t lanes; /* `count`, rounded up to whole vectors */
} slice;

static size_t state_offset(const slice *s) {
    return (s->direction * s->params->batch + s->first) * s->layer->width;
}

static void load_state(const slice *s, const float *from, float *to) {
    const size_t width = s->layer->width;
    memset(to, 0, width * s->lanes * sizeof *to);
    if (!from)
        return;
    s->call->kernels->transpose(from + state_offset(s), width, s->count, width, to, s->lanes);
    s->call->kernels->sanitize(to, NULL, width * s->lanes, to);
}

static void store_state(const slice *s, uint32_t output, const float *from) {
    const size_t width = s->layer->width;
    if (output != G8_NO_OUTPUT)
        s->call->kernels->transpose(from, s->lanes, width, s->count,
                                    (float *)s->call->outputs[output] + state_offset(s), width);
}

static g8_columns product_of(const slice *s, size_t index, uint32_t in, uint32_t out) {
    const g8_product *product = &s->layer->products[s->direction][index];
    return (g8_columns){.matrix = g8_product_matrix(product, s->call, 0),
                        .quantizer = product->quantizer,
                        .balance = g8_product_balance(product, s->call),
                        .in = g8_scratch_at(s->call, in),
                        .out = g8_scratch_at(s->call, out),
                        .count = s->lanes};
}

static void run_steps(const slice *s, const g8_cell_step *gates) {
    const g8_recurrent_params *p = s->params;
    const g8_kernels *kernels = s->call->kernels;
    const g8_columns input = product_of(s, 0, p->third_input, p->input_sums);
    const g8_columns hidden = product_of(s, 1, p->hidden, p->hidden_sums);
    const size_t inputs = input.matrix.inputs, width = s->layer->width;
    const size_t y_width = width * s->layer->directions;
    float *x = memset(g8_scratch_at(s->call, p->third_input), 0, inputs * s->lanes * sizeof(float));
    for (size_t step = 0; step < p->steps; step++) {
        const size_t time = s->direction >= p->reversed ? p->steps - 1 - step : step;
        const size_t row = time * p->step_rows + s->first * p->batch_rows;
        kernels->transpose((const float *)s->call->inputs[G8_RECURRENT_X] + row * inputs,
                           p->batch_rows * inputs, s->count, inputs, x, s->lanes);
        kernels->multiply_columns(&input);
        kernels->multiply_columns(&hidden);
        (s->layer->cell == G8_CELL_LSTM ? kernels->fast_gates.lstm
                                        : kernels->fast_gates.gru)(gates);
        if (p->y_at != G8_NO_OUTPUT)
            kernels->transpose(gates->hidden, s->lanes, width, s->count,
                               (float *)s->call->outputs[p->y_at] + row * y_width +
                                   s->direction * width,
                               p->batch_rows * y_width);
    }
}

bool g8_run_recurrent_columns(const void *params, const g8_call *call) {
    if (call->observer) /* an observer needs the inputs as rows */
        return g8_run_recurrent(params, call);
    const g8_recurrent_params *p = params;
    slice s = {
        p, call->weights, call, call->task / p->slices, call->task % p->slices * p->slice_rows, 0,
        0};
    s.count = g8_min(p->batch - s.first, p->slice_rows);
    s.lanes = g8_round_up(s.count, call->kernels->lanes);
    const g8_cell_step gates = {g8_scratch_at(call, p->input_sums),
                                g8_scratch_at(call, p->hidden_sums),
                                g8_scratch_at(call, p->hidden),
                                g8_scratch_at(call, p->cell),
                                1,
                                s.layer->width * s.lanes,
                                false};
    load_state(&s, call->inputs[G8_RECURRENT_HIDDEN], gates.hidden);
    if (s.layer->cell == G8_CELL_LSTM)
        load_state(&s, call->inputs[G8_RECURRENT_CELL], gates.cell);
    run_steps(&s, &gates);
    store_state(&s, p->hidden_at, gates.hidden);
    store_state(&s, p->cell_at, gates.cell);
    return true;
}
