/* Reads flags as vLLM spells them, from the command line and from a --config file, by a table. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_input.h"

enum { MAX_TEXTS = 256, MAX_FLAGS = 128 };

struct text_list {
    const char *text[MAX_TEXTS];
    int32_t count;
};

enum flag_type {
    FLAG_TEXT,
    FLAG_TEXTS, /* a text_list, which each use of the flag adds to */
    FLAG_PAIRS, /* the same, and several NAME=PATH may follow the flag */
    FLAG_NAMES, /* a text_list of all the names that follow the flag's last use */
    FLAG_CHOICE,
    FLAG_INTEGER,
    FLAG_COUNT, /* an integer that may be left out, and is then the most */
    FLAG_SIZE,  /* an integer that may be written as 4k, for 4,000, or as 4K, for 4,096 */
    FLAG_SEED,  /* an int64_t, not negative */
    FLAG_SHARE,
    FLAG_JSON, /* a `json_t *` to an object; `--flag.a.b 1` sets one member */
    FLAG_KEY,
    FLAG_ORIGINS,
    FLAG_HOSTS,
    FLAG_ON,
    FLAG_OFF
};

struct flag {
    const char *name;
    const char *value; /* how help shows the value; for a choice, the choices between bars */
    enum flag_type type;
    size_t offset; /* in the values */
    const char *help;
    int32_t least, most;
    const char *alias; /* other names between bars, or NULL */
    const char *zero;  /* for an integer: words between bars that leave it 0, or NULL */
    const char *only;  /* the commands that have it, between bars, or NULL for any */
};

/* What became of the flags in vllm_flags.c, to be logged once the log has its format. */
struct flag_notes {
    struct buffer idle;     /* their names, a space before each */
    struct buffer warnings; /* each ends in a NUL */
};

struct flag_reader {
    const struct flag *table;
    size_t count;
    const char *command;
    const char *allowed; /* the command's flags between bars, or NULL for all, vLLM's included */
    void *values;
    struct arena *arena; /* for JSON values, and the texts of a file */
    struct flag_notes *notes;
    bool takes_names;         /* no name after a FLAG_NAMES can be meant as the model */
    bool is_given[MAX_FLAGS]; /* on the command line */
};

bool is_one_of(const char *value, const char *choices);
bool parse_integer(const char *text, int32_t least, int32_t most, int32_t *integer);
bool flag_is_for(const struct flag *flag, const char *command, const char *allowed);

/* Reads `--flag`, `--flag=value` or `--flag value`, and moves past it. Texts point into the arguments. */
bool flags_read_next(struct flag_reader *reader, char ***arguments, struct error *error);
/* After the command line, which wins. `text` is the file's. */
bool flags_read_config(struct flag_reader *reader, struct str text, struct error *error);
