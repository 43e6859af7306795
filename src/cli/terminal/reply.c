/* Of server-sent events it needs only the lines that start with "data:", each of which is a whole chunk. */
#include "cli/terminal/reply.h"

#include <stdio.h>

#include "base/json_input.h"

#define DATA "data:"

enum { MAX_VALUES = 1 << 20 };

static void append_member(struct buffer *buffer, const json_t *object, const char *key)
{
    struct str text = json_to_str(json_member(object, key));
    buffer_append(buffer, text.data, text.length);
}

/* Servers nest it in three ways. */
static const char *find_message(const json_t *root)
{
    const json_t *cause = json_member(root, "error");
    const json_t *message = json_is_string(cause) ? cause : json_member(cause ? cause : root, "message");
    return json_string_value(message);
}

static bool read_chunk(struct reply *reply, const json_t *chunk, struct error *error)
{
    if (json_member(chunk, "error"))
        return fail_as(error, ERROR_INVALID, "the reply failed: %s", find_message(chunk) ? find_message(chunk) : "?");
    const json_t *choice = json_array_get(json_member(chunk, "choices"), 0), *delta = json_member(choice, "delta");
    if (json_integer_value(json_member(choice, "index")) != 0)
        return true;
    append_member(&reply->reasoning, delta, json_member(delta, "reasoning") ? "reasoning" : "reasoning_content");
    append_member(&reply->text, delta ? delta : choice, delta ? "content" : "text");
    const char *reason = json_string_value(json_member(choice, "finish_reason"));
    if (reason)
        snprintf(reply->finish_reason, sizeof reply->finish_reason, "%s", reason);
    return (!reply->reasoning.failed && !reply->text.failed) || fail_no_memory(error);
}

static bool read_line(struct reply *reply, const char *line, size_t length, struct error *error)
{
    if (strncmp(line, DATA, strlen(DATA)) != 0)
        return true;
    size_t start = strlen(DATA) + strspn(line + strlen(DATA), " \r");
    if (start == length || strncmp(line + start, "[DONE]", strlen("[DONE]")) == 0)
        return true;
    json_t *chunk = json_input_parse((struct str){line + start, length - start}, MAX_VALUES, error);
    bool ok = chunk ? read_chunk(reply, chunk, error) : fail_within(error, "an event of the reply");
    json_decref(chunk);
    return ok;
}

bool reply_feed(struct reply *reply, int32_t status, struct str bytes, struct error *error)
{
    struct buffer *pending = &reply->pending;
    while (bytes.length > 0) {
        const char *end = status == 200 ? memchr(bytes.data, '\n', bytes.length) : NULL;
        size_t length = end ? (size_t)(end - bytes.data) : bytes.length, n_taken = length + (end != NULL);
        if (pending->length + length > REPLY_MAX_LINE_BYTES)
            return fail_as(error, ERROR_INVALID, "a line of the reply has more than %d MiB",
                           REPLY_MAX_LINE_BYTES >> 20);
        buffer_append(pending, bytes.data, length);
        if (pending->failed)
            return fail_no_memory(error);
        if (end && !read_line(reply, buffer_str(pending).data, pending->length, error))
            return false;
        if (end)
            buffer_truncate(pending, 0);
        bytes = (struct str){bytes.data + n_taken, bytes.length - n_taken};
    }
    return true;
}

bool reply_finish(struct reply *reply, int32_t status, struct error *error)
{
    if (status == 200)
        return reply_feed(reply, status, str_from("\n"), error) &&
               (reply->finish_reason[0] || fail_as(error, ERROR_INVALID, "the reply was cut off, or is no stream"));
    json_t *refusal = json_input_parse(buffer_str(&reply->pending), MAX_VALUES, error);
    const char *message = find_message(refusal);
    fail_as(error, ERROR_INVALID, "%s (status %d)", message ? message : "the server refused the request", status);
    json_decref(refusal);
    return false;
}

void reply_free(struct reply *reply)
{
    buffer_free(&reply->reasoning);
    buffer_free(&reply->text);
    buffer_free(&reply->pending);
}
