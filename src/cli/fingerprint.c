/* Each flag is named in exactly one row below, and tests/api/test_fingerprint.py fails until a new one is. A row hashes
 * what is in effect and never how it was asked for, so paths, spellings and flags that repeat a default do not count.
 */
#include "cli/fingerprint.h"

#include <inttypes.h>
#include <source_digest.h> /* the build writes it */
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "server/chat/chat_model.h"

/* These append to `facts`, whose failure the caller checks. */

static void describe_release(const struct serving *serving, struct buffer *facts)
{
    (void)serving;
    buffer_append_text(facts, SOURCE_DIGEST);
}

static void describe_arithmetic(const struct serving *serving, struct buffer *facts)
{
    buffer_printf(facts, "%d %s", (int)serving->setup->precision, serving->setup->backend->identity);
}

static void describe_tokenizer(const struct serving *serving, struct buffer *facts)
{
    buffer_printf(facts, "%" PRIu64, tokenizer_digest(serving->setup->tokenizer));
}

static void describe_unicode(const struct serving *serving, struct buffer *facts)
{
    (void)serving;
    struct unicode_versions versions = tokenizer_unicode_versions();
    buffer_printf(facts, "%s %s", versions.pcre2, versions.utf8proc);
}

static void describe_tokens(const struct serving *serving, struct buffer *facts)
{
    const struct engine_info *engine = serving->fields->engine;
    buffer_printf(facts, "%d", engine->start_token);
    for (int32_t i = 0; i < engine->end_tokens.count; i++)
        buffer_printf(facts, " %d", engine->end_tokens.ids[i]);
}

static void describe_context(const struct serving *serving, struct buffer *facts)
{
    buffer_printf(facts, "%d", serving->fields->engine->max_model_len);
}

static void describe_object(const json_t *object, struct buffer *facts)
{
    if (json_object_size(object) == 0)
        return;
    char *text = json_dumps(object, JSON_SORT_KEYS);
    if (text)
        buffer_append_text(facts, text);
    else
        facts->failed = true;
    free(text);
}

static void describe_chat(const struct serving *serving, struct buffer *facts)
{
    const struct chat_model *chat = serving->fields->chat;
    buffer_printf(facts, "%d %d %zu ", chat->shields_messages, chat->tool_template != NULL, chat->source.length);
    buffer_append(facts, buffer_str(&chat->source).data, chat->source.length);
    describe_object(serving->fields->template_variables, facts);
}

static void describe_defaults(const struct serving *serving, struct buffer *facts)
{
    const struct field_context *fields = serving->fields;
    buffer_printf(facts, "%d %d ", fields->processed_logprobs, fields->most_new_tokens);
    describe_object(fields->defaults, facts);
}

static void describe_constraints(const struct serving *serving, struct buffer *facts)
{
    struct schema_options options = serving->fields->schema_options;
    buffer_printf(facts, "%d %d", options.is_compact, options.closes_objects);
}

/* A sum, since requests select them by name and not by their order. */
static void describe_plugins(const struct serving *serving, struct buffer *facts)
{
    const struct plugins *plugins = serving->setup->plugins;
    uint64_t sum = 0;
    for (int32_t i = 0; i < plugins->count; i++)
        sum += plugins->file_hash[i];
    buffer_printf(facts, "%" PRIu64, sum);
}

enum effect {
    COVERED,     /* can change a reply, and changes the fingerprint */
    NO_EFFECT,   /* changes no token and no logprob of a request that is served */
    NOT_COVERED, /* can change a reply, but no fingerprint could follow it and still be of use */
};

