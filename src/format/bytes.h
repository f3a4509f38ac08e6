/* The numbers, texts and tensors that gate8's files are made of: docs/reference/format.md. */
#ifndef G8_FORMAT_BYTES_H
#define G8_FORMAT_BYTES_H

#include "base/status.h"
#include "base/tensor.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "gate8 needs a little-endian machine"
#endif

/* Appends fields to `bytes`. With `bytes` NULL it only counts, which tells how much room to make.
 */
typedef struct g8_encoder {
    unsigned char *bytes;
    size_t size;
    uint32_t version; /* of the format: the least that the fields so far need */
} g8_encoder;

void g8_put_bytes(g8_encoder *encoder, const void *bytes, size_t size);
void g8_put_number(g8_encoder *encoder, uint64_t number);
void g8_put_signed(g8_encoder *encoder, int64_t number);
void g8_put_text(g8_encoder *encoder, const char *text); /* NULL stands for "" */
/* The dtype and the sizes alone. */
void g8_put_shape(g8_encoder *encoder, const g8_tensor *tensor);
void g8_put_tensor(g8_encoder *encoder, const g8_tensor *tensor);

/* Takes fields from bytes that nobody vouches for. The first failure stays in `status`, and every
 * later field then reads as zero or empty, so a caller checks once after a run of them. */
typedef struct g8_decoder {
    const unsigned char *bytes;
    size_t size;
    size_t at;
    uint32_t version; /* of the format */
    g8_status status;
    g8_error *error;
} g8_decoder;

/* Fails the decoder, unless it has failed already. `what` is a clause, as in "a name is empty". */
void g8_fail_decoding(g8_decoder *decoder, const char *what);

/* These point into the decoder's bytes, which may be unaligned. NULL after a failure. */
const void *g8_get_bytes(g8_decoder *decoder, size_t size);
/* Valid UTF-8; "" after a failure. */
const char *g8_get_text(g8_decoder *decoder);
/* Within the limits of g8_check_tensor. */
g8_tensor g8_get_tensor(g8_decoder *decoder);
/* The same without data. */
g8_tensor g8_get_shape(g8_decoder *decoder);

/* Rejects a number above `most`. */
uint64_t g8_get_number(g8_decoder *decoder, uint64_t most);
int64_t g8_get_signed(g8_decoder *decoder);
g8_dtype g8_get_dtype(g8_decoder *decoder);
/* How many items follow, each of at least one byte. Past `limit`, fails with G8_ERROR_LIMIT and a
 * message that calls them `items`. */
size_t g8_get_count(g8_decoder *decoder, size_t limit, const char *items);

/* The decoder's status, and a failure if any bytes are left. */
g8_status g8_finish_decoding(g8_decoder *decoder);

#endif
