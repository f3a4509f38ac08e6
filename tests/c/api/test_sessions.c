#include <stdlib.h>
#include <string.h>

#include "harness.h"

/* `reference` gets the same good calls as `session` and nothing else, so it shows what is right. */
static g8_model *model;
static g8_session *session, *reference;
static frame given;
static g8_tensor outputs[2 * OUTPUTS];
static g8_error error;

static int set_up(void **unused) {
    (void)unused;
    model = load_kept(NULL);
    session = new_session(model);
    reference = new_session(model);
    given = make_frame(2, 4, 0);
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    free_frame(&given);
    g8_session_free(reference);
    g8_session_free(session);
    g8_model_free(model);
    return 0;
}

static uint64_t step_both(void) {
    const uint64_t expected = step(reference, &given);
    assert_true(expected);
    assert_int_equal(step(session, &given), expected);
    return expected;
}

static unsigned char *save(g8_session *saved, size_t *size) {
    assert_ok(g8_session_save_state(saved, NULL, 0, size, &error));
    unsigned char *bytes = malloc(*size + 1);
    assert_int_equal(g8_session_save_state(saved, bytes, *size - 1, size, &error),
                     G8_ERROR_ARGUMENT);
    assert_ok(g8_session_save_state(saved, bytes, *size, size, &error));
    return bytes;
}

static void state_carries_on_until_reset(void **unused) {
    (void)unused;
    const uint64_t first = step_both();
    assert_int_not_equal(step_both(), first);
    g8_session_reset(session);
    assert_int_equal(step(session, &given), first);
}

static void assert_run_fails(const g8_tensor *inputs, g8_status status, const char *words) {
    const uint64_t before = state_digest(session);
    assert_int_equal(g8_session_run(session, inputs, INPUTS, outputs, OUTPUTS, &error), status);
    assert_says(&error, words);
    assert_int_equal(state_digest(session), before);
    step_both();
}

static void a_failed_call_leaves_the_state_as_it_was(void **unused) {
    (void)unused;
    frame bad = make_frame(2, 4, 1), wider = make_frame(3, 4, 1);
    ((int64_t *)bad.inputs[TOKENS].data)[7] = VOCABULARY;
    assert_run_fails(bad.inputs, G8_ERROR_INPUT, "embedding"); /* at the start */
    assert_run_fails(bad.inputs, G8_ERROR_INPUT, "embedding"); /* and under way */
    ((int64_t *)bad.inputs[LENGTHS].data)[0] = 5;
    assert_run_fails(bad.inputs, G8_ERROR_INPUT, "length");
    assert_run_fails(wider.inputs, G8_ERROR_INPUT, "batch");

    frame changed = given;
    changed.inputs[X].shape[2] = WIDTH - 1;
    assert_run_fails(changed.inputs, G8_ERROR_INPUT, "'x'");
    changed = given;
    changed.inputs[X].dtype = G8_INT32;
    assert_run_fails(changed.inputs, G8_ERROR_INPUT, "float32");
    changed = given;
    changed.inputs[X].data = NULL;
    assert_run_fails(changed.inputs, G8_ERROR_ARGUMENT, "NULL");
    changed = given;
    changed.inputs[X].rank = 99;
    assert_run_fails(changed.inputs, G8_ERROR_LIMIT, "rank");
    free_frame(&bad);
    free_frame(&wider);
}

static void a_failed_step_of_many_streams_moves_none(void **unused) {
    (void)unused;
    step_both();
    g8_session *batch = new_session(model), *streams[] = {session, new_session(model)};
    frame frames[] = {given, make_frame(2, 4, 1)};
    int64_t *token = frames[1].inputs[TOKENS].data;
    *token = -1;
    const g8_tensor *inputs = (const g8_tensor *)frames;
    assert_int_equal(g8_run_streams(batch, streams, 2, inputs, outputs, &error), G8_ERROR_INPUT);
    *token = 0;
    assert_ok(g8_run_streams(batch, streams, 2, inputs, outputs, &error));
    assert_int_equal(digest(outputs, OUTPUTS), step(reference, &given));
    g8_session_reset(reference);
    assert_int_equal(digest(outputs + OUTPUTS, OUTPUTS), step(reference, &frames[1]));
    free_frame(&frames[1]);
    g8_session_free(streams[1]);
    g8_session_free(batch);
}

static void own_buffers_get_the_same_bits(void **unused) {
    (void)unused;
    assert_ok(g8_session_shapes(session, given.inputs, INPUTS, outputs, OUTPUTS, &error));
    for (size_t i = 0; i < OUTPUTS; i++)
        outputs[i].data = malloc(bytes_of(&outputs[i]));
    for (int call = 0; call < 3; call++) {
        assert_ok(g8_session_run_into(session, given.inputs, INPUTS, outputs, OUTPUTS, &error));
        assert_int_equal(digest(outputs, OUTPUTS), step(reference, &given));
    }
    outputs[0].shape[0]--;
    assert_int_equal(g8_session_run_into(session, given.inputs, INPUTS, outputs, OUTPUTS, &error),
                     G8_ERROR_ARGUMENT);
    for (size_t i = 0; i < OUTPUTS; i++)
        free(outputs[i].data);
}

