/* The parts of DLPack 1.x's binary interface that tensors.c uses. */
#ifndef G8_BINDING_DLPACK_H
#define G8_BINDING_DLPACK_H

#include <stdint.h>

enum { DLPACK_MAJOR = 1, DLPACK_CPU = 1, DLPACK_INT = 0, DLPACK_FLOAT = 2 };

/* The name of the capsule that holds a dlpack_exchange. */
#define DLPACK_EXCHANGE "dlpack_exchange_api"

typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_owner {
    uint32_t major, minor;
    void *context;
    void (*release)(struct dlpack_owner *self);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_owner;

/* Each function returns 0, or else sets a Python exception. */
typedef struct dlpack_exchange {
    uint32_t major, minor;
    const void *previous;
    void (*unused[2])(void);
    int (*adopt)(dlpack_owner *owner, void **object); /* takes `owner` over */
    int (*describe)(void *object, dlpack_tensor *tensor);
} dlpack_exchange;

#endif
