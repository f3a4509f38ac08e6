#include "kernels/arm64/dot128.h"

#include "kernels/body/columns.h"
#include "kernels/body/tiles.h"

#include "kernels/body/all.h"

const g8_kernels g8_neon_kernels = {
    .name = "neon", .multiply = multiply_by_dots, G8_PANEL_KERNELS, G8_COMMON_KERNELS};
