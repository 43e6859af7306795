/* Arrays travel as NumPy's .npy files, in base64. */
#include "server/routes/reports.h"

#include <gnutls/gnutls.h>
#include <stdio.h>

#include "server/call/json_writer.h"

enum { NPY_HEADER_BYTES = 128, VERSION_SPAN_BYTES = 64 + FINGERPRINT_SIZE };

/* Starts an empty buffer. `shape` is the inside of a Python tuple, and `type` is little-endian, as all our hosts are.
 */
static void begin_array(struct buffer *file, const char *type, const char *shape, int64_t n_bytes)
{
    const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, (char)(NPY_HEADER_BYTES - 10), 0};
    buffer_reserve(file, NPY_HEADER_BYTES + (size_t)n_bytes);
    buffer_append(file, magic, sizeof magic);
    buffer_printf(file, "{'descr': '<%s', 'fortran_order': False, 'shape': (%s)}", type, shape);
    buffer_printf(file, "%*s\n", (int)(NPY_HEADER_BYTES - 1 - file->length), "");
}

/* Frees the file. */
static void write_array(struct buffer *json, const char *key, struct buffer *file)
{
    gnutls_datum_t raw = {.data = (unsigned char *)file->data, .size = (unsigned)file->length}, encoded;
    bool is_encoded = !file->failed && file->length <= INT32_MAX && gnutls_base64_encode2(&raw, &encoded) == 0;
    buffer_free(file);
    json->failed |= !is_encoded;
    if (!is_encoded)
        return;
    json_write_string(json, key, (struct str){(const char *)encoded.data, encoded.size});
    gnutls_free(encoded.data);
}

/* The text, and its copy in the output. The file is freed by then, and is smaller. */
static int64_t array_bytes(int64_t n_bytes)
{
    return 2 * (4 * divide_up(NPY_HEADER_BYTES + n_bytes, 3));
}

/* Experts. A part has those of the positions that predicted its tokens, and the first part those before too. So a whole
 * choice has a row for every token of prompt and output but the last. */

struct expert_rows {
    int32_t n_from_prompt;
    int32_t first_event, end_event;
};

static struct expert_rows find_expert_rows(const struct call *call, struct choice_part part)
{
    int32_t n_predicting = call->request->prompts[part.prompt].tokens.count - 1;
    int32_t n_skipped = call->request->params.n_unreported_experts;
    int32_t end = part.events ? part_tokens(part) : part.n_events;
    return (struct expert_rows){
        .n_from_prompt = part.is_first ? MAX(n_predicting - n_skipped, 0) : 0,
        .first_event = MIN(part.is_first && n_skipped > n_predicting, end),
        .end_event = end,
    };
}

static int32_t count_rows(struct expert_rows rows)
{
    return rows.n_from_prompt + rows.end_event - rows.first_event;
}

static int32_t number_bytes(const struct expert_layout *layout)
{
    return layout->n_experts <= UINT8_MAX + 1 ? 1 : 2;
}

static int64_t expert_bytes(const struct expert_layout *layout, struct expert_rows rows)
{
    return (int64_t)count_rows(rows) * layout->n_layers * layout->n_chosen * number_bytes(layout);
}

/* A layer with no experts gets zeros. */
static void append_experts(struct buffer *file, const struct expert_layout *layout, const uint16_t *experts)
{
    for (int32_t layer = 0; layer < layout->n_layers; layer++)
        for (int32_t i = 0; i < layout->n_chosen; i++) {
            uint16_t number = layout->is_routed[layer] ? *experts++ : 0;
            buffer_append(file, &number, (size_t)number_bytes(layout));
        }
}

