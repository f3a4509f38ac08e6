#include "ops/op.h"

const g8_op_family g8_contraction_ops = {NULL, 0};
