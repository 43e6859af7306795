#include "support/unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/json_input.h"
#include "model/config.h"

static struct model_config *latest;

/* `changes` are members, in single quotes, that override a small Llama's. The result lasts until the next call. */
static const struct model_config *parse(const char *changes, struct error *error)
{
    struct buffer text = {0};
    buffer_printf(&text,
                  "{'model_type':'llama','vocab_size':100,'num_hidden_layers':4,'hidden_size':256,"
                  "'intermediate_size':64,'num_attention_heads':4,'max_position_embeddings':8192,%s}",
                  changes);
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] == '\'')
            text.data[i] = '"';
    json_t *root = json_input_parse(buffer_str(&text), SIZE_MAX, error);
    assert_non_null(root);
    model_config_free(latest);
    latest = model_config_parse(root, (struct config_options){0}, error);
    json_decref(root);
    buffer_free(&text);
    return latest;
}

static const struct model_config *accepted(const char *changes)
{
    struct error error;
    const struct model_config *config = parse(changes, &error);
    if (!config) {
        fail_msg("%s gave \"%s\"", changes, error.message);
        abort(); /* not reached, which cmocka does not declare */
    }
    return config;
}

static struct attention_spec attention_of(const char *changes)
{
    return *spec_attention(&accepted(changes)->spec, 0);
}

static void fills_in_what_transformers_assumes(void **state)
{
    (void)state;
    struct attention_spec llama = attention_of("'head_dim':null,'rope_scaling':null,'rope_interleaved':false");
    assert_int_equal(llama.head_dim, 64);
    assert_int_equal(llama.n_kv_heads, 4);
    assert_true(latest->spec.final_norm.epsilon == 1e-6f && llama.rope.theta == 10000 &&
                llama.rope.scaling == ROPE_PLAIN);
    assert_false(latest->spec.is_tied || llama.qkv.has_bias);

    assert_int_equal(attention_of("'model_type':'qwen3','num_attention_heads':64").head_dim, 128);
    assert_int_equal(attention_of("'model_type':'mistral','num_attention_heads':16").n_kv_heads, 8);
    struct attention_spec qwen2 =
        attention_of("'model_type':'qwen2','num_key_value_heads':null,'attention_bias':false");
    assert_true(qwen2.qkv.has_bias && !qwen2.output.has_bias);

    assert_true(attention_of("'model_type':'smollm3'").rope.theta == 2e6f && latest->spec.is_tied);
    assert_int_equal(spec_attention(&latest->spec, 3)->rope.scaling, ROPE_NONE);
    assert_true(attention_of("'model_type':'granite'").scale == 1);

    const struct model_config *gpt2 = accepted("'model_type':'gpt2','n_embd':64,'max_position_embeddings':null");
    assert_int_equal(spec_mlp(&gpt2->spec, 3)->width, 4 * 256); /* hidden_size wins over n_embd */
    assert_int_equal(gpt2->max_context, 1024);
    assert_true(gpt2->spec.is_tied && gpt2->spec.final_norm.epsilon == 1e-5f);
}

static void prefers_what_transformers_prefers(void **state)
{
    (void)state;
    assert_true(attention_of("'rope_theta':5,'rope_parameters':{'rope_theta':7}").rope.theta == 7);
    assert_true(attention_of("'rope_theta':5,'rope_parameters':{'rope_type':'default'}").rope.theta == 5);
    assert_true(attention_of("'rope_scaling':{},'rope_parameters':{'rope_theta':7}").rope.theta == 7);
    assert_int_equal(attention_of("'rope_scaling':{'type':'linear','factor':2},'rope_parameters':{}").rope.scaling,
                     ROPE_LINEAR);
    assert_int_equal(attention_of("'rope_scaling':{'type':'yarn','rope_type':'default'}").rope.scaling, ROPE_PLAIN);
}

