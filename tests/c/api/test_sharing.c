/* Models, sessions and pools across threads. Run it under ThreadSanitizer too. */
#include <pthread.h>
#include <stdlib.h>

#include "format/file.h"
#include "harness.h"
#include "ops/layers/layers.h"

enum { THREADS = 4, CALLS = 3, WIDE = 128, BATCH = 32, STEPS = 8 };

typedef struct worker {
    const g8_model *model; /* NULL: it loads its own */
    const g8_pool *pool;
    unsigned seed;
    uint64_t result;
} worker;

/* Runs each worker on a thread of its own, all at once. */
static void run_together(void *(*work)(void *), worker *workers) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(pthread_create(&threads[i], NULL, work, &workers[i]));
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(pthread_join(threads[i], NULL));
}

static void *stream_kept(void *argument) {
    worker *self = argument;
    g8_model *own = NULL;
    g8_session *session = NULL;
    self->result = 0;
    if (!self->model)
        g8_model_load(KEPT_FILE, NULL, &own, NULL);
    g8_session_create(self->model ? self->model : own, &session, NULL);
    for (unsigned call = 0; call < CALLS; call++) {
        frame given = make_frame(1 + self->seed, 2 + call, self->seed);
        self->result = step(session, &given);
        free_frame(&given);
    }
    g8_session_free(session);
    g8_model_free(own);
    return NULL;
}

static void sessions_share_a_model_while_others_load(void **unused) {
    (void)unused;
    allocation_counter counter = {0};
    g8_model *model = load_kept(&counter);
    worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        workers[i] = (worker){.model = i % 3 ? model : NULL, .seed = i};
    run_together(stream_kept, workers);
    for (unsigned i = 0; i < THREADS; i++) {
        worker alone = {.model = model, .seed = i};
        stream_kept(&alone);
        assert_true(alone.result);
        assert_int_equal(workers[i].result, alone.result);
    }
    g8_model_free(model);
    assert_int_equal(counter.live, 0);
}

static void add_product(g8_graph *graph, size_t channels, g8_id *slots) {
    const g8_tensor weight = {G8_INT8, 2, {channels, WIDE}, NULL};
    const g8_tensor scale = {G8_FLOAT32, 1, {channels}, NULL};
    assert_ok(g8_graph_add_constant(graph, "", &weight, &slots[G8_SLOT_WEIGHT], NULL));
    assert_ok(g8_graph_add_constant(graph, "", &scale, &slots[G8_SLOT_SCALE], NULL));
    for (size_t i = 0; i < channels * WIDE; i++)
        ((int8_t *)g8_constant(graph, slots[G8_SLOT_WEIGHT])->data)[i] =
            (int8_t)((int)(i * i % 251) - 125);
    for (size_t i = 0; i < channels; i++)
        ((float *)g8_constant(graph, slots[G8_SLOT_SCALE])->data)[i] = 1e-3f;
    slots[G8_SLOT_BIAS] = slots[G8_SLOT_QUANTIZER] = slots[G8_SLOT_BALANCE] = G8_NONE;
}

/* An LSTM and a Linear with enough work to be worth splitting, which the kept model lacks. */
static g8_model *load_wide(void) {
    const g8_memory memory = g8_memory_from(NULL);
    g8_graph *graph;
    assert_ok(g8_graph_create(&memory, &graph, NULL));
    g8_id values[3];
    for (size_t i = 0; i < G8_COUNT(values); i++)
        assert_ok(g8_graph_add_value(graph, "", &values[i], NULL));
    g8_id lstm[G8_RECURRENT_PRODUCTS + 2 * G8_SLOTS] = {values[0], G8_NONE, G8_NONE, G8_NONE};
    g8_id linear[G8_LAYER_PRODUCT + G8_SLOTS] = {values[1]};
    add_product(graph, (size_t)4 * WIDE, lstm + G8_RECURRENT_PRODUCTS);
    add_product(graph, (size_t)4 * WIDE, lstm + G8_RECURRENT_PRODUCTS + G8_SLOTS);
    add_product(graph, (size_t)4 * WIDE, linear + G8_LAYER_PRODUCT);
    const g8_node nodes[] = {
        {g8_find_op("LSTM"), "", lstm, G8_COUNT(lstm), &values[1], 1, {0}, G8_NONE, 0},
        {g8_find_op("Linear"), "", linear, G8_COUNT(linear), &values[2], 1, {0}, G8_NONE, 0}};
    for (size_t i = 0; i < G8_COUNT(nodes); i++)
        assert_ok(g8_graph_insert_node(graph, i, &nodes[i], NULL));
    g8_binding port = {.port = {.name = "x", .dtype = G8_FLOAT32, .rank = G8_ANY_RANK}};
    assert_ok(g8_graph_add_port(graph, G8_INPUT, &port, NULL));
    port.value = values[2];
    assert_ok(g8_graph_add_port(graph, G8_OUTPUT, &port, NULL));

    void *bytes = malloc(g8_write_graph(graph, NULL));
    g8_model *model;
    assert_ok(g8_model_load_memory(bytes, g8_write_graph(graph, bytes), NULL, &model, NULL));
    free(bytes);
    g8_graph_free(graph);
    return model;
}

static void *run_wide(void *argument) {
    worker *self = argument;
    frame given = make_frame(STEPS, BATCH * WIDE / WIDTH, 0);
    const g8_tensor x = {G8_FLOAT32, 3, {STEPS, BATCH, WIDE}, given.inputs[X].data};
    g8_session *session = NULL;
    g8_session_create(self->model, &session, NULL);
    g8_session_set_pool(session, self->pool);
    for (int call = 0; call < 2; call++) {
        g8_tensor y;
        self->result = g8_session_run(session, &x, 1, &y, 1, NULL) == G8_OK ? digest(&y, 1) : 0;
    }
    g8_session_free(session);
    free_frame(&given);
    return NULL;
}

static void run_backwards(void *context, size_t count, void (*work)(void *, size_t),
                          void *argument) {
    size_t *most = context;
    *most = g8_max(*most, count);
    while (count--)
        work(argument, count);
}

static void pools_change_no_bit(void **unused) {
    (void)unused;
    g8_model *model = load_wide();
    size_t most_workers = 0;
    g8_pool shared, lent = {3, run_backwards, &most_workers};
    assert_ok(g8_pool_create(3, &shared, NULL));
    worker workers[THREADS] = {
        {model, NULL, 0, 0}, {model, &lent, 0, 0}, {model, &shared, 0, 0}, {model, &shared, 0, 0}};
    run_together(run_wide, workers);
    assert_true(workers[0].result);
    for (size_t i = 1; i < THREADS; i++)
        assert_int_equal(workers[i].result, workers[0].result);
    assert_in_range(most_workers, 2, 3);
    g8_pool_free(&shared);
    g8_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sessions_share_a_model_while_others_load),
        cmocka_unit_test(pools_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
