#include "kernels/portable/products.h"

#include "kernels/body/all.h"
#include "kernels/dispatch.h"

const g8_kernels g8_scalar_kernels = {
    .name = "scalar",
    .packed_size = plain_size,
    .pack = pack_plain,
    .workspace_size = no_workspace,
    .multiply = multiply_plain,
    G8_COMMON_KERNELS,
};
