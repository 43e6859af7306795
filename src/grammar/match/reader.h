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
    /* For distinct texts, 0 or one more than a number in `memories`: the earlier texts, each followed by END_OF_TEXT,
     * and then this one so far. */
    int32_t memory;
};

enum { END_OF_TEXT = -1 };

struct reader {
    struct work_budget *budget;
    struct intern_table memories;
    int_vector scratch;
    int64_t work, max_work;
};

enum read_result {
    READ_REFUSED,
    READ_INSIDE,
    READ_CLOSED,    /* by its quote */
    READ_NEXT_TEXT, /* closed, and the head is at the start of the next distinct text */
};

/* With `forgets`, the memory is dropped once this text differs from the earlier ones; the text must not then close. */
enum read_result reader_take(struct reader *reader, const struct rule *rule, struct head *head, uint8_t byte,
                             bool forgets);
