#include "ops/reduction/order_run.h"

#include "ops/elements.h"

static size_t line_start(g8_lines lines, size_t line) {
    return line / lines.inner * lines.count * lines.inner + line % lines.inner;
}

static size_t best_of_floats(const g8_ranking_params *p, const g8_call *call, const float *row) {
    float best;
    call->kernels->elementwise.reduce[p->largest ? G8_REDUCE_MAX : G8_REDUCE_MIN](
        row, 1, p->lines.count, 1, &best);
    size_t at = 0;
    while (at + 1 < p->lines.count && (row[at] < best || row[at] > best))
        at++;
    while (at + 1 < p->lines.count && row[at] != best && row[at] == row[at])
        at++;
    return at;
}

static size_t best_of_any_dtype(const g8_ranking_params *p, const void *in, size_t first) {
    int64_t best = INT64_MIN;
    size_t at = 0;
    for (size_t i = 0; i < p->lines.count; i++) {
        const int64_t word = g8_load_element(in, p->dtype, first + i * p->lines.inner);
        const int64_t key = g8_rank_key(p->dtype, word, p->largest);
        if (key > best || (key == best && p->last_wins)) {
            best = key;
            at = i;
        }
    }
    return at;
}

bool g8_run_best(const void *params, const g8_call *call) {
    const g8_ranking_params *p = params;
    const bool float_rows = p->dtype == G8_FLOAT32 && p->lines.inner == 1 && !p->last_wins;
    for (size_t line = 0; line < (size_t)p->lines.outer * p->lines.inner; line++) {
        const size_t first = line_start(p->lines, line);
        ((int64_t *)call->outputs[0])[line] =
            (int64_t)(float_rows ? best_of_floats(p, call, (const float *)call->inputs[0] + first)
                                 : best_of_any_dtype(p, call->inputs[0], first));
    }
    return true;
}

static bool is_worse(g8_candidate a, g8_candidate b) {
    return a.key < b.key || (a.key == b.key && a.index > b.index);
}

/* Puts `entry` in place of the worst, which a heap keeps on top. */
static void replace_worst(g8_candidate *heap, size_t count, g8_candidate entry) {
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

bool g8_run_top(const void *params, const g8_call *call) {
    const g8_ranking_params *p = params;
    const size_t inner = p->lines.inner;
    g8_candidate *heap = call->scratch;
    for (size_t line = 0; line < p->lines.outer * inner; line++) {
        const size_t from = line_start(p->lines, line);
        for (size_t i = 0; i < p->kept; i++)
            heap[i] = (g8_candidate){INT64_MIN, INT64_MAX};
        for (size_t i = 0; i < p->lines.count; i++) {
            const int64_t key = g8_rank_key(
                p->dtype, g8_load_element(call->inputs[0], p->dtype, from + i * inner), true);
            const g8_candidate entry = {p->largest ? key : ~key, (int64_t)i};
            if (is_worse(heap[0], entry))
                replace_worst(heap, p->kept, entry);
        }
        const size_t to = line_start((g8_lines){p->lines.outer, p->kept, p->lines.inner}, line);
        for (size_t i = p->kept; i-- > 0;) {
            const int64_t word =
                g8_load_element(call->inputs[0], p->dtype, from + (size_t)heap->index * inner);
            g8_store_element(call->outputs[0], p->dtype, to + i * inner, word);
            g8_store_element(call->outputs[1], G8_INT64, to + i * inner, heap->index);
            replace_worst(heap, i, heap[i]);
        }
    }
    return true;
}

G8_INLINE void sum_lines(g8_running_sum_params p, uint32_t dtype, const void *in, void *out) {
    for (size_t line = 0; line < (size_t)p.lines.outer * p.lines.inner; line++) {
        const size_t first = line_start(p.lines, line);
        int64_t whole = 0;
        float real = 0.0f;
        for (size_t i = 0; i < p.lines.count; i++) {
            const size_t at = first + (p.reverse ? p.lines.count - 1 - i : i) * p.lines.inner;
            const int64_t word = g8_load_element(in, dtype, at), before = whole;
            real += dtype == G8_FLOAT32 ? g8_element_as_float(word) : 0.0f;
            whole = dtype == G8_FLOAT32 ? g8_float_bits(real) : g8_wrapping_add(whole, word);
            g8_store_element(out, dtype, at, p.exclusive ? before : whole);
        }
    }
}

bool g8_run_running_sum(const void *params, const g8_call *call) {
    const g8_running_sum_params *p = params;
    if (p->dtype == G8_FLOAT32)
        sum_lines(*p, G8_FLOAT32, call->inputs[0], call->outputs[0]);
    else
        sum_lines(*p, p->dtype, call->inputs[0], call->outputs[0]);
    return true;
}

static void split_total(double total, float *parts, size_t stride) {
    for (size_t i = 0; i < G8_TOTAL_PARTS; i++) {
        const float part = (float)total;
        parts[i * stride] = part;
        total = g8_is_finite(part) ? total - (double)part : 0.0;
    }
}

bool g8_run_wide_running_sum(const void *params, const g8_call *call) {
    const g8_running_sum_params *p = params;
    const g8_lines lines = p->lines;
    g8_lines totals = lines;
    totals.count = G8_TOTAL_PARTS;
    const float *in = call->inputs[0];
    float *out = call->outputs[0];
    for (size_t line = 0; line < (size_t)lines.outer * lines.inner; line++) {
        const size_t first = line_start(lines, line);
        double total = 0.0;
        for (size_t i = 0; i < lines.count; i++) {
            const size_t at = first + (p->reverse ? lines.count - 1 - i : i) * lines.inner;
            const double before = total;
            total += (double)in[at];
            out[at] = (float)(p->exclusive ? before : total);
        }
        if (p->gives_total)
            split_total(total, (float *)call->outputs[1] + line_start(totals, line), lines.inner);
    }
    return true;
}
