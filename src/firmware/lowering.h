/* From a plan to the tables of program_run.h: one block of constants, and one arena. */
#ifndef G8_FIRMWARE_LOWERING_H
#define G8_FIRMWARE_LOWERING_H

#include "firmware/kernel_usage.h"
#include "firmware/program_run.h"

/* Of every constant and every part of the arena: enough for any dtype and any pointer. */
#define G8_FIRMWARE_ALIGNMENT ((size_t)8)

/* One piece of the block of constants. Equal contents are stored once. */
typedef struct g8_firmware_constant {
    const void *data;
    size_t bytes;
    size_t offset;
    const char *role, *owner; /* of its first use: "weights", and a node's name */
} g8_firmware_constant;

typedef struct g8_lowered_step {
    const g8_node *node;
    const g8_runner *runner;
    g8_program_step fields; /* but for its pointer */
} g8_lowered_step;

typedef struct g8_lowered {
    g8_lowered_step *steps;
    g8_address *operands;
    g8_program_copy *copies;
    g8_firmware_constant *constants;
    size_t step_count, operand_count, copy_count, constant_count;
    size_t *initial; /* by piece of state: its offset in the constants, or SIZE_MAX for zeros */
    size_t constant_bytes, arena_bytes;
    g8_kernel_usage usage;
} g8_lowered;

/* `plan` is for g8_firmware_kernels, and leaves each piece of `state` the size that it has now. The
 * result lies in `arena`, and points into both of them. */
g8_status g8_lower(const g8_plan *plan, const g8_tensor *state, g8_arena *arena,
                   g8_lowered *lowered, g8_error *error);

#endif
