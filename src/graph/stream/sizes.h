/* Numbers that depend on the length of the clip, exactly and for every length.
 *
 * A stream takes whole multiples of `chunk` frames. A clip of N * chunk + r frames makes such a
 * number `slope * N + offsets[r]`. Sums, multiples and rounding keep that form, provided that the
 * chunk is long enough for the slope to be whole wherever it is rounded. */
#ifndef G8_GRAPH_STREAM_SIZES_H
#define G8_GRAPH_STREAM_SIZES_H

#include "base/memory.h"

typedef enum g8_size_kind {
    G8_SIZE_FIXED,   /* `number` */
    G8_SIZE_OTHER,   /* follows another free size, such as the batch, but not the length */
    G8_SIZE_TIMED,   /* `slope` and `offsets` */
    G8_SIZE_UNKNOWN, /* follows the length in some other way */
} g8_size_kind;

typedef struct g8_size {
    g8_size_kind kind;
    double number;
    double slope;
    const double *offsets; /* `chunk` of them */
    int64_t holds_from;    /* the shortest clip for which this is true */
} g8_size;

/* What all sizes of one analysis share. */
typedef struct g8_size_algebra {
    int64_t chunk;
    int64_t longest;       /* of the clips that count; 0 if there is no limit */
    int64_t wanted_factor; /* above 1 once a result has needed a chunk that many times as long */
    g8_arena *arena;
    bool lacks_memory; /* a result was then unknown */
} g8_size_algebra;

#define G8_UNKNOWN_SIZE ((g8_size){.kind = G8_SIZE_UNKNOWN})

static inline g8_size g8_fixed_size(double number) {
    return (g8_size){.kind = G8_SIZE_FIXED, .number = number};
}

static inline bool g8_follows_length(g8_size size) {
    return size.kind >= G8_SIZE_TIMED;
}

/* Whether it has a slope and offsets; those of a fixed size are 0 and its number. */
static inline bool g8_has_formula(g8_size size) {
    return size.kind == G8_SIZE_FIXED || size.kind == G8_SIZE_TIMED;
}

static inline double g8_size_offset(g8_size size, int64_t remainder) {
    return size.kind == G8_SIZE_TIMED ? size.offsets[remainder] : size.number;
}

/* Saturates, so that the largest int64, which ends many a slice, survives as a double. */
int64_t g8_whole_number(double number);

/* The clip's own length. */
g8_size g8_clip_length(g8_size_algebra *algebra);

g8_size g8_size_sum(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_difference(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_product(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_ratio(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_plus(g8_size_algebra *algebra, g8_size size, int64_t number);
g8_size g8_size_times(g8_size_algebra *algebra, g8_size size, double factor);

g8_size g8_size_floor(g8_size_algebra *algebra, g8_size size);
g8_size g8_size_ceil(g8_size_algebra *algebra, g8_size size);
g8_size g8_size_truncated(g8_size_algebra *algebra, g8_size size);

/* Where the slopes differ, these give what holds for long clips, and raise `holds_from`. With a
 * limit that the two do not cross before, they give what holds for short ones. */
g8_size g8_size_min(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_max(g8_size_algebra *algebra, g8_size a, g8_size b);
g8_size g8_size_is_less(g8_size_algebra *algebra, g8_size a, g8_size b); /* 1 or 0 */

/* The rest take sizes that have a formula. */

int64_t g8_least_offset(const g8_size_algebra *algebra, g8_size size);
int64_t g8_greatest_offset(const g8_size_algebra *algebra, g8_size size);

/* The shortest clip from which on a size with a positive slope is at least `least`. */
int64_t g8_shortest_clip_for(const g8_size_algebra *algebra, g8_size size, double least);

#endif
