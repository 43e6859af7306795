#include "text/tokenizer_class.h"

#include "text/component.h"

#define END "<|endoftext|>"

enum { GENERIC, GPT2, QWEN2, QWEN3_5, GEMMA, LLAMA };

static const struct tokenizer_class classes[] = {
    [GENERIC] = {.name = NULL},
    [GPT2] = {"GPT2Tokenizer", .bos = END, .eos = END, .unk = END, .stages = STAGES_BYTE_LEVEL},
    [QWEN2] = {"Qwen2Tokenizer", .eos = END, .unk = END, .pad = END, .stages = STAGES_BYTE_LEVEL,
               .resets_special_tokens = true},
    [QWEN3_5] = {"Qwen3_5Tokenizer", .eos = END, .unk = END, .pad = END, .stages = STAGES_BYTE_LEVEL},
    [GEMMA] = {"GemmaTokenizer", .bos = "<bos>", .eos = "<eos>", .unk = "<unk>", .pad = "<pad>", .mask = "<mask>"},
    [LLAMA] = {"LlamaTokenizer", .bos = "<s>", .eos = "</s>", .unk = "<unk>", .stages = STAGES_LLAMA},
};

/* Other model types, llama among them, have the class that their files name, or else the generic one. */
static const struct model_types {
    int class;
    bool overrules; /* the class that the files name */
    const char *names[16];
} model_types[] = {
    {GPT2, .names = {"gpt2"}},
    {QWEN2, .overrules = true, .names = {"qwen2"}},
    {QWEN2, .names = {"qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next"}},
    {QWEN3_5, .overrules = true, .names = {"qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"}},
    {QWEN3_5, .names = {"qwen3_5_text"}},
    {GEMMA, .names = {"gemma", "gemma2", "gemma3", "gemma3_text"}},
    {GENERIC, .overrules = true,
     .names = {"glm4", "glm4_moe", "glm4_moe_lite", "granite", "granitemoe", "granitemoehybrid", "granitemoeshared",
               "ministral", "ministral3", "mistral", "mistral3", "mixtral", "olmo2", "olmo3", "phi3"}},
};

static const struct model_types *find_model_type(const json_t *model)
{
    for (const struct model_types *row = model_types; row < model_types + COUNT_OF(model_types); row++)
        for (size_t i = 0; i < COUNT_OF(row->names) && row->names[i]; i++)
            if (component_says(model, "model_type", row->names[i]))
                return row;
    return NULL;
}

/* A malformed stage is refused later, when it is loaded. */
static json_t *find_byte_level(const json_t *file, const char *key, const char *list_key)
{
    struct component component = {0};
    struct error ignored;
    component_flatten(json_member(file, key), list_key, &component, &ignored);
    for (int32_t i = 0; i < component.count; i++)
        if (component_says(component.steps[i], "type", "ByteLevel"))
            return (json_t *)component.steps[i];
    return NULL;
}

const struct tokenizer_class *tokenizer_class_choose(const json_t *settings, const json_t *model, const json_t *file)
{
    const json_t *stated = json_member(settings, "tokenizer_class");
    const char *name = json_string_value(stated ? stated : json_member(model, "tokenizer_class"));
    const struct model_types *row = find_model_type(model);
    if (row && (!name || (row->overrules && !json_member(settings, "auto_map"))))
        return &classes[row->class];
    /* DeepSeek names Llama's class for a byte-level vocabulary. */
    bool is_byte_level =
        find_byte_level(file, "pre_tokenizer", "pretokenizers") || find_byte_level(file, "decoder", "decoders");
    for (size_t i = GENERIC + 1; name && i < COUNT_OF(classes); i++)
        if (strncmp(name, classes[i].name, strlen(classes[i].name)) == 0) /* "Fast" may follow */
            return &classes[i == LLAMA && is_byte_level ? GENERIC : i];
    return &classes[GENERIC];
}

/* Older files put a space before each run of text in their normalizer, whatever `legacy` says. */
static bool set_llama_stages(const json_t *settings, json_t *file)
{
    bool adds_space = component_flag(settings, "add_prefix_space", true);
    const char *scheme = !adds_space ? "never" : component_flag(settings, "legacy", false) ? "always" : "first";
    json_object_del(file, "normalizer");
    return json_object_set_new(file, "pre_tokenizer",
                               json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "▁", "prepend_scheme",
                                         scheme, "split", false)) == 0 &&
           json_object_set_new(file, "decoder",
                               json_pack("{ss s[{ss s{ss} ss} {ss} {ss} {ss ss si}]}", "type", "Sequence", "decoders",
                                         "type", "Replace", "pattern", "String", "▁", "content", " ", "type",
                                         "ByteFallback", "type", "Fuse", "type", "Strip", "content", " ", "start",
                                         adds_space)) == 0;
}

bool tokenizer_class_amend(const struct tokenizer_class *class, const json_t *settings, json_t *file,
                           struct error *error)
{
    if (class->stages == STAGES_LLAMA && json_is_object(file))
        return set_llama_stages(settings, file) || fail_no_memory(error);
    /* These classes also put their own patterns in place of the file's. We do not: the file's are those that the model
     * learnt, such as SmolLM2's for digits. */
    json_t *step = class->stages == STAGES_BYTE_LEVEL ? find_byte_level(file, "pre_tokenizer", "pretokenizers") : NULL;
    json_t *adds_space = json_boolean(component_flag(settings, "add_prefix_space", false));
    return !step || json_object_set(step, "add_prefix_space", adds_space) == 0 || fail_no_memory(error);
}
