/* NumPy's .npy files. */
#ifndef G8_TOOLS_NPY_H
#define G8_TOOLS_NPY_H

#include "system.h"

/* Reads a file of floats, integers or bools, of any width, byte order and axis order, as a dense
 * tensor of `dtype`. As in Python, only rounding may be lost. The caller frees `tensor->data`. */
g8_status npy_parse(span file, g8_dtype dtype, g8_tensor *tensor, g8_error *error);

typedef struct npy_header {
    char bytes[320];
    size_t size;
} npy_header;

/* What goes in front of the tensor's data. */
npy_header npy_header_of(const g8_tensor *tensor);

#endif
