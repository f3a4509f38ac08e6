/* The C export under an allocator that gives garbage and can refuse. What the exported code does is
 * tested from Python, which has the runtime's real sources. */
#include "firmware/folder.h"
#include "kernels/dispatch.h"
#include "support/counting_allocator.h"
#include "support/graph_builder.h"

#include <string.h>

static allocation_counter counter;

static g8_memory counted_memory(void) {
    const g8_options options = options_for(&counter);
    return g8_memory_from(&options);
}

/* Two Linear layers with 4-bit weights. */
static g8_model *new_model(void) {
    const g8_memory memory = counted_memory();
    assert_int_equal(g8_graph_create(&memory, &built_graph, NULL), G8_OK);
    const g8_id weight = add_constant((g8_tensor){G8_INT4, 2, {64, 4}, NULL});
    const g8_id scale = add_constant((g8_tensor){G8_FLOAT32, 1, {64}, NULL});
    finish_graph(NODE("Linear", NODE("Linear", add_input(2), weight, scale),
                      add_constant((g8_tensor){G8_INT4, 2, {64, 64}, NULL}), scale));
    g8_model *model;
    assert_int_equal(g8_model_create(built_graph, &g8_scalar_kernels, &model, NULL), G8_OK);
    return model;
}

/* `text` stands in for the layer's run half, and must come out unchanged as the last file. */
static g8_status export_with(const g8_model *model, const char *text, g8_error *error) {
    const g8_source runtime[] = {{"kernels/cortex_m/set.h", ""},
                                 {"firmware/program_run.h", ""},
                                 {text ? "ops/layers/linear_run.c" : NULL, text},
                                 {NULL, NULL}};
    const g8_export_request request = {model, "net", &(g8_tensor){G8_FLOAT32, 3, {2, 6, 4}, NULL},
                                       runtime};
    g8_arena arena = {.memory = counted_memory()};
    g8_export result;
    const g8_status status = g8_export_c(&request, &arena, &result, error);
    if (status == G8_OK) {
        const g8_source *last = &result.files[result.file_count - 1];
        assert_string_equal(last->path, "net_g8_ops_layers_linear_run.c");
        assert_string_equal(last->text + strcspn(last->text, "\n") + 1, text);
    }
    g8_arena_free(&arena);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    g8_model *model = new_model();
    const size_t before = counter.live;
    g8_status status = G8_ERROR_MEMORY;
    size_t attempt = 0;
    for (; status == G8_ERROR_MEMORY; attempt++) {
        g8_error error = {""};
        counter.refused = counter.requests + attempt + 1;
        status = export_with(model, "int x;", &error);
        assert_int_equal(counter.live, before);
        assert_int_equal(status == G8_OK, counter.requests < counter.refused);
        assert_true(status == G8_OK || strstr(error.message, "out of memory"));
    }
    counter.refused = 0;
    assert_int_equal(status, G8_OK);
    assert_true(attempt > 10);
    g8_model_free(model);
}

static void a_file_of_any_length_ends_where_it_should(void **state) {
    (void)state;
    enum { LONGEST = 600 }; /* past a few growths of the buffer */
    char text[LONGEST + 1] = "";
    for (size_t length = 0; length < LONGEST; text[length++] = 'x') {
        g8_source file;
        g8_export result = {.files = &file};
        g8_arena arena = {.memory = counted_memory()};
        g8_folder folder = {.name = "net", .result = &result, .arena = &arena};
        g8_begin_file(&folder);
        for (size_t i = 0; i < length; i++)
            g8_write_span(&folder, "x", 1);
        g8_end_file(&folder, ".c");
        assert_string_equal(file.path, "net.c");
        assert_string_equal(file.text + strcspn(file.text, "\n") + 1, text);
        g8_buffer_free(&arena.memory, &folder.text);
        g8_arena_free(&arena);
    }
}

static void a_source_that_was_not_embedded_is_named(void **state) {
    (void)state;
    g8_model *model = new_model();
    g8_error error;
    assert_int_equal(export_with(model, NULL, &error), G8_ERROR_UNSUPPORTED);
    assert_non_null(strstr(error.message, "ops/layers/linear_run.h"));
    g8_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_file_of_any_length_ends_where_it_should),
        cmocka_unit_test(a_source_that_was_not_embedded_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
