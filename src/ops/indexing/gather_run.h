/* Reading and writing at indices. Input 0 is the data, input 1 the indices (a negative one counts
 * from the end), and input 2 a scatter's updates. */
#ifndef G8_OPS_INDEXING_GATHER_RUN_H
#define G8_OPS_INDEXING_GATHER_RUN_H

#include "gate8.h"
#include "ops/run.h"

/* What happens at an index. All but the first are scatters, in the order of ONNX's reductions. */
typedef enum g8_access {
    G8_READ,
    G8_WRITE,
    G8_WRITE_SUM,
    G8_WRITE_PRODUCT,
    G8_WRITE_MAX,
    G8_WRITE_MIN,
    G8_WRITE_MEAN /* scratch counts each element's updates, as uint32_t */
} g8_access;

typedef struct g8_indexing {
    uint32_t access;
    uint32_t dtype, element_size, index_dtype;
    uint32_t elements; /* of the data */
} g8_indexing;

/* The data is [outer, sizes..., slab], and each of `count` tuples of `depth` indices names a slab.
 */
typedef struct g8_slabs_params {
    g8_indexing common;
    uint32_t outer, count, depth, slab;
    uint32_t shared; /* whether each of `outer` has the same tuples */
    uint32_t sizes[G8_MAX_RANK];
} g8_slabs_params;

/* Each index replaces its own position along one axis. */
typedef struct g8_elements_params {
    g8_indexing common;
    uint32_t rank, count;
    uint32_t size, stride;         /* of that axis in the data */
    uint32_t shape[G8_MAX_RANK];   /* of the indices */
    uint32_t strides[G8_MAX_RANK]; /* of the data; 0 for that axis */
} g8_elements_params;

g8_run_fn g8_run_slabs;
g8_run_fn g8_run_elements;

#endif
