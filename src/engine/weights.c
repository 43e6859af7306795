#include "engine/weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "model/adapter/adapter.h"

/* Any other failure than a lack of memory is the folder's fault, even a file that may not be read. */
static bool fail_replacing(struct error *error)
{
    if (error->kind == ERROR_NO_MEMORY)
        return fail_within(error, "the weights were not replaced");
    return fail_param(error, "weight_dir", "the weights were not replaced: %s", error->message);
}

/* The save that the server started on enters the history at the first reload. */
static bool check_save_is_whole(struct weights *weights, const struct model *offered, struct error *error)
{
    return (weights->saves.count > 0 || save_history_add(&weights->saves, model_save_times(weights->model), error)) &&
           save_history_add(&weights->saves, model_save_times(offered), error);
}

bool weights_replace(struct weights *weights, const char *folder, int32_t max_context, struct error *error)
{
    if (adapter_is_in(folder)) {
        fail_as(error, ERROR_INVALID, "%s has adapter_config.json: give an adapter to /v1/load_lora_adapter", folder);
        return fail_replacing(error);
    }
    struct model_config *config = model_config_load(folder, weights->first_config->options, error);
    struct model *model = config && model_config_check_same(weights->first_config, config, max_context, error)
                              ? model_load(folder, config, weights->backend, error)
                              : NULL;
    if (!model || !check_save_is_whole(weights, model, error)) {
        model_free(model);
        model_config_free(config);
        return fail_replacing(error);
    }
    weights_free(weights);
    weights->model = model;
    weights->later_config = config;
    return true;
}

void weights_free(struct weights *weights)
{
    model_free(weights->model);
    model_config_free(weights->later_config);
}

void weights_fingerprint(const struct weights *weights, char fingerprint[FINGERPRINT_SIZE])
{
    uint64_t facts[] = {weights->settings_digest, model_digest(weights->model)};
    snprintf(fingerprint, FINGERPRINT_SIZE, "fp_%016" PRIx64, (uint64_t)XXH3_64bits(facts, sizeof facts));
}