static const struct factor {
    enum effect effect;
    const char *name;
    void (*describe)(const struct serving *serving,
                     struct buffer *facts); /* if covered, but for the weights and the adapter */
    const char *flags;                      /* between spaces */
    const char *about;                      /* for the manual */
} factors[] = {
    {COVERED, "weights", NULL, "--model --revision --hf-overrides",
     "Every weight, and each setting in config.json that shapes the logits; not paths or sharding"},
    {COVERED, "adapter", NULL, "", "The weights, ranks and scales of the request's LoRA adapter; not its name"},
    {COVERED, "release", describe_release, "", "The sources that Tombola was built from"},
    {COVERED, "arithmetic", describe_arithmetic, "--device --dtype --quantization --kv-cache-dtype --instruction-set",
     "The precision. In bfloat16 also the back end, and a GPU's architecture and libraries. Never an instruction set"},
    {COVERED, "tokenizer", describe_tokenizer, "--tokenizer",
     "The vocabulary, each stage, the special tokens and the model's own "
     "chat templates; not how their files are formatted"},
    {COVERED, "unicode", describe_unicode, "", "The versions of Unicode in PCRE2 and utf8proc"},
    {COVERED, "tokens", describe_tokens, "", "The end tokens, and the token that an empty prompt starts from"},
    {COVERED, "context", describe_context, "--max-model-len", "The context, where a choice ends with `length`"},
    {COVERED, "chat", describe_chat,
     "--chat-template --default-chat-template-kwargs --allow-special-tokens-in-messages",
     "The template in use and its variables, and whether messages can hold special tokens"},
    {COVERED, "defaults", describe_defaults, "--generation-config --override-generation-config --logprobs-mode",
     "The values of fields that a request leaves out"},
    {COVERED, "constraints", describe_constraints,
     "--disable-any-whitespace --disable-additional-properties --structured-outputs-config",
     "How a schema is read where a request does not say"},
    {COVERED, "plug-ins", describe_plugins, "--logits-processor", "The bytes of each plug-in's file"},

    {NO_EFFECT, "batching", NULL, "--threads --max-num-seqs --max-num-batched-tokens --scheduling-policy",
     "Other requests and their order, chunked prefill, preemption, streaming, restarts"},
    {NO_EFFECT, "shortcuts", NULL,
     "--enable-prefix-caching --no-enable-prefix-caching --no-speculation --speculative-config --no-weight-packing",
     "Prefix-cache hits, speculation and packed weights. Only `cached_tokens` shows any"},
    {NO_EFFECT, "limits", NULL,
     "--max-logprobs --max-queue --max-request-memory --max-connections --client-timeout --stall-timeout "
     "--drain-delay --drain-timeout",
     "They decide only whether a request is served"},
    {NO_EFFECT, "adapters on offer", NULL,
     "--enable-lora --lora-modules --lora-dir --max-loras --max-cpu-loras --max-lora-rank --max-lora-memory",
     "Other requests' adapters, and which are in memory"},
    {NO_EFFECT, "reports", NULL, "--return-sampling-mask --enable-return-routed-experts", "They only add to a reply"},
    {NO_EFFECT, "seeds", NULL, "--seed", "It only chooses the seed of a request that has none, which the reply gives"},
    {NO_EFFECT, "places", NULL, "--config --download-dir", "Where flags and files are kept"},
    {NO_EFFECT, "access", NULL,
     "--host --port --api-key --ssl-certfile --ssl-keyfile --allowed-origins --allowed-hosts "
     "--enable-weight-reload",
     "Who may call, and how"},
    {NO_EFFECT, "labels", NULL,
     "--served-model-name --metrics-prefix --metrics-separator --log-format --no-request-log",
     "A reply's `model`, the metrics and the log"},

    {NOT_COVERED, "KV cache", NULL, "--kv-cache-tokens --max-cache-memory --gpu-memory-utilization",
     "A choice that would outgrow the whole cache ends there with `length`, whatever the load; its tokens so far are "
     "the same. That never happens if the cache holds a full context, or two under guidance. By default its size "
     "follows the free memory"},
    {NOT_COVERED, "date", NULL, "", "The local time, for a chat template that calls `strftime_now`"},
    {NOT_COVERED, "plug-ins' inputs", NULL, "", "Libraries that a plug-in links, and whatever it reads by itself"},
};

bool fingerprint_settings(const struct serving *serving, uint64_t *digest, struct error *error)
{
    struct buffer facts = {0}, parts = {0};
    for (const struct factor *factor = factors; factor < factors + COUNT_OF(factors); factor++) {
        if (!factor->describe)
            continue;
        buffer_truncate(&facts, 0);
        factor->describe(serving, &facts);
        if (facts.failed)
            break;
        buffer_printf(&parts, " %s=%016" PRIx64, factor->name, (uint64_t)XXH3_64bits(facts.data, facts.length));
    }
    bool ok = (!facts.failed && !parts.failed) || fail_no_memory(error);
    if (ok) {
        *digest = XXH3_64bits(parts.data, parts.length);
        log_info("the fingerprint covers the weights and%s", parts.data);
    }
    buffer_free(&facts);
    buffer_free(&parts);
    return ok;
}
