/* The CRC-32 of zlib, gzip and PNG. */
#ifndef G8_FORMAT_CHECKSUM_H
#define G8_FORMAT_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

uint32_t g8_crc32(const void *bytes, size_t size);

#endif
