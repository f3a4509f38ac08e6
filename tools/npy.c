#include "npy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/tensor.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof MAGIC - 1, LONGEST_DICTIONARY = 4096 };

/* NumPy's letter for each dtype that a port can have. */
static const char KINDS[] = {
    [G8_FLOAT32] = 'f', [G8_INT64] = 'i', [G8_INT32] = 'i', [G8_BOOL] = 'b',
    [G8_INT8] = 'i',    [G8_UINT8] = 'u', [G8_INT16] = 'i', [G8_INT4] = 0};

typedef struct layout {
    char kind;
    size_t width; /* in bytes */
    bool big_endian;
    bool fortran_order;
    const unsigned char *data;
    size_t size;
} layout;

/* What follows `key` and its colon in the header's dictionary; "" if it is not there. */
static const char *value_of(const char *dictionary, const char *key) {
    const char *found = strstr(dictionary, key);
    if (!found)
        return "";
    found += strlen(key);
    return found + strspn(found, "'\": ");
}

static g8_status parse_type(const char *text, layout *stored, g8_error *error) {
    if (strlen(text) >= 4 && strchr("<>|=", text[0]) && strchr("1248", text[2]) &&
        strchr("'\"", text[3])) {
        stored->big_endian = text[0] == '>';
        stored->kind = text[1];
        stored->width = (size_t)(text[2] - '0');
        if (stored->width > 1 ? strchr("fiu", text[1]) : strchr("biu", text[1]))
            return G8_OK;
    }
    return g8_fail(
        error, G8_ERROR_INPUT,
        "its dtype is not a plain float, integer or bool. Convert it with astype first.");
}

static g8_status parse_shape(const char *text, g8_tensor *tensor, g8_error *error) {
    if (*text++ != '(')
        return g8_fail(error, G8_ERROR_FORMAT, "corrupt: its header has no shape");
    for (text += strspn(text, " "); *text != ')'; text += strspn(text, "L, ")) {
        if (*text < '0' || *text > '9')
            return g8_fail(error, G8_ERROR_FORMAT, "corrupt: its shape cannot be read");
        if (tensor->rank == G8_MAX_RANK)
            return g8_fail(error, G8_ERROR_LIMIT, "its rank is past the limit of %d", G8_MAX_RANK);
        size_t *size = &tensor->shape[tensor->rank++];
        for (; *text >= '0' && *text <= '9'; text++)
            *size = g8_add(g8_mul(*size, 10), (size_t)(*text - '0'));
    }
    return G8_OK;
}

static uint64_t unsigned_at(const unsigned char *bytes, size_t width, bool big_endian) {
    uint64_t bits = 0;
    for (size_t i = 0; i < width; i++)
        bits = bits << 8 | bytes[big_endian ? i : width - 1 - i];
    return bits;
}

static g8_status parse_header(span file, layout *stored, g8_tensor *tensor, g8_error *error) {
    const unsigned char *bytes = file.data;
    if (file.size < MAGIC_SIZE + 6 || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "not a .npy file. Save each input by itself, with numpy.save.");
    const size_t length_width = bytes[MAGIC_SIZE] == 1 ? 2 : 4;
    const size_t start = MAGIC_SIZE + 2 + length_width;
    const size_t length = (size_t)unsigned_at(bytes + start - length_width, length_width, false);
    if (length > file.size - start)
        return g8_fail(error, G8_ERROR_FORMAT, "truncated within its header. Save it again.");
    stored->data = bytes + start + length;
    stored->size = file.size - start - length;

    char dictionary[LONGEST_DICTIONARY + 1] = {0};
    memcpy(dictionary, bytes + start, g8_min(length, LONGEST_DICTIONARY));
    const char order = *value_of(dictionary, "fortran_order");
    if (order != 'T' && order != 'F')
        return g8_fail(error, G8_ERROR_FORMAT, "corrupt: its header has no axis order");
    stored->fortran_order = order == 'T';
    G8_TRY(parse_type(value_of(dictionary, "descr"), stored, error));
    return parse_shape(value_of(dictionary, "shape"), tensor, error);
}

