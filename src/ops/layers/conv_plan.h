/* Choosing how a checked convolution runs: its run half, its blocks and its scratch. */
#ifndef G8_OPS_LAYERS_CONV_PLAN_H
#define G8_OPS_LAYERS_CONV_PLAN_H

#include "ops/layers/conv_geometry_run.h"
#include "ops/op.h"

#define G8_CONV_RUNNER G8_RUNNER(g8_run_conv, g8_conv_params, "ops/layers/conv_run")

g8_status g8_plan_conv(g8_prepare *prepare, g8_conv_geometry geometry);
g8_status g8_plan_conv_transpose(g8_prepare *prepare, g8_conv_geometry geometry);

/* Whether a direct convolution runs by columns when it has many positions, and so is quickest with
 * its channels first. The counts are those of one group. */
bool g8_is_thin_conv(size_t outputs, size_t depth, size_t channels);

#endif
