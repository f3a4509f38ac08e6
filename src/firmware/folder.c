#include "firmware/folder.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char g8_capital(char letter) {
    return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

bool g8_is_word_letter(char letter) {
    const char capital = g8_capital(letter);
    return (capital >= 'A' && capital <= 'Z') || (letter >= '0' && letter <= '9') || letter == '_';
}

/* Room at the end for `length` letters and a terminator; NULL after a failure. */
static char *extend(g8_folder *folder, size_t length) {
    const size_t needed = g8_add(g8_add(folder->size, length), 1);
    if (folder->status == G8_OK && needed > folder->text.capacity)
        folder->status = g8_buffer_grow(&folder->arena->memory, &folder->text, g8_mul(needed, 2),
                                        folder->size, folder->error);
    if (folder->status != G8_OK)
        return NULL;
    char *room = (char *)folder->text.data + folder->size;
    folder->size += length;
    room[length] = '\0';
    return room;
}

void g8_write_span(g8_folder *folder, const char *text, size_t length) {
    char *room = extend(folder, length);
    for (size_t i = 0; room && i < length; i++)
        room[i] = text[i];
}

/* A model's name is a C identifier, so it adds no conversion to the format. */
static const char *insert_name(g8_folder *folder, const char *format) {
    if (!strpbrk(format, "@$"))
        return format;
    const size_t start = folder->size;
    for (; *format; format++) {
        if (*format != '@' && *format != '$')
            g8_write_span(folder, format, 1);
        else
            for (const char *letter = folder->name; *letter; letter++)
                g8_write_span(folder, *format == '@' ? letter : &(char){g8_capital(*letter)}, 1);
    }
    folder->size = start;
    if (folder->status != G8_OK)
        return NULL;
    const char *named =
        g8_arena_text(folder->arena, (char *)folder->text.data + start, folder->error);
    folder->status = named ? G8_OK : G8_ERROR_MEMORY;
    return named;
}

void g8_print(g8_folder *folder, const char *format, ...) {
    format = insert_name(folder, format);
    if (!format)
        return;
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *room = extend(folder, length);
    va_start(arguments, format);
    if (room)
        (void)vsnprintf(room, length + 1, format, arguments);
    va_end(arguments);
}

void g8_print_escaped(g8_folder *folder, const char *name) {
    enum { MOST = 60 };
    size_t count = 0;
    for (; name[count] && count < MOST; count++) {
        if (g8_is_word_letter(name[count]) || strchr(" .:/-", name[count]))
            g8_write_span(folder, &name[count], 1);
        else
            g8_print(folder, "%%%02X", (unsigned)(unsigned char)name[count]);
    }
    if (name[count])
        g8_print(folder, "...");
}

void g8_print_words(g8_folder *folder, const void *data, size_t bytes, size_t padded) {
    enum { WORD = 4, LINE = 8 * WORD };
    for (size_t at = 0; at < padded; at += WORD) {
        uint32_t word = 0;
        if (at < bytes)
            memcpy(&word, (const char *)data + at, g8_min(bytes - at, WORD));
        char item[] = " 0x00000000,";
        for (size_t digit = 10; word; digit--, word >>= 4)
            item[digit] = "0123456789abcdef"[word & 15];
        g8_write_span(folder, "   ", at % LINE ? 0 : 3);
        g8_write_span(folder, item, sizeof item - 1);
        g8_write_span(folder, "\n", (at + WORD) % LINE == 0 || at + WORD >= padded);
    }
}

void g8_begin_file(g8_folder *folder) {
    folder->size = 0;
    g8_print(folder, G8_EXPORT_MARK G8_VERSION ". The next export replaces it: do not edit. */\n");
}

void g8_end_file(g8_folder *folder, const char *ending) {
    const size_t path_at = folder->size + 1;
    g8_write_span(folder, "", 1); /* ends the text, and the path follows */
    g8_print(folder, "@%s", ending);
    if (folder->status != G8_OK)
        return;
    const char *both =
        g8_arena_copy(folder->arena, folder->text.data, folder->size + 1, 1, folder->error);
    if (both)
        folder->result->files[folder->result->file_count++] = (g8_source){both + path_at, both};
    else
        folder->status = G8_ERROR_MEMORY;
}
