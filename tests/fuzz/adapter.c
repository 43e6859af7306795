/* The input is an adapter_config.json. What is accepted must give every module a rank and a scale that kernels take. */
#include <math.h>

#include "fuzz/support.h"
#include "kernels/adapter.h"
#include "model/adapter/settings.h"

static void check(struct adapter_settings *settings)
{
    static const char *const names[] = {"model.layers.0.self_attn.q_proj", "model.layers.11.mlp.experts.gate_up_proj",
                                        "lm_head"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct error error = {0};
        struct adapter_scaling scaling;
        adapter_settings_targets(settings, names[i]);
        if (adapter_settings_scaling(settings, names[i], &scaling, &error))
            require(scaling.rank >= 1 && scaling.rank <= MAX_ADAPTER_RANK && isfinite(scaling.scale));
        else
            require_refusal(&error);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    json_t *root = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    struct adapter_settings *settings = root ? adapter_settings_parse(root, &error) : NULL;
    if (settings)
        check(settings);
    else
        require_refusal(&error);
    adapter_settings_free(settings);
    json_decref(root);
    return 0;
}
