/* Runs `main` on an emulated Cortex-M board, and makes its result QEMU's exit status. */
#include <stdint.h>

enum { EXIT_CALL = 0x20, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 99 };

extern uint32_t stack_top;
int main(void);

/* A request to the emulator: Arm's "semihosting". */
int semihost(int call, const void *arguments) {
    register int result __asm__("r0") = call;
    register const void *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

static void stop(int status) {
    const int arguments[] = {APPLICATION_EXIT, status};
    semihost(EXIT_CALL, arguments);
}

static void fault(void) {
    stop(FAULT_STATUS);
}

void reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    *(volatile uint32_t *)0xe000ed88 |= 0xfU << 20; /* CPACR: turn the FPU and Helium on */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
    int (*volatile const start)(void) = main; /* inlined, it could use the FPU too early */
    stop(start());
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} VECTORS = {&stack_top, {reset, fault, fault}};
