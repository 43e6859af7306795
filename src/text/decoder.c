#include "text/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/utf8.h"

/* Steps must come in this order, one of each at most. */
enum phase { PHASE_NONE, PHASE_REPLACE, PHASE_BYTES, PHASE_FUSE, PHASE_STRIP };

static bool load_metaspace(struct decoder *decoder, const json_t *json, struct arena *arena, struct error *error)
{
    struct metaspace metaspace;
    if (!metaspace_load(&metaspace, json, arena, error))
        return false;
    decoder->replacement = (struct replacement){metaspace.mark, str_from(" ")};
    decoder->first_token_drops = metaspace.prepend != PREPEND_NEVER;
    return true;
}

static bool load_strip(struct decoder *decoder, const json_t *json, struct arena *arena, struct error *error)
{
    if (json_number_value(json_member(json, "stop")) != 0)
        return component_refuse(json, "stop", error);
    if (!json_to_integer(json_member(json, "start"), &decoder->n_strip))
        return component_refuse(json, "start", error);
    if (utf8_count(json_to_str(json_member(json, "content"))) != 1)
        return component_refuse(json, "content", error);
    return component_text(json, "content", arena, &decoder->strip, error);
}

static bool load_step(struct decoder *decoder, const json_t *json, enum phase *phase, struct arena *arena,
                      struct error *error)
{
    enum phase before = *phase;
    if (before < PHASE_REPLACE && component_says(json, "type", "Replace")) {
        *phase = PHASE_REPLACE;
        return replacement_load(&decoder->replacement, json, arena, error);
    }
    if (before < PHASE_REPLACE && component_says(json, "type", "Metaspace")) {
        *phase = PHASE_REPLACE;
        return load_metaspace(decoder, json, arena, error) || fail_within(error, "Metaspace");
    }
    if (before == PHASE_FUSE && component_says(json, "type", "Strip")) {
        *phase = PHASE_STRIP;
        return load_strip(decoder, json, arena, error) || fail_within(error, "Strip");
    }
    if (before < PHASE_BYTES && component_says(json, "type", "ByteFallback")) {
        *phase = PHASE_BYTES;
        decoder->byte_fallback = true;
    } else if (before < PHASE_BYTES && component_says(json, "type", "ByteLevel")) {
        *phase = PHASE_FUSE;
        decoder->byte_level = true;
    } else if (before <= PHASE_FUSE && component_says(json, "type", "Fuse")) {
        *phase = PHASE_FUSE;
    } else {
        return component_refuse(json, "type", error);
    }
    return true;
}

bool decoder_load(struct decoder *decoder, const json_t *stage, struct arena *arena, struct error *error)
{
    struct component component = {0};
    if (!stage)
        return fail_as(error, ERROR_INVALID, "a tokenizer without one is not supported");
    if (!component_flatten(stage, "decoders", &component, error))
        return false;
    enum phase phase = PHASE_NONE;
    for (int32_t i = 0; i < component.count; i++)
        if (!load_step(decoder, component.steps[i], &phase, arena, error))
            return component.count > 1 && fail_within(error, "step %d", i + 1);
    return true;
}

/* These two rewrite a token in place, and return its new length. */
static size_t decode_fallback(char *token, size_t length)
{
    if (length != 6 || memcmp(token, "<0x", 3) != 0 || !isxdigit((unsigned char)token[3]) ||
        !isxdigit((unsigned char)token[4]) || token[5] != '>')
        return length;
    token[0] = (char)strtol(token + 3, NULL, 16);
    return 1;
}

static size_t decode_byte_level(char *token, size_t length)
{
    /* A token with any character from outside the alphabet stands for itself. */
    struct str spelling = {token, length};
    for (size_t at = 0; at < length; at += utf8_read(spelling, at).length)
        if (byte_level_byte(utf8_read(spelling, at).code_point) < 0)
            return length;
    size_t n_bytes = 0;
    for (size_t at = 0; at < length;) {
        struct utf8_char next = utf8_read(spelling, at);
        token[n_bytes++] = (char)byte_level_byte(next.code_point);
        at += next.length;
    }
    return n_bytes;
}

void decoder_append(const struct decoder *decoder, struct str spelling, bool is_first, struct buffer *bytes)
{
    size_t start = bytes->length;
    struct replacement replacement = decoder->replacement;
    if (is_first && decoder->first_token_drops)
        replacement.to.length = 0;
    if (replacement.from.length > 0)
        replacement_apply(&replacement, spelling, bytes);
    else
        buffer_append(bytes, spelling.data, spelling.length);
    if (bytes->failed || bytes->length == start)
        return;
    if (decoder->byte_fallback)
        buffer_truncate(bytes, start + decode_fallback(bytes->data + start, bytes->length - start));
    if (decoder->byte_level)
        buffer_truncate(bytes, start + decode_byte_level(bytes->data + start, bytes->length - start));
}

struct str decoder_strip(const struct decoder *decoder, struct str bytes)
{
    struct str strip = decoder->strip;
    for (int64_t i = 0; i < decoder->n_strip && str_equal(str_slice(bytes, 0, MIN(strip.length, bytes.length)), strip);
         i++)
        bytes = str_slice(bytes, strip.length, bytes.length);
    return bytes;
}
