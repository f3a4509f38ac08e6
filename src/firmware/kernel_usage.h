/* The firmware's kernel set on this machine, and finding which of its entries a step calls. */
#ifndef G8_FIRMWARE_KERNEL_USAGE_H
#define G8_FIRMWARE_KERNEL_USAGE_H

#include "firmware/kernel_entries.h"
#include "runtime/plan.h"

#define G8_NUMBER_ENTRY(id, member, body, signature) G8_ENTRY_##id,
enum { G8_ENTRIES(G8_NUMBER_ENTRY) G8_ENTRY_COUNT };

typedef struct g8_kernel_usage {
    bool called[G8_ENTRY_COUNT];
    uint64_t multiply_adds;
} g8_kernel_usage;

/* What to plan with: the layout of kernels/cortex_m, and room for its widest vectors. */
extern const g8_kernels g8_firmware_kernels;

/* As an initializer writes them: "fast_gates.gru", and "fast_gru". */
const char *g8_entry_member(size_t entry);
const char *g8_entry_body(size_t entry);

/* Whether the node takes integers that only a call supplies. No other data can be refused. */
bool g8_takes_integers(const g8_plan *plan, const g8_node *node);

/* Runs a step of a plan for g8_firmware_kernels on made-up data, and adds what it does to `usage`.
 * Float data never changes which kernels a step calls. Lengths do, so it tries several. */
g8_status g8_record_kernel_usage(const g8_plan *plan, size_t step, g8_kernel_usage *usage,
                                 g8_error *error);

#endif
