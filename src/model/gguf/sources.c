/* A program's sources name the tensors of transformers' checkpoints. A table gives each its name in a GGUF file, and
 * says how it was cut and ordered there. Besides, the converter stacks all experts, makes every matrix output-major,
 * and has already added 1 to the norms that need it, and taken -exp of A_log. */
#include "model/gguf/sources.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "model/gguf/architectures.h"

enum { NAME_SIZE = 128 };

enum cut {
    CUT_SAME,
    CUT_APART,    /* the weight's second part, the up projection, has a tensor of its own */
    CUT_TOGETHER, /* its parts are side by side, in one tensor that holds nothing else */
    CUT_GATED,    /* the delta rule's heads and then its output gates, in one tensor */
    CUT_BY_HEAD,  /* latent attention's keys, transposed, and its values, each as a stack */
    CUT_GROUPS,   /* a vector may be stored as a matrix */
};

enum order {
    ORDER_SAME,
    ORDER_PAIRS, /* if the architecture `pairs_neighbours`. The rest count if it `tiles_values` */
    ORDER_HEADS,
    ORDER_VALUES,
    ORDER_VALUES_AFTER_KEYS,
    ORDER_VALUE_COLUMNS,
};

/* Where several rules have a name, the first whose tensor is in the file counts. */
struct rule {
    const char *to;
    const char *from; /* names without ".weight" or ".bias", between spaces */
    enum cut cut;
    enum order order;
    const char *second; /* for the cuts that make two tensors */
    const char *ending; /* of a tensor that is no module's weight or bias in the file */
};

#define FUSED_EXPERTS                                                                                                  \
    "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj block_sparse_moe.input_linear "                    \
    "experts.gate_up_proj"
#define ATTENTION_INPUTS "self_attn.q_proj self_attn.k_proj mixer.q_proj mixer.k_proj"

static const struct rule outer_rules[] = {
    {"token_embd.weight", .from = "embed_tokens embeddings wte"},
    {"position_embd.weight", .from = "wpe"},
    {"output.weight", .from = "lm_head"},
    {"output_norm", .from = "norm norm_f ln_f"},
    {"token_embd_norm", .from = "embedding_norm"},
    {"output_norm", .from = "embedding_norm"},
    {"per_layer_token_embd", .from = "embed_tokens_per_layer"},
    {"per_layer_model_proj", .from = "per_layer_model_projection"},
    {"per_layer_proj_norm", .from = "per_layer_projection_norm"},
    {0},
};

