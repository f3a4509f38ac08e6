#include <stdlib.h>
#include <string.h>

#include "harness.h"

static uint64_t first_step(const g8_model *model) {
    frame given = make_frame(2, 4, 0);
    g8_session *session = new_session(model);
    const uint64_t outputs = step(session, &given);
    assert_true(outputs);
    g8_session_free(session);
    free_frame(&given);
    return outputs;
}

static void assert_refused(const void *bytes, size_t size, const char *words) {
    g8_model *model = (g8_model *)&size;
    g8_error error;
    assert_int_equal(g8_model_load_memory(bytes, size, NULL, &model, &error), G8_ERROR_FORMAT);
    assert_null(model);
    assert_says(&error, words);
}

static void memory_may_be_unaligned_and_is_not_kept(void **unused) {
    (void)unused;
    size_t size;
    unsigned char *bytes = read_whole(KEPT_FILE, &size);
    memmove(bytes + 1, bytes, size);
    g8_model *from_path = load_kept(NULL), *from_memory;
    assert_ok(g8_model_load_memory(bytes + 1, size, NULL, &from_memory, NULL));
    free(memset(bytes, 0xFF, size));
    assert_int_equal(first_step(from_memory), first_step(from_path));
    g8_model_free(from_memory);
    g8_model_free(from_path);
}

static void ports_are_listed(void **unused) {
    (void)unused;
    g8_model *model = load_kept(NULL);
    assert_int_equal(g8_model_count(model, G8_INPUT), INPUTS);
    assert_int_equal(g8_model_count(model, G8_OUTPUT), OUTPUTS);
    assert_int_equal(g8_model_count(model, G8_STATE), STATES);
    const g8_port *x = g8_model_port(model, G8_INPUT, X);
    assert_string_equal(x->name, "x");
    assert_true(x->dtype == G8_FLOAT32 && x->rank == 3 && !x->optional);
    assert_true(x->shape[1] == G8_FREE && x->shape[2] == WIDTH);
    assert_string_equal(x->axis_names[1], "steps");
    assert_string_equal(x->axis_names[2], "");
    assert_true(g8_model_port(model, G8_INPUT, LENGTHS)->optional);
    assert_null(g8_model_port(model, G8_INPUT, INPUTS));
    g8_model_free(model);
}

static void each_kind_of_damage_has_its_own_message(void **unused) {
    (void)unused;
    size_t size;
    unsigned char *bytes = read_whole(KEPT_FILE, &size);
    for (size_t kept = 0; kept < size; kept += 1 + kept / 8) {
        void *cut = memcpy(malloc(kept + 1), bytes, kept);
        assert_refused(cut, kept, "truncated");
        free(cut);
    }
    for (size_t at = 24; at < size; at += 1 + at / 8) {
        bytes[at] ^= 16;
        assert_refused(bytes, size, "corrupt");
        bytes[at] ^= 16;
    }
    assert_refused(bytes, size + 1, "corrupt");
    bytes[8] = 200;
    assert_refused(bytes, size, "newer");
    assert_refused("some other kind of file", 23, "not a gate8 model");
    free(bytes);
}

static void a_path_that_cannot_be_read_is_named(void **unused) {
    (void)unused;
    g8_model *model;
    g8_error error;
    assert_int_equal(g8_model_load("no/such.g8", NULL, &model, &error), G8_ERROR_FILE);
    assert_says(&error, "no/such.g8");
    assert_int_equal(g8_model_load("tests", NULL, &model, &error), G8_ERROR_FILE);
    assert_int_equal(g8_model_load("LICENSE", NULL, &model, NULL), G8_ERROR_FORMAT);
    assert_null(model);
}

static void the_options_bind(void **unused) {
    (void)unused;
    g8_model *best = load_kept(NULL), *model;
    assert_ok(g8_model_load(KEPT_FILE, &(g8_options){.isa = "scalar"}, &model, NULL));
    assert_int_equal(first_step(model), first_step(best));
    g8_model_free(model);
    g8_model_free(best);

    g8_error error;
    assert_true(g8_model_load(KEPT_FILE, &(g8_options){.isa = "z80"}, &model, &error));
    assert_says(&error, "z80");
    assert_int_equal(g8_model_load(KEPT_FILE, &(g8_options){.memory_limit = 999}, &model, &error),
                     G8_ERROR_LIMIT);
    assert_says(&error, "memory limit of 999");
    g8_options half = options_for(NULL);
    half.allocator.release = NULL;
    assert_int_equal(g8_model_load(KEPT_FILE, &half, &model, &error), G8_ERROR_ARGUMENT);
}

static void null_is_an_error_or_ignored(void **unused) {
    (void)unused;
    g8_model *model;
    g8_session *session;
    g8_tensor tensor;
    size_t size;
    const g8_status statuses[] = {
        g8_model_load(NULL, NULL, &model, NULL),
        g8_model_load(KEPT_FILE, NULL, NULL, NULL),
        g8_model_load_memory(NULL, 9, NULL, &model, NULL),
        g8_session_create(NULL, &session, NULL),
        g8_session_reserve(NULL, NULL, 0, NULL),
        g8_session_shapes(NULL, NULL, 0, NULL, 0, NULL),
        g8_session_run(NULL, NULL, 0, NULL, 0, NULL),
        g8_session_run_into(NULL, NULL, 0, NULL, 0, NULL),
        g8_run_streams(NULL, NULL, 0, NULL, NULL, NULL),
        g8_session_get_state(NULL, 0, &tensor, NULL),
        g8_session_set_state(NULL, NULL, 0, NULL),
        g8_session_save_state(NULL, NULL, 0, &size, NULL),
        g8_session_restore_state(NULL, "", 0, NULL),
        g8_pool_create(2, NULL, NULL),
        g8_isa(NULL, NULL, NULL),
    };
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        assert_int_equal(statuses[i], G8_ERROR_ARGUMENT);
    assert_int_equal(g8_model_count(NULL, G8_INPUT), 0);
    g8_session_reset(NULL);
    g8_session_set_pool(NULL, NULL);
    g8_session_free(NULL);
    g8_model_free(NULL);
    g8_pool_free(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_may_be_unaligned_and_is_not_kept),
        cmocka_unit_test(ports_are_listed),
        cmocka_unit_test(each_kind_of_damage_has_its_own_message),
        cmocka_unit_test(a_path_that_cannot_be_read_is_named),
        cmocka_unit_test(the_options_bind),
        cmocka_unit_test(null_is_an_error_or_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
