#include "model/gguf/rope.h"

static void put(struct keys keys, json_t *rope, const char *key, json_t *value)
{
    if (json_object_set_new(rope, key, value) != 0)
        keys_fail_no_memory(keys);
}

static void copy(struct keys keys, const char *from, json_t *rope, const char *to)
{
    if (keys_get(keys, from))
        put(keys, rope, to, json_incref((json_t *)keys_get(keys, from)));
}

/* A tensor of divisors, as a list that the caller owns. */
static json_t *read_factors(struct keys keys, const struct checkpoint *checkpoint, const char *name)
{
    float values[MAX_HEAD_DIM / 2];
    uint64_t hash;
    struct key_file *file = keys.file;
    const struct stored_tensor *tensor = checkpoint_find(checkpoint, name);
    if (file->failed)
        return NULL;
    if (!tensor || !tensor->loadable || tensor->dtype != DTYPE_FLOAT32 || tensor->bytes.length > sizeof values) {
        file->failed = !fail_as(file->error, ERROR_INVALID, "tensor %s must have an F32 for each pair of a head", name);
        return NULL;
    }
    file->failed = !stored_tensor_read(tensor, (struct extent){0, tensor->bytes.length}, values, &hash, file->error);
    json_t *list = json_array();
    for (size_t i = 0; !file->failed && i < tensor->bytes.length / sizeof *values; i++)
        if (json_array_append_new(list, json_real(values[i])) != 0)
            keys_fail_no_memory(keys);
    return list;
}

/* The half keeps the product with the head's size from being rounded down to the integer below. */
static json_t *part_of_head(int32_t width, int32_t head_dim)
{
    return json_real(width == head_dim ? 1 : (width + 0.5) / head_dim);
}

static void add_yarn(struct keys keys, json_t *rope)
{
    copy(keys, "rope.scaling.original_context_length", rope, "original_max_position_embeddings");
    copy(keys, "rope.scaling.yarn_truncate", rope, "truncate");
    copy(keys, "rope.scaling.yarn_beta_fast", rope, "beta_fast");
    copy(keys, "rope.scaling.yarn_beta_slow", rope, "beta_slow");
    copy(keys, "rope.scaling.yarn_attn_factor", rope, "attention_factor");
    const char *key = "rope.scaling.yarn_ext_factor";
    if (keys_number(keys, key, 1) != 1)
        keys_refuse(keys, key, keys_get(keys, key), "only 1 is supported");
}

/* Llama 3's scaling is stored as a divisor for each pair, which is LongRoPE with one list and no gain. */
static void add_factors(struct keys keys, const struct checkpoint *checkpoint, json_t *rope, bool has_two_lists)
{
    const char *one_list = "rope_freqs.weight";
    put(keys, rope, "rope_type", json_string("longrope"));
    put(keys, rope, "short_factor",
        read_factors(keys, checkpoint, has_two_lists ? "rope_factors_short.weight" : one_list));
    put(keys, rope, "long_factor",
        read_factors(keys, checkpoint, has_two_lists ? "rope_factors_long.weight" : one_list));
    put(keys, rope, "attention_factor", json_real(keys_positive(keys, "rope.scaling.attn_factor", 1)));
    copy(keys, has_two_lists ? "rope.scaling.original_context_length" : "context_length", rope,
         "original_max_position_embeddings");
}

static json_t *finish(struct keys keys, json_t *rope)
{
    put(keys, rope, "rope_theta", json_real(keys_positive(keys, "rope.freq_base", 10000)));
    if (!keys.file->failed)
        return rope;
    json_decref(rope);
    return NULL;
}

json_t *gguf_rope(struct keys keys, const struct checkpoint *checkpoint, int32_t head_dim)
{
    keys_expect(keys, "rope.scaling.type", (const char *const[]){"linear", "yarn", "longrope", "none", NULL});
    keys_get(keys, "rope.scaling.original_context_length");
    const json_t *type = keys_get(keys, "rope.scaling.type");
    double factor = keys_number(keys, "rope.scaling.factor", keys_number(keys, "rope.scale_linear", 0));
    bool is_yarn = json_is_text(type, "yarn");
    bool is_scaled = is_yarn || (factor != 0 && factor != 1 && (!type || json_is_text(type, "linear")));
    bool has_one_list = checkpoint_find(checkpoint, "rope_freqs.weight");
    bool has_two_lists = json_is_text(type, "longrope") || checkpoint_find(checkpoint, "rope_factors_long.weight") ||
                         checkpoint_find(checkpoint, "rope_factors_short.weight");
    if (is_scaled + has_one_list + has_two_lists > 1)
        keys_refuse(keys, "rope.scaling.type", type, "the file scales RoPE in more than one way");

    json_t *rope = json_object();
    put(keys, rope, "partial_rotary_factor",
        part_of_head(keys_size(keys, "rope.dimension_count", head_dim, head_dim), head_dim));
    if (is_scaled) {
        put(keys, rope, "rope_type", json_string(is_yarn ? "yarn" : "linear"));
        put(keys, rope, "factor", json_real(factor));
    }
    if (is_yarn)
        add_yarn(keys, rope);
    if (has_one_list || has_two_lists)
        add_factors(keys, checkpoint, rope, has_two_lists);
    return finish(keys, rope);
}

json_t *gguf_proportional_rope(struct keys keys, const struct checkpoint *checkpoint, int32_t head_dim)
{
    json_t *factors = read_factors(keys, checkpoint, "rope_freqs.weight"), *rope = json_object();
    int32_t n_turning = 0, n_known;
    while (json_number_value(json_array_get(factors, n_turning)) == 1)
        n_turning++;
    for (n_known = n_turning; json_number_value(json_array_get(factors, n_known)) >= 1e20;)
        n_known++;
    if (2 * n_known != head_dim || (size_t)n_known != json_array_size(factors))
        keys_refuse(keys, "tensor rope_freqs.weight", factors, "it must be ones and then 1e30, for %d pairs",
                    head_dim / 2);
    json_decref(factors);
    put(keys, rope, "rope_type", json_string("proportional"));
    put(keys, rope, "partial_rotary_factor", part_of_head(2 * n_turning, head_dim));
    return finish(keys, rope);
}
