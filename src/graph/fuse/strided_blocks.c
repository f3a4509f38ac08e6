/* Starts from the runs of neighbours, and then, in rounds, joins blocks of one shape that lie at
 * even distances, in the input and the output alike, into a block with one more axis. */
#include "graph/fuse/strided_blocks.h"

#include <string.h>

enum { MOST_AXES = 4, LOOKAHEAD = 48, CANDIDATES = 4 };

/* It lies in an array at the index of its first output element. */
typedef struct block {
    g8_provenance source;
    uint32_t rank; /* 0 where no block starts */
    g8_copy_axis axes[MOST_AXES];
} block;

typedef struct search {
    block *blocks;
    uint32_t *starts; /* of the blocks, in order */
    size_t count, elements;
} search;

static void find_runs(search *s, const g8_provenance *sources) {
    for (uint32_t to = 0, length; to < s->elements; to += length) {
        const g8_provenance first = sources[to];
        const uint32_t step = first.input != G8_FROM_ZERO;
        length = 1;
        while (to + length < s->elements && sources[to + length].input == first.input &&
               sources[to + length].from == first.from + length * step)
            length++;
        s->blocks[to] = (block){first, 1, {{length, (int32_t)step, 1}}};
        s->starts[s->count++] = to;
    }
}

static bool are_alike(const block *a, const block *b) {
    return a->rank == b->rank && a->source.input == b->source.input &&
           !memcmp(a->axes, b->axes, a->rank * sizeof *a->axes);
}

/* The axis that leads from the block at `first` to the one at `second`, and as far on as it can. */
static g8_copy_axis follow(const search *s, uint32_t first, uint32_t second) {
    const block *model = &s->blocks[first];
    g8_copy_axis axis = {2, (int32_t)(s->blocks[second].source.from - model->source.from),
                         (int32_t)(second - first)};
    for (size_t to = 2 * (size_t)second - first; to < s->elements;
         to += second - first, axis.count++)
        if (!are_alike(model, &s->blocks[to]) ||
            s->blocks[to].source.from != model->source.from + axis.count * (uint32_t)axis.from)
            break;
    return axis;
}

static void grow_block(search *s, size_t index) {
    const uint32_t first = s->starts[index];
    block *grown = &s->blocks[first];
    g8_copy_axis best = {1, 0, 0};
    for (size_t i = index + 1, tried = 0;
         i < g8_min(s->count, index + LOOKAHEAD) && tried < CANDIDATES; i++) {
        if (are_alike(grown, &s->blocks[s->starts[i]])) {
            const g8_copy_axis axis = follow(s, first, s->starts[i]);
            best = axis.count > best.count ? axis : best;
            tried++;
        }
    }
    if (best.count == 1)
        return;
    for (size_t i = 1; i < best.count; i++)
        s->blocks[first + i * (size_t)best.to].rank = 0;
    grown->axes[grown->rank++] = best;
}

static void join_round(search *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->count; i++) {
        if (s->blocks[s->starts[i]].rank) {
            grow_block(s, i);
            s->starts[kept++] = s->starts[i];
        }
    }
    s->count = kept;
}

g8_status g8_find_blocks(const g8_memory *memory, const g8_provenance *sources, size_t elements,
                         g8_copy *copies, size_t *count, g8_error *error) {
    search s = {.blocks =
                    g8_allocate_zeros(memory, elements, sizeof(block) + sizeof(uint32_t), error),
                .elements = elements};
    if (!s.blocks)
        return G8_ERROR_MEMORY;
    s.starts = (uint32_t *)(s.blocks + elements);
    find_runs(&s, sources);
    for (size_t rank = 1; rank < MOST_AXES; rank++)
        join_round(&s);
    for (size_t i = 0; i < g8_min(s.count, *count); i++) {
        const block *found = &s.blocks[s.starts[i]];
        copies[i] = (g8_copy){
            .block = {found->source.input, 0, found->source.from, s.starts[i], found->rank}};
        memcpy(copies[i].axes, found->axes, sizeof found->axes);
    }
    *count = s.count;
    g8_release(memory, s.blocks);
    return G8_OK;
}
