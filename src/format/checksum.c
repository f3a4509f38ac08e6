#include "format/checksum.h"

#include <string.h>

#define POLYNOMIAL 0xEDB88320u /* reflected: bit 31 is the coefficient of x^0 */
#define ONE 0x80000000u

/* Each step takes a word from each of several stretches, whose table look-ups then overlap. */
enum { WORD = 8, STRETCHES = 4, LEAST_TO_SPLIT = 4096 };

/* `after[n][byte]` is the remainder of that byte followed by n zero bytes. */
typedef struct tables {
    uint32_t after[WORD][256];
} tables;

static uint32_t times_x(uint32_t value) {
    return value >> 1 ^ (value & 1 ? POLYNOMIAL : 0);
}

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = times_x(b))
        product ^= a & ONE ? b : 0;
    return product;
}

/* x^(8 * count): multiplying a remainder by it appends `count` zero bytes. */
static uint32_t zero_bytes(size_t count) {
    uint32_t power = ONE;
    for (uint32_t square = ONE >> 8; count; count >>= 1, square = multiply(square, square))
        if (count & 1)
            power = multiply(power, square);
    return power;
}

/* A remainder is linear in its byte, so the entries for single bits give all the others. That is
 * quick enough to do on each call, and so threads share nothing. */
static void fill(tables *table) {
    uint32_t remainder = 1;
    for (size_t zeros = 0; zeros < WORD; zeros++) {
        uint32_t *row = table->after[zeros];
        row[0] = 0;
        for (size_t bit = 128; bit; bit >>= 1) {
            remainder = times_x(remainder);
            for (size_t higher = 0; higher < 256; higher += 2 * bit)
                row[higher + bit] = row[higher] ^ remainder;
        }
    }
}

static inline uint32_t take_word(const tables *table, uint32_t crc, const unsigned char *bytes) {
    uint32_t low;
    memcpy(&low, bytes, sizeof low);
    low ^= crc;
    return table->after[7][low & 255] ^ table->after[6][low >> 8 & 255] ^
           table->after[5][low >> 16 & 255] ^ table->after[4][low >> 24] ^
           table->after[3][bytes[4]] ^ table->after[2][bytes[5]] ^ table->after[1][bytes[6]] ^
           table->after[0][bytes[7]];
}

static uint32_t take_stretches(const tables *table, uint32_t crc, const unsigned char *bytes,
                               size_t length) {
    uint32_t second = 0, third = 0, fourth = 0;
    for (size_t at = 0; at < length; at += WORD) {
        crc = take_word(table, crc, bytes + at);
        second = take_word(table, second, bytes + length + at);
        third = take_word(table, third, bytes + 2 * length + at);
        fourth = take_word(table, fourth, bytes + 3 * length + at);
    }
    const uint32_t shift = zero_bytes(length);
    return multiply(multiply(multiply(crc, shift) ^ second, shift) ^ third, shift) ^ fourth;
}

uint32_t g8_crc32(const void *bytes, size_t size) {
    tables table;
    fill(&table);
    const unsigned char *data = bytes;
    uint32_t crc = UINT32_MAX;
    size_t at = 0;
    if (size >= LEAST_TO_SPLIT) {
        const size_t length = size / STRETCHES / WORD * WORD;
        crc = take_stretches(&table, crc, data, length);
        at = STRETCHES * length;
    }
    for (; size - at >= WORD; at += WORD)
        crc = take_word(&table, crc, data + at);
    for (; at < size; at++)
        crc = crc >> 8 ^ table.after[0][(crc ^ data[at]) & 255];
    return ~crc;
}
