#include "kernels/x86/dot512.h"

#include "kernels/body/columns.h"
#include "kernels/body/panels.h"

#include "kernels/body/all.h"

const g8_kernels g8_avx512vnni_kernels = {
    .name = "avx512vnni", .multiply = multiply_by_dots, G8_PANEL_KERNELS, G8_COMMON_KERNELS};
