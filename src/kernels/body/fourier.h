/* The steps of an FFT. Each lane computes a number of its own, so the order of the arithmetic is
 * the same at any width. docs/reference/transforms.md states it. */
#ifndef G8_KERNELS_BODY_FOURIER_H
#define G8_KERNELS_BODY_FOURIER_H

#include "kernels/body/math.h"
#include "kernels/fourier.h"

enum { LARGEST_RADIX = 5 };

/* A vector of complex numbers. */
typedef struct vc {
    vf real, imaginary;
} vc;

G8_INLINE vc vc_load(g8_split from, size_t at, size_t count) {
    return (vc){vf_load_some(from.real + at, count), vf_load_some(from.imaginary + at, count)};
}

G8_INLINE void vc_store(g8_split to, size_t at, vc x, size_t count) {
    vf_store_some(to.real + at, x.real, count);
    vf_store_some(to.imaginary + at, x.imaginary, count);
}

G8_INLINE vc vc_add(vc a, vc b) {
    return (vc){vf_add(a.real, b.real), vf_add(a.imaginary, b.imaginary)};
}

G8_INLINE vc vc_sub(vc a, vc b) {
    return (vc){vf_sub(a.real, b.real), vf_sub(a.imaginary, b.imaginary)};
}

G8_INLINE vc vc_scale(vc x, float factor) {
    return (vc){vf_mul(x.real, vf_set(factor)), vf_mul(x.imaginary, vf_set(factor))};
}

G8_INLINE vc vc_mul(vc a, vc b) {
    return (vc){vf_sub(vf_mul(a.real, b.real), vf_mul(a.imaginary, b.imaginary)),
                vf_add(vf_mul(a.real, b.imaginary), vf_mul(a.imaginary, b.real))};
}

/* a - i * b and a + i * b */
G8_INLINE void vc_turn_both_ways(vc a, vc b, vc *minus, vc *plus) {
    *minus = (vc){vf_add(a.real, b.imaginary), vf_sub(a.imaginary, b.real)};
    *plus = (vc){vf_sub(a.real, b.imaginary), vf_add(a.imaginary, b.real)};
}

G8_INLINE void dft_of_2(vc *x) {
    const vc sum = vc_add(x[0], x[1]);
    x[1] = vc_sub(x[0], x[1]);
    x[0] = sum;
}

G8_INLINE void dft_of_3(vc *x) {
    const vc sum = vc_add(x[1], x[2]), difference = vc_scale(vc_sub(x[1], x[2]), 0.866025404f);
    vc_turn_both_ways(vc_sub(x[0], vc_scale(sum, 0.5f)), difference, &x[1], &x[2]);
    x[0] = vc_add(x[0], sum);
}

G8_INLINE void dft_of_4(vc *x) {
    const vc even = vc_add(x[0], x[2]), odd = vc_add(x[1], x[3]);
    vc_turn_both_ways(vc_sub(x[0], x[2]), vc_sub(x[1], x[3]), &x[1], &x[3]);
    x[0] = vc_add(even, odd);
    x[2] = vc_sub(even, odd);
}

G8_INLINE void dft_of_5(vc *x) {
    const float cos1 = 0.309016994f, cos2 = -0.809016994f, sin1 = 0.951056516f, sin2 = 0.587785252f;
    const vc sum1 = vc_add(x[1], x[4]), sum2 = vc_add(x[2], x[3]);
    const vc difference1 = vc_sub(x[1], x[4]), difference2 = vc_sub(x[2], x[3]);
    vc_turn_both_ways(vc_add(vc_add(x[0], vc_scale(sum1, cos1)), vc_scale(sum2, cos2)),
                      vc_add(vc_scale(difference1, sin1), vc_scale(difference2, sin2)), &x[1],
                      &x[4]);
    vc_turn_both_ways(vc_add(vc_add(x[0], vc_scale(sum1, cos2)), vc_scale(sum2, cos1)),
                      vc_sub(vc_scale(difference1, sin2), vc_scale(difference2, sin1)), &x[2],
                      &x[3]);
    x[0] = vc_add(vc_add(x[0], sum1), sum2);
}

G8_INLINE void butterfly(const g8_butterflies *pass, size_t radix, size_t group, size_t at,
                         size_t count) {
    vc x[LARGEST_RADIX];
    G8_UNROLL
    for (size_t i = 0; i < radix; i++)
        x[i] = vc_load(pass->in, (i * pass->groups + group) * pass->run + at, count);
    if (radix == 2)
        dft_of_2(x);
    else if (radix == 3)
        dft_of_3(x);
    else if (radix == 4)
        dft_of_4(x);
    else
        dft_of_5(x);
    if (pass->groups > 1) {
        const float *twiddles = pass->twiddles + group * (radix - 1) * 2;
        G8_UNROLL
        for (size_t i = 1; i < radix; i++)
            x[i] = vc_mul(x[i], (vc){vf_set(twiddles[2 * i - 2]), vf_set(twiddles[2 * i - 1])});
    }
    G8_UNROLL
    for (size_t i = 0; i < radix; i++)
        vc_store(pass->out, (group * radix + i) * pass->run + at, x[i], count);
}

