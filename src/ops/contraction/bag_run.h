/* The run half of EmbeddingBag. A bag takes its rows in order; an empty one gives zeros. */
#ifndef G8_OPS_CONTRACTION_BAG_RUN_H
#define G8_OPS_CONTRACTION_BAG_RUN_H

#include "ops/layers/embedding_run.h"

/* The inputs. Those between the scales and the offsets are the product's other slots. */
enum { G8_BAG_INDICES, G8_BAG_TABLE, G8_BAG_SCALES, G8_BAG_OFFSETS = 6, G8_BAG_WEIGHTS };

typedef enum g8_bag_mode { G8_BAG_SUM, G8_BAG_MEAN, G8_BAG_MAX } g8_bag_mode;

typedef struct g8_bag_params {
    g8_table table;
    uint32_t mode;
    uint32_t count; /* of indices */
    uint32_t index_bits;
    uint32_t bags;
    uint32_t offset_count; /* 0: the bags are equally long */
    uint32_t offset_bits;
    uint32_t has_weights;
    int32_t padding; /* the index to skip, or -1 */
} g8_bag_params;

/* Its scratch holds one row. */
g8_run_fn g8_run_bag;

#endif
