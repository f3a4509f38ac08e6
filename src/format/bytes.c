#include "format/bytes.h"

#include <string.h>

/* Large tensors start on a cache line, so that a file can be mapped; small ones waste less. */
enum { LARGE_TENSOR = 1024, SMALL_ALIGNMENT = 8 };

static size_t padding_before(size_t offset, size_t bytes) {
    return g8_round_up(offset, bytes >= LARGE_TENSOR ? G8_ALIGNMENT : SMALL_ALIGNMENT) - offset;
}

static const unsigned char ZEROS[64];

void g8_put_bytes(g8_writer *writer, const void *bytes, size_t size) {
    if (writer->bytes && size)
        memcpy(writer->bytes + writer->size, bytes, size);
    writer->size = g8_add(writer->size, size);
}

void g8_put_number(g8_writer *writer, uint64_t number) {
    do {
        const unsigned char byte = (unsigned char)((number & 127) | (number > 127 ? 128 : 0));
        g8_put_bytes(writer, &byte, 1);
        number >>= 7;
    } while (number);
}

void g8_put_signed(g8_writer *writer, int64_t number) {
    const uint64_t doubled = (uint64_t)number << 1;
    g8_put_number(writer, number < 0 ? ~doubled : doubled);
}

void g8_put_text(g8_writer *writer, const char *text) {
    g8_put_bytes(writer, text ? text : "", text ? strlen(text) + 1 : 1);
}

void g8_put_tensor(g8_writer *writer, const g8_tensor *tensor) {
    g8_put_number(writer, tensor->dtype);
    g8_put_number(writer, tensor->rank);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        g8_put_number(writer, tensor->shape[axis]);
    const size_t bytes = g8_bytes(tensor);
    g8_put_bytes(writer, ZEROS, padding_before(writer->size, bytes));
    g8_put_bytes(writer, tensor->data, bytes);
}

void g8_reject(g8_reader *reader, const char *what) {
    if (reader->status == G8_OK)
        reader->status = g8_fail(reader->error, G8_ERROR_FORMAT, "malformed before byte %zu: %s",
                                 reader->at, what);
}

const void *g8_get_bytes(g8_reader *reader, size_t size) {
    if (size > reader->size - reader->at)
        g8_reject(reader, "a field runs past the end");
    if (reader->status != G8_OK)
        return NULL;
    reader->at += size;
    return reader->bytes + reader->at - size;
}

uint64_t g8_get_number(g8_reader *reader, uint64_t most) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        const unsigned char *byte = g8_get_bytes(reader, 1);
        if (!byte)
            return 0;
        if ((shift == 63 && *byte > 1) || (shift && !*byte))
            g8_reject(reader, "a number has too many bytes");
        number |= (uint64_t)(*byte & 127) << shift;
        if (*byte < 128)
            break;
    }
    if (number > most)
        g8_reject(reader, "a number is out of range");
    return reader->status == G8_OK ? number : 0;
}

int64_t g8_get_signed(g8_reader *reader) {
    const uint64_t folded = g8_get_number(reader, UINT64_MAX);
    const int64_t half = (int64_t)(folded >> 1);
    return folded & 1 ? -half - 1 : half;
}

g8_dtype g8_get_dtype(g8_reader *reader) {
    const g8_dtype dtype = (g8_dtype)g8_get_number(reader, G8_INT4);
    if (!g8_dtype_name(dtype))
        g8_reject(reader, "a dtype is unknown");
    return dtype;
}

size_t g8_get_count(g8_reader *reader, size_t limit, const char *items) {
    const uint64_t count = g8_get_number(reader, UINT64_MAX);
    if (count > limit)
        reader->status = g8_fail(reader->error, G8_ERROR_LIMIT, "%llu %s are past the limit of %zu",
                                 (unsigned long long)count, items, limit);
    if (count > reader->size - reader->at)
        g8_reject(reader, "a list runs past the end");
    return reader->status == G8_OK ? (size_t)count : 0;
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

const char *g8_get_text(g8_reader *reader) {
    const unsigned char *start = reader->bytes + reader->at;
    const unsigned char *end = memchr(start, 0, reader->size - reader->at);
    if (!g8_get_bytes(reader, end ? (size_t)(end - start) + 1 : SIZE_MAX))
        return "";
    for (const unsigned char *at = start; *at;) {
        const size_t length = character_length(at);
        if (!length) {
            g8_reject(reader, "a text is not UTF-8");
            return "";
        }
        at += length;
    }
    return (const char *)start;
}

g8_tensor g8_get_tensor(g8_reader *reader) {
    g8_tensor tensor = {.dtype = g8_get_dtype(reader)};
    tensor.rank = g8_get_count(reader, G8_MAX_RANK, "axes");
    for (size_t axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = (size_t)g8_get_number(reader, SIZE_MAX);
    if (reader->status == G8_OK)
        reader->status = g8_check_tensor(&tensor, reader->error);

    const size_t size = g8_bytes(&tensor);
    const size_t gap = padding_before(reader->at, size);
    const void *padding = g8_get_bytes(reader, gap);
    if (padding && memcmp(padding, ZEROS, gap) != 0)
        g8_reject(reader, "padding is not zero");
    const unsigned char *data = g8_get_bytes(reader, size);
    if (data && tensor.dtype == G8_BOOL)
        for (size_t i = 0; i < size; i++)
            if (data[i] > 1)
                g8_reject(reader, "a bool is neither 0 nor 1");
    tensor.data = (void *)data;
    return tensor;
}

g8_status g8_finish_reading(g8_reader *reader) {
    if (reader->at != reader->size)
        g8_reject(reader, "bytes follow the last field");
    return reader->status;
}
