/* Stands in front of the compiler's header, and runs AVX-VNNI, AVX-512 and AMX in software on an
 * AVX2 CPU. SIMDe supplies most of AVX-512; the rest follows Intel's description. */
#pragma GCC system_header
#include_next <immintrin.h>

#ifndef G8_EMULATED_IMMINTRIN_H
#define G8_EMULATED_IMMINTRIN_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __m512 simde__m512
#define __m512i simde__m512i
#define EMULATED static __attribute__((noinline, unused))

typedef union emulated_lanes {
    simde__m512 floats;
    simde__m512i integers;
    __m256i halves[2];
    float f[16];
    int32_t i[16];
} emulated_lanes;

EMULATED void emulate_dots(int32_t *sums, const uint8_t *a, const int8_t *b, int bytes) {
    for (int i = 0; i < bytes; i++)
        sums[i / 4] = (int32_t)((uint32_t)sums[i / 4] + (uint32_t)(a[i] * b[i]));
}

EMULATED __m256i emulate_dpbusd(__m256i sums, __m256i a, __m256i b) {
    emulated_lanes result = {.halves = {sums}};
    emulate_dots(result.i, (const uint8_t *)&a, (const int8_t *)&b, 32);
    return result.halves[0];
}

EMULATED __m512i emulate_dpbusd512(__m512i sums, __m512i a, __m512i b) {
    emulated_lanes result = {.integers = sums};
    emulate_dots(result.i, (const uint8_t *)&a, (const int8_t *)&b, 64);
    return result.integers;
}

EMULATED __m512 emulate_to_floats(__m512i x) {
    emulated_lanes lanes = {.integers = x};
    for (int i = 0; i < 16; i++)
        lanes.f[i] = (float)lanes.i[i];
    return lanes.floats;
}

EMULATED __m512i emulate_to_integers(__m512 x) {
    emulated_lanes lanes = {.floats = x};
    for (int i = 0; i < 2; i++)
        lanes.halves[i] = _mm256_cvtps_epi32(_mm256_castsi256_ps(lanes.halves[i]));
    return lanes.integers;
}

EMULATED __m512i emulate_widening(__m128i bytes) {
    emulated_lanes lanes;
    for (int i = 0; i < 16; i++)
        lanes.i[i] = ((const uint8_t *)&bytes)[i];
    return lanes.integers;
}

EMULATED __m512i emulate_shift_right(__m512i x, int bits) {
    emulated_lanes lanes = {.integers = x};
    for (int i = 0; i < 16; i++)
        lanes.i[i] >>= bits;
    return lanes.integers;
}

EMULATED __m512 emulate_masked_load(unsigned mask, const float *p) {
    emulated_lanes lanes = {.i = {0}};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            memcpy(&lanes.f[i], p + i, sizeof *p);
    return lanes.floats;
}

EMULATED void emulate_masked_store(float *p, unsigned mask, __m512 x) {
    const emulated_lanes lanes = {.floats = x};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            memcpy(p + i, &lanes.f[i], sizeof *p);
}

/* Only whole tiles, of 16 rows of 64 bytes. A tile that is used unconfigured aborts. */
static int32_t emulated_tiles[8][16][16] __attribute__((unused));
static int emulated_palette __attribute__((unused));

EMULATED void emulate_configure(const uint8_t *shapes) {
    uint8_t whole[64] = {1};
    for (int tile = 0; tile < 8; tile++) {
        whole[16 + 2 * tile] = 64;
        whole[48 + tile] = 16;
    }
    emulated_palette = !memcmp(shapes, whole, sizeof whole);
}

EMULATED int32_t *emulated_row(int tile, int row) {
    if (!emulated_palette)
        abort();
    return emulated_tiles[tile][row];
}

EMULATED void emulate_tile_load(int tile, const void *from, size_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy(emulated_row(tile, row), (const char *)from + row * stride, 64);
}

EMULATED void emulate_tile_store(int tile, void *to, size_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy((char *)to + row * stride, emulated_row(tile, row), 64);
}

EMULATED void emulate_tile_product(int sums, int a, int b) {
    for (int m = 0; m < 16; m++)
        for (int k = 0; k < 16; k++) {
            int32_t quads[16];
            for (int n = 0; n < 16; n++)
                quads[n] = emulated_row(a, m)[k];
            emulate_dots(emulated_row(sums, m), (const uint8_t *)quads,
                         (const int8_t *)emulated_row(b, k), 64);
        }
}

#undef _mm256_dpbusd_avx_epi32
#undef _mm512_dpbusd_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_srai_epi32
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbusd
#define _mm256_dpbusd_avx_epi32 emulate_dpbusd
#define _mm512_dpbusd_epi32 emulate_dpbusd512
#define _mm512_cvtepi32_ps emulate_to_floats
#define _mm512_cvtps_epi32 emulate_to_integers
#define _mm512_cvtepu8_epi32 emulate_widening
#define _mm512_srai_epi32 emulate_shift_right
#define _mm512_maskz_loadu_ps emulate_masked_load
#define _mm512_mask_storeu_ps emulate_masked_store
#define _tile_loadconfig(shapes) emulate_configure((const uint8_t *)(shapes))
#define _tile_release() (emulated_palette = 0)
#define _tile_loadd emulate_tile_load
#define _tile_stored emulate_tile_store
#define _tile_zero(tile) memset(emulated_row(tile, 0), 0, sizeof emulated_tiles[0])
#define _tile_dpbusd emulate_tile_product

#endif
