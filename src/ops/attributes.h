/* A node's named settings. One number is a list of one. An attribute of another type than the one
 * asked for reads as absent. */
#ifndef G8_OPS_ATTRIBUTES_H
#define G8_OPS_ATTRIBUTES_H

#include <stddef.h>
#include <stdint.h>

/* These numbers stand in files. */
typedef enum g8_attribute_type { G8_INTS = 1, G8_FLOATS = 2, G8_TEXT = 3 } g8_attribute_type;

typedef struct g8_attribute {
    const char *name;
    g8_attribute_type type;
    size_t count; /* of int64_t, of float, or of characters before the terminating zero */
    const void *data;
} g8_attribute;

typedef struct g8_attributes {
    const g8_attribute *items;
    size_t count;
} g8_attributes;

/* NULL if it is absent. */
const g8_attribute *g8_find_attribute(g8_attributes attributes, const char *name,
                                      g8_attribute_type type);

int64_t g8_int_attribute(g8_attributes attributes, const char *name, int64_t fallback);
float g8_float_attribute(g8_attributes attributes, const char *name, float fallback);
const char *g8_text_attribute(g8_attributes attributes, const char *name, const char *fallback);

/* NULL, with a count of 0, if it is absent. */
const int64_t *g8_ints_attribute(g8_attributes attributes, const char *name, size_t *count);

/* The place of a text attribute among `choices`, whose first is the default; -1 for any other. */
int g8_choice_attribute(g8_attributes attributes, const char *name, const char *const *choices,
                        size_t count);

/* The size of `data`, without a text's terminating zero. */
size_t g8_attribute_bytes(const g8_attribute *attribute);

#endif
