/* Sizes, comparison and printing of tensors. */
#ifndef G8_BASE_TENSOR_H
#define G8_BASE_TENSOR_H

#include "base/sizes.h"
#include "gate8.h"

/* The limit on a tensor's elements, so that an operator's parameters can hold sizes in 32 bits. */
#define G8_MAX_ELEMENTS ((size_t)INT32_MAX)

/* "float32", "int64", ...; NULL for a number that is no dtype. */
const char *g8_dtype_name(g8_dtype dtype);
size_t g8_dtype_bits(g8_dtype dtype);

/* The product of the sizes of axes [first, last). */
size_t g8_extent(const g8_tensor *tensor, size_t first, size_t last);
size_t g8_elements(const g8_tensor *tensor);
size_t g8_bytes(const g8_tensor *tensor);
bool g8_same_shape(const g8_tensor *a, const g8_tensor *b);

/* Fails unless the dtype is known and the rank and sizes are within the limits. An empty tensor's
 * other sizes must be within them too. */
g8_status g8_check_tensor(const g8_tensor *tensor, g8_error *error);

/* Element `index` of a tensor of any integer type or bool. */
int64_t g8_integer_at(const g8_tensor *tensor, size_t index);

/* For messages: `g8_shape_text(tensor).text` is "(2, 3)". */
typedef struct g8_text {
    char text[192];
} g8_text;
g8_text g8_shape_text(const g8_tensor *tensor);
g8_text g8_port_text(const g8_port *port);

#endif