static const struct rule layer_rules[] = {
    {"ffn_gate_exps", FUSED_EXPERTS, CUT_APART, .second = "ffn_up_exps"},
    {"ffn_gate_up_exps", FUSED_EXPERTS, .cut = CUT_TOGETHER},
    {"ffn_up_exps", .from = "mixer.experts.up_proj"},
    {"ffn_down_exps", .from = "mlp.experts.down_proj block_sparse_moe.experts.down_proj block_sparse_moe.output_linear "
                              "experts.down_proj mixer.experts.down_proj"},
    {"ffn_gate_inp",
     .from = "mlp.gate mlp.router mixer.gate router.proj block_sparse_moe.gate block_sparse_moe.router.layer"},
    {"ffn_gate_inp", "router.scale", .ending = ".scale"},
    {"ffn_down_exps", "router.per_expert_scale", .ending = ".scale"},
    {"exp_probs_b", "mlp.gate.e_score_correction_bias mixer.gate.e_score_correction_bias", .ending = ".bias"},
    {"ffn_gate_shexp", .from = "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", .from = "mlp.shared_expert.up_proj mlp.shared_experts.up_proj mixer.shared_experts.up_proj"},
    {"ffn_down_shexp", .from = "mlp.shared_expert.down_proj mlp.shared_experts.down_proj "
                               "mixer.shared_experts.down_proj shared_mlp.output_linear"},
    {"ffn_gate_shexp", "shared_mlp.input_linear", CUT_APART, .second = "ffn_up_shexp"},
    {"ffn_gate_inp_shexp", .from = "mlp.shared_expert_gate"},
    {"ffn_latent_down", .from = "mixer.fc1_latent_proj"},
    {"ffn_latent_up", .from = "mixer.fc2_latent_proj"},

    {"ffn_gate", .from = "mlp.gate_proj feed_forward.w1"},
    {"ffn_gate", "shared_mlp.input_linear", CUT_APART, .second = "ffn_up"},
    {"ffn_up", .from = "mlp.up_proj mlp.gate_up_proj mlp.c_fc mixer.up_proj feed_forward.w3"},
    {"ffn_down", .from = "mlp.down_proj mlp.c_proj mixer.down_proj feed_forward.w2 shared_mlp.output_linear"},

    {"attn_norm", .from = "input_layernorm operator_norm ln_1 norm"},
    {"post_attention_norm", .from = "post_attention_layernorm"},
    {"ffn_norm", .from = "post_attention_layernorm pre_feedforward_layernorm ffn_norm ln_2"},
    {"post_ffw_norm", .from = "post_feedforward_layernorm"},
    {"post_ffw_norm_1", .from = "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", .from = "post_feedforward_layernorm_2"},
    {"pre_ffw_norm_2", .from = "pre_feedforward_layernorm_2"},
    {"inp_gate", .from = "per_layer_input_gate"},
    {"proj", .from = "per_layer_projection"},
    {"post_norm", .from = "post_per_layer_input_norm"},
    {"layer_output_scale", .from = "layer_scalar"},

    {"attn_q", "self_attn.q_proj mixer.q_proj", .order = ORDER_PAIRS},
    {"attn_k", "self_attn.k_proj mixer.k_proj", .order = ORDER_PAIRS},
    {"attn_v", .from = "self_attn.v_proj mixer.v_proj"},
    {"attn_qkv", ATTENTION_INPUTS, CUT_TOGETHER, .order = ORDER_PAIRS},
    {"attn_qkv", "self_attn.v_proj mixer.v_proj self_attn.qkv_proj attn.c_attn", .cut = CUT_TOGETHER},
    {"attn_output", .from = "self_attn.o_proj self_attn.out_proj mixer.o_proj attn.c_proj"},
    {"attn_q_norm", .from = "self_attn.q_norm self_attn.q_layernorm"},
    {"attn_k_norm", .from = "self_attn.k_norm self_attn.k_layernorm"},
    {"attn_sinks", .from = "self_attn.sinks"},
    {"attn_q_a", .from = "self_attn.q_a_proj"},
    {"attn_q_a_norm", .from = "self_attn.q_a_layernorm"},
    {"attn_q_b", .from = "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", .from = "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", .from = "self_attn.kv_a_layernorm"},
    {"attn_k_b", "self_attn.kv_b_proj", CUT_BY_HEAD, .second = "attn_v_b"},

    {"shortconv.in_proj", .from = "conv.in_proj"},
    {"shortconv.conv", .from = "conv.conv"},
    {"shortconv.out_proj", .from = "conv.out_proj"},
    {"ssm_in", .from = "mamba.in_proj mixer.in_proj linear_attn.in_proj_qkvz"},
    {"attn_qkv", "linear_attn.in_proj_qkvz", CUT_TOGETHER, .second = "attn_gate"},
    {"attn_qkv", "linear_attn.in_proj_qkv", .order = ORDER_VALUES_AFTER_KEYS},
    {"attn_gate", "linear_attn.in_proj_z", .order = ORDER_VALUES},
    {"attn_qkv_gate", "linear_attn.in_proj_qkv", CUT_GATED, .order = ORDER_VALUES_AFTER_KEYS},
    {"attn_qkv_gate", "linear_attn.in_proj_z", CUT_GATED, .order = ORDER_VALUES},
    {"ssm_ba", .from = "linear_attn.in_proj_ba"},
    {"ssm_beta", "linear_attn.in_proj_b", .order = ORDER_HEADS},
    {"ssm_alpha", "linear_attn.in_proj_a", .order = ORDER_HEADS},
    {"ssm_beta_alpha", "linear_attn.in_proj_b linear_attn.in_proj_a", CUT_TOGETHER, .order = ORDER_HEADS},
    {"ssm_conv1d", "mamba.conv1d mixer.conv1d linear_attn.conv1d", .order = ORDER_VALUES_AFTER_KEYS},
    {"ssm_a", "mamba.A_log mixer.A_log linear_attn.A_log", .order = ORDER_HEADS, .ending = ""},
    {"ssm_dt", "mamba.dt_bias mixer.dt_bias linear_attn.dt_bias", .order = ORDER_HEADS, .ending = ".bias"},
    {"ssm_d", "mamba.D mixer.D", .ending = ""},
    {"ssm_norm", "mamba.norm mixer.norm linear_attn.norm", .cut = CUT_GROUPS},
    {"ssm_out", "mamba.out_proj mixer.out_proj linear_attn.out_proj", .order = ORDER_VALUE_COLUMNS},
    {0},
};

