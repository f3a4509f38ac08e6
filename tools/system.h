/* What gate8-run needs from the operating system. Messages leave the path to the caller. */
#ifndef G8_TOOLS_SYSTEM_H
#define G8_TOOLS_SYSTEM_H

#include "base/status.h"

typedef struct span {
    void *data;
    size_t size;
} span;

/* As realloc. A failure leaves `*block` as it was; a success never makes it NULL. */
g8_status resize(void **block, size_t bytes, g8_error *error);

/* The caller frees `file->data`, after a failure too. */
g8_status read_file(const char *path, span *file, g8_error *error);

/* Creates or replaces the file in one step, with the parts one after another. */
g8_status write_file(const char *path, const span *parts, size_t count, g8_error *error);

/* Makes the folder and those above it, where they are missing. */
g8_status make_folders(const char *path, g8_error *error);

/* A clock that never goes back. */
double seconds_now(void);

#endif
