/* The backward pass through time gives the slopes that finite differences find in a plain forward
 * pass, which is written here in double precision. Every array has its exact size, for ASan. */
#include "kernels/dispatch.h"
#include "train/backward.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#define STEPS ((size_t)4)
#define BATCH ((size_t)3)
#define ROWS (STEPS * BATCH)
#define WIDTH ((size_t)19)

static const int64_t LENGTHS[BATCH] = {4, 0, 2};

/* One of two directions, time first. What it does not use of the other direction stays zero. */
typedef struct layer {
    g8_recurrence kind;
    size_t direction, gates, tape_width;
    float *weight, *input_sums, *hidden, *cell, *d_output, *output, *tape;
} layer;

static float *new_floats(size_t count, float spread) {
    static uint32_t seed = 1;
    float *values = calloc(count ? count : 1, sizeof(float));
    if (!values)
        abort();
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525U + 1013904223U;
        values[i] = spread * ((float)(seed >> 8) * 0x1p-23f - 1.0f);
    }
    return values;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Advances one unit, and notes what the operator's tape would hold. */
static double next_hidden(const layer *net, const float *from_input, const double *from_hidden,
                          double hidden, double *cell, double *tape) {
    for (size_t gate = 0; gate < net->gates / WIDTH; gate++)
        tape[gate] = from_input[gate * WIDTH] + from_hidden[gate * WIDTH];
    if (net->kind == G8_RECURRENCE_TANH)
        return tanh(tape[0]);
    if (net->kind == G8_RECURRENCE_RELU)
        return fmax(tape[0], 0);
    tape[0] = sigmoid(tape[0]);
    tape[1] = sigmoid(tape[1]);
    if (net->kind == G8_RECURRENCE_GRU) {
        tape[3] = from_hidden[2 * WIDTH];
        tape[2] = tanh(from_input[2 * WIDTH] + tape[0] * tape[3]);
        return (1 - tape[1]) * tape[2] + tape[1] * hidden;
    }
    tape[2] = tanh(tape[2]);
    tape[3] = sigmoid(tape[3]);
    tape[4] = *cell = tape[1] * *cell + tape[0] * tape[2];
    return tape[3] * tanh(*cell);
}

/* The sum of the outputs of one sequence, each times its entry of `d_output`. */
static double loss_of(const layer *net, size_t sequence) {
    double hidden[WIDTH], cell[WIDTH], loss = 0;
    for (size_t i = 0; i < WIDTH; i++) {
        hidden[i] = net->hidden[sequence * WIDTH + i];
        cell[i] = net->cell[sequence * WIDTH + i];
    }
    const size_t length = (size_t)LENGTHS[sequence];
    for (size_t done = 0; done < length; done++) {
        const size_t row = (net->direction ? length - 1 - done : done) * BATCH + sequence;
        const size_t part = 2 * row + net->direction;
        double sums[4 * WIDTH] = {0};
        for (size_t i = 0; i < net->gates * WIDTH; i++)
            sums[i / WIDTH] += net->weight[i] * hidden[i % WIDTH];
        for (size_t i = 0; i < WIDTH; i++) {
            double tape[5] = {0};
            hidden[i] = next_hidden(net, net->input_sums + row * net->gates + i, sums + i,
                                    hidden[i], &cell[i], tape);
            net->output[part * WIDTH + i] = (float)hidden[i];
            for (size_t slot = 0; slot < net->tape_width / WIDTH; slot++)
                net->tape[part * net->tape_width + slot * WIDTH + i] = (float)tape[slot];
            loss += hidden[i] * net->d_output[part * WIDTH + i];
        }
    }
    return loss;
}

/* `values` and `slopes` are rows of `width`, which take the sequences in turn. */
static void check_slopes(const layer *net, float *values, const float *slopes, size_t rows,
                         size_t width) {
    for (size_t i = 0; i < rows * width; i++) {
        const float kept = values[i], above = kept + 1e-5f, below = kept - 1e-5f;
        values[i] = above;
        const double higher = loss_of(net, i / width % BATCH);
        values[i] = below;
        const double rise = higher - loss_of(net, i / width % BATCH);
        values[i] = kept;
        assert_true(fabs(slopes[i] - rise / (above - below)) < 1e-5);
    }
}

static void check_layer(const g8_kernels *kernels, g8_recurrence kind, size_t direction) {
    const size_t gates = g8_gates_width(kind, WIDTH), tape_width = g8_tape_width(kind, WIDTH);
    const layer net = {kind,
                       direction,
                       gates,
                       tape_width,
                       .weight = new_floats(gates * WIDTH, 0.3f),
                       .input_sums = new_floats(ROWS * gates, 1),
                       .hidden = new_floats(BATCH * WIDTH, 1),
                       .cell = new_floats(BATCH * WIDTH, 1),
                       .d_output = new_floats(ROWS * 2 * WIDTH, 1),
                       .output = new_floats(ROWS * 2 * WIDTH, 0),
                       .tape = new_floats(ROWS * 2 * tape_width, 0)};
    for (size_t sequence = 0; sequence < BATCH; sequence++)
        loss_of(&net, sequence);

    const g8_memory memory = g8_memory_from(NULL);
    g8_transposed *weight = g8_transpose_weight(&memory, kernels, net.weight, gates, WIDTH, NULL);
    assert_non_null(weight);
    const g8_backward pass = {.kind = kind,
                              .steps = STEPS,
                              .batch = BATCH,
                              .width = WIDTH,
                              .directions = 2,
                              .direction = direction,
                              .lengths = LENGTHS,
                              .tape = net.tape,
                              .output = net.output,
                              .d_output = net.d_output,
                              .initial_hidden = net.hidden,
                              .initial_cell = net.cell,
                              .d_hidden = new_floats(BATCH * WIDTH, 0),
                              .d_cell = new_floats(BATCH * WIDTH, 0),
                              .d_input_sums = new_floats(ROWS * gates, 9),
                              .hidden = {weight, NULL, -INFINITY, INFINITY,
                                         new_floats(ROWS * WIDTH, 9), new_floats(ROWS * gates, 9)}};
    assert_int_equal(g8_run_backward(&pass, NULL, &memory, NULL), G8_OK);
    const float *d_sums = kind == G8_RECURRENCE_GRU ? pass.d_input_sums : pass.hidden.d_sums;
    check_slopes(&net, net.input_sums, d_sums, ROWS, gates);
    check_slopes(&net, net.hidden, pass.d_hidden, BATCH, WIDTH);
    check_slopes(&net, net.cell, pass.d_cell, BATCH, WIDTH);

    float *owned[] = {net.weight,   net.input_sums,    net.hidden,         net.cell,
                      net.d_output, net.output,        net.tape,           pass.d_hidden,
                      pass.d_cell,  pass.d_input_sums, pass.hidden.inputs, pass.hidden.d_sums};
    for (size_t i = 0; i < G8_COUNT(owned); i++)
        free(owned[i]);
    g8_release(&memory, weight);
}

static void gradients_are_the_slopes_of_the_forward_pass(void **state) {
    (void)state;
    for (size_t set = 0; g8_available_kernels(set); set++)
        for (g8_recurrence kind = G8_RECURRENCE_GRU; kind < G8_RECURRENCES; kind++)
            for (size_t direction = 0; direction < 2; direction++)
                check_layer(g8_available_kernels(set), kind, direction);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_are_the_slopes_of_the_forward_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
