#include "grammar/compose.h"

#include <ctype.h>

void composition_free(struct composition *composition)
{
    buffer_free(&composition->parts);
    arena_free(&composition->texts);
}

static int32_t add(struct composition *composition, struct part part)
{
    part.text.data = part.text.length > 0 ? arena_copy(&composition->texts, part.text.data, part.text.length) : "";
    buffer_append(&composition->parts, &part, sizeof part);
    composition->failed |= !part.text.data || composition->parts.failed;
    return composition_count(composition) - 1;
}

int32_t compose_literal(struct composition *composition, struct str text)
{
    return add(composition, (struct part){.kind = PART_LITERAL, .text = text});
}

int32_t compose_token(struct composition *composition, int32_t token)
{
    return add(composition, (struct part){.kind = PART_TOKEN, .first = token});
}

int32_t compose_regex(struct composition *composition, struct str pattern)
{
    return add(composition, (struct part){.kind = PART_REGEX, .text = pattern});
}

int32_t compose_all_but(struct composition *composition, struct str pattern)
{
    return add(composition, (struct part){.kind = PART_ALL_BUT, .text = pattern});
}

int32_t compose_schema(struct composition *composition, const json_t *schema, const char *label)
{
    return add(composition, (struct part){.kind = PART_SCHEMA, .text = str_from(label), .source = schema});
}

int32_t compose_arguments(struct composition *composition, const json_t *schema, const struct member_syntax *syntax,
                          const char *label)
{
    struct part spelling = {.kind = PART_MEMBER_SYNTAX, .text = {(const char *)syntax, sizeof *syntax}};
    int32_t first = add(composition, spelling);
    return add(composition,
               (struct part){.kind = PART_SCHEMA, .first = first, .text = str_from(label), .source = schema});
}

struct member_syntax plain_member_syntax(enum value_spelling values)
{
    struct member_syntax syntax = {.values = values};
    syntax.open = syntax.separator = syntax.close = PART_EMPTY;
    syntax.before_name = syntax.after_name = syntax.after_value = PART_EMPTY;
    syntax.before_string = syntax.after_string = syntax.before_other = PART_EMPTY;
    return syntax;
}

int32_t compose_constraint(struct composition *composition, enum grammar_kind kind, const json_t *source)
{
    return add(composition, (struct part){.kind = PART_CONSTRAINT, .source_kind = kind, .source = source});
}

int32_t compose_choice(struct composition *composition, int32_t first, int32_t second)
{
    return add(composition, (struct part){.kind = PART_CHOICE, .first = first, .second = second});
}

int32_t compose_repetition(struct composition *composition, int32_t item)
{
    return add(composition, (struct part){.kind = PART_REPETITION, .first = item});
}

int32_t compose_sequence(struct composition *composition, const int32_t *parts, size_t count)
{
    int32_t rest = count > 0 ? parts[--count] : PART_EMPTY;
    while (count > 0)
        rest = add(composition, (struct part){.kind = PART_SEQUENCE, .first = parts[--count], .second = rest});
    return rest;
}

void regex_append_literal(struct buffer *pattern, const char *text)
{
    for (; *text; text++) {
        if (ispunct((unsigned char)*text))
            buffer_append_byte(pattern, '\\');
        buffer_append_byte(pattern, *text);
    }
}
