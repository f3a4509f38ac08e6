/* The observer and the quantizer, at awkward sizes and with every allocation made to fail. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format/file.h"
#include "kernels/dispatch.h"
#include "quantize/quantize.h"
#include "runtime/model.h"
#include "support/counting_allocator.h"

enum { ROWS = 150, MOST_DEPTH = 530, MOST_CHANNELS = 35 };

typedef struct layer {
    size_t channels, depth;
    float weight[MOST_CHANNELS * MOST_DEPTH];
    float rows[ROWS * MOST_DEPTH];
} layer;

static float uniform(void) {
    static uint32_t state = 1;
    state = state * 1664525U + 1013904223U;
    return (float)(state >> 8) * 0x1p-23f - 1;
}

/* Inputs differ widely in size, so that balancing has work to do. */
static const layer *make_layer(size_t channels, size_t depth) {
    static layer made;
    made.channels = channels;
    made.depth = depth;
    for (size_t index = 0; index < channels * depth; index++)
        made.weight[index] = uniform() / (index % depth % 7 ? 1.0f : 50.0f);
    for (size_t index = 0; index < ROWS * depth; index++)
        made.rows[index] = uniform() * (index % depth % 7 ? 1.0f : 50.0f);
    return &made;
}

static g8_graph *linear_graph(const layer *made, const g8_memory *memory) {
    g8_graph *graph;
    g8_id inputs[2], output;
    const g8_tensor weight = {G8_FLOAT32, 2, {made->channels, made->depth}, (void *)made->weight};
    assert_int_equal(g8_graph_create(memory, &graph, NULL), G8_OK);
    assert_int_equal(g8_graph_add_value(graph, "x", &inputs[0], NULL), G8_OK);
    assert_int_equal(g8_graph_add_constant(graph, "w", &weight, &inputs[1], NULL), G8_OK);
    assert_int_equal(g8_graph_add_value(graph, "y", &output, NULL), G8_OK);
    const g8_node node = {.op = g8_find_op("Linear"),
                          .name = "fc",
                          .inputs = inputs,
                          .input_count = 2,
                          .outputs = &output,
                          .output_count = 1,
                          .guard = G8_NONE};
    assert_int_equal(g8_graph_insert_node(graph, 0, &node, NULL), G8_OK);
    for (g8_port_kind kind = G8_INPUT; kind <= G8_OUTPUT; kind++) {
        const g8_binding port = {
            .port = {.name = kind == G8_INPUT ? "x" : "y",
                     .dtype = G8_FLOAT32,
                     .rank = G8_ANY_RANK},
            .value = kind == G8_INPUT ? inputs[0] : output,
            .next = G8_NONE,
            .initial = G8_NONE,
        };
        assert_int_equal(g8_graph_add_port(graph, kind, &port, NULL), G8_OK);
    }
    return graph;
}

static g8_status calibrate(const g8_graph *graph, const layer *made, uint32_t bits,
                           g8_graph **quantized, g8_error *error) {
    g8_observer *observer;
    *quantized = NULL;
    G8_TRY(g8_observer_create(graph, (g8_observer_options){.samples = true}, &observer, error));
    for (size_t index = 0; index < ROWS; index++) {
        const float *row = made->rows + index * made->depth;
        g8_observer_record(observer, 0,
                           &(g8_observed_rows){.rows = &row, .count = 1, .depth = made->depth});
    }
    g8_request request = {.weights = bits, .activations = 8, .is_static = true};
    g8_quantization job = {.graph = graph, .kernels = &g8_scalar_kernels, .requests = &request};
    const g8_span last_tenth = {0.9f, 1};
    float noise = 0;
    g8_status status =
        g8_tuner_create(observer, ~0U, (g8_hold_back){&last_tenth, 1, false}, &job.tuner, error);
    if (status == G8_OK)
        status = g8_estimate_quantization(&job, &noise, error);
    if (status == G8_OK) {
        assert_true(noise > 0 && noise < 0.1f);
        status = g8_quantize(&job, quantized, error);
    }
    g8_tuner_free(job.tuner);
    g8_observer_free(observer);
    return status;
}