static float float_from(uint64_t bits, size_t width) {
    if (width == sizeof(double)) {
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        return (float)wide;
    }
    if (width == sizeof(float)) {
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    const uint64_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = fraction ? NAN : INFINITY;
    if (exponent < 31)
        magnitude = (float)(exponent ? (1024 + fraction) << (exponent - 1) : fraction) * 0x1p-24f;
    return bits >> 15 ? -magnitude : magnitude;
}

static bool holds(char kind, size_t width, uint64_t bits, bool negative) {
    const size_t magnitude_bits = 8 * width - (kind == 'i');
    return negative ? kind == 'i' && !(~bits >> magnitude_bits) : !(bits >> magnitude_bits);
}

/* False if the element does not fit. */
static bool convert(const layout *stored, size_t index, g8_dtype dtype, void *element) {
    const size_t width = g8_dtype_bits(dtype) / 8;
    uint64_t bits =
        unsigned_at(stored->data + index * stored->width, stored->width, stored->big_endian);
    if (dtype == G8_FLOAT32) {
        *(float *)element = float_from(bits, stored->width);
        return true;
    }
    if (dtype == G8_BOOL)
        bits = bits != 0;
    const bool negative = stored->kind == 'i' && bits >> (8 * stored->width - 1);
    if (negative)
        bits |= UINT64_MAX << (8 * stored->width - 1);
    memcpy(element, &bits, width);
    return holds(KINDS[dtype], width, bits, negative);
}

/* Where Fortran order keeps the element that row-major order has at `index`. */
static size_t fortran_index(const g8_tensor *tensor, size_t index) {
    size_t place = 0;
    for (size_t axis = tensor->rank; axis-- > 0; index /= tensor->shape[axis])
        place = place * tensor->shape[axis] + index % tensor->shape[axis];
    return place;
}

static const char *kind_name(char kind) {
    return kind == 'f' ? "floats" : kind == 'b' ? "bools" : "integers";
}

g8_status npy_parse(span file, g8_dtype dtype, g8_tensor *tensor, g8_error *error) {
    layout stored;
    *tensor = (g8_tensor){.dtype = dtype};
    G8_TRY(parse_header(file, &stored, tensor, error));
    const size_t count = g8_elements(tensor);
    if (g8_mul(count, stored.width) > stored.size)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "truncated: %zu bytes of data are too few for shape %s. Save it again.",
                       stored.size, g8_shape_text(tensor).text);
    if (strcmp(kind_name(stored.kind), kind_name(KINDS[dtype])) != 0)
        return g8_fail(error, G8_ERROR_INPUT,
                       "it holds %s, but the input is %s. Convert it with astype first.",
                       kind_name(stored.kind), g8_dtype_name(dtype));
    G8_TRY(resize(&tensor->data, g8_bytes(tensor), error));
    const size_t width = g8_dtype_bits(dtype) / 8;
    for (size_t i = 0; i < count; i++)
        if (!convert(&stored, stored.fortran_order ? fortran_index(tensor, i) : i, dtype,
                     (char *)tensor->data + i * width))
            return g8_fail(error, G8_ERROR_INPUT, "it holds values that do not fit in %s",
                           g8_dtype_name(dtype));
    return G8_OK;
}

npy_header npy_header_of(const g8_tensor *tensor) {
    enum { START = MAGIC_SIZE + 4 };
    g8_text shape = g8_shape_text(tensor);
    if (tensor->rank == 1)
        snprintf(shape.text, sizeof shape.text, "(%zu,)", tensor->shape[0]);
    npy_header header = {"\x93NUMPY\x01", 0};
    const size_t width = g8_dtype_bits(tensor->dtype) / 8;
    const size_t end =
        START + (size_t)snprintf(header.bytes + START, sizeof header.bytes - START,
                                 "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': %s, }",
                                 width > 1 ? '<' : '|', KINDS[tensor->dtype], width, shape.text);
    header.size = g8_round_up(end + 1, 64);
    memset(header.bytes + end, ' ', header.size - end);
    header.bytes[header.size - 1] = '\n';
    const uint16_t length = (uint16_t)(header.size - START);
    memcpy(header.bytes + START - sizeof length, &length, sizeof length);
    return header;
}
