/* A planned model as constant tables, and the loop that runs them. */
#ifndef G8_FIRMWARE_PROGRAM_RUN_H
#define G8_FIRMWARE_PROGRAM_RUN_H

#include "ops/run.h"

/* The blocks of memory of a call. The inputs, outputs and pieces of state follow, in that order. */
enum { G8_BASE_ABSENT, G8_BASE_CONSTANTS, G8_BASE_ARENA, G8_BASE_PORTS };

typedef struct g8_address {
    uint32_t base;
    uint32_t offset;
} g8_address;

typedef struct g8_program_step {
    g8_run_fn *run;
    uint32_t params, weights; /* offsets into the constants */
    uint32_t pointers;        /* offsets into the arena: room for the operands' addresses, */
    uint32_t scratch;         /* and for the operator */
    uint32_t tasks;
    uint16_t inputs, outputs; /* how many of the program's operands it takes */
} g8_program_step;

/* Made after the last step, in order. */
typedef struct g8_program_copy {
    g8_address from, to;
    uint32_t bytes;
} g8_program_copy;

typedef struct g8_program {
    const g8_kernels *kernels;
    const g8_program_step *steps;
    const g8_address *operands;
    const g8_program_copy *copies;
    uint32_t step_count, copy_count;
} g8_program;

/* Returns 0, or the number of the step that refused its data, counted from 1. */
int g8_run_program(const g8_program *program, void *const *bases);

#endif
