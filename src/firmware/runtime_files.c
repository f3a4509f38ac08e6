/* An export's copy of the runtime. A file is changed in two ways only: its #include lines name the
 * flat folder's files, and the model's name goes before each `g8_`, so that two exports share no
 * file name and no symbol. */
#include <string.h>

#include "firmware/writers.h"

#define INCLUDE "#include \""

typedef struct copier {
    g8_folder *folder;
    const g8_source *runtime;
    const g8_source **chosen; /* in the order in which they were first needed */
    size_t count;
} copier;

static void choose(copier *c, const g8_source *source) {
    for (size_t i = 0; i < c->count; i++)
        if (c->chosen[i] == source)
            return;
    c->chosen[c->count++] = source;
}

/* Takes the header whose path, less ".h", is the `length` letters of `stem`, and its C file if it
 * has one. */
static g8_status need(copier *c, const char *stem, size_t length) {
    bool found = false;
    for (const g8_source *source = c->runtime; source->path; source++)
        if (strlen(source->path) == length + 2 && !strncmp(source->path, stem, length) &&
            source->path[length] == '.') {
            choose(c, source);
            found = true;
        }
    if (!found)
        return g8_fail(c->folder->error, G8_ERROR_UNSUPPORTED,
                       "%.*s.h is not among the sources that cmake/firmware.cmake embeds",
                       (int)length, stem);
    return G8_OK;
}

static void flatten(const char *path, size_t length, char *flat, size_t room) {
    length = g8_min(length, room - 1);
    for (size_t i = 0; i < length; i++)
        flat[i] = (char)(path[i] == '/' ? '_' : path[i]);
    flat[length] = '\0';
}

static g8_status copy_text(copier *c, const char *text) {
    g8_folder *folder = c->folder;
    for (const char *at = text; *at;) {
        if (!strncmp(at, INCLUDE, strlen(INCLUDE))) {
            at += strlen(INCLUDE);
            const size_t length = strcspn(at, "\"");
            G8_TRY(need(c, at, length - 2));
            char flat[128];
            flatten(at, length, flat, sizeof flat);
            g8_print(folder, INCLUDE "%s_g8_%s", folder->name, flat);
            at += length;
            continue;
        }
        if (!strncmp(at, "g8_", 3) && (at == text || !g8_is_word_letter(at[-1])))
            g8_print(folder, "%s_", folder->name);
        g8_write_span(folder, at++, 1);
    }
    return G8_OK;
}

static void add_part(g8_export *result, const char *part) {
    for (size_t i = 0; i < result->part_count; i++)
        if (!strcmp(result->parts[i], part))
            return;
    result->parts[result->part_count++] = part;
}

static void write_table(g8_folder *folder, const g8_kernel_usage *usage) {
    g8_print(folder, "\nconst @_g8_kernels @_g8_used_kernels = {\n"
                     "    .panel = G8_PANEL,\n"
                     "    .row_unit = G8_ROW_UNIT,\n");
    for (size_t entry = 0; entry < G8_ENTRY_COUNT; entry++)
        if (usage->called[entry]) {
            g8_print(folder, "    .%s = %s,\n", g8_entry_member(entry), g8_entry_body(entry));
            add_part(folder->result, g8_entry_body(entry));
        }
    g8_print(folder, "};\n");
}

g8_status g8_write_runtime(g8_folder *folder, const g8_source *runtime, const g8_lowered *lowered) {
    size_t available = 0;
    while (runtime[available].path)
        available++;
    copier c = {folder, runtime,
                g8_arena_take(folder->arena, available, sizeof *c.chosen, folder->error), 0};
    if (!c.chosen)
        return G8_ERROR_MEMORY;

    g8_begin_file(folder);
    g8_print(folder, "/* The kernels that the model calls. The compiler drops all others. */\n");
    G8_TRY(copy_text(&c, INCLUDE "kernels/cortex_m/set.h\"\n"));
    write_table(folder, &lowered->usage);
    g8_end_file(folder, "_g8_tables.c");

    static const char PROGRAM[] = "firmware/program_run";
    G8_TRY(need(&c, PROGRAM, strlen(PROGRAM)));
    for (size_t i = 0; i < lowered->step_count; i++)
        G8_TRY(
            need(&c, lowered->steps[i].runner->source, strlen(lowered->steps[i].runner->source)));
    for (size_t i = 0; i < c.count; i++) { /* the list grows meanwhile */
        const char *path = c.chosen[i]->path;
        char ending[128] = "_g8_";
        flatten(path, strlen(path), ending + 4, sizeof ending - 4);
        g8_begin_file(folder);
        G8_TRY(copy_text(&c, c.chosen[i]->text));
        g8_end_file(folder, ending);
        if (path[strlen(path) - 1] == 'c')
            add_part(folder->result, path);
    }
    return G8_OK;
}
