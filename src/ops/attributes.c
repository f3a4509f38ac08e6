#include "ops/attributes.h"

#include <string.h>

#include "base/sizes.h"

const g8_attribute *g8_find_attribute(g8_attributes attributes, const char *name,
                                      g8_attribute_type type) {
    for (size_t i = 0; i < attributes.count; i++)
        if (attributes.items[i].type == type && !strcmp(attributes.items[i].name, name))
            return &attributes.items[i];
    return NULL;
}

int64_t g8_int_attribute(g8_attributes attributes, const char *name, int64_t fallback) {
    const g8_attribute *found = g8_find_attribute(attributes, name, G8_INTS);
    return found && found->count ? *(const int64_t *)found->data : fallback;
}

float g8_float_attribute(g8_attributes attributes, const char *name, float fallback) {
    const g8_attribute *found = g8_find_attribute(attributes, name, G8_FLOATS);
    return found && found->count ? *(const float *)found->data : fallback;
}

const char *g8_text_attribute(g8_attributes attributes, const char *name, const char *fallback) {
    const g8_attribute *found = g8_find_attribute(attributes, name, G8_TEXT);
    return found ? found->data : fallback;
}

const int64_t *g8_ints_attribute(g8_attributes attributes, const char *name, size_t *count) {
    const g8_attribute *found = g8_find_attribute(attributes, name, G8_INTS);
    *count = found ? found->count : 0;
    return found ? found->data : NULL;
}

int g8_choice_attribute(g8_attributes attributes, const char *name, const char *const *choices,
                        size_t count) {
    const char *text = g8_text_attribute(attributes, name, choices[0]);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(text, choices[i]))
            return (int)i;
    return -1;
}

size_t g8_attribute_bytes(const g8_attribute *attribute) {
    if (attribute->type == G8_TEXT)
        return attribute->count;
    return g8_mul(attribute->count, attribute->type == G8_INTS ? sizeof(int64_t) : sizeof(float));
}
