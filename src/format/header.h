/* The header of a model file or a saved state: what it is, its version, checksum and size. */
#ifndef G8_FORMAT_HEADER_H
#define G8_FORMAT_HEADER_H

#include "format/bytes.h"

/* The newest that can be read. A file is written in the oldest version that can hold it. */
#define G8_FORMAT_VERSION 2u
#define G8_HEADER_SIZE ((size_t)24)

typedef enum g8_contents { G8_HOLDS_MODEL, G8_HOLDS_STATE } g8_contents;

/* An encoder whose first field goes after the header. */
static inline g8_encoder g8_start_encoding(void *bytes) {
    return (g8_encoder){bytes, G8_HEADER_SIZE, 1};
}

/* Fills in the header, unless the encoder only counts. Returns the whole size. */
size_t g8_finish_encoding(const g8_encoder *encoder, g8_contents contents);

/* Checks what the header alone can tell, and gives the size that it declares for the whole. */
g8_status g8_read_header(const void *bytes, size_t size, g8_contents contents, uint64_t *declared,
                         g8_error *error);

/* A decoder at the first field. It has failed already unless header, size and checksum hold. */
g8_decoder g8_start_decoding(const void *bytes, size_t size, g8_contents contents, g8_error *error);

#endif
