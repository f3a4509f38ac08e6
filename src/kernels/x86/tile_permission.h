/* Linux lends AMX's tile registers only to a process that asks, and then wants larger signal stacks
 * of all its threads. So gate8 asks only when it plans a product that will use them. */
#ifndef G8_KERNELS_X86_TILE_PERMISSION_H
#define G8_KERNELS_X86_TILE_PERMISSION_H

#include <stdbool.h>

/* Calls the system the first time. Any thread. */
void g8_request_tiles(void);
bool g8_tiles_are_granted(void);

#endif
