/* Reads one text rule a byte at a time: UTF-8, JSON's escapes, and texts that must differ from earlier ones. It takes
 * a byte only if the text can still be finished. */
#pragma once

#include "grammar/automata/rules.h"
#include "grammar/core/intern.h"

/* A position in a rule. With all but `rule` zero, its start. members.h says what the fields mean in an object. */
struct head {
    int32_t rule;
    struct place place; /* for a repeat, `count` is how many items have begun */
    int32_t phase;      /* 0 between characters */
    int32_t bits;       /* of the character so far */
    /* 0, or one more than a number in `memories`. A memory begins with an earlier one, or 0. For distinct texts that
     * holds the text before this one, and the characters of this one follow it. */
    int32_t memory;
};

struct reader {
    struct work_budget *budget;
    struct intern_table memories;
    int_vector scratch;
    int64_t work, max_work;
};

/* A text that ends may be the last, or be followed by another distinct text, or both. */
enum read_result {
    READ_REFUSED = 0,
    READ_INSIDE = 1,
    READ_CLOSED = 2,
    READ_NEXT_TEXT = 4, /* the head is then at its start */
};

/* With `forgets`, the memory is dropped once this text differs from the earlier ones; the text must not then close. A
 * JSON string ends with its quote. */
enum read_result reader_take(struct reader *reader, const struct rule *rule, struct head *head, uint8_t byte,
                             bool forgets);

/* These are for a head between characters. A raw text ends wherever it can. */
enum read_result reader_end(struct reader *reader, const struct rule *rule, struct head *head);
bool reader_can_go_on(struct reader *reader, const struct rule *rule, struct head head);
/* Whether an earlier text could bar a character of this one, other than an escape or its quote. */
bool reader_needs_memory(struct reader *reader, const struct rule *rule, struct head head);

static inline bool rule_remembers_texts(const struct rule *rule)
{
    return rule->kind == KIND_TEXT && rule->times.max > 1;
}
