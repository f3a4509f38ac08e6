/* gate8.js reads and writes these structures at fixed offsets. */
#include "gate8.h"

#define LIES_AT(type, member, offset)                                                              \
    _Static_assert(offsetof(type, member) == (offset), "change gate8.js")

#if defined(__wasm32__)
LIES_AT(g8_tensor, rank, 4);
LIES_AT(g8_tensor, shape, 8);
LIES_AT(g8_tensor, data, 40);
LIES_AT(g8_port, dtype, 4);
LIES_AT(g8_port, rank, 8);
LIES_AT(g8_port, shape, 16);
LIES_AT(g8_port, axis_names, 80);
LIES_AT(g8_port, optional, 112);
LIES_AT(g8_options, isa, 16);
_Static_assert(sizeof(g8_tensor) == 44 && sizeof(g8_error) == 512, "change gate8.js");
#endif
