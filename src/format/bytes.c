#include "format/bytes.h"

#include <string.h>

/* Large tensors start on a cache line, so that a file can be mapped; small ones waste less. */
enum { LARGE_TENSOR = 1024, SMALL_ALIGNMENT = 8 };

static size_t padding_before(size_t offset, size_t bytes) {
    return g8_round_up(offset, bytes >= LARGE_TENSOR ? G8_ALIGNMENT : SMALL_ALIGNMENT) - offset;
}

static const unsigned char ZEROS[64];

void g8_put_bytes(g8_encoder *encoder, const void *bytes, size_t size) {
    if (encoder->bytes && size)
        memcpy(encoder->bytes + encoder->size, bytes, size);
    encoder->size = g8_add(encoder->size, size);
}

void g8_put_number(g8_encoder *encoder, uint64_t number) {
    do {
        const unsigned char byte = (unsigned char)((number & 127) | (number > 127 ? 128 : 0));
        g8_put_bytes(encoder, &byte, 1);
        number >>= 7;
    } while (number);
}

void g8_put_signed(g8_encoder *encoder, int64_t number) {
    const uint64_t doubled = (uint64_t)number << 1;
    g8_put_number(encoder, number < 0 ? ~doubled : doubled);
}

void g8_put_text(g8_encoder *encoder, const char *text) {
    g8_put_bytes(encoder, text ? text : "", text ? strlen(text) + 1 : 1);
}

void g8_put_shape(g8_encoder *encoder, const g8_tensor *tensor) {
    g8_put_number(encoder, tensor->dtype);
    g8_put_number(encoder, tensor->rank);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        g8_put_number(encoder, tensor->shape[axis]);
}

void g8_put_tensor(g8_encoder *encoder, const g8_tensor *tensor) {
    g8_put_shape(encoder, tensor);
    const size_t bytes = g8_bytes(tensor);
    g8_put_bytes(encoder, ZEROS, padding_before(encoder->size, bytes));
    g8_put_bytes(encoder, tensor->data, bytes);
}

void g8_fail_decoding(g8_decoder *decoder, const char *what) {
    if (decoder->status == G8_OK)
        decoder->status = g8_fail(decoder->error, G8_ERROR_FORMAT, "malformed before byte %zu: %s",
                                  decoder->at, what);
}

const void *g8_get_bytes(g8_decoder *decoder, size_t size) {
    if (size > decoder->size - decoder->at)
        g8_fail_decoding(decoder, "a field runs past the end");
    if (decoder->status != G8_OK)
        return NULL;
    decoder->at += size;
    return decoder->bytes + decoder->at - size;
}

uint64_t g8_get_number(g8_decoder *decoder, uint64_t most) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        const unsigned char *byte = g8_get_bytes(decoder, 1);
        if (!byte)
            return 0;
        if ((shift == 63 && *byte > 1) || (shift && !*byte))
            g8_fail_decoding(decoder, "a number has too many bytes");
        number |= (uint64_t)(*byte & 127) << shift;
        if (*byte < 128)
            break;
    }
    if (number > most)
        g8_fail_decoding(decoder, "a number is out of range");
    return decoder->status == G8_OK ? number : 0;
}

int64_t g8_get_signed(g8_decoder *decoder) {
    const uint64_t folded = g8_get_number(decoder, UINT64_MAX);
    const int64_t half = (int64_t)(folded >> 1);
    return folded & 1 ? -half - 1 : half;
}

g8_dtype g8_get_dtype(g8_decoder *decoder) {
    const g8_dtype dtype = (g8_dtype)g8_get_number(decoder, G8_INT4);
    if (!g8_dtype_name(dtype))
        g8_fail_decoding(decoder, "a dtype is unknown");
    return dtype;
}

size_t g8_get_count(g8_decoder *decoder, size_t limit, const char *items) {
    const uint64_t count = g8_get_number(decoder, UINT64_MAX);
    if (count > limit)
        decoder->status =
            g8_fail(decoder->error, G8_ERROR_LIMIT, "%llu %s are past the limit of %zu",
                    (unsigned long long)count, items, limit);
    if (count > decoder->size - decoder->at)
        g8_fail_decoding(decoder, "a list runs past the end");
    return decoder->status == G8_OK ? (size_t)count : 0;
}

/* The bytes of the character at `text`, or 0 if it is no UTF-8. Stops at a terminating zero. */
static size_t character_length(const unsigned char *text) {
    static const uint32_t LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80)
        return 1;
    if (*text < 0xC0 || *text > 0xF4)
        return 0;
    const size_t length = *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    uint32_t code = *text & (0x7Fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3Fu);
    }
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= LEAST[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

const char *g8_get_text(g8_decoder *decoder) {
    const unsigned char *start = decoder->bytes + decoder->at;
    const unsigned char *end = memchr(start, 0, decoder->size - decoder->at);
    if (!g8_get_bytes(decoder, end ? (size_t)(end - start) + 1 : SIZE_MAX))
        return "";
    for (const unsigned char *at = start; *at;) {
        const size_t length = character_length(at);
        if (!length) {
            g8_fail_decoding(decoder, "a text is not UTF-8");
            return "";
        }
        at += length;
    }
    return (const char *)start;
}

g8_tensor g8_get_shape(g8_decoder *decoder) {
    g8_tensor tensor = {.dtype = g8_get_dtype(decoder)};
    tensor.rank = g8_get_count(decoder, G8_MAX_RANK, "axes");
    for (size_t axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = (size_t)g8_get_number(decoder, SIZE_MAX);
    if (decoder->status == G8_OK)
        decoder->status = g8_check_tensor(&tensor, decoder->error);
    return tensor;
}

g8_tensor g8_get_tensor(g8_decoder *decoder) {
    g8_tensor tensor = g8_get_shape(decoder);
    const size_t size = g8_bytes(&tensor);
    const size_t gap = padding_before(decoder->at, size);
    const void *padding = g8_get_bytes(decoder, gap);
    if (padding && memcmp(padding, ZEROS, gap) != 0)
        g8_fail_decoding(decoder, "padding is not zero");
    const unsigned char *data = g8_get_bytes(decoder, size);
    if (data && tensor.dtype == G8_BOOL)
        for (size_t i = 0; i < size; i++)
            if (data[i] > 1)
                g8_fail_decoding(decoder, "a bool is neither 0 nor 1");
    tensor.data = (void *)data;
    return tensor;
}

g8_status g8_finish_decoding(g8_decoder *decoder) {
    if (decoder->at != decoder->size)
        g8_fail_decoding(decoder, "bytes follow the last field");
    return decoder->status;
}
