#include "ops/layers/recurrent_sections_run.h"

#include <string.h>

#include "base/sizes.h"

typedef struct sequence {
    const g8_recurrent_params *params;
    const g8_recurrent_weights *layer;
    const g8_call *call;
    size_t index;
    float *hidden, *cell;
} sequence;

/* In its output if there is one, which may be where the input lies. */
static float *start_state(const sequence *s, size_t input, uint32_t output, uint32_t spare) {
    const size_t width = s->layer->width,
                 at = (s->call->task * s->params->batch + s->index) * width;
    const float *from = s->call->inputs[input];
    float *state = output == G8_NO_OUTPUT ? g8_scratch_at(s->call, spare)
                                          : (float *)s->call->outputs[output] + at;
    if (from)
        s->call->kernels->sanitize(from + at, NULL, width, state);
    else
        memset(state, 0, width * sizeof *state);
    return state;
}

/* Both rows are quantized before any of the state changes. */
static void advance(const sequence *s, const float *x) {
    const g8_call *call = s->call;
    const g8_product *products = s->layer->products[call->task];
    const float *const rows[2] = {x, s->hidden};
    const uint32_t sums[2] = {s->params->input_sums, s->params->hidden_sums};
    g8_gemm gemms[2];
    for (size_t i = 0; i < 2; i++) {
        const g8_product_job job = {
            .rows = &rows[i], .count = 1, .out = g8_scratch_at(call, sums[i])};
        g8_product_quantize(&products[i], &s->params->scratch[call->task][i], call, &job,
                            &gemms[i]);
    }
    g8_cell_step step = {.input_sums = gemms[0].out, .hidden_sums = gemms[1].out, .rows = 1};
    for (size_t first = 0; first < s->layer->width; first += step.width) {
        step.width = g8_min(s->layer->width - first, G8_SECTION_UNITS);
        for (size_t i = 0; i < 2; i++) {
            const g8_product_kernels *kernels = &call->kernels->products[products[i].form];
            g8_matrix *matrix = &gemms[i].matrix;
            if (first) {
                matrix->weights = kernels->skip(matrix->weights, matrix->outputs, matrix->inputs);
                matrix->scale += matrix->outputs;
                matrix->bias += matrix->outputs;
            }
            matrix->outputs = step.width * products[i].gates;
            kernels->multiply(&gemms[i]);
        }
        step.hidden = s->hidden + first;
        step.cell = s->cell ? s->cell + first : NULL;
        (s->cell ? call->kernels->fast_gates.lstm : call->kernels->fast_gates.gru)(&step);
    }
}

static void run_steps(const sequence *s, size_t length) {
    const g8_recurrent_params *p = s->params;
    const size_t direction = s->call->task, width = s->layer->width;
    const float *x = s->call->inputs[G8_RECURRENT_X];
    for (size_t step = 0; step < p->steps; step++) {
        const size_t time = direction >= p->reversed && step < length ? length - 1 - step : step;
        const size_t row = time * p->step_rows + s->index * p->batch_rows;
        if (step < length)
            advance(s, x + row * s->layer->products[0][0].inputs);
        if (p->y_at == G8_NO_OUTPUT)
            continue;
        float *y =
            (float *)s->call->outputs[p->y_at] + (row * s->layer->directions + direction) * width;
        for (size_t i = 0; i < width; i++) /* a small C library's memcpy goes by bytes */
            y[i] = step < length ? s->hidden[i] : 0.0f;
    }
}

bool g8_run_recurrent_sections(const void *params, const g8_call *call) {
    const g8_recurrent_params *p = params;
    for (sequence s = {.params = p, .layer = call->weights, .call = call}; s.index < p->batch;
         s.index++) {
        uint32_t length;
        if (!g8_read_length(p, call, s.index, &length))
            return false;
        s.hidden = start_state(&s, G8_RECURRENT_HIDDEN, p->hidden_at, p->hidden);
        if (s.layer->cell == G8_CELL_LSTM)
            s.cell = start_state(&s, G8_RECURRENT_CELL, p->cell_at, p->cell);
        run_steps(&s, length);
    }
    return true;
}
