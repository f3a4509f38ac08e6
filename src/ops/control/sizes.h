/* Two operators on sizes. Both are done when a session plans, and have no run half.
 *
 * Require takes one bool, and refuses the inputs with its attribute "message" if that is false. Its
 * output is a formality: the node stays in a graph though nothing reads it.
 *
 * SizeFormula computes with doubles, as Python does, so that ceil(0.3 * size) has Python's value at
 * every size. It takes at most G8_FORMULA_INPUTS inputs of one element each, and gives a scalar of
 * the attribute "dtype": "int64", "float32" or "bool". The attribute "program" lists steps that
 * work on a stack, and leave the result on it. */
#ifndef G8_OPS_CONTROL_SIZES_H
#define G8_OPS_CONTROL_SIZES_H

enum { G8_FORMULA_INPUTS = 64, G8_FORMULA_STACK = 64 };

/* These numbers stand in files. python/gate8/graph/size_formula.py has them too. */
typedef enum g8_size_step {
    G8_SIZE_INPUT,  /* pushes the input whose index follows */
    G8_SIZE_NUMBER, /* pushes the double whose bits follow */
    /* These replace the top value. */
    G8_SIZE_FLOOR,
    G8_SIZE_CEIL,
    G8_SIZE_TRUNC,
    G8_SIZE_ROUND, /* ties to even */
    G8_SIZE_SQRT,
    /* These replace the top two, of which the upper is the right operand. */
    G8_SIZE_ADD,
    G8_SIZE_SUB,
    G8_SIZE_MUL,
    G8_SIZE_DIV,
    G8_SIZE_MIN,
    G8_SIZE_MAX,
    G8_SIZE_EQ, /* a comparison gives 1 or 0 */
    G8_SIZE_LT,
    G8_SIZE_LE,
    G8_SIZE_STEPS
} g8_size_step;

#endif
