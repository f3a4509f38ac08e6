#include "kernels/x86/dot512.h"

#define G8_QUAD_UNIT 2 /* so that a lone row can take two quads at once */

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"

const g8_kernels g8_avx512vnni_kernels = {
    .name = "avx512vnni", G8_PANEL_KERNELS, G8_COMMON_KERNELS};
