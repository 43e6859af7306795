/* What PEFT's adapter_config.json says of a LoRA. Whatever would change the result, and is not done, is refused by
 * name. */
#pragma once

#include "base/json_input.h"

struct adapter_settings;

/* Keeps a reference to `root`. */
struct adapter_settings *adapter_settings_parse(json_t *root, struct error *error);
void adapter_settings_free(struct adapter_settings *settings); /* accepts NULL */

/* Whether `target_parameters` has the tensor of this name. */
bool adapter_settings_targets(const struct adapter_settings *settings, const char *parameter);

struct adapter_scaling {
    int32_t rank;
    float scale;
};

/* For a module, or a targeted parameter, by its whole name in the model. */
bool adapter_settings_scaling(struct adapter_settings *settings, const char *name, struct adapter_scaling *scaling,
                              struct error *error);