/* Takes the graph over. */
static double snr_db(g8_graph *graph, const layer *made) {
    g8_model *model;
    g8_session *session;
    const g8_tensor input = {G8_FLOAT32, 2, {ROWS, made->depth}, (void *)made->rows};
    g8_tensor output;
    assert_int_equal(g8_model_create(graph, &g8_scalar_kernels, &model, NULL), G8_OK);
    assert_int_equal(g8_session_create(model, &session, NULL), G8_OK);
    assert_int_equal(g8_session_run(session, &input, 1, &output, 1, NULL), G8_OK);
    double signal = 0, noise = 0;
    for (size_t index = 0; index < ROWS * made->channels; index++) {
        double sum = 0;
        for (size_t term = 0; term < made->depth; term++)
            sum += (double)made->rows[index / made->channels * made->depth + term] *
                   made->weight[index % made->channels * made->depth + term];
        signal += sum * sum;
        noise += pow(sum - ((const float *)output.data)[index], 2);
    }
    g8_session_free(session);
    g8_model_free(model);
    return 10 * log10(signal / noise);
}

static void calibrated_layers_of_any_size_stay_close_to_float(void **state) {
    (void)state;
    const size_t sizes[][2] = {{1, 8}, {5, 31}, {32, 32}, {33, 65}, {MOST_CHANNELS, MOST_DEPTH}};
    const struct {
        uint32_t bits;
        double least_db;
    } precisions[] = {{4, 15}, {8, 35}, {16, 40}};
    const g8_memory memory = g8_memory_from(NULL);
    for (size_t size = 0; size < G8_COUNT(sizes); size++) {
        const layer *made = make_layer(sizes[size][0], sizes[size][1]);
        g8_graph *graph = linear_graph(made, &memory), *quantized;
        for (size_t index = 0; index < G8_COUNT(precisions); index++) {
            assert_int_equal(calibrate(graph, made, precisions[index].bits, &quantized, NULL),
                             G8_OK);
            assert_true(snr_db(quantized, made) > precisions[index].least_db);
        }
        g8_graph_free(graph);
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    allocation_counter counter = {0};
    const g8_options options = options_for(&counter);
    const g8_memory memory = g8_memory_from(&options);
    const layer *made = make_layer(MOST_CHANNELS, 100);
    g8_graph *graph = linear_graph(made, &memory), *quantized = NULL;
    const size_t live = counter.live;
    size_t failures = 0;
    for (bool refused = true; refused; failures += refused) {
        g8_error error = {""};
        counter.requests = 0;
        counter.refused = failures + 1;
        const g8_status status = calibrate(graph, made, 8, &quantized, &error);
        refused = counter.requests >= counter.refused;
        assert_int_equal(status, refused ? G8_ERROR_MEMORY : G8_OK);
        assert_true(refused == (error.message[0] != 0) && refused == (quantized == NULL));
        g8_graph_free(quantized);
        assert_int_equal(counter.live, live);
    }
    assert_true(failures > 8);
    g8_graph_free(graph);
}

static void long_names_and_reasons_stay_whole_in_the_file(void **state) {
    (void)state;
    enum { LETTERS = 300 };
    char text[2 + 2 * LETTERS] = "w"; /* so that a cut at any even length splits a character */
    for (size_t index = 0; index < LETTERS; index++)
        memcpy(text + 1 + 2 * index, "\xc3\xa9", 3);
    const g8_memory memory = g8_memory_from(NULL);
    g8_graph *graph = linear_graph(make_layer(8, 16), &memory), *quantized, *loaded;
    graph->values[graph->nodes[0].inputs[1]].name = text;
    g8_request request = {.weights = 8, .activations = 8, .reason = text};
    const g8_quantization job = {
        .graph = graph, .kernels = &g8_scalar_kernels, .requests = &request};
    assert_int_equal(g8_quantize(&job, &quantized, NULL), G8_OK);

    char file[4096], scale_name[sizeof text + sizeof ".scale"];
    assert_true(g8_write_graph(quantized, NULL) <= sizeof file);
    assert_int_equal(g8_read_graph(file, g8_write_graph(quantized, file), &memory, &loaded, NULL),
                     G8_OK);
    const g8_node *node = &loaded->nodes[0];
    snprintf(scale_name, sizeof scale_name, "%s.scale", text);
    assert_string_equal(loaded->values[node->inputs[1 + G8_SLOT_SCALE]].name, scale_name);
    assert_string_equal(g8_text_attribute(node->attributes, "reason", ""), text);
    g8_graph_free(loaded);
    g8_graph_free(quantized);
    g8_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calibrated_layers_of_any_size_stay_close_to_float),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(long_names_and_reasons_stay_whole_in_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
