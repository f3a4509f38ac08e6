/* The bodies of g8_elementwise_kernels, over the vector layer that the including file chose. */
#ifndef G8_KERNELS_BODY_ELEMENTWISE_H
#define G8_KERNELS_BODY_ELEMENTWISE_H

#include "kernels/body/math.h"
#include "kernels/elementwise.h"

G8_INLINE void map_unary(vf (*function)(vf), const float *in, float *out, size_t count) {
    size_t i = 0;
    for (; i + G8_LANES <= count; i += G8_LANES)
        vf_store(out + i, function(vf_load(in + i)));
    if (i < count)
        vf_store_part(out + i, function(vf_load_part(in + i, count - i)), count - i);
}

static inline void map_sigmoid(const float *in, float *out, size_t count) {
    map_unary(vf_sigmoid, in, out, count);
}

static inline void map_tanh(const float *in, float *out, size_t count) {
    map_unary(vf_tanh, in, out, count);
}

#define G8_ELEMENTWISE_KERNELS                                                                     \
    { .sigmoid = map_sigmoid, .tanh = map_tanh }

#endif
