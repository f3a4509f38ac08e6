#include "ops/spectral/fft_plan.h"

/* Taylor's series, to double's precision for an angle up to pi / 4. */
static g8_unit_root near_zero(double angle) {
    enum { TERMS = 9 };
    const double square = angle * angle;
    double cosine = 1, sine = 1;
    for (int term = 2 * TERMS; term > 0; term -= 2) {
        cosine = 1 - cosine * square * (1.0 / (term * (term - 1)));
        sine = 1 - sine * square * (1.0 / (term * (term + 1)));
    }
    return (g8_unit_root){cosine, sine * angle};
}

g8_unit_root g8_root_of_unity(uint64_t step, uint64_t steps) {
    const double quarter_turn = 1.57079632679489661923;
    const uint64_t scaled = 4 * (step % steps), quarters = (scaled + steps / 2) / steps;
    const double rest = ((double)scaled - (double)(quarters * steps)) / (double)steps;
    g8_unit_root root = near_zero(rest * quarter_turn);
    for (uint64_t i = 0; i < quarters; i++)
        root = (g8_unit_root){0 - root.sine, root.cosine};
    return root;
}

static bool has_only_small_factors(size_t count) {
    for (size_t factor = 2; factor <= 5; factor++)
        while (count % factor == 0)
            count /= factor;
    return count == 1;
}

static size_t core_size(size_t points) {
    enum { UNIT = 16 };
    if (has_only_small_factors(points))
        return points;
    size_t size = g8_round_up(2 * points - 1, UNIT);
    while (!has_only_small_factors(size))
        size += UNIT;
    return size;
}

/* The matrix that wastes least of vectors of eight; of several such, the squarest. */
static size_t choose_rows(size_t size) {
    enum { LANES = 8 };
    size_t best = 1, least = SIZE_MAX;
    for (size_t rows = 1; rows * rows <= size; rows++) {
        const size_t area = g8_round_up(rows, LANES) * g8_round_up(size / rows, LANES);
        if (size % rows == 0 && area <= least) {
            best = rows;
            least = area;
        }
    }
    return best;
}

static uint32_t reserve_factors(size_t *bytes, size_t count) {
    const size_t offset = g8_append(bytes, 2 * count * sizeof(float)) - sizeof(g8_fft_plan);
    return (uint32_t)(offset / sizeof(float));
}

/* The passes of FFTs of `length`, down `run` columns. */
static void add_passes(g8_fft_plan *plan, size_t length, size_t run, size_t *bytes) {
    static const size_t RADICES[] = {4, 2, 3, 5};
    for (const size_t *radix = RADICES; radix < RADICES + G8_COUNT(RADICES); radix++)
        for (; length % *radix == 0; run *= *radix) {
            length /= *radix;
            plan->passes[plan->pass_count++] =
                (g8_fft_pass){(uint32_t)*radix, (uint32_t)length, (uint32_t)run,
                              reserve_factors(bytes, length * (*radix - 1))};
        }
}

size_t g8_lay_out_fft(size_t length, bool is_real, g8_fft_plan *plan) {
    const size_t points = is_real && length % 2 == 0 ? length / 2 : length;
    const size_t size = core_size(points), rows = choose_rows(size);
    *plan = (g8_fft_plan){.length = (uint32_t)length,
                          .is_real = is_real,
                          .points = (uint32_t)points,
                          .rows = (uint32_t)rows,
                          .columns = (uint32_t)(size / rows)};
    size_t bytes = sizeof *plan;
    plan->twiddles_at = reserve_factors(&bytes, size);
    plan->untangle_at = reserve_factors(&bytes, points < length ? points - 1 : 0);
    plan->chirp_at = reserve_factors(&bytes, points < size ? points : 0);
    plan->filter_at = reserve_factors(&bytes, points < size ? size : 0);
    add_passes(plan, plan->rows, plan->columns, &bytes);
    plan->passes_before = plan->pass_count;
    add_passes(plan, plan->columns, plan->rows, &bytes);
    return bytes;
}

static g8_split factors_of(g8_fft_plan *plan, uint32_t offset, size_t count) {
    float *real = (float *)(plan + 1) + offset;
    return (g8_split){real, real + count};
}

/* e^(-2 pi i * step / steps) */
static void set_factor(g8_split factors, size_t index, uint64_t step, uint64_t steps) {
    const g8_unit_root root = g8_root_of_unity(step, steps);
    factors.real[index] = (float)root.cosine;
    factors.imaginary[index] = (float)(0 - root.sine);
}

static void fill_core(g8_fft_plan *plan) {
    for (const g8_fft_pass *pass = plan->passes; pass < plan->passes + plan->pass_count; pass++) {
        const g8_split pairs = factors_of(plan, pass->twiddles_at, 1);
        size_t at = 0;
        for (size_t group = 0; group < pass->groups; group++)
            for (size_t i = 1; i < pass->radix; i++, at += 2)
                set_factor(pairs, at, group * i, (uint64_t)pass->groups * pass->radix);
    }
    const size_t columns = plan->columns, size = plan->rows * columns;
    const g8_split twiddles = factors_of(plan, plan->twiddles_at, size);
    for (size_t at = 0; at < size; at++)
        set_factor(twiddles, at, (at / columns) * (at % columns), size);
}

/* -i / 2 * e^(-2 pi i * bin / length) */
static void fill_untangling(g8_fft_plan *plan) {
    const g8_split factors = factors_of(plan, plan->untangle_at, plan->points - 1);
    for (size_t bin = 1; bin < plan->points; bin++) {
        const g8_unit_root root = g8_root_of_unity(bin, plan->length);
        factors.real[bin - 1] = (float)(root.sine * -0.5);
        factors.imaginary[bin - 1] = (float)(root.cosine * -0.5);
    }
}

/* The chirp is e^(-pi i * n * n / points). The filter is the spectrum of its conjugate, wrapped
 * round the core's size, and holds the scale of the inverse FFT too. */
static void fill_chirp(g8_fft_plan *plan, g8_fft_buffers buffers) {
    const size_t points = plan->points, size = (size_t)plan->rows * plan->columns;
    const g8_split chirp = factors_of(plan, plan->chirp_at, points);
    for (size_t n = 0; n < points; n++) {
        const size_t mirrored = (size - n) % size;
        set_factor(chirp, n, (uint64_t)n * n, 2 * points);
        buffers.now.real[n] = buffers.now.real[mirrored] = chirp.real[n];
        buffers.now.imaginary[n] = buffers.now.imaginary[mirrored] = -chirp.imaginary[n];
    }
    g8_fft_core(plan, &buffers);
    const g8_split filter = factors_of(plan, plan->filter_at, size);
    for (size_t bin = 0; bin < size; bin++) {
        filter.real[bin] = buffers.now.real[bin] / (float)size;
        filter.imaginary[bin] = buffers.now.imaginary[bin] / (float)size;
    }
}

g8_status g8_fill_fft_tables(g8_fft_plan *plan, const g8_kernels *kernels, const g8_memory *memory,
                             g8_error *error) {
    fill_core(plan);
    if (plan->points < plan->length)
        fill_untangling(plan);
    if (plan->points == plan->rows * plan->columns)
        return G8_OK;
    void *scratch = g8_allocate_zeros(memory, g8_fft_scratch(plan, 1), 1, error);
    if (!scratch)
        return G8_ERROR_MEMORY;
    fill_chirp(plan, g8_fft_buffers_in(plan, kernels, 1, scratch));
    g8_release(memory, scratch);
    return G8_OK;
}
