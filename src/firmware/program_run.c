#include "firmware/program_run.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "gate8 needs a little-endian machine"
#endif

static void *resolve(void *const *bases, g8_address address) {
    return address.base == G8_BASE_ABSENT ? NULL : (char *)bases[address.base] + address.offset;
}

int g8_run_program(const g8_program *program, void *const *bases) {
    const char *constants = bases[G8_BASE_CONSTANTS];
    char *arena = bases[G8_BASE_ARENA];
    const g8_address *operand = program->operands;
    g8_fault fault;
    for (uint32_t index = 0; index < program->step_count; index++) {
        const g8_program_step *step = &program->steps[index];
        void **pointers = (void **)(arena + step->pointers);
        for (size_t i = 0; i < (size_t)step->inputs + step->outputs; i++)
            pointers[i] = resolve(bases, *operand++);
        g8_call call = {.kernels = program->kernels,
                        .inputs = (const void *const *)pointers,
                        .outputs = pointers + step->inputs,
                        .weights = constants + step->weights,
                        .scratch = arena + step->scratch,
                        .fault = &fault};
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
