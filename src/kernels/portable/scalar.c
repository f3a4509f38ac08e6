#include "kernels/portable/products.h"

#include "kernels/body/all.h"
#include "kernels/dispatch.h"

const g8_kernels g8_scalar_kernels = {
    .name = "scalar",
    .block_costs = {100, 99, 150, 160},
    .products = G8_GATHERING_PRODUCTS,
    G8_COMMON_KERNELS,
};
