#include "kernels/arm64/dot128.h"

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"

const g8_kernels g8_neon_kernels = {.name = "neon", G8_PANEL_KERNELS, G8_COMMON_KERNELS};
