#include "model/families/family.h"

#include "base/buffer.h"

/* meson.build defines FAMILIES as FAMILY(gpt2) FAMILY(granite) and so on. */
#define FAMILY(name) extern const struct family name##_family;
FAMILIES
#undef FAMILY

#define FAMILY(name) &name##_family,
static const struct family *const families[] = {FAMILIES};

static const struct family *find(const json_t *type, bool as_wrapper)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *name = as_wrapper ? families[i]->wrapper : families[i]->model_type;
        if (name && json_is_text(type, name))
            return families[i];
    }
    return NULL;
}

const struct family *family_find(struct keys *keys)
{
    const json_t *type = keys_get(*keys, "model_type");
    const struct family *family = find(type, true);
    if (family) {
        *keys = keys_enter(*keys, "text_config");
        if (!keys->object)
            keys_refuse(*keys, "text_config", NULL, "it must be an object that describes the language model");
        type = keys_get(*keys, "model_type");
    }
    if (type)
        family = find(type, false);
    if (family)
        return family;

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", families[i]->model_type);
    keys_refuse(*keys, "model_type", type, "only these are supported: %s", buffer_str(&known).data);
    buffer_free(&known);
    return NULL;
}
