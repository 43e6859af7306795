/* A constraint put together from parts: texts, regular expressions and schemas, in sequences, choices and repetitions.
 *
 * A part is a number, and is made from earlier ones. It may be used any number of times, and is compiled once. Making
 * parts only records them, so it is cheap, and a composition that has been compiled before is found in the cache. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "grammar/grammar.h"
#include "grammar/schema/member_syntax.h"

/* Every composition has these. No text matches the first, and only "" the second. */
enum { PART_NOTHING, PART_EMPTY, FIRST_MADE_PART };

/* A zeroed one is empty. It copies texts and borrows JSON. If memory runs out, compiling it says so. */
struct composition {
    struct buffer parts; /* struct part, from FIRST_MADE_PART on */
    struct arena texts;
    bool failed;
    struct schema_options schema_options, constraint_options; /* for all its parts of each kind */
};

void composition_free(struct composition *composition);

/* These three are for the caller's own syntax: they do not check that the vocabulary can spell it. */
int32_t compose_literal(struct composition *composition, struct str text);
/* A special token. No other part lets one through, nor does this let through the text that spells it. */
int32_t compose_token(struct composition *composition, int32_t token);
int32_t compose_regex(struct composition *composition, struct str pattern);
/* Any text that the vocabulary can spell and `pattern` does not match. */
int32_t compose_all_but(struct composition *composition, struct str pattern);
/* A JSON value, with no whitespace around it. `label` is put before the message of any fault. */
int32_t compose_schema(struct composition *composition, const json_t *schema, const char *label);
/* The members of an object that `schema` allows, spelt by a syntax whose numbers are parts. */
int32_t compose_arguments(struct composition *composition, const json_t *schema, const struct member_syntax *syntax,
                          const char *label);
/* One with no punctuation and no limit on strings. It lacks `names`. */
struct member_syntax plain_member_syntax(enum value_spelling values);
/* What grammar_compile makes of a source. */
int32_t compose_constraint(struct composition *composition, enum grammar_kind kind, const json_t *source);

int32_t compose_choice(struct composition *composition, int32_t first, int32_t second);
/* Any number of times, or none. `item` must not match "". */
int32_t compose_repetition(struct composition *composition, int32_t item);
int32_t compose_sequence(struct composition *composition, const int32_t *parts, size_t count);
#define COMPOSE_SEQUENCE(composition, ...)                                                                             \
    compose_sequence(composition, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t))

/* Appends the regular expression that matches just `text`. */
void regex_append_literal(struct buffer *pattern, const char *text);

/* As grammar_compile, whose limit on size holds for the schemas and constraints together. */
struct grammar *grammar_compile_composition(struct grammar_compiler *compiler, const struct composition *composition,
                                            int32_t root, struct error *error);

/* The rest is for the compiler. */

enum part_kind {
    PART_LITERAL,
    PART_TOKEN,
    PART_REGEX,
    PART_ALL_BUT,
    PART_SCHEMA,
    PART_MEMBER_SYNTAX, /* its text is the struct */
    PART_CONSTRAINT,
    PART_SEQUENCE,
    PART_CHOICE,
    PART_REPETITION,
};

struct part {
    enum part_kind kind;
    int32_t first, second; /* what it is made from. `first` is a token's id, or a schema's syntax if not 0 */
    struct str text;       /* terminated: a literal, a pattern or a schema's label */
    enum grammar_kind source_kind;
    const json_t *source;
};

static inline int32_t composition_count(const struct composition *composition)
{
    return FIRST_MADE_PART + (int32_t)(composition->parts.length / sizeof(struct part));
}

static inline const struct part *composition_part(const struct composition *composition, int32_t number)
{
    return (const struct part *)composition->parts.data + (number - FIRST_MADE_PART);
}
