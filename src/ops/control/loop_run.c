#include "ops/control/loop_run.h"

#include <string.h>

#include "ops/elements.h"

static const g8_loop_part *parts_of(const g8_loop_params *loop) {
    return (const g8_loop_part *)(loop + 1);
}

static size_t run_bytes(const g8_loop_part *part) {
    return (size_t)part->elements * part->element_size;
}

static void copy_carried(const g8_loop_params *loop, void *const *to, const void *const *from) {
    for (size_t i = 0; i < loop->carried; i++)
        memcpy(to[i], from[i], run_bytes(&parts_of(loop)[i]));
}

/* Where a step's first run lies in a sequence or a stack. */
static size_t offset_of(const g8_loop_params *loop, const g8_loop_part *part, size_t step) {
    return (part->reversed ? loop->count - 1 - step : step) * run_bytes(part);
}

/* Copies a part's runs, which lie these many runs apart. */
static void copy_runs(const g8_loop_part *part, char *to, size_t to_stride, const char *from,
                      size_t from_stride) {
    const size_t bytes = run_bytes(part);
    if (bytes == sizeof(float)) { /* along a last axis: a copy of a fixed size is one move */
        for (size_t row = 0; row < part->rows; row++)
            memcpy(to + row * to_stride * bytes, from + row * from_stride * bytes, sizeof(float));
        return;
    }
    for (size_t row = 0; row < part->rows; row++)
        memcpy(to + row * to_stride * bytes, from + row * from_stride * bytes, bytes);
}

static bool arrived_by_jump(const g8_call *call) {
    const bool arrived = call->jump->arriving;
    call->jump->arriving = false;
    return arrived;
}

static void jump_to_other_end(const g8_loop_params *loop, const g8_call *call) {
    *call->jump = (g8_jump){.distance = loop->distance, .arriving = true};
}

bool g8_run_loop_begin(const void *params, const g8_call *call) {
    const g8_loop_params *loop = params;
    int64_t *step = call->outputs[G8_BEGIN_STEP];
    if (!arrived_by_jump(call)) {
        *step = 0;
        copy_carried(loop, call->outputs + G8_BEGIN_CURRENT, call->inputs + G8_BEGIN_INITIAL);
    }
    const void *limit = call->inputs[G8_BEGIN_LIMIT];
    if (*step >= loop->count || (limit && *step >= g8_load_element(limit, loop->limit_dtype, 0))) {
        jump_to_other_end(loop, call);
        return true;
    }
    for (size_t i = loop->carried; i < (size_t)loop->carried + loop->scanned; i++) {
        const g8_loop_part *part = &parts_of(loop)[i];
        const char *sequence = call->inputs[G8_BEGIN_INITIAL + i];
        copy_runs(part, call->outputs[G8_BEGIN_CURRENT + i], 1,
                  sequence + offset_of(loop, part, (size_t)*step), loop->count);
    }
    return true;
}

static void stack_items(const g8_loop_params *loop, const g8_call *call, size_t step) {
    const void *const *items = call->inputs + G8_END_CURRENT + loop->carried;
    for (size_t i = loop->carried; i < (size_t)loop->carried + loop->scanned; i++) {
        const g8_loop_part *part = &parts_of(loop)[i];
        char *stack = call->outputs[G8_END_FINAL + i];
        copy_runs(part, stack + offset_of(loop, part, step), loop->count, items[i], 1);
    }
}

static void clear_unused_steps(const g8_loop_params *loop, const g8_call *call, size_t taken) {
    for (size_t i = loop->carried; i < (size_t)loop->carried + loop->scanned; i++) {
        const g8_loop_part *part = &parts_of(loop)[i];
        const size_t bytes = run_bytes(part), first = part->reversed ? 0 : taken;
        char *stack = call->outputs[G8_END_FINAL + i];
        for (size_t row = 0; row < part->rows; row++)
            memset(stack + (row * loop->count + first) * bytes, 0, (loop->count - taken) * bytes);
    }
}

/* It writes the step's number and the current values, which are its inputs and LoopBegin's outputs.
 * One carried value may move into another, so they all pass through the final values. */
bool g8_run_loop_end(const void *params, const g8_call *call) {
    const g8_loop_params *loop = params;
    int64_t *step = (int64_t *)call->inputs[G8_END_STEP];
    const void *const *current = call->inputs + G8_END_CURRENT;
    void *const *finals = call->outputs + G8_END_FINAL;
    if (arrived_by_jump(call)) {
        copy_carried(loop, finals, current);
    } else {
        const uint8_t *go_on = call->inputs[G8_END_GO_ON];
        const bool stops = go_on && !*go_on;
        stack_items(loop, call, (size_t)*step);
        copy_carried(loop, finals, current + loop->carried);
        ++*step;
        if (!stops && *step < loop->count) {
            copy_carried(loop, (void *const *)current, (const void *const *)finals);
            jump_to_other_end(loop, call);
            return true;
        }
        if (!stops && loop->must_stop)
            return g8_report_fault(call, (g8_fault){"a count of steps of", *step + 1, 0, *step});
    }
    if (*step < loop->count)
        clear_unused_steps(loop, call, (size_t)*step);
    *(int64_t *)call->outputs[G8_END_TAKEN] = *step;
    return true;
}
