/* /metrics, in Prometheus's text format. Where vLLM has the same figure, the name after the prefix is vLLM's. */
#include <stdio.h>
#include <time.h>

#include "base/log_queue.h"
#include "server/routes/routes.h"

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

static void append_name(struct call *call, const char *before, const char *name, const char *after)
{
    const struct service *service = call->service;
    buffer_printf(&call->http->output, "%s%s%s%s%s", before, service->options->metrics_prefix,
                  service->options->metrics_separator, name, after);
}

static void append_heading(struct call *call, const char *name, const char *type, const char *help)
{
    append_name(call, "# HELP ", name, " ");
    buffer_printf(&call->http->output, "%s\n", help);
    append_name(call, "# TYPE ", name, " ");
    buffer_printf(&call->http->output, "%s\n", type);
}

/* With the label that every sample has. */
static void end_sample(struct call *call, double value)
{
    struct buffer *text = &call->http->output;
    buffer_printf(text, "model_name=\"");
    append_label_value(text, call->service->fields.model_name);
    buffer_printf(text, "\"} %.15g\n", value);
}

/* Each of `labels` ends in a comma. */
static void append_sample(struct call *call, const char *name, const char *suffix, const char *labels, double value)
{
    append_name(call, "", name, suffix);
    buffer_printf(&call->http->output, "{%s", labels);
    end_sample(call, value);
}

static void append_histogram(struct call *call, const char *name, const char *help, const struct histogram *histogram)
{
    append_heading(call, name, "histogram", help);
    int64_t total = 0;
    for (int32_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        char label[32] = "le=\"+Inf\",";
        if (i < HISTOGRAM_BOUNDS)
            snprintf(label, sizeof label, "le=\"%g\",", histogram_bounds[i]);
        total += histogram->count[i];
        append_sample(call, name, "_bucket", label, (double)total);
    }
    append_sample(call, name, "_sum", "", histogram->sum);
    append_sample(call, name, "_count", "", (double)total);
}

static void append_outcomes(struct call *call, const struct engine_stats *stats)
{
    const char *name = "request_success_total";
    append_heading(call, name, "counter", "Choices that ran to their end.");
    append_sample(call, name, "", "finished_reason=\"stop\",", (double)stats->n_stopped);
    append_sample(call, name, "", "finished_reason=\"length\",", (double)stats->n_cut_short);

    name = "http_requests_total";
    append_heading(call, name, "counter", "Requests by status; 499 means that the client left.");
    const int64_t *count = call->service->log->n_by_status;
    for (int32_t status = 0; status < STATUS_LIMIT; status++) {
        if (count[status] == 0 && status != 200)
            continue;
        char label[32];
        snprintf(label, sizeof label, "status=\"%d\",", status);
        append_sample(call, name, "", label, (double)count[status]);
    }
}

static void append_accepted(struct call *call, const struct engine_stats *stats)
{
    const char *name = "spec_decode_num_accepted_tokens_per_pos_total";
    append_heading(call, name, "counter", "Guesses that saved a step, by their place in a draft.");
    for (int32_t i = 0; i < MAX_DRAFT_TOKENS; i++) {
        char label[32];
        snprintf(label, sizeof label, "position=\"%d\",", i);
        append_sample(call, name, "", label, (double)stats->n_accepted_at[i]);
    }
}

static void append_metrics(struct call *call, const struct metric *metrics, size_t count)
{
    for (const struct metric *metric = metrics; metric < metrics + count; metric++) {
        append_heading(call, metric->name, metric->type, metric->help);
        append_sample(call, metric->name, "", "", metric->value);
    }
}

struct listing {
    struct buffer *text;
    const char *separator;
};

static void append_listed(void *context, const char *name)
{
    struct listing *list = context;
    append_label_value(list->text, list->separator);
    append_label_value(list->text, name);
    list->separator = ",";
}

static void append_adapter_names(struct buffer *text, const char *label, struct adapter_store *store,
                                 enum adapter_listing which)
{
    buffer_printf(text, "%s=\"", label);
    adapter_store_list(store, which, append_listed, &(struct listing){text, ""});
    buffer_printf(text, "\",");
}

