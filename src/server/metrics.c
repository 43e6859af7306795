/* /metrics, in Prometheus's text format. Where vLLM has the same figure, the name after the prefix is vLLM's. */
#include "server/routes.h"

struct metric {
    const char *name, *type, *help;
    double value;
};

static void append_label_value(struct buffer *text, const char *value)
{
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            buffer_append_byte(text, '\\');
        buffer_append_byte(text, *value == '\n' ? 'n' : *value);
    }
}

static void append_metric(struct buffer *text, const struct service *service, const struct metric *metric)
{
    const char *prefix = service->metrics_prefix;
    buffer_printf(text, "# HELP %s:%s %s\n", prefix, metric->name, metric->help);
    buffer_printf(text, "# TYPE %s:%s %s\n", prefix, metric->name, metric->type);
    buffer_printf(text, "%s:%s{model_name=\"", prefix, metric->name);
    append_label_value(text, service->fields.model_name);
    buffer_printf(text, "\"} %.15g\n", metric->value);
}

enum http_next route_metrics(struct call *call)
{
    struct engine_stats stats = engine_stats(call->service->engine);
    const struct metric metrics[] = {
        {"num_requests_running", "gauge", "Choices in the batch.", stats.n_running},
        {"num_requests_waiting", "gauge", "Choices waiting for a place in the batch.", stats.n_waiting},
        {"kv_cache_usage_perc", "gauge", "Share of the KV blocks that running choices hold, from 0 to 1.",
         (double)stats.n_held_blocks / MAX(stats.n_blocks, 1)},
        {"kv_cache_held_blocks", "gauge", "KV blocks that running choices hold.", stats.n_held_blocks},
        {"num_preemptions_total", "counter", "Times a choice gave up its KV blocks.", stats.n_preemptions},
        {"num_steps_total", "counter", "Forward passes.", stats.n_steps},
        {"num_computed_tokens_total", "counter", "Positions that went through the model.", stats.n_computed_tokens},
        {"prompt_tokens_total", "counter", "Prompt tokens.", stats.n_prompt_tokens},
        {"generation_tokens_total", "counter", "Generated tokens.", stats.n_generated_tokens},
        {"prefix_cache_queries_total", "counter", "Prompt tokens looked up in the cache.", stats.n_prompt_tokens},
        {"prefix_cache_hits_total", "counter", "Prompt tokens found in the cache.", stats.n_cached_tokens},
        {"spec_decode_num_draft_tokens_total", "counter", "Tokens guessed ahead.", stats.n_guesses},
        {"spec_decode_num_accepted_tokens_total", "counter", "Guesses that saved a step.", stats.n_right_guesses},
    };
    http_add_header(call->http, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        append_metric(&call->http->output, call->service, &metrics[i]);
    return HTTP_FINISH;
}
