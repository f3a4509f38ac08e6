/* Checks every kernel of every available set against portable C, for equal bits and for accesses
 * out of bounds, and prints a digest of the results that is the same on every machine.
 *
 *   check_kernels                                   check
 *   check_kernels --time [NAME [ROWS INPUTS OUTPUTS]]   time each entry, or those of one case */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness.h"
#include "kernels/dispatch.h"

typedef struct shape {
    size_t rows, inputs, outputs;
} shape;

enum { RANDOM_SHAPES = 24 };

static const shape EDGES[] = {{1, 1, 1},    {1, 8, 16},     {2, 7, 15},    {3, 33, 17},
                              {4, 64, 64},  {7, 31, 129},   {8, 32, 48},   {9, 65, 1},
                              {16, 48, 32}, {15, 129, 150}, {1, 257, 300}, {49, 130, 47},
                              {33, 16, 100}};
/* The deepest product allowed, for the integer kernels alone. */
static const shape DEEPEST = {17, G8_MAX_DEPTH, 2};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

bool timing(trial *t) {
    if (t->seconds == 0.0)
        t->seconds = -now();
    if (t->repeats--)
        return true;
    t->seconds += now();
    return false;
}

void hand_in_bytes(trial *t, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        t->digest = (t->digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3U;
}

void hand_in_floats(trial *t, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        hand_in_bytes(t, isnan(values[i]) ? (const void *)"NaN" : &values[i], sizeof *values);
}

static trial attempt(const kernel_case *which, trial t, const g8_kernels *kernels) {
    t.kernels = kernels;
    which->run(&t);
    release_blocks();
    return t;
}

static trial trial_of(shape size, size_t variant, g8_weight_form form, size_t seed) {
    return (trial){.rows = size.rows,
                   .inputs = size.inputs,
                   .outputs = size.outputs,
                   .variant = variant,
                   .form = form,
                   .random = seed,
                   .repeats = 1,
                   .digest = 1};
}

/* The integer product, which is tried on each form of weights. */
static bool is_product(const kernel_case *which) {
    return !strcmp(which->name, "multiply");
}

static g8_weight_form last_form(const kernel_case *which) {
    return is_product(which) ? G8_FORM_COUNT - 1 : G8_DENSE_8;
}

/* Returns how many sets differ from portable C, whose results join `all`. */
static int compare(const kernel_case *which, trial t, trial *all) {
    trial reference = t;
    reference.is_reference = true;
    const uint64_t expected = attempt(which, reference, &g8_scalar_kernels).digest;
    hand_in_bytes(all, &expected, sizeof expected);
    int failures = 0;
    for (size_t set = is_product(which) ? 0 : 1; g8_available_kernels(set); set++)
        if (attempt(which, t, g8_available_kernels(set)).digest != expected) {
            printf("FAILED %s %s %zu, form %d: %zu rows, %zu inputs, %zu outputs%s\n",
                   g8_available_kernels(set)->name, which->name, t.variant, (int)t.form, t.rows,
                   t.inputs, t.outputs, t.hostile ? ", odd values" : "");
            failures++;
        }
    return failures;
}

static int check_variant(const kernel_case *which, size_t variant, g8_weight_form form,
                         trial *all) {
    int failures = 0;
    for (size_t i = 0; i < 2 * G8_COUNT(EDGES) + RANDOM_SHAPES; i++) {
        shape size = EDGES[i / 2 % G8_COUNT(EDGES)];
        if (i >= 2 * G8_COUNT(EDGES)) {
            size.rows = 1 + random_bits(all) % 36;
            size.inputs = 1 + random_bits(all) % 100;
            size.outputs = 1 + random_bits(all) % 100;
        }
        trial t = trial_of(size, variant, form, random_bits(all));
        t.guard_front = i % 2;
        t.hostile = i % 3 == 0;
        failures += compare(which, t, all);
    }
    if (is_product(which) && variant <= 2)
        failures += compare(which, trial_of(DEEPEST, variant, form, 1), all);
    return failures;
}

static int check_all(void) {
    trial all = {.digest = 1};
    int passed = 0, failed = 0;
    for (size_t i = 0; i < CASE_COUNT; i++)
        for (size_t variant = CASES[i].first_variant; variant <= CASES[i].last_variant; variant++)
            for (g8_weight_form form = 0; form <= last_form(&CASES[i]); form++)
                ++*(check_variant(&CASES[i], variant, form, &all) ? &failed : &passed);
    printf("sets:");
    for (size_t set = 0; g8_available_kernels(set); set++)
        printf(" %s", g8_available_kernels(set)->name);
    printf("\ndigest: %016" PRIx64 "\n%d passed, %d failed\n", all.digest, passed, failed);
    return failed > 0;
}

/* The least of several rounds of about a millisecond. */
static double seconds_for(const kernel_case *which, trial t, const g8_kernels *kernels) {
    t.repeats = 2;
    double least = attempt(which, t, kernels).seconds / 2;
    for (int round = 0; round < 7; round++) {
        t.repeats = 2 + (size_t)(1e-3 / fmax(least, 1e-7));
        least = fmin(least, attempt(which, t, kernels).seconds / (double)t.repeats);
    }
    return least;
}

static void time_variant(const kernel_case *which, shape size, size_t variant) {
    for (g8_weight_form form = 0; form <= last_form(which); form++) {
        printf("%-18s %2zu %d", which->name, variant, (int)form);
        for (size_t set = 0; g8_available_kernels(set); set++)
            printf("  %s %9.3f", g8_available_kernels(set)->name,
                   1e6 * seconds_for(which, trial_of(size, variant, form, 1),
                                     g8_available_kernels(set)));
        putchar('\n');
    }
}

static void time_all(const char *name, shape size) {
    printf("case, variant, form; microseconds for %zu rows, %zu inputs, %zu outputs\n", size.rows,
           size.inputs, size.outputs);
    for (size_t i = 0; i < CASE_COUNT; i++)
        for (size_t variant = CASES[i].first_variant;
             variant <= CASES[i].last_variant && (!name || !strcmp(name, CASES[i].name)); variant++)
            time_variant(&CASES[i], size, variant);
}

int main(int count, char **arguments) {
    if (count == 1)
        return check_all();
    shape size = {32, 256, 256};
    if (count == 6)
        size = (shape){strtoul(arguments[3], NULL, 10), strtoul(arguments[4], NULL, 10),
                       strtoul(arguments[5], NULL, 10)};
    if (strcmp(arguments[1], "--time") != 0 || (count > 3 && count != 6) || !size.rows ||
        !size.inputs || !size.outputs) {
        fputs("usage: check_kernels [--time [NAME [ROWS INPUTS OUTPUTS]]]\n", stderr);
        return 2;
    }
    time_all(count > 2 ? arguments[2] : NULL, size);
    return 0;
}
