/* The steps of a fast Fourier transform. ops/spectral/fft_run.h puts them together. */
#ifndef G8_KERNELS_FOURIER_H
#define G8_KERNELS_FOURIER_H

#include <stddef.h>

/* Complex numbers, with their real and their imaginary parts in separate arrays. Where frames lie
 * in lanes, each number is a vector, with a float of each frame. */
typedef struct g8_split {
    float *real;
    float *imaginary;
} g8_split;

/* One pass of Stockham's FFT: `in` is [radix][groups][run], and `out` is [groups][radix][run].
 * It takes the DFT along the axis of `radix`. With several groups, it then multiplies each result
 * but the first by its twiddle factor. */
typedef struct g8_butterflies {
    g8_split in, out;
    const float *twiddles; /* [groups][radix - 1][2] */
    size_t radix;          /* from 2 to 5 */
    size_t groups;
    size_t run;
} g8_butterflies;

/* `count` numbers, each with a factor. `out` does not overlap `in`. */
typedef struct g8_complex_product {
    g8_split in, out;
    const float *factors; /* `count` real parts, and then as many imaginary ones */
    size_t count;
    size_t rows; /* for `multiply` in lanes: `in` has so many rows, and `out` is their transpose */
} g8_complex_product;

/* A copy between `count` pairs and split numbers, which multiplies each part by its scale. In
 * lanes, a frame's pairs fill at least one vector. */
typedef struct g8_complex_copy {
    float *const *pairs; /* by frame */
    g8_split split;
    size_t count;
    float real_scale, imaginary_scale;
    const float
        *window; /* if not NULL, `deinterleave` first multiplies each float by one of these */
} g8_complex_copy;

typedef struct g8_fourier_kernels {
    void (*butterflies)(const g8_butterflies *pass);
    /* out = in * factor */
    void (*multiply)(const g8_complex_product *job);
    /* Converts between the spectrum of a real signal and that of its samples taken in pairs:
     * out[k] = (a + b) * 0.5 + (a - b) * factor, with a = in[k] and b = conj(in[count - 1 - k]). */
    void (*untangle)(const g8_complex_product *job);
    void (*deinterleave)(const g8_complex_copy *job); /* from the pairs, which it only reads */
    void (*interleave)(const g8_complex_copy *job);   /* into the pairs */
} g8_fourier_kernels;

#endif
