#include "format/header.h"

#include <string.h>

#include "format/checksum.h"

typedef struct header {
    char magic[8];
    uint32_t version;
    uint32_t checksum; /* of every byte after it */
    uint64_t size;
} header;

_Static_assert(sizeof(header) == G8_HEADER_SIZE, "the header has no padding");

/* As in PNG, the magic does not survive a transfer that strips the high bit or changes newlines. */
static const struct {
    char magic[9];
    const char *noun;
    const char *origin;
} CONTENTS[] = {
    [G8_HOLDS_MODEL] = {"\x89G8M\r\n\x1a\n", "model",
                        "Make one with Model.save or `gate8 quantize`"},
    [G8_HOLDS_STATE] = {"\x89G8S\r\n\x1a\n", "saved state",
                        "Make one with g8_session_save_state or Stream.save_state"},
};

/* What people pass by mistake, by its first bytes. */
static const struct {
    const char *start;
    const char *what;
    size_t offset;
} MISTAKES[] = {
    {"\x89G8M\r\n", "a model", 0},
    {"\x89G8S\r\n", "a stream's saved state", 0},
    {"\x89G8", "one that was copied as text", 0},
    {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", 0},
    {"\x93NUMPY", "a NumPy array", 0},
    {"version https://git-lfs", "a Git LFS pointer", 0},
    {"TFL3", "a TensorFlow Lite model, which tf2onnx can convert to ONNX", 4},
    {"\x08", "ONNX", 0},
};

static uint32_t checksum_of(const unsigned char *bytes, size_t size) {
    return g8_crc32(bytes + offsetof(header, size), size - offsetof(header, size));
}

size_t g8_finish_encoding(const g8_encoder *encoder, g8_contents contents) {
    if (encoder->bytes) {
        header head = {.version = encoder->version, .size = encoder->size};
        memcpy(head.magic, CONTENTS[contents].magic, sizeof head.magic);
        memcpy(encoder->bytes, &head, sizeof head);
        head.checksum = checksum_of(encoder->bytes, encoder->size);
        memcpy(encoder->bytes, &head, sizeof head);
    }
    return encoder->size;
}

static g8_status refuse_foreign(const void *bytes, size_t size, g8_contents contents,
                                g8_error *error) {
    const char *what = NULL;
    for (size_t i = 0; i < G8_COUNT(MISTAKES) && !what; i++) {
        const size_t length = strlen(MISTAKES[i].start);
        const size_t offset = MISTAKES[i].offset;
        if (size >= offset + length &&
            !memcmp((const char *)bytes + offset, MISTAKES[i].start, length))
            what = MISTAKES[i].what;
    }
    return g8_fail(error, G8_ERROR_FORMAT, "not a gate8 %s%s%s. %s.", CONTENTS[contents].noun,
                   what ? ": it looks like " : "", what ? what : "", CONTENTS[contents].origin);
}

g8_status g8_read_header(const void *bytes, size_t size, g8_contents contents, uint64_t *declared,
                         g8_error *error) {
    header head;
    if (size && memcmp(bytes, CONTENTS[contents].magic, g8_min(size, sizeof head.magic)) != 0)
        return refuse_foreign(bytes, size, contents, error);
    if (size < sizeof head)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "truncated: %zu bytes are less than a header. Copy or save it again.", size);
    memcpy(&head, bytes, sizeof head);
    if (head.version > G8_FORMAT_VERSION)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "written by a newer gate8: its format version is %lu, and gate8 " G8_VERSION
                       " reads up to %u. Upgrade gate8.",
                       (unsigned long)head.version, G8_FORMAT_VERSION);
    if (!head.version || head.size < sizeof head)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "corrupt: its header is damaged. Copy or save it again.");
    *declared = head.size;
    return G8_OK;
}

static g8_status check_whole(const unsigned char *bytes, size_t size, g8_contents contents,
                             g8_error *error) {
    uint64_t declared = 0;
    G8_TRY(g8_read_header(bytes, size, contents, &declared, error));
    if (size < declared)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "truncated: it has %zu of its %llu bytes. Copy or save it again.", size,
                       (unsigned long long)declared);
    if (size > declared)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "corrupt: it goes on past its %llu bytes. Copy or save it again.",
                       (unsigned long long)declared);
    const uint32_t checksum = checksum_of(bytes, size);
    if (memcmp(bytes + offsetof(header, checksum), &checksum, sizeof checksum) != 0)
        return g8_fail(error, G8_ERROR_FORMAT,
                       "corrupt: its checksum does not match. Copy or save it again.");
    return G8_OK;
}

g8_decoder g8_start_decoding(const void *bytes, size_t size, g8_contents contents,
                             g8_error *error) {
    const g8_status status = check_whole(bytes, size, contents, error);
    if (status != G8_OK)
        return (g8_decoder){.bytes = (const unsigned char *)"", .status = status, .error = error};
    g8_decoder decoder = {.bytes = bytes, .size = size, .at = G8_HEADER_SIZE, .error = error};
    memcpy(&decoder.version, decoder.bytes + offsetof(header, version), sizeof decoder.version);
    return decoder;
}
