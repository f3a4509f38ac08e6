/* The command line of gate8-run. */
#ifndef G8_TOOLS_ARGUMENTS_H
#define G8_TOOLS_ARGUMENTS_H

#include "base/status.h"

typedef struct arguments {
    const char *model;
    char **inputs; /* each a path, or NAME=path */
    size_t input_count;
    const char *folder;
    const char *load_state;
    const char *save_state;
    size_t threads;
    bool stream;
    bool flush;
    bool bench;
    bool help;
    bool version;
} arguments;

extern const char USAGE[];

/* Moves the paths to the front of `argv`, which `given` then points into. */
g8_status parse_arguments(int argc, char **argv, arguments *given, g8_error *error);

#endif