static void write_experts(struct buffer *json, const struct call *call, struct choice_part part)
{
    const struct expert_layout *layout = &call->service->fields.engine->experts;
    const struct prompt *prompt = &call->request->prompts[part.prompt];
    if (!prompt->experts) {
        json_write_null(json, "routed_experts");
        return;
    }
    struct expert_rows rows = find_expert_rows(call, part);
    char shape[48];
    snprintf(shape, sizeof shape, "%d, %d, %d", count_rows(rows), layout->n_layers, layout->n_chosen);
    struct buffer file = {0};
    begin_array(&file, number_bytes(layout) == 1 ? "u1" : "u2", shape, expert_bytes(layout, rows));
    for (int64_t i = 0; i < rows.n_from_prompt; i++)
        append_experts(&file, layout, prompt->experts + i * layout->width);
    for (int32_t i = rows.first_event; i < rows.end_event; i++)
        append_experts(&file, layout, part.events[i]->experts);
    write_array(json, "routed_experts", &file);
}

static void write_span(struct buffer *json, const char *fingerprint, int32_t start, int32_t end)
{
    json_open_object(json, NULL);
    json_write_text(json, "version", fingerprint);
    json_write_integer(json, "start", start);
    json_write_integer(json, "end", end);
    json_close_object(json);
}

void reports_write_versions(struct buffer *json, const struct call *call, const struct output_event *last,
                            int32_t n_tokens)
{
    const struct weight_change *change = last->changes;
    if (!change && !call->fields.return_weight_versions)
        return;
    json_open_array(json, "weight_versions");
    if (!change || change->start > 0)
        write_span(json, call->request->fingerprint, 0, change ? change->start : n_tokens);
    for (; change; change = change->next)
        write_span(json, change->fingerprint, change->start, change->next ? change->next->start : n_tokens);
    json_close_array(json);
}

/* One span fits in any part's frame. */
int64_t reports_versions_bytes(struct choice_part part)
{
    int64_t n_bytes = 0;
    const struct weight_change *change = part.events ? part.events[part.n_events - 1]->changes : NULL;
    for (; change; change = change->next)
        n_bytes += VERSION_SPAN_BYTES;
    return n_bytes;
}

void reports_write_choice(struct buffer *json, const struct call *call, struct choice_part part)
{
    const struct sampling_params *params = &call->request->params;
    if (params->n_likely_kept > 0) {
        json_open_array(json, "sampling_mask");
        for (int32_t i = 0; i < part_tokens(part); i++)
            json_write_tokens(json, NULL, part.events[i]->kept);
        json_close_array(json);
    }
    if (params->reports_experts)
        write_experts(json, call, part);
    const struct output_event *last = part.events[part.n_events - 1];
    if (last->finish != FINISH_NONE)
        reports_write_versions(json, call, last, part.n_earlier + part_tokens(part));
}

int64_t reports_choice_bytes(const struct call *call, struct choice_part part)
{
    const struct sampling_params *params = &call->request->params;
    int64_t n_bytes = reports_versions_bytes(part);
    for (int32_t i = 0; params->n_likely_kept > 0 && i < part.n_events; i++)
        n_bytes += (1 + (int64_t)(part.events ? part.events[i]->kept.count : params->n_likely_kept)) * JSON_TOKEN_BYTES;
    if (params->reports_experts)
        n_bytes += array_bytes(expert_bytes(&call->service->fields.engine->experts, find_expert_rows(call, part)));
    return n_bytes;
}

static int64_t named_score_bytes(const struct sampling_params *params)
{
    return (int64_t)params->n_named_rows * params->named_row_width * (int64_t)sizeof(float);
}

void reports_write_named_scores(struct buffer *json, const struct call *call)
{
    static const char key[] = "prompt_token_id_logprobs";
    const struct sampling_params *params = &call->request->params;
    const float *scores = call->request->prompts[0].named_scores;
    if (!scores) {
        if (params->named_rows)
            json_write_null(json, key);
        return;
    }
    char shape[32];
    snprintf(shape, sizeof shape, "%d, %d", params->n_named_rows, params->named_row_width);
    struct buffer file = {0};
    begin_array(&file, "f4", shape, named_score_bytes(params));
    buffer_append(&file, scores, (size_t)named_score_bytes(params));
    write_array(json, key, &file);
}

int64_t reports_named_scores_bytes(const struct call *call)
{
    return array_bytes(named_score_bytes(&call->request->params));
}
