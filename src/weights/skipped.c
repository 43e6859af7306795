#include "weights/skipped.h"

/* Top-level modules, as transformers names them. Its newer checkpoints put them under "model.". */
static const char *const skipped_modules[] = {
    "vision_tower.",          /* gemma3, gemma4, mistral3 */
    "multi_modal_projector.", /* gemma3, mistral3 */
    "audio_tower.",           /* gemma4 */
    "embed_vision.",          /* gemma4 */
    "embed_audio.",           /* gemma4 */
    "visual.",                /* qwen3_5 */
    "mtp.",                   /* qwen3_5 */
};

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool tensor_is_skipped(const char *name)
{
    if (starts_with(name, "model."))
        name += strlen("model.");
    for (size_t i = 0; i < COUNT_OF(skipped_modules); i++)
        if (starts_with(name, skipped_modules[i]))
            return true;
    return false;
}

bool shard_is_skipped(const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!tensor_is_skipped(json_string_value(json_array_get(names, i))))
            return false;
    return true;
}
