#include "arguments.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

const char USAGE[] =
    "usage: gate8-run MODEL.g8 [INPUT.npy ...] [options]\n"
    "\n"
    "Runs a gate8 model on .npy files, given in the order of its inputs or as NAME=INPUT.npy.\n"
    "With no inputs, lists what the model takes and returns.\n"
    "\n"
    "  -o, --output FOLDER  write one .npy for each output; otherwise print their first values\n"
    "  --stream             each input has one more axis in front, which counts calls; state\n"
    "                       carries from call to call, and the outputs are stacked likewise\n"
    "  --flush              end the signal after the last call, and also give each output's tail\n"
    "  --bench              time the calls\n"
    "  --threads N          use up to N threads (default 1); results do not change\n"
    "  --load-state FILE    start from a saved state\n"
    "  --save-state FILE    save the state after the last call\n"
    "  --version            print the version and the kernel set\n"
    "  -h, --help           print this\n";

typedef struct option {
    const char *name;
    bool *flag;
    const char **value;
} option;

/* Takes the option at `argv[*at]`, and its value from after "=" or from the next word. */
static g8_status take_option(const option *options, size_t count, char **argv, int *at,
                             g8_error *error) {
    const char *word = argv[*at];
    const size_t length = strcspn(word, "=");
    for (const option *known = options; known < options + count; known++) {
        if (strlen(known->name) != length || strncmp(word, known->name, length) != 0)
            continue;
        if (known->flag && word[length])
            return g8_fail(error, G8_ERROR_ARGUMENT, "%s takes no value", known->name);
        if (known->flag) {
            *known->flag = true;
            return G8_OK;
        }
        *known->value = word[length] ? word + length + 1 : argv[++*at];
        if (!*known->value || !**known->value)
            return g8_fail(error, G8_ERROR_ARGUMENT, "%s needs a value", known->name);
        return G8_OK;
    }
    return g8_fail(error, G8_ERROR_ARGUMENT, "there is no option %s", word);
}

static g8_status parse_threads(const char *text, size_t *threads, g8_error *error) {
    char *end;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > G8_MAX_THREADS)
        return g8_fail(error, G8_ERROR_ARGUMENT, "--threads takes a number from 1 to %d, not %s",
                       G8_MAX_THREADS, text);
    *threads = (size_t)count;
    return G8_OK;
}

g8_status parse_arguments(int argc, char **argv, arguments *given, g8_error *error) {
    *given = (arguments){0};
    const char *threads = "1";
    const option options[] = {
        {"-o", NULL, &given->folder},
        {"--output", NULL, &given->folder},
        {"--stream", &given->stream, NULL},
        {"--flush", &given->flush, NULL},
        {"--bench", &given->bench, NULL},
        {"--threads", NULL, &threads},
        {"--load-state", NULL, &given->load_state},
        {"--save-state", NULL, &given->save_state},
        {"--version", &given->version, NULL},
        {"-h", &given->help, NULL},
        {"--help", &given->help, NULL},
    };
    size_t paths = 0;
    bool only_paths = false;
    for (int at = 1; at < argc; at++) {
        if (only_paths || argv[at][0] != '-')
            argv[paths++] = argv[at];
        else if (!strcmp(argv[at], "--"))
            only_paths = true;
        else
            G8_TRY(take_option(options, G8_COUNT(options), argv, &at, error));
    }
    if (given->help || given->version)
        return G8_OK;
    if (!paths)
        return g8_fail(error, G8_ERROR_ARGUMENT, "name a model");
    given->model = argv[0];
    given->inputs = argv + 1;
    given->input_count = paths - 1;
    return parse_threads(threads, &given->threads, error);
}
