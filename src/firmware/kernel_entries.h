/* Every function of g8_kernels, so that exported C can name only those that its model calls.
 *
 * X(id, member, body, signature): `id` is any unique word, `body` is the function that fills the
 * member in kernels/cortex_m/set.h, and `signature` picks a G8_RECORD_... macro of kernel_usage.c.
 */
#ifndef G8_FIRMWARE_KERNEL_ENTRIES_H
#define G8_FIRMWARE_KERNEL_ENTRIES_H

// clang-format off
#define G8_PLAIN_ENTRY(X, member, body, signature) X(body, member, body, signature)
#define G8_UNARY_ENTRY(X, index, body) X(body, elementwise.unary[index], body, UNARY)
#define G8_BINARY_ENTRY(X, index, body) X(body, elementwise.binary[(index) - G8_UNARY_END], body, BINARY)
#define G8_REDUCE_ENTRY(X, index, body) X(body, elementwise.reduce[index], body, REDUCE)
#define G8_FORM_ENTRIES(X, form, name, workspace, signature)                                       \
    G8_PLAIN_ENTRY(X, products[form].packed_size, name##_size, PACKED_SIZE)                        \
    G8_PLAIN_ENTRY(X, products[form].pack, pack_##name, PACK)                                      \
    G8_PLAIN_ENTRY(X, products[form].unpack, unpack_##name, UNPACK)                                \
    X(name##_workspace, products[form].workspace_size, workspace, SIZE)                            \
    G8_PLAIN_ENTRY(X, products[form].skip, skip_##name, SKIP)                                      \
    G8_PLAIN_ENTRY(X, products[form].multiply, multiply_##name, signature)
#define G8_GATE_ENTRIES(X, prefix)                                                                 \
    G8_PLAIN_ENTRY(X, prefix##_gates.gru, prefix##_gru, STEP)                                      \
    G8_PLAIN_ENTRY(X, prefix##_gates.gru_reset, prefix##_gru_reset, STEP)                          \
    G8_PLAIN_ENTRY(X, prefix##_gates.gru_finish, prefix##_gru_finish, STEP)                        \
    G8_PLAIN_ENTRY(X, prefix##_gates.lstm, prefix##_lstm, STEP)                                    \
    G8_PLAIN_ENTRY(X, prefix##_gates.rnn_tanh, prefix##_rnn_tanh, STEP)                            \
    X(prefix##_rnn_relu, prefix##_gates.rnn_relu, rnn_relu_step, STEP)

#define G8_ENTRIES(X)                                                                              \
    G8_FORM_ENTRIES(X, G8_DENSE_8, bytes, dense_workspace, MULTIPLY)                               \
    G8_FORM_ENTRIES(X, G8_DENSE_4, nibbles, dense_workspace, MULTIPLY)                             \
    G8_FORM_ENTRIES(X, G8_SPARSE_8, sparse_bytes, gathering_workspace, MULTIPLY_SPARSE_8)          \
    G8_FORM_ENTRIES(X, G8_SPARSE_4, sparse_nibbles, gathering_workspace, MULTIPLY_SPARSE_4)        \
    G8_PLAIN_ENTRY(X, round_weights, round_channel, ROUND)                                         \
    G8_PLAIN_ENTRY(X, quantize, quantize_rows, QUANTIZE)                                           \
    G8_PLAIN_ENTRY(X, quantize_16, quantize_rows_16, QUANTIZE)                                 \
    G8_PLAIN_ENTRY(X, sanitize, sanitize_row, CLEAN)                                                     \
    G8_PLAIN_ENTRY(X, join_planes, join_planes, JOIN)                                              \
    G8_PLAIN_ENTRY(X, multiply_float, multiply_floats, MULTIPLY_FLOAT)                             \
    G8_PLAIN_ENTRY(X, multiply_depthwise, multiply_depthwise, DEPTHWISE)                           \
    G8_PLAIN_ENTRY(X, multiply_weight_only, multiply_weight_only, WEIGHT_ONLY)                     \
    G8_PLAIN_ENTRY(X, apply_epilogue, apply_epilogue, FINISH)                                                 \
    G8_PLAIN_ENTRY(X, accumulate, accumulate_rows, MOVE_ROWS)                                      \
    G8_PLAIN_ENTRY(X, transpose, transpose_floats, MOVE_ROWS)                                      \
    G8_PLAIN_ENTRY(X, fourier.butterflies, fourier_butterflies, BUTTERFLIES)                       \
    G8_PLAIN_ENTRY(X, fourier.multiply, fourier_multiply, COMPLEX_PRODUCT)                         \
    G8_PLAIN_ENTRY(X, fourier.untangle, fourier_untangle, COMPLEX_PRODUCT)                         \
    G8_PLAIN_ENTRY(X, fourier.deinterleave, fourier_deinterleave, COMPLEX_COPY)                    \
    G8_PLAIN_ENTRY(X, fourier.interleave, fourier_interleave, COMPLEX_COPY)                        \
    G8_GATE_ENTRIES(X, precise)                                                                    \
    G8_GATE_ENTRIES(X, fast)                                                                       \
    G8_UNARY_ENTRY(X, G8_COPY, map_copy)                                                           \
    G8_UNARY_ENTRY(X, G8_NEGATE, map_negate)                                                       \
    G8_UNARY_ENTRY(X, G8_ABS, map_abs)                                                             \
    G8_UNARY_ENTRY(X, G8_SIGN, map_sign)                                                           \
    G8_UNARY_ENTRY(X, G8_FLOOR, map_floor)                                                         \
    G8_UNARY_ENTRY(X, G8_CEIL, map_ceil)                                                           \
    G8_UNARY_ENTRY(X, G8_ROUND, map_round)                                                         \
    G8_UNARY_ENTRY(X, G8_RELU, map_relu)                                                           \
    G8_UNARY_ENTRY(X, G8_SQRT, map_sqrt)                                                           \
    G8_UNARY_ENTRY(X, G8_EXP, map_exp)                                                             \
    G8_UNARY_ENTRY(X, G8_EXPM1, map_expm1)                                                         \
    G8_UNARY_ENTRY(X, G8_LOG, map_log)                                                             \
    G8_UNARY_ENTRY(X, G8_LOG1P, map_log1p)                                                         \
    G8_UNARY_ENTRY(X, G8_SIGMOID, map_sigmoid)                                                     \
    G8_UNARY_ENTRY(X, G8_TANH, map_tanh)                                                           \
    G8_UNARY_ENTRY(X, G8_ERF, map_erf)                                                             \
    G8_UNARY_ENTRY(X, G8_SIN, map_sin)                                                             \
    G8_UNARY_ENTRY(X, G8_COS, map_cos)                                                             \
    G8_UNARY_ENTRY(X, G8_ATAN, map_atan)                                                           \
    G8_BINARY_ENTRY(X, G8_ADD, map_add)                                                            \
    G8_BINARY_ENTRY(X, G8_SUBTRACT, map_subtract)                                                  \
    G8_BINARY_ENTRY(X, G8_MULTIPLY, map_multiply)                                                  \
    G8_BINARY_ENTRY(X, G8_DIVIDE, map_divide)                                                      \
    G8_BINARY_ENTRY(X, G8_MINIMUM, map_minimum)                                                    \
    G8_BINARY_ENTRY(X, G8_MAXIMUM, map_maximum)                                                    \
    G8_BINARY_ENTRY(X, G8_PRELU, map_prelu)                                                        \
    G8_BINARY_ENTRY(X, G8_THRESHOLD, map_threshold)                                                \
    G8_BINARY_ENTRY(X, G8_COPY_SIGN, map_copy_sign)                                                \
    G8_BINARY_ENTRY(X, G8_POWER, map_power)                                                        \
    G8_BINARY_ENTRY(X, G8_ATAN2, map_atan2)                                                        \
    G8_REDUCE_ENTRY(X, G8_REDUCE_SUM, reduce_sum)                                                        \
    G8_REDUCE_ENTRY(X, G8_REDUCE_SQUARES, reduce_squares)                                                \
    G8_REDUCE_ENTRY(X, G8_REDUCE_ABS, reduce_abs)                                                    \
    G8_REDUCE_ENTRY(X, G8_REDUCE_PRODUCT, reduce_product)                                                \
    G8_REDUCE_ENTRY(X, G8_REDUCE_MIN, reduce_min)                                                        \
    G8_REDUCE_ENTRY(X, G8_REDUCE_MAX, reduce_max)
// clang-format on

#endif
