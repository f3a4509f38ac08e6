#include "system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"

#ifdef _WIN32
#include <windows.h>

static int make_folder(const char *path) {
    return mkdir(path);
}

static bool replace(const char *draft, const char *path) {
    errno = EACCES;
    return MoveFileExA(draft, path, MOVEFILE_REPLACE_EXISTING);
}

double seconds_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}
#else
#include <time.h>

static int make_folder(const char *path) {
    return mkdir(path, 0777);
}

static bool replace(const char *draft, const char *path) {
    return rename(draft, path) == 0;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
#endif

enum { LONGEST_PATH = 4096, FIRST_READ = 1 << 16 };

static g8_status refuse(const char *verb, g8_error *error) {
    return g8_fail(error, G8_ERROR_FILE, "cannot be %s: %s", verb, strerror(errno));
}

g8_status resize(void **block, size_t bytes, g8_error *error) {
    void *resized = bytes <= PTRDIFF_MAX ? realloc(*block, g8_max(bytes, 1)) : NULL;
    if (!resized)
        return g8_fail(error, G8_ERROR_MEMORY, "out of memory (%zu bytes)", bytes);
    *block = resized;
    return G8_OK;
}

static g8_status read_rest(FILE *stream, span *file, g8_error *error) {
    for (size_t room = FIRST_READ; !feof(stream); room = g8_mul(room, 2)) {
        G8_TRY(resize(&file->data, room, error));
        file->size += fread((char *)file->data + file->size, 1, room - file->size, stream);
        if (ferror(stream))
            return refuse("read", error);
    }
    return G8_OK;
}

g8_status read_file(const char *path, span *file, g8_error *error) {
    *file = (span){0};
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return refuse("read", error);
    const g8_status status = read_rest(stream, file, error);
    fclose(stream);
    return status;
}

static bool write_parts(const char *path, const span *parts, size_t count) {
    FILE *stream = fopen(path, "wb");
    if (!stream)
        return false;
    bool written = true;
    for (size_t i = 0; i < count && written; i++)
        written = fwrite(parts[i].data, 1, parts[i].size, stream) == parts[i].size;
    return fclose(stream) == 0 && written;
}

g8_status write_file(const char *path, const span *parts, size_t count, g8_error *error) {
    struct stat found;
    if (stat(path, &found) == 0 && !S_ISREG(found.st_mode)) /* a pipe must not be replaced */
        return write_parts(path, parts, count) ? G8_OK : refuse("written", error);
    char draft[LONGEST_PATH];
    if (snprintf(draft, sizeof draft, "%s.%ld.part", path, (long)getpid()) >= LONGEST_PATH)
        return g8_fail(error, G8_ERROR_FILE, "the path is too long");
    if (write_parts(draft, parts, count) && replace(draft, path))
        return G8_OK;
    const g8_status status = refuse("written", error);
    remove(draft);
    return status;
}

static bool is_folder(const char *path) {
    struct stat found;
    return stat(path, &found) == 0 && S_ISDIR(found.st_mode);
}

g8_status make_folders(const char *path, g8_error *error) {
    char above[LONGEST_PATH];
    for (size_t end = 1; end < g8_min(strlen(path), sizeof above); end++) {
        if (path[end] == '/') {
            snprintf(above, end + 1, "%s", path);
            make_folder(above); /* if this failure matters, the last step fails too */
        }
    }
    return make_folder(path) == 0 || is_folder(path) ? G8_OK : refuse("made a folder", error);
}
