#include "firmware/program_run.h"

#include <string.h>

#include "firmware/float_check.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "gate8 needs a little-endian machine"
#endif

static void *resolve(void *const *bases, g8_address address) {
    return address.base == G8_BASE_ABSENT ? NULL : (char *)bases[address.base] + address.offset;
}

static const g8_address *operands_of(const g8_program *program, size_t index) {
    const g8_address *operand = program->operands;
    for (const g8_program_step *step = program->steps; step < program->steps + index; step++)
        operand += step->inputs + step->outputs;
    return operand;
}

int g8_run_program(const g8_program *program, void *const *bases) {
    const char *constants = bases[G8_BASE_CONSTANTS];
    char *arena = bases[G8_BASE_ARENA];
    const g8_address *operand = program->operands;
    g8_fault fault;
    g8_require_ieee_floats(program->step_count);
    g8_jump jump = {0};
    for (size_t index = 0; index < program->step_count; index = g8_next_step(index, &jump)) {
        if (jump.arriving)
            operand = operands_of(program, index);
        const g8_program_step *step = &program->steps[index];
        void **pointers = (void **)(arena + step->pointers);
        for (size_t i = 0; i < (size_t)step->inputs + step->outputs; i++)
            pointers[i] = resolve(bases, *operand++);
        g8_call call = {.kernels = program->kernels,
                        .inputs = (const void *const *)pointers,
                        .outputs = pointers + step->inputs,
                        .weights = constants + step->weights,
                        .scratch = arena + step->scratch,
                        .fault = &fault,
                        .jump = &jump};
        for (; call.task < step->tasks; call.task++)
            if (!step->run(constants + step->params, &call))
                return (int)index + 1;
    }
    for (uint32_t index = 0; index < program->copy_count; index++) {
        const g8_program_copy *copy = &program->copies[index];
        memcpy((char *)bases[copy->to.base] + copy->to.offset,
               (const char *)bases[copy->from.base] + copy->from.offset, copy->bytes);
    }
    return 0;
}
