/* Telling the operators of this folder from the rest. */
#ifndef G8_OPS_ELEMENTWISE_ELEMENT_WISE_H
#define G8_OPS_ELEMENTWISE_ELEMENT_WISE_H

#include "ops/op.h"

/* Whether each element of its output comes from the inputs' elements that broadcast to that place.
 */
bool g8_is_element_wise(const g8_op *op);

#endif
