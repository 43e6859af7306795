#include "model/families/family.h"

#include "base/buffer.h"

/* meson.build defines FAMILIES as FAMILY(gpt2) FAMILY(granite) and so on. */
#define FAMILY(name) extern const struct family name##_family;
FAMILIES
#undef FAMILY

#define FAMILY(name) &name##_family,
static const struct family *const families[] = {FAMILIES};

const struct family *family_find(struct keys keys)
{
    const json_t *type = keys_get(keys, "model_type");
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (json_is_text(type, families[i]->model_type))
            return families[i];

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", families[i]->model_type);
    keys_refuse(keys, "model_type", type, "only these are supported: %s", buffer_str(&known).data);
    buffer_free(&known);
    return NULL;
}
