/* Turns a model into C sources for firmware: docs/microcontrollers.md. */
#ifndef G8_FORMAT_FIRMWARE_EXPORT_H
#define G8_FORMAT_FIRMWARE_EXPORT_H

#include "runtime/model.h"

/* A file of text. Those of the runtime go by the path that an #include gives. */
typedef struct g8_source {
    const char *path;
    const char *text;
} g8_source;

#endif
