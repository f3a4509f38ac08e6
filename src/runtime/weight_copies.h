/* A model that has packed a weight needs no stored copy of it to run. A loaded model frees those
 * copies, and unpacks them again for whoever saves, exports or quantizes it. */
#ifndef G8_RUNTIME_WEIGHT_COPIES_H
#define G8_RUNTIME_WEIGHT_COPIES_H

#include "runtime/model.h"

/* Makes `model->weights_by_origin` from `model->weights`. */
g8_status g8_index_weights_by_origin(g8_model *model, g8_error *error);

/* Frees each weight that only packed products read, and that they can give back exactly. Both of
 * the model's graphs keep its dtype and shape: see g8_is_packed_only. */
g8_status g8_drop_stored_weights(g8_model *model, g8_error *error);

/* A copy of the graph as it is stored, with all of its weights. The caller frees it. */
g8_status g8_model_copy_graph(const g8_model *model, g8_graph **graph, g8_error *error);

#endif