static void keys_that_are_neither_used_nor_harmless_are_listed(void **state)
{
    (void)state;
    static const struct {
        const char *changes, *unread;
    } cases[] = {
        {"'use_cache':true,'_name_or_path':'a','odd':null,'rope_theta':5,'mlp_bias':false", "[]"},
        {"'attn_logit_softcapping':50,'odd':false", "[\"attn_logit_softcapping\",\"odd\"]"},
        {"'rope_scaling':{'type':'linear','factor':2,'mscale':1}", "[\"rope_scaling.mscale\"]"},
        {"'model_type':'olmo3','rope_parameters':{'full_attention':{'odd':1}}",
         "[\"rope_parameters.full_attention.odd\"]"},
        {"'max_window_layers':2", "[\"max_window_layers\"]"},
        {"'model_type':'qwen2','max_window_layers':2,'num_key_value_heads':1", "[]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *unread = json_dumps(accepted(cases[i].changes)->unread_keys, JSON_COMPACT);
        assert_string_equal(unread, cases[i].unread);
        free(unread);
    }
}

static void windows_are_where_transformers_puts_them(void **state)
{
    (void)state;
    static const struct {
        const char *changes;
        int32_t window[4];
    } cases[] = {
        {"'model_type':'mistral'", {4096, 4096, 4096, 4096}},
        {"'model_type':'mistral','sliding_window':null", {0}},
        {"'model_type':'mistral','sliding_window':9000", {0}},
        {"'model_type':'qwen2','sliding_window':100", {0}},
        {"'model_type':'qwen2','sliding_window':100,'use_sliding_window':false,'max_window_layers':0", {0}},
        {"'model_type':'qwen2','sliding_window':100,'use_sliding_window':true,'max_window_layers':3", {0, 0, 0, 100}},
        {"'model_type':'qwen2','sliding_window':100,'use_sliding_window':true,'max_window_layers':4", {0}},
        {"'model_type':'smollm3','sliding_window':100", {0}},
        {"'model_type':'smollm3','sliding_window':100,'use_sliding_window':true", {0, 0, 0, 100}},
        {"'model_type':'gemma2'", {4096, 0, 4096, 0}},
        {"'model_type':'gemma3_text','sliding_window_pattern':3", {4096, 4096, 0, 4096}},
        {"'model_type':'olmo3'", {4096, 4096, 4096, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char changes[256];
        snprintf(changes, sizeof changes, "'num_key_value_heads':2,%s", cases[i].changes);
        const struct model_config *config = accepted(changes);
        assert_int_equal(config->max_context, 8192);
        for (int32_t layer = 0; layer < 4; layer++)
            if (config->built.program.cache[1 + layer].window != cases[i].window[layer])
                fail_msg("%s gave layer %d another window", cases[i].changes, layer);
    }
}

/* The usual ones are those of vLLM's `_get_and_verify_max_len`. */
static void scaling_decides_the_context(void **state)
{
    (void)state;
    static const struct {
        const char *changes;
        int32_t usual, longest;
    } cases[] = {
        {"'sliding_window':100", 100, 100},
        {"'rope_scaling':{'type':'linear','factor':4}", 32768, 32768},
        {"'model_type':'gemma3_text','rope_scaling':{'type':'linear','factor':8}", 8192, 8192},
        {"'rope_scaling':{'type':'yarn','factor':4,'original_max_position_embeddings':2048}", 8192, 8192},
        {"'rope_scaling':{'type':'yarn','factor':4,'original_max_position_embeddings':8192}", 8192, 32768},
        {"'model_type':'phi3','partial_rotary_factor':0.03125,'rope_scaling':{'type':'longrope','short_factor':[1],'"
         "long_factor':[2]}",
         4096, 8192},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct model_config *config = accepted(cases[i].changes);
        if (config->usual_context != cases[i].usual || config->max_context != cases[i].longest)
            fail_msg("%s gave %d and %d", cases[i].changes, config->usual_context, config->max_context);
    }
}

static void refuses_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *changes, *words;
    } cases[] = {
        {"'model_type':'bloom'", "\"bloom\": only these are supported: deepseek_v3, gemma2, gemma3_text"},
        {"'model_type':null", "model_type is missing"},
        {"'model_type':'a\\nb'", "\"a\\nb\""},
        {"'hidden_act':'gelu'", "hidden_act is \"gelu\""},
        {"'model_type':'gpt2','activation_function':'gelu'", "activation_function is \"gelu\""},
        {"'model_type':'gpt2','add_cross_attention':true", "add_cross_attention"},
        {"'quantization_config':{'quant_method':'hqq'}", "hqq"},
        {"'is_causal':false", "is_causal"},
        {"'rope_interleaved':true", "rope_interleaved"},
        {"'layer_types':['full_attention','linear_attention']", "\"linear_attention\""},
        {"'partial_rotary_factor':0.5", "partial_rotary_factor is 0.5"},
        {"'rope_parameters':{'partial_rotary_factor':0.25}", "partial_rotary_factor is 0.25"},
        {"'rope_scaling':{'type':'dynamic','factor':2}", "\"dynamic\""},
        {"'rope_scaling':'linear'", "rope_scaling is \"linear\""},
        {"'rope_parameters':{'full_attention':{'rope_theta':5}}", "all layers"},
        {"'rope_scaling':{'type':'linear'}", "factor is missing"},
        {"'rope_scaling':{'type':'llama3','factor':8,'low_freq_factor':4,'high_freq_factor':4}", "high_freq_factor"},
        {"'rope_theta':0", "rope_theta is 0"},
        {"'rope_theta':NaN", "rope_theta"},
        {"'rms_norm_eps':'1e-5'", "rms_norm_eps is \"1e-5\""},
        {"'tie_word_embeddings':'no'", "tie_word_embeddings"},
        {"'vocab_size':null", "vocab_size is missing"},
        {"'vocab_size':4294967396", "vocab_size is 4294967396"},
        {"'num_hidden_layers':2.5", "num_hidden_layers is 2.5"},
        {"'num_attention_heads':0", "num_attention_heads is 0"},
        {"'num_key_value_heads':3", "num_key_value_heads is 3"},
        {"'head_dim':24", "head_dim is 24"},
        {"'head_dim':592", "head_dim is 592"},
        {"'per_layer_config':{'1':{'head_dim':32}}", "per_layer_config"},
        {"'model_type':'gemma3'", "text_config is missing"},
        {"'model_type':'gemma3','text_config':{},'quantization_config':{'quant_method':'odd'}", "odd"},
        {"'model_type':'gemma3_text','use_bidirectional_attention':true", "use_bidirectional_attention"},
        {"'model_type':'gemma3_text','layer_types':['full_attention']", "an entry for each layer"},
        {"'model_type':'gemma4_text','rope_parameters':{},'num_kv_shared_layers':1", "num_kv_shared_layers is 1"},
        {"'model_type':'granitemoe','num_experts_per_tok':9", "num_experts_per_tok is 9"},
        {"'model_type':'granitemoe','num_local_experts':1024,'num_hidden_layers':65", "65536 experts"},
        {"'model_type':'deepseek_v3','moe_intermediate_size':8,'scoring_func':'softmax'", "scoring_func"},
        {"'model_type':'deepseek_v3','moe_intermediate_size':8,'n_group':7", "n_group is 7"},
        {"'model_type':'phi3','rope_scaling':{'type':'longrope','short_factor':[1]}", "short_factor is [1]"},
        {"'model_type':'nemotron_h','hybrid_override_pattern':'MX'", "hybrid_override_pattern"},
        {"'model_type':'nemotron_h','hybrid_override_pattern':'M','time_step_limit':[2,1]", "time_step_limit"},
        {"'model_type':'granitemoehybrid','position_embedding_type':'alibi'", "position_embedding_type"},
        {"'hidden_size':260,'head_dim':64", "hidden_size is 260"},
        {"'intermediate_size':68", "intermediate_size is 68"},
        {"'model_type':'smollm3','no_rope_layers':[1,1]", "no_rope_layers is [1, 1]"},
        {"'model_type':'granite','logits_scaling':0", "logits_scaling is 0"},
        {"'sliding_window':-1", "sliding_window is -1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {0};
        if (parse(cases[i].changes, &error) || !strstr(error.message, cases[i].words))
            fail_msg("%s gave \"%s\"", cases[i].changes, error.message);
    }
}

/* Llama 3.2's settings. The values are transformers', and span the kept, the blended and the slowed waves. */
static void llama3_frequencies_match(void **state)
{
    (void)state;
    static const struct {
        int index;
        float frequency;
    } expected[] = {{1, 0.663601279f},     {14, 0.00321144611f},  {15, 0.00129054801f}, {16, 0.000429556705f},
                    {17, 9.70828623e-05f}, {18, 1.94616387e-05f}, {31, 9.41830649e-08f}};
    struct attention_spec attention =
        attention_of("'rope_theta':500000,'rope_scaling':{'rope_type':'llama3','factor':32,'low_freq_factor':1,"
                     "'high_freq_factor':4,'original_max_position_embeddings':8192}");
    float frequencies[32];
    rope_frequencies(&attention.rope, frequencies);
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(fabsf(frequencies[expected[i].index] / expected[i].frequency - 1) < 3e-7f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fills_in_what_transformers_assumes),
        cmocka_unit_test(prefers_what_transformers_prefers),
        cmocka_unit_test(windows_are_where_transformers_puts_them),
        cmocka_unit_test(scaling_decides_the_context),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(keys_that_are_neither_used_nor_harmless_are_listed),
        cmocka_unit_test(llama3_frequencies_match),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    model_config_free(latest);
    return n_failed;
}
