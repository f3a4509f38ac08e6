#include <stdlib.h>

#include "harness.h"

static void nothing_smaller_allocates_after_reserve(void **unused) {
    (void)unused;
    enum { BATCH = 5, STEPS = 17 };
    allocation_counter counter = {0};
    g8_model *model = load_kept(&counter);
    g8_session *session = new_session(model);
    const g8_tensor largest[INPUTS] = {[X] = {G8_FLOAT32, 3, {BATCH, STEPS, WIDTH}, NULL},
                                       [TOKENS] = {G8_INT64, 2, {BATCH, STEPS}, NULL},
                                       [LENGTHS] = {G8_INT64, 1, {BATCH}, NULL}};
    assert_ok(g8_session_reserve(session, largest, INPUTS, NULL));
    const size_t reserved = counter.requests;
    for (size_t batch = 1; batch <= BATCH; batch++) {
        g8_session_reset(session);
        for (size_t steps = 1; steps <= STEPS; steps++) {
            frame given = make_frame(batch, steps, 0);
            given.inputs[LENGTHS].dtype = steps % 3 ? G8_INT64 : 0;
            assert_true(step(session, &given));
            assert_int_equal(counter.requests, reserved);
            free_frame(&given);
        }
    }
    g8_session_free(session);
    g8_model_free(model);
    assert_int_equal(counter.live, 0);
}

static void a_steady_stream_allocates_in_its_first_call_only(void **unused) {
    (void)unused;
    allocation_counter counter = {0};
    g8_model *model = load_kept(&counter);
    g8_session *session = new_session(model);
    frame given = make_frame(1, 1, 0);
    assert_true(step(session, &given));
    const size_t after_first = counter.requests;
    for (int call = 0; call < 20; call++) {
        static char saved[4096];
        size_t size;
        assert_true(step(session, &given));
        assert_ok(g8_session_save_state(session, saved, sizeof saved, &size, NULL));
        if (call == 10)
            g8_session_reset(session);
    }
    assert_int_equal(counter.requests, after_first);
    free_frame(&given);
    g8_session_free(session);
    g8_model_free(model);
}

static void shapes_that_come_back_are_not_planned_again(void **unused) {
    (void)unused;
    allocation_counter counter = {0};
    g8_model *model = load_kept(&counter);
    g8_session *session = new_session(model);
    uint64_t first_round[5];
    for (int round = 0; round < 3; round++) {
        const size_t before = counter.requests;
        for (size_t steps = 1; steps <= 5; steps++) {
            frame given = make_frame(1, steps, 0);
            g8_session_reset(session);
            const uint64_t outputs = step(session, &given);
            if (!round)
                first_round[steps - 1] = outputs;
            assert_true(outputs && outputs == first_round[steps - 1]);
            free_frame(&given);
        }
        assert_true(!round || counter.requests == before);
    }
    g8_session_free(session);
    g8_model_free(model);
}

static void each_allocation_of_a_load_may_fail(void **unused) {
    (void)unused;
    g8_status status = G8_ERROR_MEMORY;
    size_t refused = 0;
    while (status != G8_OK) {
        allocation_counter counter = {.refused = ++refused};
        const g8_options options = options_for(&counter);
        g8_model *model;
        g8_error error;
        status = g8_model_load(KEPT_FILE, &options, &model, &error);
        assert_int_equal(status, counter.requests < refused ? G8_OK : G8_ERROR_MEMORY);
        if (status != G8_OK) {
            assert_null(model);
            assert_says(&error, "out of memory");
        }
        g8_model_free(model);
        assert_int_equal(counter.live, 0);
    }
    assert_true(refused > 100);
}

/* A stream's life, as calls of which any may run out of memory. */
typedef struct life {
    const g8_model *model;
    g8_session *stream, *other, *batch;
    frame frames[3];
    g8_tensor outputs[2 * OUTPUTS];
    char saved[4096];
    size_t saved_size;
} life;

enum { CALLS = 10 };

static g8_status make_call(life *it, int call) {
    const frame twice[] = {it->frames[1], it->frames[1]};
    switch (call) {
    case 0:
        return g8_session_create(it->model, &it->stream, NULL);
    case 1:
        return g8_session_create(it->model, &it->other, NULL);
    case 2:
        return g8_session_create(it->model, &it->batch, NULL);
    case 3:
    case 4:
        return g8_session_run(it->stream, it->frames[call - 3].inputs, INPUTS, it->outputs, OUTPUTS,
                              NULL);
    case 5:
        return g8_session_save_state(it->stream, it->saved, sizeof it->saved, &it->saved_size,
                                     NULL);
    case 6:
        return g8_session_restore_state(it->other, it->saved, it->saved_size, NULL);
    case 7:
        return g8_session_reserve(it->stream, it->frames[2].inputs, INPUTS, NULL);
    default:
        return g8_run_streams(it->batch, (g8_session *[]){it->stream, it->other}, 2,
                              (const g8_tensor *)twice, it->outputs, NULL);
    }
}

/* Makes a failed call again. Had the failure moved a stream, the last outputs would differ. */
static uint64_t live(const g8_model *model) {
    life it = {.model = model,
               .frames = {make_frame(1, 1, 0), make_frame(1, 3, 1), make_frame(1, 6, 2)}};
    for (int call = 0; call < CALLS; call++) {
        const g8_status status = make_call(&it, call);
        if (status != G8_OK) {
            assert_int_equal(status, G8_ERROR_MEMORY);
            assert_ok(make_call(&it, call));
        }
    }
    const uint64_t last = digest(it.outputs, sizeof it.outputs / sizeof *it.outputs);
    for (size_t i = 0; i < 3; i++)
        free_frame(&it.frames[i]);
    g8_session_free(it.stream);
    g8_session_free(it.other);
    g8_session_free(it.batch);
    return last;
}

static void each_allocation_of_a_stream_may_fail_and_loses_nothing(void **unused) {
    (void)unused;
    allocation_counter counter = {0};
    g8_model *model = load_kept(&counter);
    const size_t of_model = counter.live;
    counter.requests = 0;
    const uint64_t expected = live(model);
    const size_t requests = counter.requests;
    assert_true(requests > 100);
    for (counter.refused = 1; counter.refused <= requests; counter.refused++) {
        counter.requests = 0;
        assert_int_equal(live(model), expected);
        assert_int_equal(counter.live, of_model);
    }
    g8_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_smaller_allocates_after_reserve),
        cmocka_unit_test(a_steady_stream_allocates_in_its_first_call_only),
        cmocka_unit_test(shapes_that_come_back_are_not_planned_again),
        cmocka_unit_test(each_allocation_of_a_load_may_fail),
        cmocka_unit_test(each_allocation_of_a_stream_may_fail_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
