/* The derivation of ids and seeds is part of the output's format: see record.h. */
#include "cli/batch/item.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "base/json_input.h"
#include "server/fields/bounds.h"

#define OWN_LINE "line 1, "

/* Routes whose reply follows from the body. A bare body goes to the first whose sign it has as a key. */
static const struct {
    const char *path, *sign;
} routes[] = {
    {"/v1/chat/completions", "messages"},
    {"/v1/responses", "input"},
    {"/inference/v1/generate", "token_ids"},
    {"/v1/completions", "prompt"},
    {"/v1/messages", NULL},
    {"/v1/messages/count_tokens", NULL},
    {"/tokenize", NULL},
    {"/detokenize", NULL},
};

#define flaw(item, its_code, ...)                                                                                      \
    (error_fill(&(item)->flaw, ERROR_INVALID, NULL, __VA_ARGS__), (item)->flaw.code = (its_code), false)

/* A failure is left in the buffer. */
static void write_json(const json_t *value, struct buffer *buffer)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (text)
        buffer_append_text(buffer, text);
    else
        buffer->failed = true;
    free(text);
}

static bool find_route(struct item *item, const json_t *url, const json_t *body)
{
    struct str path = json_to_str(url);
    path.length -= path.length > 0 && path.data[path.length - 1] == '/';
    for (size_t i = 0; i < COUNT_OF(routes) && !item->path; i++)
        if (url ? str_equal(path, str_from(routes[i].path)) : routes[i].sign && json_member(body, routes[i].sign))
            item->path = routes[i].path;
    if (item->path)
        return true;
    return url ? flaw(item, "invalid_url", "'url' must be a route that generates or tokenizes, such as %s",
                      routes[0].path)
               : flaw(item, "invalid_url",
                      "there is no 'url', and no 'messages', 'prompt', 'input' or 'token_ids' "
                      "to tell the route by");
}

static bool read_request(struct item *item, json_t *root)
{
    if (!json_is_object(root))
        return flaw(item, "invalid_request", "a line must be a JSON object");
    const json_t *custom_id = json_member(root, "custom_id"), *method = json_member(root, "method");
    if (custom_id && !json_is_string(custom_id) && !json_is_integer(custom_id))
        return flaw(item, "invalid_custom_id", "'custom_id' must be a string or an integer");
    if (custom_id)
        write_json(custom_id, &item->custom_id);
    if (method && strcasecmp(json_to_str(method).data, "POST") != 0)
        return flaw(item, "invalid_method", "'method' must be POST");
    json_t *body = json_object_get(root, "body") ? json_object_get(root, "body") : root;
    if (!json_is_object(body))
        return flaw(item, "invalid_request", "'body' must be a JSON object");
    if (!find_route(item, json_member(root, "url"), body))
        return false;

    const char *const of_the_line[] = {"custom_id", "method", "url"};
    for (size_t i = 0; i < COUNT_OF(of_the_line); i++)
        json_object_del(root, of_the_line[i]);
    /* A record holds the whole reply. */
    json_t *holders[] = {body, json_member(body, "sampling_params")};
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        json_object_del(holders[i], "stream");
        json_object_del(holders[i], "stream_options");
    }
    if (json_is_string(json_member(body, "model")))
        write_json(json_member(body, "model"), &item->model);
    write_json(body, &item->body);
    return true;
}

/* A line with a custom_id keeps its seed wherever it stands, and whatever else in it changes. */
static void derive_origin(struct item *item, struct str text, int64_t seed)
{
    char numbered[32]; /* unlike any JSON */
    snprintf(numbered, sizeof numbered, "#%" PRId64, item->number);
    struct str key = item->custom_id.length > 0 ? buffer_str(&item->custom_id) : str_from(numbered);
    item->origin.seed_source = XXH3_64bits_withSeed(key.data, key.length, (uint64_t)seed);
    XXH128_hash_t id = XXH3_128bits_withSeed(text.data, text.length, item->origin.seed_source);
    item->origin.id[0] = id.high64;
    item->origin.id[1] = id.low64;
}

/* The parser saw one line, and the record gives the true number. */
static void blame_json(struct error *flaw)
{
    char *line = strstr(flaw->message, OWN_LINE);
    if (line)
        memmove(line, line + strlen(OWN_LINE), strlen(line + strlen(OWN_LINE)) + 1);
    flaw->code = "invalid_json_line";
}

bool item_read(struct line line, int64_t seed, struct item *item, struct error *error)
{
    *item = (struct item){
        .place = line.place,
        .number = line.number,
        .digest = XXH3_64bits(line.text.data, line.text.length),
    };
    json_t *root = line.is_too_long ? NULL : json_input_parse(line.text, MAX_BODY_VALUES, &item->flaw);
    if (root)
        read_request(item, root);
    else if (line.is_too_long)
        (void)flaw(item, "line_too_long", "the line is longer than the limit of %d MiB", MAX_BODY_BYTES >> 20);
    else
        blame_json(&item->flaw);
    json_decref(root);
    derive_origin(item, line.text, seed);
    return (item->flaw.kind != ERROR_NO_MEMORY && !item->custom_id.failed && !item->model.failed &&
            !item->body.failed) ||
           fail_no_memory(error);
}

void item_free(struct item *item)
{
    buffer_free(&item->custom_id);
    buffer_free(&item->body);
    buffer_free(&item->model);
}
