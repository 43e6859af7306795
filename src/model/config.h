/* What config.json and generation_config.json say, checked and built into a program. Whatever we cannot run exactly is
 * refused by name. A config is constant once made.
 *
 *     config.json -> family -> layer specs -> builder -> program -> back end */
#pragma once

#include "kernels/backend.h"
#include "model/build/builder.h"
#include "weights/quantized/scheme.h"
#include "weights/watched_file.h"

enum { MODEL_MAX_END_TOKENS = 32 };

/* What the operator says of a model, beside its files. */
struct config_options {
    int32_t max_model_len; /* or 0. It chooses LongRoPE's factors */
    json_t *overrides;     /* of config.json's keys, or NULL. Borrowed, and only read: a reload applies them too */
};

struct model_config {
    struct config_options options;
    const char *model_type;
    struct model_spec spec;
    struct built_model built;
    struct stored_quantization quantization;
    struct watched_file file; /* config.json or the GGUF file, from before it was read */
    struct arena arena;
    json_t *unread_keys; /* an array of those that the family neither uses nor knows to be harmless */

    int32_t max_context;
    int32_t usual_context;    /* for an operator who asks for none */
    enum precision precision; /* what `--dtype auto` means for this checkpoint */
    bool is_quantized;
    json_t *sampling; /* what stands for generation_config.json in a GGUF file; otherwise NULL */

    int32_t bos_token;                        /* or -1 */
    int32_t end_tokens[MODEL_MAX_END_TOKENS]; /* distinct, each below n_vocab */
    int32_t n_end_tokens;
};

/* `location` is a folder or a GGUF file. Also reads the weight files' headers, which know the precision better than
 * config.json does, and warns of the unread keys. */
struct model_config *model_config_load(const char *location, struct config_options options, struct error *error);

/* From config.json alone: all but the file, the precision and the special tokens. */
struct model_config *model_config_parse(const json_t *root, struct config_options options, struct error *error);

void model_config_free(struct model_config *config); /* accepts NULL */

/* Whether a back end that was compiled for `served` can take the weights of `offered`, up to `max_context`. The error
 * names the first difference. */
bool model_config_check_same(const struct model_config *served, const struct model_config *offered, int32_t max_context,
                             struct error *error);
