#include "graph/stream/sizes.h"

/* Slopes and offsets are ratios of small integers, so what is this near a whole number is one. */
static const double NEARLY = 1e-7;
/* Doubles beyond this are whole, and clips are shorter. */
static const double HUGE_SIZE = 0x1p52;
/* By which one size counts as more than another. */
static const double SMALLEST_LEAD = 1e-3;
enum { LARGEST_DENOMINATOR = 1 << 16 };

static double round_down(double x) {
    if (!(x > -HUGE_SIZE && x < HUGE_SIZE))
        return x;
    const double whole = (double)(int64_t)(x + NEARLY);
    return whole > x + NEARLY ? whole - 1 : whole;
}

static bool is_whole(double x) {
    return x - round_down(x) < NEARLY;
}

static int64_t to_integer(double x) {
    return (int64_t)(x > HUGE_SIZE ? HUGE_SIZE : x > -HUGE_SIZE ? x : -HUGE_SIZE);
}

int64_t g8_whole_number(double number) {
    return number >= 0x1p63 ? INT64_MAX : number > -0x1p63 ? (int64_t)number : INT64_MIN;
}

static double add(double a, double b) {
    return a + b;
}

static double multiply(double a, double b) {
    return a * b;
}

static double divide(double a, double b) {
    return a / b;
}

static double floor_of_first(double a, double unused) {
    (void)unused;
    return round_down(a);
}

static double is_less(double a, double b) {
    return a < b - NEARLY;
}

static double smaller(double a, double b) {
    return a < b ? a : b;
}

static int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Applies `function` to the offsets of each remainder. A result that never changes is fixed. */
static g8_size combine(g8_size_algebra *algebra, g8_size a, g8_size b, double slope,
                       double (*function)(double, double)) {
    g8_size result = {.holds_from = later(a.holds_from, b.holds_from)};
    if (!g8_has_formula(a) || !g8_has_formula(b)) {
        result.kind =
            g8_follows_length(a) || g8_follows_length(b) ? G8_SIZE_UNKNOWN : G8_SIZE_OTHER;
        return result;
    }
    result.number = function(g8_size_offset(a, 0), g8_size_offset(b, 0));
    if (a.kind == G8_SIZE_FIXED && b.kind == G8_SIZE_FIXED)
        return result;
    double *offsets = g8_arena_take(algebra->arena, (size_t)algebra->chunk, sizeof *offsets, NULL);
    if (!offsets) {
        algebra->lacks_memory = true;
        return G8_UNKNOWN_SIZE;
    }
    bool changes = slope != 0;
    for (int64_t r = 0; r < algebra->chunk; r++) {
        offsets[r] = function(g8_size_offset(a, r), g8_size_offset(b, r));
        changes = changes || offsets[r] != offsets[0];
    }
    return changes ? (g8_size){G8_SIZE_TIMED, 0, slope, offsets, result.holds_from} : result;
}

g8_size g8_clip_length(g8_size_algebra *algebra) {
    double *offsets = g8_arena_take(algebra->arena, (size_t)algebra->chunk, sizeof *offsets, NULL);
    algebra->lacks_memory |= !offsets;
    for (int64_t r = 0; offsets && r < algebra->chunk; r++)
        offsets[r] = (double)r;
    return offsets ? (g8_size){G8_SIZE_TIMED, 0, (double)algebra->chunk, offsets, 0}
                   : G8_UNKNOWN_SIZE;
}

g8_size g8_size_sum(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return combine(algebra, a, b, a.slope + b.slope, add);
}

g8_size g8_size_product(g8_size_algebra *algebra, g8_size a, g8_size b) {
    if ((a.slope != 0 && b.kind == G8_SIZE_TIMED) || (b.slope != 0 && a.kind == G8_SIZE_TIMED))
        return G8_UNKNOWN_SIZE;
    return combine(algebra, a, b, a.slope * b.number + b.slope * a.number, multiply);
}

g8_size g8_size_ratio(g8_size_algebra *algebra, g8_size a, g8_size b) {
    if (b.kind == G8_SIZE_TIMED || (b.kind == G8_SIZE_FIXED && b.number == 0))
        return G8_UNKNOWN_SIZE;
    return combine(algebra, a, b, b.kind == G8_SIZE_FIXED ? a.slope / b.number : 0, divide);
}

g8_size g8_size_plus(g8_size_algebra *algebra, g8_size size, int64_t number) {
    return number ? g8_size_sum(algebra, size, g8_fixed_size((double)number)) : size;
}

g8_size g8_size_times(g8_size_algebra *algebra, g8_size size, double factor) {
    return factor == 1 ? size : g8_size_product(algebra, size, g8_fixed_size(factor));
}

g8_size g8_size_difference(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return g8_size_sum(algebra, a, g8_size_times(algebra, b, -1));
}

