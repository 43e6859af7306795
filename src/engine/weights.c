#include "engine/weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

static bool check_same_model(const struct model_config *served, const struct model_config *offered, int32_t max_context,
                             struct error *error)
{
    const struct model_shape *a = &served->shape, *b = &offered->shape;
    const struct {
        const char *name;
        int32_t served, offered;
    } sizes[] = {
        {"layers", a->n_layers, b->n_layers},
        {"hidden units", a->d_model, b->d_model},
        {"feed-forward units", a->d_ffn, b->d_ffn},
        {"attention heads", a->n_heads, b->n_heads},
        {"key and value heads", a->n_kv_heads, b->n_kv_heads},
        {"dimensions in a head", a->head_dim, b->head_dim},
        {"tokens in its vocabulary", a->n_vocab, b->n_vocab},
        {"tokens of context", max_context, MIN(max_context, offered->max_context)},
    };
    if (offered->family != served->family)
        return fail_as(error, ERROR_INVALID, "its model_type is not that of the served model");
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i].offered != sizes[i].served)
            return fail_as(error, ERROR_INVALID, "it has %d %s, and the served model has %d", sizes[i].offered,
                           sizes[i].name, sizes[i].served);
    return true;
}

/* Any other failure than a lack of memory is the folder's fault, even a file that may not be read. */
static bool fail_replacing(struct error *error)
{
    if (error->kind == ERROR_NO_MEMORY)
        return fail_within(error, "the weights were not replaced");
    return fail_param(error, "weight_dir", "the weights were not replaced: %s", error->message);
}

bool weights_replace(struct weights *weights, const char *folder, int32_t max_context, struct error *error)
{
    struct model_config config;
    struct model *model;
    if (!model_config_load(folder, &config, error) ||
        !check_same_model(&weights->config, &config, max_context, error) ||
        !(model = model_load(folder, &config, weights->backend, error)))
        return fail_replacing(error);
    model_free(weights->model);
    weights->model = model;
    return true;
}

void weights_fingerprint(const struct weights *weights, char fingerprint[FINGERPRINT_SIZE])
{
    char facts[256];
    int length =
        snprintf(facts, sizeof facts, "%s %d %s", TOMBOLA_VERSION, (int)weights->precision, weights->backend->identity);
    snprintf(fingerprint, FINGERPRINT_SIZE, "fp_%016" PRIx64,
             (uint64_t)XXH3_64bits_withSeed(facts, (size_t)length, model_digest(weights->model)));
}