/* A run's last vector overlaps the one before it, and writes the same values again. */
G8_INLINE void butterflies_of_radix(const g8_butterflies *shared, size_t radix) {
    const g8_butterflies pass = *shared;
    if (pass.run < G8_LANES && G8_LANES > 1) {
        for (size_t group = 0; group < pass.groups; group++)
            butterfly(&pass, radix, group, 0, pass.run);
        return;
    }
    for (size_t group = 0; group < pass.groups; group++)
        for (size_t at = 0; at < pass.run; at += G8_LANES)
            butterfly(&pass, radix, group, g8_min(at, pass.run - G8_LANES), G8_LANES);
}

static inline void fourier_butterflies(const g8_butterflies *pass) {
    if (pass->radix == 2)
        butterflies_of_radix(pass, 2);
    else if (pass->radix == 3)
        butterflies_of_radix(pass, 3);
    else if (pass->radix == 4)
        butterflies_of_radix(pass, 4);
    else
        butterflies_of_radix(pass, 5);
}

G8_INLINE vc factors_at(const g8_complex_product *job, size_t at, size_t count) {
    return (vc){vf_load_some(job->factors + at, count),
                vf_load_some(job->factors + job->count + at, count)};
}

G8_INLINE void multiply_some(const g8_complex_product *job, size_t at, size_t count) {
    vc_store(job->out, at, vc_mul(vc_load(job->in, at, count), factors_at(job, at, count)), count);
}

/* The vector layer has no shuffles, so the next three functions move lanes in plain C. For a whole
 * vector, compilers turn each into a shuffle or two. */

/* Lane i is end[-1 - i]. */
G8_INLINE vf load_backward(const float *end, size_t count) {
    float lanes[G8_LANES] = {0};
    G8_UNROLL
    for (size_t i = 0; i < G8_LANES; i++)
        if (i < count)
            lanes[i] = *(end - 1 - i);
    return vf_load(lanes);
}

/* A subnormal sample would slow down every product after it. */
G8_INLINE vc vc_take(vf real, vf imaginary, const g8_complex_copy *job) {
    const vf least = vf_set(0x1p-126f);
    return (vc){vf_mul(vf_zero_where(vf_less(vf_abs(real), least), real), vf_set(job->real_scale)),
                vf_mul(vf_zero_where(vf_less(vf_abs(imaginary), least), imaginary),
                       vf_set(job->imaginary_scale))};
}

G8_INLINE void deinterleave_some(const g8_complex_copy *job, size_t at, size_t count) {
    const float *pairs = job->pairs[0] + 2 * at;
    float windowed[2 * G8_LANES];
    for (size_t i = 0; job->window && i < 2 * count; i += G8_LANES) {
        const size_t some = g8_min(2 * count - i, G8_LANES);
        vf_store(windowed + i, vf_mul(vf_load_some(pairs + i, some),
                                      vf_load_some(job->window + 2 * at + i, some)));
    }
    pairs = job->window ? windowed : pairs;
    float real[G8_LANES] = {0}, imaginary[G8_LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        real[i] = pairs[2 * i];
        imaginary[i] = pairs[2 * i + 1];
    }
    vc_store(job->split, at, vc_take(vf_load(real), vf_load(imaginary), job), count);
}

G8_INLINE void interleave_some(const g8_complex_copy *job, size_t at, size_t count) {
    const vc x = vc_load(job->split, at, count);
    float *pairs = job->pairs[0] + 2 * at;
    float real[G8_LANES], imaginary[G8_LANES];
    vf_store(real, vf_mul(x.real, vf_set(job->real_scale)));
    vf_store(imaginary, vf_mul(x.imaginary, vf_set(job->imaginary_scale)));
    for (size_t i = 0; i < count; i++) {
        pairs[2 * i] = real[i];
        pairs[2 * i + 1] = imaginary[i];
    }
}

G8_INLINE vc untangled(vc a, vc mirrored, vc factor) {
    const vc sum = {vf_add(a.real, mirrored.real), vf_sub(a.imaginary, mirrored.imaginary)};
    const vc difference = {vf_sub(a.real, mirrored.real), vf_add(a.imaginary, mirrored.imaginary)};
    return vc_add(vc_scale(sum, 0.5f), vc_mul(difference, factor));
}

G8_INLINE void untangle_some(const g8_complex_product *job, size_t at, size_t count) {
    const vc a = vc_load(job->in, at, count);
    const vc mirrored = {load_backward(job->in.real + job->count - at, count),
                         load_backward(job->in.imaginary + job->count - at, count)};
    vc_store(job->out, at, untangled(a, mirrored, factors_at(job, at, count)), count);
}

/* Defines a kernel that calls `some` for each vector of its job; the last overlaps as above. */
#define G8_BY_VECTORS(name, job_type, some)                                                        \
    static inline void name(const job_type *shared) {                                              \
        const job_type job = *shared;                                                              \
        if (job.count < G8_LANES)                                                                  \
            some(&job, 0, job.count);                                                              \
        else                                                                                       \
            for (size_t at = 0; at < job.count; at += G8_LANES)                                    \
                some(&job, g8_min(at, job.count - G8_LANES), G8_LANES);                            \
    }

G8_BY_VECTORS(fourier_multiply, g8_complex_product, multiply_some)
G8_BY_VECTORS(fourier_untangle, g8_complex_product, untangle_some)
G8_BY_VECTORS(fourier_deinterleave, g8_complex_copy, deinterleave_some)
G8_BY_VECTORS(fourier_interleave, g8_complex_copy, interleave_some)

#define G8_FOURIER_KERNELS                                                                         \
    {                                                                                              \
        fourier_butterflies, fourier_multiply, fourier_untangle, fourier_deinterleave,             \
            fourier_interleave                                                                     \
    }

#endif
