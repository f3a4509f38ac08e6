/* The kernel harness. A case makes its operands from a seed, calls one entry of a kernel set, and
 * hands its results in; the harness compares them with those of portable C. */
#ifndef G8_TESTS_KERNELS_HARNESS_H
#define G8_TESTS_KERNELS_HARNESS_H

#include "base/sizes.h"
#include "kernels/kernels.h"

typedef struct trial {
    const g8_kernels *kernels;
    size_t rows, inputs, outputs;
    size_t variant;
    g8_weight_form form;
    bool is_reference;
    uint64_t random;
    bool hostile;     /* mix in NaN, infinities, zeros, and tiny and huge values */
    bool guard_front; /* which end of each block touches the page that faults */
    size_t repeats;   /* how often to make the call, for timing */
    double seconds;
    uint64_t digest; /* of all that was handed in */
} trial;

typedef struct kernel_case {
    const char *name;
    void (*run)(trial *t);
    size_t first_variant, last_variant;
} kernel_case;

extern const kernel_case CASES[];
extern const size_t CASE_COUNT;

/* Those of fourier_cases.c. */
void check_butterflies(trial *t);
void check_complex_product(trial *t);
void check_complex_copy(trial *t);
void check_fourier_lanes(trial *t);

uint32_t random_bits(trial *t);

/* A block of garbage beside a page that faults, until release_blocks. */
void *guarded_block(const trial *t, size_t bytes);
/* The same, of random floats of about `size`. */
float *guarded_floats(trial *t, size_t count, float size);
void release_blocks(void);

void hand_in_bytes(trial *t, const void *bytes, size_t count);
/* All NaNs count as equal. */
void hand_in_floats(trial *t, const float *values, size_t count);

/* Goes round `t->repeats` times, and sets `t->seconds`: while (timing(t)) call(); */
bool timing(trial *t);

#endif