g8_size g8_size_floor(g8_size_algebra *algebra, g8_size size) {
    if (is_whole(size.slope))
        return combine(algebra, size, g8_fixed_size(0), round_down(size.slope), floor_of_first);
    int64_t factor = 2;
    while (factor <= LARGEST_DENOMINATOR && !is_whole(size.slope * (double)factor))
        factor++;
    if (algebra->wanted_factor <= 1 && factor <= LARGEST_DENOMINATOR)
        algebra->wanted_factor = factor;
    return G8_UNKNOWN_SIZE;
}

g8_size g8_size_ceil(g8_size_algebra *algebra, g8_size size) {
    return g8_size_times(algebra, g8_size_floor(algebra, g8_size_times(algebra, size, -1)), -1);
}

g8_size g8_size_truncated(g8_size_algebra *algebra, g8_size size) {
    const g8_size zero = g8_fixed_size(0);
    return g8_size_sum(algebra, g8_size_floor(algebra, g8_size_max(algebra, size, zero)),
                       g8_size_ceil(algebra, g8_size_min(algebra, size, zero)));
}

int64_t g8_shortest_clip_for(const g8_size_algebra *algebra, g8_size size, double least) {
    double shortest = 0;
    for (int64_t r = 0; r < algebra->chunk; r++) {
        const double chunks = -round_down((g8_size_offset(size, r) - least) / size.slope);
        const double past_the_last_failure = (chunks - 1) * (double)algebra->chunk + (double)r + 1;
        shortest = past_the_last_failure > shortest ? past_the_last_failure : shortest;
    }
    return to_integer(shortest);
}

/* The shortest clip from which on the steeper of two sizes leads by `lead`. */
static int64_t overtakes_from(g8_size_algebra *algebra, g8_size a, g8_size b, double lead) {
    const g8_size gap =
        a.slope > b.slope ? g8_size_difference(algebra, a, b) : g8_size_difference(algebra, b, a);
    return g8_has_formula(gap) ? later(gap.holds_from, g8_shortest_clip_for(algebra, gap, lead))
                               : 0;
}

static bool diverge(g8_size a, g8_size b) {
    return g8_has_formula(a) && g8_has_formula(b) && a.slope != b.slope;
}

/* Whether the steeper of two sizes stays below a lead of `lead` in every clip up to the longest. */
static bool never_overtakes(const g8_size_algebra *algebra, g8_size a, g8_size b, double lead) {
    const double sign = a.slope > b.slope ? 1 : -1;
    for (int64_t r = 0; r < algebra->chunk && r <= algebra->longest; r++) {
        const int64_t chunks = (algebra->longest - r) / algebra->chunk;
        const double gap =
            (a.slope - b.slope) * (double)chunks + g8_size_offset(a, r) - g8_size_offset(b, r);
        if (sign * gap >= lead - NEARLY)
            return false;
    }
    return algebra->longest > 0;
}

static g8_size where_both_hold(g8_size result, g8_size a, g8_size b) {
    result.holds_from = later(a.holds_from, b.holds_from);
    return result;
}

g8_size g8_size_min(g8_size_algebra *algebra, g8_size a, g8_size b) {
    if (!diverge(a, b))
        return combine(algebra, a, b, a.slope, smaller);
    if (never_overtakes(algebra, a, b, SMALLEST_LEAD))
        return where_both_hold(a.slope > b.slope ? a : b, a, b);
    g8_size result = a.slope < b.slope ? a : b;
    result.holds_from = overtakes_from(algebra, a, b, 0);
    return result;
}

g8_size g8_size_max(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return g8_size_times(
        algebra, g8_size_min(algebra, g8_size_times(algebra, a, -1), g8_size_times(algebra, b, -1)),
        -1);
}

g8_size g8_size_is_less(g8_size_algebra *algebra, g8_size a, g8_size b) {
    if (!diverge(a, b))
        return combine(algebra, a, b, 0, is_less);
    const double lead = a.slope < b.slope ? SMALLEST_LEAD : 0;
    if (never_overtakes(algebra, a, b, lead))
        return where_both_hold(g8_fixed_size(a.slope > b.slope), a, b);
    g8_size result = g8_fixed_size(a.slope < b.slope);
    result.holds_from = overtakes_from(algebra, a, b, lead);
    return result;
}

static int64_t extreme_offset(const g8_size_algebra *algebra, g8_size size, double sign) {
    double least = sign * g8_size_offset(size, 0);
    for (int64_t r = 1; r < algebra->chunk; r++)
        least = smaller(least, sign * g8_size_offset(size, r));
    return to_integer(sign * least);
}

int64_t g8_least_offset(const g8_size_algebra *algebra, g8_size size) {
    return extreme_offset(algebra, size, 1);
}

int64_t g8_greatest_offset(const g8_size_algebra *algebra, g8_size size) {
    return extreme_offset(algebra, size, -1);
}