/* One part of one weight. */
struct search {
    const struct checkpoint *checkpoint;
    const struct architecture *architecture;
    const struct weight_source *source; /* as transformers stores it */
    int32_t part;
    const struct sublayer_spec *mixer; /* its layer's first sublayer; NULL outside the layers */
    int32_t layer;
    struct str stem;
    const char *ending;
};

static bool take_ending(struct str *name, const char *ending)
{
    size_t length = strlen(ending);
    bool has_it = name->length > length && memcmp(name->data + name->length - length, ending, length) == 0;
    name->length -= has_it ? length : 0;
    return has_it;
}

static void split_name(struct search *search, const struct model_spec *spec)
{
    const char *name = search->source->part[search->part].name;
    size_t length = strlen(spec->style->layers);
    if (strncmp(name, spec->style->layers, length) == 0 && name[length] == '.') {
        char *end;
        search->layer = (int32_t)strtol(name + length + 1, &end, 10);
        search->mixer = spec->layer[search->layer].sublayer;
        name = end + 1;
    }
    search->stem = str_from(name);
    take_ending(&search->stem, ".weight");
    bool is_bias =
        take_ending(&search->stem, ".bias") || (strstr(name, "_proj_") && take_ending(&search->stem, "_bias"));
    search->ending = is_bias ? ".bias" : ".weight";
}

static bool applies(const struct rule *rule, const struct search *search)
{
    /* Where attention has a norm after it, the MLP's is another one. */
    if (search->mixer && search->mixer->post_norm.name && strcmp(rule->to, "ffn_norm") == 0 &&
        str_equal(search->stem, str_from(search->mixer->post_norm.name)))
        return false;
    for (const char *name = rule->from; *name; name += *name == ' ') {
        struct str listed = {name, strcspn(name, " ")};
        if (str_equal(listed, search->stem))
            return true;
        name += listed.length;
    }
    return false;
}

static bool takes_second(const struct rule *rule, const struct search *search)
{
    if (rule->cut == CUT_BY_HEAD)
        return !search->source->is_input_major;
    return rule->cut == CUT_APART ? search->part == 1 : rule->second && search->source->n_parts == 1;
}

static void spell(const struct rule *rule, const struct search *search, char name[NAME_SIZE])
{
    const char *module = takes_second(rule, search) ? rule->second : rule->to;
    if (search->mixer)
        snprintf(name, NAME_SIZE, "blk.%d.%s%s", search->layer, module, rule->ending ? rule->ending : search->ending);
    else
        snprintf(name, NAME_SIZE, "%s%s", module, strchr(module, '.') ? "" : search->ending);
}

static void cut(const struct rule *rule, const struct search *search, const struct stored_tensor *tensor,
                struct slice *slice)
{
    const struct weight_source *source = search->source;
    int32_t count = slice->pick.count;
    if (rule->cut == CUT_APART || rule->cut == CUT_TOGETHER) {
        slice->n_rows = 0;
        for (int32_t i = 0; i < source->n_parts; i++) {
            if (i == search->part)
                slice->pick = pick_range(slice->n_rows, count);
            if (i == search->part || rule->cut == CUT_TOGETHER)
                slice->n_rows += source->part[i].pick.count;
        }
    } else if (rule->cut == CUT_GATED) {
        const struct recurrent_spec *delta = &search->mixer->recurrent;
        slice->n_rows = 2 * (delta->n_key_heads * delta->key_dim + delta->n_heads * delta->value_dim);
        slice->pick = pick_range(rule->order == ORDER_VALUES ? slice->n_rows - count : 0, count);
    } else if (rule->cut == CUT_BY_HEAD) {
        const struct latent_spec *latent = &search->mixer->latent;
        slice->n_stacked = latent->n_heads;
        slice->index = slice->pick.first / (latent->plain_dim + latent->value_dim);
        slice->n_rows = source->is_input_major ? latent->latent_dim : count;
        slice->n_columns = source->is_input_major ? count : latent->latent_dim;
        slice->pick = pick_range(0, slice->n_rows);
    } else if (rule->cut == CUT_GROUPS && tensor->rank == 2 && tensor->dims[0] * tensor->dims[1] == count) {
        slice->n_rows = (int32_t)tensor->dims[0];
        slice->n_columns = (int32_t)tensor->dims[1];
        slice->pick = pick_range(0, slice->n_rows);
    }
}

