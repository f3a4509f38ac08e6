/* Running a DFT of any length, from the plan that fft_plan.h makes.
 *
 * The core is a complex FFT of `rows * columns` points, in four steps: FFTs down the columns, a
 * twiddle factor for each point, a transposition, and FFTs down the new columns. Every butterfly
 * thus works on whole rows, and a single frame fills the vectors. A real signal of even length goes
 * through it as half as many complex points. A count of points with a prime factor above 5 becomes
 * a convolution with a chirp (Bluestein's algorithm), which takes two larger FFTs.
 *
 * Where there are enough frames, each takes one lane through the same steps, with the same bits. */
#ifndef G8_OPS_SPECTRAL_FFT_RUN_H
#define G8_OPS_SPECTRAL_FFT_RUN_H

#include "ops/run.h"

enum { G8_MOST_FFT_PASSES = 20, G8_MOST_FFT_WIDTH = 16 };

/* See g8_butterflies. */
typedef struct g8_fft_pass {
    uint32_t radix, groups, run;
    uint32_t twiddles_at;
} g8_fft_pass;

/* The same plan serves both directions. Its tables follow it, and offsets count floats from there.
 * A table of factors holds all real parts, and then all imaginary ones. */
typedef struct g8_fft_plan {
    uint32_t length;  /* of the signal */
    uint32_t is_real; /* the signal is, and its spectrum has `length / 2 + 1` bins */
    uint32_t points;  /* of the complex transform: `length`, or half of it */
    uint32_t rows, columns;
    uint32_t passes_before; /* the transposition */
    uint32_t pass_count;
    uint32_t twiddles_at; /* rows * columns factors */
    uint32_t untangle_at; /* points - 1 factors, if the points are half of the length */
    uint32_t chirp_at;    /* `points` factors, for Bluestein's algorithm */
    uint32_t filter_at;   /* rows * columns factors, likewise */
    g8_fft_pass passes[G8_MOST_FFT_PASSES];
} g8_fft_plan;

static inline const float *g8_fft_table(const g8_fft_plan *plan, uint32_t offset) {
    return (const float *)(plan + 1) + offset;
}

/* Where the numbers are now, and where the next step puts them. */
typedef struct g8_fft_buffers {
    const g8_kernels *kernels;
    const g8_fourier_kernels *steps;
    size_t width; /* the frames that lie side by side: 1, or the kernels' lanes */
    g8_split now, spare;
} g8_fft_buffers;

/* The bytes of scratch memory that g8_fft_buffers_in divides. */
size_t g8_fft_scratch(const g8_fft_plan *plan, size_t width);
g8_fft_buffers g8_fft_buffers_in(const g8_fft_plan *plan, const g8_kernels *kernels, size_t width,
                                 void *scratch);

/* The core alone: transforms the `rows * columns` numbers of `buffers->now`. */
void g8_fft_core(const g8_fft_plan *plan, g8_fft_buffers *buffers);

enum { G8_DFT_LENGTH = 1, G8_DFT_STEP, G8_DFT_WINDOW };

typedef struct g8_dft_params {
    uint32_t frames, task_frames;
    uint32_t inverse;
    uint32_t input_floats, output_floats; /* of a frame */
    /* Frames lie `input_floats` apart in runs of `signal_frames`, and those `signal_floats`. */
    uint32_t signal_frames, signal_floats;
    uint32_t windowed; /* by input G8_DFT_WINDOW */
    uint32_t width;    /* that the scratch has room for: see g8_fft_buffers */
    uint32_t splits;   /* the real parts go to output 0, and the imaginary ones to output 1 */
} g8_dft_params;

g8_run_fn g8_run_dft;

#endif
