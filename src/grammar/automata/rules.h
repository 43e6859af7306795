/* A context-free grammar whose terminals are regular languages, and the builder that makes one. A rule is a number.
 * Once the budget has failed, every builder function gives RULE_NOTHING.
 *
 * No rule may reach itself without consuming a byte: the matcher would run into its limit on work. So may a large
 * count of what can be empty. */
#pragma once

#include "grammar/automata/language.h"
#include "grammar/core/intern.h"

enum { RULE_END, RULE_NOTHING, RULE_EMPTY };

enum rule_kind {
    KIND_END,
    KIND_NOTHING,
    KIND_EMPTY,
    KIND_TEXT,
    KIND_TOKEN,
    KIND_SEQUENCE,
    KIND_EITHER,
    KIND_REPEAT,
    KIND_MEMBERS,
    KIND_CALL, /* `first`, opened once in a step for all that enter it */
};

enum spelling {
    SPELT_RAW,     /* UTF-8 */
    SPELT_JSON,    /* the inside of a JSON string, and then its closing quote */
    SPELT_PLAINLY, /* the same, but printable ASCII is never escaped unless it has to be */
};

struct rule_list {
    const int32_t *at;
    int32_t count;
};

/* The inside of an object. The required members come in their order, and each optional one at most once, anywhere.
 * Others may come once the required ones have. No member may match "". */
struct members {
    struct rule_list required, optional;
    int32_t other; /* may repeat, so it comes only when the minimum is met */
    /* Entry n is a run of others that meets the minimum after the required members and n optional ones. There is one
     * for each n that falls short of it, up to `optional.count`. */
    struct rule_list fillers;
    int32_t before_first, before_next;
    struct limits count;
};

struct rule {
    enum rule_kind kind;
    int32_t first, second; /* the parts; a repeat has only `first` */
    struct limits times;   /* of a repeat. A text comes so many times, all different, with `first` between them */
    enum spelling spelling;
    int32_t uncounted; /* of a JSON string whose length is limited: the same text with no limits. Otherwise 0 */
    union {
        int32_t token; /* a special one, which is read whole and has no bytes */
        int32_t rank;  /* of a call: above that of each call that it can enter without reading */
    };
    const struct language *language;
    const struct members *members; /* `first` is then never matched, but is possible just if they are */
};

/* From `root`, only rules that can be finished are reachable. */
struct rule_set {
    struct arena arena;
    const struct rule *rules;
    int32_t n_rules, root;
    size_t n_bytes;
};

struct rule_builder {
    struct work_budget *budget;
    struct rule_set *set;
    VECTOR(struct rule) rules;
    struct intern_table counted_automata; /* by address */
    int_vector uncounted_rules;           /* for each of those */
    char_set spellable;                   /* by the vocabulary */
    const char *unsatisfiable_path;       /* the path of a subschema that nothing satisfies, if one was noticed */
    bool is_narrowed; /* a schema has conditions, of whose valid documents only some can be written */
};

/* The caller frees the arena of `set`, which starts zeroed, whatever happens. */
struct rule_builder rule_builder_start(struct work_budget *budget, struct rule_set *set);
/* False if the budget has failed, or if no text matches `root`, which the caller then explains. */
bool rule_builder_finish(struct rule_builder *builder, int32_t root);

int32_t rule_text(struct rule_builder *builder, const struct automaton *automaton, struct limits length,
                  enum spelling spelling);
/* Raw text has no escapes, so a character that no token can write would be a dead end. This leaves those out. */
int32_t rule_spellable(struct rule_builder *builder, const struct automaton *automaton, struct limits length);
int32_t rule_literal(struct rule_builder *builder, struct str text, enum spelling spelling);
int32_t rule_token(struct rule_builder *builder, int32_t token);
int32_t rule_sequence(struct rule_builder *builder, int32_t first, int32_t second);
int32_t rule_either(struct rule_builder *builder, int32_t first, int32_t second);
int32_t rule_repeat(struct rule_builder *builder, int32_t item, struct limits times);
/* Different texts of a rule_text, with `between` between them: at least one, and at most MAX_DISTINCT_TEXTS. A raw text
 * must not be empty, and its masks are slow unless it has few letters. */
int32_t rule_distinct(struct rule_builder *builder, int32_t text, struct limits count, int32_t between);
/* Copies the lists. */
int32_t rule_members(struct rule_builder *builder, struct members members);

int32_t rule_chain(struct rule_builder *builder, const int32_t *parts, size_t count);
#define RULE_CHAIN(builder, ...)                                                                                       \
    rule_chain(builder, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t))

/* For recursion: a rule that can be used before it is defined. */
int32_t rule_declare(struct rule_builder *builder);
void rule_define(struct rule_builder *builder, int32_t declared, int32_t definition);