static void append_adapters(struct call *call, struct adapter_store *store)
{
    struct adapter_stats stats = adapter_store_stats(store);
    const struct metric metrics[] = {
        {"lora_adapters_resident", "gauge", "Adapters in memory.", stats.n_resident},
        {"lora_memory_bytes", "gauge", "Memory that adapters hold.", stats.n_bytes},
        {"lora_memory_limit_bytes", "gauge", "What --max-lora-memory allows.", stats.max_bytes},
        {"lora_requests_waiting", "gauge", "Requests waiting for an adapter to be loaded.", stats.n_waiting},
        {"lora_loads_total", "counter", "Times an adapter was read into memory.", stats.n_loads},
        {"lora_evictions_total", "counter", "Times an adapter made room for another.", stats.n_evictions},
    };
    append_metrics(call, metrics, COUNT_OF(metrics));

    struct buffer *text = &call->http->output;
    append_heading(call, "lora_requests_info", "gauge", "The time, labelled with adapters in memory and awaited.");
    append_name(call, "", "lora_requests_info", "{");
    buffer_printf(text, "max_lora=\"%d\",", (int)stats.max_resident);
    append_adapter_names(text, "running_lora_adapters", store, ADAPTERS_RESIDENT);
    append_adapter_names(text, "waiting_lora_adapters", store, ADAPTERS_AWAITED);
    end_sample(call, (double)time(NULL));
}

static void append_cache_config(struct call *call, const struct engine_stats *stats)
{
    char labels[64];
    snprintf(labels, sizeof labels, "block_size=\"%d\",num_gpu_blocks=\"%d\",", KV_BLOCK_TOKENS, (int)stats->n_blocks);
    append_heading(call, "cache_config_info", "gauge", "1, labelled with the size and number of the KV blocks.");
    append_sample(call, "cache_config_info", "", labels, 1);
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
        {"window_cache_blocks", "gauge", "KV blocks for layers with a sliding window.", stats.n_window_blocks},
        {"window_cache_held_blocks", "gauge", "Those that running choices hold.", stats.n_held_window_blocks},
        {"state_cache_slots", "gauge", "Slots for recurrent states and their snapshots.", stats.n_states},
        {"state_cache_held_slots", "gauge", "Those that running choices hold.", stats.n_held_states},
        {"state_cache_snapshots", "gauge", "Those that are snapshots in the prefix cache.", stats.n_snapshots},
        {"request_memory_bytes", "gauge", "Memory that requests are charged for.",
         budget_in_use(call->service->budget)},
        {"request_memory_limit_bytes", "gauge", "What --max-request-memory allows.", call->service->budget->limit},
        {"num_preemptions_total", "counter", "Times a choice gave up its KV blocks.", stats.n_preemptions},
        {"num_steps_total", "counter", "Forward passes.", stats.n_steps},
        {"num_computed_tokens_total", "counter", "Positions that went through the model.", stats.n_computed_tokens},
        {"prompt_tokens_total", "counter", "Prompt tokens.", stats.n_prompt_tokens},
        {"generation_tokens_total", "counter", "Generated tokens.", stats.n_generated_tokens},
        {"prefix_cache_queries_total", "counter", "Prompt tokens looked up in the cache.", stats.n_prompt_tokens},
        {"prefix_cache_hits_total", "counter", "Prompt tokens found in the cache.", stats.n_cached_tokens},
        {"spec_decode_num_drafts_total", "counter", "Times a step checked guesses for a choice.", stats.n_drafts},
        {"spec_decode_num_draft_tokens_total", "counter", "Tokens guessed ahead.", stats.n_draft_tokens},
        {"spec_decode_num_accepted_tokens_total", "counter", "Guesses that saved a step.", stats.n_accepted_tokens},
        {"spec_decode_num_computed_tokens_total", "counter", "Positions that went through the draft model.",
         stats.n_draft_model_tokens},
        {"log_lines_dropped_total", "counter", "Log lines that standard error did not take.",
         log_queue_count_dropped()},
    };
    http_add_header(call->http, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    append_metrics(call, metrics, COUNT_OF(metrics));
    if (call->service->fields.engine->adapters)
        append_adapters(call, call->service->fields.engine->adapters);
    append_cache_config(call, &stats);
    append_accepted(call, &stats);
    append_outcomes(call, &stats);
    append_histogram(call, "request_queue_time_seconds", "From arrival to a place in the batch.", &stats.until_start);
    append_histogram(call, "time_to_first_token_seconds", "From arrival to a first token.", &stats.until_first_token);
    append_histogram(call, "inter_token_latency_seconds", "Between the tokens of a choice.", &stats.between_tokens);
    append_histogram(call, "e2e_request_latency_seconds", "From arrival to the end of a choice.", &stats.until_end);
    return HTTP_FINISH;
}
