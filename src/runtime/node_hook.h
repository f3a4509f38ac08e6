/* Showing the nodes of a run to a g8_node_hook. */
#ifndef G8_RUNTIME_NODE_HOOK_H
#define G8_RUNTIME_NODE_HOOK_H

#include "runtime/bound_plan.h"

typedef struct g8_hooked_run {
    const g8_node_hook *hook;
    const g8_bound_plan *bound;
    const g8_buffers *buffers;
} g8_hooked_run;

/* Views, and nodes that were computed while planning, are no steps. The first and the last of these
 * also show those that come before the next step. */
void g8_hook_start(const g8_hooked_run *run);
void g8_hook_before_step(const g8_hooked_run *run, size_t step);
void g8_hook_after_step(const g8_hooked_run *run, size_t step);

#endif
