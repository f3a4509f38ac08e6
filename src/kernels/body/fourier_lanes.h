/* The steps of fourier.h for as many frames at once as there are lanes. Each number is then a whole
 * vector, so only the two copies move anything between lanes. The arithmetic is the same. */
#ifndef G8_KERNELS_BODY_FOURIER_LANES_H
#define G8_KERNELS_BODY_FOURIER_LANES_H

#include "kernels/body/fourier.h"

G8_INLINE vc number_at(g8_split from, size_t index) {
    return vc_load(from, index * G8_LANES, G8_LANES);
}

G8_INLINE void set_number(g8_split to, size_t index, vc x) {
    vc_store(to, index * G8_LANES, x, G8_LANES);
}

G8_INLINE vc factor_at(const g8_complex_product *job, size_t index) {
    return (vc){vf_set(job->factors[index]), vf_set(job->factors[job->count + index])};
}

static inline void multiply_lanes_of_frames(const g8_complex_product *shared) {
    const g8_complex_product job = *shared;
    const size_t columns = job.count / job.rows;
    for (size_t row = 0, at = 0; row < job.rows; row++)
        for (size_t column = 0; column < columns; column++, at++)
            set_number(job.out, column * job.rows + row,
                       vc_mul(number_at(job.in, at), factor_at(&job, at)));
}

G8_INLINE void untangle_number(const g8_complex_product *job, size_t at, vc a, vc mirrored) {
    set_number(job->out, at, untangled(a, mirrored, factor_at(job, at)));
}

static inline void untangle_lanes_of_frames(const g8_complex_product *shared) {
    const g8_complex_product job = *shared;
    for (size_t at = 0; 2 * at < job.count; at++) {
        const size_t mirror = job.count - 1 - at;
        const vc a = number_at(job.in, at), b = number_at(job.in, mirror);
        untangle_number(&job, at, a, b);
        untangle_number(&job, mirror, b, a);
    }
}

/* The numbers in one square of floats. The last square overlaps the one before it. */
enum { SQUARE_NUMBERS = (G8_LANES + 1) / 2 };

static inline void deinterleave_frames(const g8_complex_copy *shared) {
    const g8_complex_copy job = *shared;
    for (size_t next = 0; next < job.count; next += SQUARE_NUMBERS) {
        const size_t first = g8_min(next, job.count - SQUARE_NUMBERS);
        vf square[2 * SQUARE_NUMBERS];
        G8_UNROLL
        for (size_t frame = 0; frame < G8_LANES; frame++)
            square[frame] = vf_load(job.pairs[frame] + 2 * first);
        if (job.window) {
            G8_UNROLL
            for (size_t frame = 0; frame < G8_LANES; frame++)
                square[frame] = vf_mul(square[frame], vf_load(job.window + 2 * first));
        }
        vf_transpose(square);
        G8_UNROLL
        for (size_t i = 0; i < SQUARE_NUMBERS; i++)
            set_number(job.split, first + i, vc_take(square[2 * i], square[2 * i + 1], &job));
    }
}

static inline void interleave_frames(const g8_complex_copy *shared) {
    const g8_complex_copy job = *shared;
    for (size_t next = 0; next < job.count; next += SQUARE_NUMBERS) {
        const size_t first = g8_min(next, job.count - SQUARE_NUMBERS);
        vf square[2 * SQUARE_NUMBERS];
        G8_UNROLL
        for (size_t i = 0; i < SQUARE_NUMBERS; i++) {
            const vc x = number_at(job.split, first + i);
            square[2 * i] = vf_mul(x.real, vf_set(job.real_scale));
            square[2 * i + 1] = vf_mul(x.imaginary, vf_set(job.imaginary_scale));
        }
        vf_transpose(square);
        G8_UNROLL
        for (size_t frame = 0; frame < G8_LANES; frame++)
            vf_store(job.pairs[frame] + 2 * first, square[frame]);
    }
}

#define G8_FOURIER_LANE_KERNELS                                                                    \
    {                                                                                              \
        fourier_butterflies, multiply_lanes_of_frames, untangle_lanes_of_frames,                   \
            deinterleave_frames, interleave_frames                                                 \
    }

#endif
