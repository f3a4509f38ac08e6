/* Passing failures up to the caller. */
#ifndef G8_BASE_STATUS_H
#define G8_BASE_STATUS_H

#include "gate8.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define G8_PRINTF(format_at) __attribute__((format(gnu_printf, format_at, (format_at) + 1)))
#else
#define G8_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#endif

/* Returns from the calling function if `expression` fails. */
#define G8_TRY(expression)                                                                         \
    do {                                                                                           \
        const g8_status g8_tried = (expression);                                                   \
        if (g8_tried != G8_OK)                                                                     \
            return g8_tried;                                                                       \
    } while (0)

/* Writes the message, if `error` is not NULL. */
void g8_error_set(g8_error *error, const char *format, ...) G8_PRINTF(2);

/* Writes the message and yields `status`. A macro, so that static analysis sees which. */
#define g8_fail(error, status, ...) (g8_error_set(error, __VA_ARGS__), (g8_status)(status))

/* Puts "<place>: " in front of the message that `error` holds. */
void g8_error_locate(g8_error *error, const char *format, ...) G8_PRINTF(2);

#endif