static void an_output_may_be_the_next_input(void **unused) {
    (void)unused;
    assert_ok(g8_session_run(session, given.inputs, INPUTS, outputs, OUTPUTS, &error));
    assert_true(step(reference, &given));
    frame fed = given;
    for (int call = 0; call < 3; call++) {
        fed.inputs[X] = outputs[OUTPUTS - 1]; /* it has the shape of x */
        const uint64_t expected = step(reference, &fed);
        assert_ok(g8_session_run(session, fed.inputs, INPUTS, outputs, OUTPUTS, &error));
        assert_int_equal(digest(outputs, OUTPUTS), expected);
    }
}

static void saved_state_continues_in_another_model_of_the_file(void **unused) {
    (void)unused;
    g8_model *scalar;
    assert_ok(g8_model_load(KEPT_FILE, &(g8_options){.isa = "scalar"}, &scalar, &error));
    g8_session *elsewhere = new_session(scalar);
    step_both();
    size_t size;
    unsigned char *bytes = save(session, &size);
    memmove(bytes + 1, bytes, size);
    assert_ok(g8_session_restore_state(elsewhere, bytes + 1, size, &error));
    free(bytes);
    assert_int_equal(step(elsewhere, &given), step_both());
    g8_session_free(elsewhere);
    g8_model_free(scalar);
}

static void state_saved_at_the_start_leaves_the_batch_open(void **unused) {
    (void)unused;
    size_t size;
    unsigned char *bytes = save(reference, &size);
    frame wider = make_frame(3, 4, 1);
    assert_true(step(session, &wider));
    assert_ok(g8_session_restore_state(session, bytes, size, &error));
    step_both();
    free_frame(&wider);
    free(bytes);
}

static void damaged_state_is_refused_and_changes_nothing(void **unused) {
    (void)unused;
    step_both();
    size_t size;
    unsigned char *bytes = save(session, &size);
    step_both();
    for (size_t at = 0; at < size; at += 1 + at / 16) {
        assert_int_equal(g8_session_restore_state(session, bytes, at, &error), G8_ERROR_FORMAT);
        bytes[at] ^= 4;
        assert_int_equal(g8_session_restore_state(session, bytes, size, &error), G8_ERROR_FORMAT);
        bytes[at] ^= 4;
    }
    free(bytes);
    bytes = read_whole(KEPT_FILE, &size);
    assert_int_equal(g8_session_restore_state(session, bytes, size, &error), G8_ERROR_FORMAT);
    assert_says(&error, "looks like a model");
    free(bytes);
    step_both();
}

static void state_is_set_whole_or_not_at_all(void **unused) {
    (void)unused;
    g8_tensor states[STATES];
    assert_true(step(reference, &given));
    for (size_t i = 0; i < STATES; i++)
        assert_ok(g8_session_get_state(reference, i, &states[i], &error));
    const uint64_t before = state_digest(session);
    states[STATES - 1].shape[1]--;
    assert_int_equal(g8_session_set_state(session, states, STATES, &error), G8_ERROR_INPUT);
    assert_int_equal(state_digest(session), before);
    states[STATES - 1].shape[1]++;
    assert_ok(g8_session_set_state(session, states, STATES, &error));
    step_both();
}

typedef struct node_tally {
    size_t before, computing, outputs;
    uint64_t multiply_adds;
} node_tally;

static void count_before(void *context, const g8_node_event *event) {
    assert_true(event->computes);
    ((node_tally *)context)->before++;
}

static void count_after(void *context, const g8_node_event *event) {
    node_tally *tally = context;
    tally->computing += event->computes;
    tally->multiply_adds += event->integer_multiply_adds;
    g8_tensor output;
    assert_null(g8_node_value(event, G8_OUTPUT, event->output_count, &output));
    if (event->computes && g8_node_value(event, G8_OUTPUT, 0, &output) && bytes_of(&output))
        tally->outputs += digest(&output, 1) != 0;
}

static void a_hook_sees_each_node_and_changes_no_result(void **unused) {
    (void)unused;
    node_tally tally = {0};
    g8_session_set_hook(session, &(g8_node_hook){count_before, count_after, &tally});
    step_both();
    const node_tally seen = tally;
    assert_true(seen.before > 10 && seen.outputs > 10 && seen.multiply_adds > 0);
    assert_int_equal(seen.computing, seen.before);
    g8_session_set_hook(session, NULL);
    step_both();
    assert_int_equal(tally.before, seen.before);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(state_carries_on_until_reset),
        TEST(a_failed_call_leaves_the_state_as_it_was),
        TEST(a_failed_step_of_many_streams_moves_none),
        TEST(own_buffers_get_the_same_bits),
        TEST(an_output_may_be_the_next_input),
        TEST(saved_state_continues_in_another_model_of_the_file),
        TEST(state_saved_at_the_start_leaves_the_batch_open),
        TEST(damaged_state_is_refused_and_changes_nothing),
        TEST(state_is_set_whole_or_not_at_all),
        TEST(a_hook_sees_each_node_and_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
