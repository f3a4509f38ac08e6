#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

void g8_error_set(g8_error *error, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

void g8_error_locate(g8_error *error, const char *format, ...) {
    if (!error)
        return;
    const g8_error cause = *error;
    char place[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    g8_error_set(error, "%s: %s", place, cause.message);
}

const char *g8_version(void) {
    return G8_VERSION;
}
