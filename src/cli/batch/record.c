#include "cli/batch/record.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/json_input.h"
#include "server/call/json_writer.h"

#define STAMP_KEY ",\"tombola\":"
#define ENDING ",\"checksum\":\"%016" PRIx64 "\"}}"

enum { ENDING_BYTES = sizeof ",\"checksum\":\"\"}}" - 1 + 16, MAX_STAMP_BYTES = 1024, MAX_STAMP_VALUES = 64 };

/* An error says where its line stands, so it answers that line only in that place. */
static uint64_t request_digest(const struct item *item, bool has_failed)
{
    return item->digest + (has_failed ? (uint64_t)item->place : 0);
}

static void write_hash(struct buffer *json, const char *key, uint64_t hash)
{
    char hex[17];
    snprintf(hex, sizeof hex, "%016" PRIx64, hash);
    json_write_text(json, key, hex);
}

static void write_response(struct buffer *json, const char *request_id, struct outcome outcome)
{
    if (outcome.status == 0) {
        json_write_null(json, "response");
        return;
    }
    json_open_object(json, "response");
    json_write_integer(json, "status_code", outcome.status);
    json_write_text(json, "request_id", request_id);
    if (outcome.headers.length > 0) {
        json_open_object(json, "headers");
        json_write_raw(json, NULL, outcome.headers);
        json_close_object(json);
    }
    json_write_raw(json, "body", outcome.body);
    json_close_object(json);
}

static void write_error(struct buffer *json, int64_t place, struct outcome outcome)
{
    if (!outcome.message) {
        json_write_null(json, "error");
        return;
    }
    json_open_object(json, "error");
    json_write_text(json, "code", outcome.code);
    json_write_text(json, "message", outcome.message);
    json_write_integer(json, "line", place);
    json_close_object(json);
}

void record_write(struct buffer *json, const struct item *item, const struct provenance *provenance,
                  struct outcome outcome)
{
    size_t start = json->length;
    char id[33];
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, item->origin.id[0], item->origin.id[1]);
    buffer_printf(json, RECORD_START "%s\"", id);
    json_write_raw(json, "custom_id", item->custom_id.length > 0 ? buffer_str(&item->custom_id) : str_from("null"));
    write_response(json, id, outcome);
    write_error(json, item->place, outcome);

    json_open_object(json, "tombola");
    json_write_integer(json, "version", RECORD_VERSION);
    json_write_integer(json, "number", item->number);
    write_hash(json, "request", request_digest(item, outcome.message != NULL));
    json_write_text(json, "fingerprint", provenance->fingerprint);
    json_write_integer(json, "seed", provenance->seed);
    write_hash(json, "settings", provenance->settings);
    if (!json->failed)
        buffer_printf(json, ENDING, (uint64_t)XXH3_64bits(json->data + start, json->length - start));
}

/* The object after the last STAMP_KEY, or an empty text. */
static struct str find_stamp(struct str text)
{
    for (size_t length = strlen(STAMP_KEY) + 1; length <= MIN(text.length, MAX_STAMP_BYTES); length++) {
        const char *at = text.data + text.length - length;
        if (memcmp(at, STAMP_KEY, strlen(STAMP_KEY)) == 0)
            return (struct str){at + strlen(STAMP_KEY), length - strlen(STAMP_KEY) - 1};
    }
    return str_from("");
}

static bool has_its_checksum(struct str text)
{
    if (text.length < ENDING_BYTES)
        return false;
    char ending[ENDING_BYTES + 1];
    size_t n_covered = text.length - ENDING_BYTES;
    snprintf(ending, sizeof ending, ENDING, (uint64_t)XXH3_64bits(text.data, n_covered));
    return memcmp(text.data + n_covered, ending, ENDING_BYTES) == 0;
}

static uint64_t read_hash(const json_t *object, const char *key)
{
    return strtoull(json_to_str(json_member(object, key)).data, NULL, 16);
}

bool record_read(struct str text, struct stamp *stamp, struct error *error)
{
    json_t *object = json_input_parse(find_stamp(text), MAX_STAMP_VALUES, error);
    if (!object && error->kind == ERROR_NO_MEMORY)
        return false;
    int64_t version = json_integer_value(json_member(object, "version"));
    *stamp = (struct stamp){
        .number = json_integer_value(json_member(object, "number")),
        .request = read_hash(object, "request"),
        .provenance.seed = json_integer_value(json_member(object, "seed")),
        .provenance.settings = read_hash(object, "settings"),
    };
    snprintf(stamp->provenance.fingerprint, FINGERPRINT_SIZE, "%s",
             json_to_str(json_member(object, "fingerprint")).data);
    json_decref(object);
    if (version > RECORD_VERSION)
        return fail_as(error, ERROR_INVALID, "is of version %" PRId64 ", and this Tombola reads version %d", version,
                       RECORD_VERSION);
    if (version < 1 || stamp->number < 1)
        return fail_as(error, ERROR_INVALID, "was edited, or was not written by tombola batch");
    return has_its_checksum(text) || fail_as(error, ERROR_INVALID, "was edited or damaged: its checksum is wrong");
}

bool stamp_check_line(const struct stamp *stamp, const struct item *item, struct error *error)
{
    if (stamp->number != item->number)
        return fail_as(error, ERROR_INVALID,
                       "answers request %" PRId64 " where %" PRId64 " is due: is it of another --shard?", stamp->number,
                       item->number);
    return stamp->request == request_digest(item, false) || stamp->request == request_digest(item, true) ||
           fail_as(error, ERROR_INVALID, "came from another input: it does not answer line %" PRId64, item->place);
}

bool stamp_check_provenance(const struct stamp *stamp, const struct provenance *provenance, struct error *error)
{
    const struct provenance *own = &stamp->provenance;
    if (strcmp(own->fingerprint, provenance->fingerprint) != 0)
        return fail_as(error, ERROR_INVALID, "came from the fingerprint %s, and this model, with these flags, has %s",
                       own->fingerprint, provenance->fingerprint);
    if (own->seed != provenance->seed)
        return fail_as(error, ERROR_INVALID, "came from --seed %" PRId64 ", not %" PRId64, own->seed, provenance->seed);
    return own->settings == provenance->settings ||
           fail_as(error, ERROR_INVALID,
                   "came from other settings: the model's name, --date, --max-logprobs, --max-request-memory, "
                   "--return-sampling-mask or --enable-return-routed-experts");
}
