/* The memory of QEMU's MPS2 boards (Cortex-M3, M4, M7). For the MPS3 AN547 (Cortex-M55), pass
 * -Wl,--defsym=AN547=1 before this script. */
MEMORY {
    VECTORS (r) : ORIGIN = 0, LENGTH = 1K
    FLASH (rx) : ORIGIN = DEFINED(AN547) ? 0x01000000 : 1K, LENGTH = 2M
    RAM (rw) : ORIGIN = DEFINED(AN547) ? 0x21000000 : 0x20000000, LENGTH = 4M
}
ENTRY(reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > VECTORS
    .text : { *(.text*) } > FLASH
    .rodata : { *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    /* QEMU loads these two, so the start-up code need not copy or clear them. */
    .data : { *(.data*) } > RAM
    .bss : { *(.bss*) *(COMMON) } > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
