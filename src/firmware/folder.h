/* Writing the text of an export's files. */
#ifndef G8_FIRMWARE_FOLDER_H
#define G8_FIRMWARE_FOLDER_H

#include "firmware/export.h"

/* The first failure stays in `status` and makes every later call do nothing, so a caller checks
 * once at the end. It must then free `text`. */
typedef struct g8_folder {
    const char *name; /* the model's */
    g8_export *result;
    g8_arena *arena;
    g8_buffer text; /* of the file at hand */
    size_t size;
    g8_status status;
    g8_error *error;
} g8_folder;

/* Starts a file with G8_EXPORT_MARK. */
void g8_begin_file(g8_folder *folder);
/* Adds the file to the result, as the model's name and then `ending`. */
void g8_end_file(g8_folder *folder, const char *ending);

void g8_write_span(g8_folder *folder, const char *text, size_t length);
/* As printf, but `@` in the format stands for the model's name, and `$` for that in capitals. */
void g8_print(g8_folder *folder, const char *format, ...) G8_PRINTF(2);
/* Any name, escaped so that it is harmless inside a comment. */
void g8_print_escaped(g8_folder *folder, const char *name);
/* The items of a uint32_t array that holds these bytes, and then zeros up to `padded` bytes. */
void g8_print_words(g8_folder *folder, const void *data, size_t bytes, size_t padded);

/* Upper case, whatever the locale. */
char g8_capital(char letter);
bool g8_is_word_letter(char letter);

#endif
