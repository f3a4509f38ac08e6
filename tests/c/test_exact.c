/* What base/exact.h supplies in place of libm gives libm's bits. */
#include "base/exact.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static void check_all_over(float (*ours)(float), float (*theirs)(float)) {
    static const float EDGES[] = {0.0f, 0.5f,      1.5f,           2.5f,
                                  4.0f, 0x1p-149f, 0x1.fffffep22f, INFINITY};
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4093) {
        const float edge = EDGES[bits % 8] * (bits & 8 ? -1.0f : 1.0f);
        const float x = bits < 16 * (uint64_t)4093 ? edge : g8_bits_float((uint32_t)bits);
        if (isnan(theirs(x)))
            assert_true(isnan(ours(x)));
        else
            assert_int_equal(g8_float_bits(ours(x)), g8_float_bits(theirs(x)));
    }
}

static float square_root(float x) {
    return g8_sqrt(x);
}

static float round_to_even(float x) {
    return g8_round(x);
}

static void square_roots_are_correctly_rounded(void **state) {
    (void)state;
    check_all_over(g8_soft_sqrt, sqrtf);
    check_all_over(square_root, sqrtf);
}

static void rounding_goes_to_even(void **state) {
    (void)state;
    check_all_over(round_to_even, nearbyintf);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(square_roots_are_correctly_rounded),
                                       cmocka_unit_test(rounding_goes_to_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