static void order(const struct rule *rule, const struct search *search, struct slice *slice)
{
    if (rule->order == ORDER_PAIRS && search->architecture->pairs_neighbours)
        slice->row_order = (struct shuffle){.n_outer = 2, .n_inner = search->mixer->attention.head_dim / 2, .run = 1};
    if (rule->order <= ORDER_PAIRS || !search->architecture->tiles_values)
        return;
    const struct recurrent_spec *delta = &search->mixer->recurrent;
    struct shuffle tiled = {
        .first = rule->order == ORDER_VALUES_AFTER_KEYS ? 2 * delta->n_key_heads * delta->key_dim : 0,
        .n_outer = delta->n_key_heads,
        .n_inner = delta->n_heads / delta->n_key_heads,
        .run = rule->order == ORDER_HEADS ? 1 : delta->value_dim,
    };
    if (tiled.n_outer > 1 && tiled.n_inner > 1)
        *(rule->order == ORDER_VALUE_COLUMNS ? &slice->column_order : &slice->row_order) = tiled;
}

static bool find_part(const struct search *search, struct weight_source *found, struct error *error)
{
    struct slice *slice = &found->part[search->part];
    if (slice->picks_columns) {
        *slice = (struct slice){
            slice->name,        slice->n_stacked, slice->index, .n_rows = slice->n_columns, .n_columns = slice->n_rows,
            .pick = slice->pick};
        found->is_input_major = false;
    }
    char name[NAME_SIZE];
    struct buffer tried = {0};
    for (const struct rule *rule = search->mixer ? layer_rules : outer_rules; rule->to; rule++) {
        if (!applies(rule, search))
            continue;
        spell(rule, search, name);
        const struct stored_tensor *tensor = checkpoint_find(search->checkpoint, name);
        if (!tensor && strcmp(name, "output.weight") != 0) { /* which a tied model lacks */
            buffer_printf(&tried, "%s%s", tried.length ? " or " : "", name);
            continue;
        }
        buffer_free(&tried);
        slice->name = tensor ? tensor->name : rule->to;
        if (tensor && search->mixer) {
            cut(rule, search, tensor, slice);
            order(rule, search, slice);
        }
        found->is_input_major &= rule->cut != CUT_BY_HEAD;
        return true;
    }
    fail_as(error, ERROR_INVALID, "tensor %s is missing", tried.length ? tried.data : slice->name);
    buffer_free(&tried);
    return false;
}

const struct weight_source *gguf_find_sources(const struct built_model *built, const struct model_spec *spec,
                                              struct checkpoint *checkpoint, struct error *error)
{
    const struct architecture *architecture = architecture_find(checkpoint->gguf, error);
    if (!architecture)
        return NULL;
    struct weight_source *found = arena_alloc(&checkpoint->arena, 1 + built->program.n_weights, sizeof *found);
    bool ok = found || fail_no_memory(error);
    for (int32_t i = 1; ok && i <= built->program.n_weights; i++) {
        const struct weight_source *stacked = built->source[i].otherwise;
        const struct weight_source *source = stacked ? stacked : &built->source[i];
        found[i] = *source;
        found[i].transform = TRANSFORM_NONE;
        for (int32_t part = 0; ok && part < source->n_parts; part++) {
            struct search search = {checkpoint, architecture, source, .part = part};
            split_name(&search, spec);
            ok = find_part(&search, &found[i], error);
        }
    }
    return ok ? found : NULL;
}

bool gguf_may_skip(const struct model_spec *spec, const struct checkpoint *checkpoint, const char *name)
{
    static const char *const factors[] = {"rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight",
                                          NULL};
    static const char *const of_kv[] = {".attn_k.weight", ".attn_v.weight", ".attn_k_norm.weight", NULL};
    if (strncmp(name, "blk.", strlen("blk.")) != 0)
        return is_listed(factors, name);
    char *rest, key[NAME_SIZE];
    long layer = strtol(name + strlen("blk."), &rest, 10);
    if (layer >= 0 && layer < spec->n_layers) {
        const struct sublayer_spec *mixer = spec->layer[layer].sublayer;
        return mixer->kind == SUBLAYER_ATTENTION && mixer->attention.shares_kv && is_listed(of_kv, rest);
    }
    struct str architecture = gguf_text(checkpoint->gguf, "general.architecture");
    snprintf(key, sizeof key, "%.*s.block_count", (int)architecture.length, architecture.data);
    return layer >= 0 && (double)layer < gguf_number(checkpoint->gguf, key, 0);
}
