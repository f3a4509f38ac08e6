/* Turns a model into C sources for firmware: docs/guides/microcontrollers.md. */
#ifndef G8_FIRMWARE_EXPORT_H
#define G8_FIRMWARE_EXPORT_H

#include "runtime/model.h"

/* The first words of every exported file. */
#define G8_EXPORT_MARK "/* Written by gate8 "

/* A file of text. Those of the runtime go by the path that an #include gives. */
typedef struct g8_source {
    const char *path;
    const char *text;
} g8_source;

typedef struct g8_export_request {
    const g8_model *model;
    const char *name;
    const g8_tensor *inputs;  /* types and shapes, without data; a dtype of 0 leaves one out */
    const g8_source *runtime; /* the files to choose from, up to one whose path is NULL */
} g8_export_request;

typedef struct g8_export {
    g8_source *files;
    size_t file_count;
    const char **parts; /* what the code is made of: the paths of C files, and kernels' names */
    size_t part_count;
    size_t constant_bytes; /* weights, parameters and tables, with 32-bit pointers */
    size_t state_bytes;
    size_t arena_bytes;
    uint64_t multiply_adds;
} g8_export;

/* `arena` holds all that `result` points to. Writes no file. Any thread. */
g8_status g8_export_c(const g8_export_request *request, g8_arena *arena, g8_export *result,
                      g8_error *error);

#endif
