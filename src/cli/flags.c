#include "cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/config_file.h"
#include "cli/vllm_flags.h"
#include "server/http/api_keys.h"
#include "server/http/sites.h"

#define KEY_FLAG "--api-key"

enum { MAX_NAME_BYTES = 63, MAX_JSON_VALUES = 1 << 16, MAX_DOTS = 8 };

/* One use of a flag. At most one of `own` and `vllm` is set. */
struct use {
    char name[MAX_NAME_BYTES + 1]; /* with hyphens for underscores */
    struct str path;               /* ".a.b" after the name, or empty */
    const struct flag *own;
    const struct vllm_flags *vllm; /* the first row with the name */
    bool is_negated;               /* one of vLLM's switches, after --no- */
};

/* Takes the first of the words between bars off the list. */
static struct str take_word(const char **words)
{
    struct str word = {*words, strcspn(*words, "|")};
    *words += word.length + (word.data[word.length] == '|');
    return word;
}

bool is_one_of(const char *value, const char *choices)
{
    while (choices && *choices)
        if (str_equal(take_word(&choices), str_from(value)))
            return true;
    return false;
}

bool flag_is_for(const struct flag *flag, const char *command, const char *allowed)
{
    return allowed ? is_one_of(flag->name, allowed) : !flag->only || is_one_of(command, flag->only);
}

/* Levenshtein distance. */
static size_t edit_distance(const char typed[MAX_NAME_BYTES + 1], struct str name)
{
    size_t row[MAX_NAME_BYTES + 1], length = strlen(typed);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < name.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (name.data[i] != typed[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static void find_nearer(const char *typed, const char *names, struct str *nearest)
{
    while (*names) {
        struct str name = take_word(&names);
        if (name.data[1] == '-' && edit_distance(typed, name) < edit_distance(typed, *nearest))
            *nearest = name;
    }
}

static bool refuse_unknown(const struct flag_reader *reader, const char *typed, struct error *error)
{
    /* What has run into the flag's name may be a key. */
    if (strncmp(typed, KEY_FLAG, strlen(KEY_FLAG)) == 0)
        return fail_as(error, ERROR_INVALID, "write %s KEY as two arguments, or %s=KEY", KEY_FLAG, KEY_FLAG);
    struct str nearest = str_from(reader->table[0].name);
    for (size_t i = 0; i < reader->count; i++)
        find_nearer(typed, reader->table[i].name, &nearest);
    for (size_t i = 0; i < n_vllm_flags; i++)
        find_nearer(typed, vllm_flags[i].names, &nearest);
    if (edit_distance(typed, nearest) > MAX(2, strlen(typed) / 3))
        return fail_as(error, ERROR_INVALID, "unknown flag %s; see tombola --help", typed);
    return fail_as(error, ERROR_INVALID, "unknown flag %s; did you mean %.*s?", typed, (int)nearest.length,
                   nearest.data);
}

/* `spelling` is what follows `dashes`, up to any equals sign. False if no table has it. */
static bool look_up(const struct flag_reader *reader, const char *dashes, struct str spelling, struct use *use)
{
    size_t length = MIN(spelling.length, strcspn(spelling.data, "."));
    *use = (struct use){.path = {spelling.data + length, spelling.length - length}};
    snprintf(use->name, sizeof use->name, "%s%.*s", dashes, (int)MIN(length, MAX_NAME_BYTES), spelling.data);
    for (char *at = use->name; (at = strchr(at, '_'));)
        *at = '-';
    for (const struct flag *flag = reader->table; flag < reader->table + reader->count; flag++)
        if ((strcmp(use->name, flag->name) == 0 || is_one_of(use->name, flag->alias)) &&
            (!use->own || flag_is_for(flag, reader->command, reader->allowed)))
            use->own = flag;

    char positive[sizeof use->name] = "";
    if (strncmp(use->name, "--no-", strlen("--no-")) == 0)
        snprintf(positive, sizeof positive, "--%s", use->name + strlen("--no-"));
    for (size_t i = 0; i < n_vllm_flags && !use->own && !use->vllm; i++) {
        use->is_negated = vllm_flags[i].is_switch && is_one_of(positive, vllm_flags[i].names);
        if (use->is_negated || is_one_of(use->name, vllm_flags[i].names))
            use->vllm = &vllm_flags[i];
    }
    return use->own || use->vllm;
}

static bool find_flag(const struct flag_reader *reader, const char *dashes, struct str spelling, struct use *use,
                      struct error *error)
{
    if (!look_up(reader, dashes, spelling, use))
        return refuse_unknown(reader, use->name, error);
    if (use->own ? !flag_is_for(use->own, reader->command, reader->allowed) : reader->allowed != NULL)
        return fail_as(error, ERROR_INVALID, "%s is for tombola %s, not tombola %s", use->name,
                       use->own && use->own->only ? use->own->only : "serve", reader->command);
    return use->path.length == 0 || !use->own || use->own->type == FLAG_JSON ||
           fail_as(error, ERROR_INVALID, "%s has no members to follow a dot", use->name);
}

static bool is_switch(const struct use *use)
{
    return use->own ? use->own->type == FLAG_ON || use->own->type == FLAG_OFF : use->vllm && use->vllm->is_switch;
}

static bool is_count(const struct use *use)
{
    return use->own && use->own->type == FLAG_COUNT;
}

static bool parse_wide(const char *text, int64_t least, int64_t most, int64_t *integer)
{
    char *rest;
    errno = 0;
    *integer = strtoll(text, &rest, 10);
    return errno == 0 && rest != text && *rest == '\0' && *integer >= least && *integer <= most;
}

bool parse_integer(const char *text, int32_t least, int32_t most, int32_t *integer)
{
    int64_t wide;
    bool is_valid = parse_wide(text, least, most, &wide);
    *integer = (int32_t)wide;
    return is_valid;
}

static bool parse_size(const char *text, int32_t least, int32_t most, int32_t *size)
{
    static const char suffixes[] = "kmgKMG";
    static const double factors[] = {1e3, 1e6, 1e9, 1 << 10, 1 << 20, 1 << 30};
    size_t n_digits = strspn(text, "0123456789.");
    const char *suffix = text[n_digits] && !text[n_digits + 1] ? strchr(suffixes, text[n_digits]) : NULL;
    if (!suffix)
        return parse_integer(text, least, most, size);
    char *rest;
    double value = strtod(text, &rest) * factors[suffix - suffixes];
    if (rest != text + n_digits || value < least || value > most)
        return false;
    *size = (int32_t)value;
    return true;
}

static bool set_integer(const struct flag *flag, const char *value, int32_t *member, struct error *error)
{
    *member = 0;
    return is_one_of(value, flag->zero) ||
           (flag->type == FLAG_SIZE ? parse_size : parse_integer)(value, flag->least, flag->most, member) ||
           fail_as(error, ERROR_INVALID, "%s must be a whole number from %d to %d, not \"%s\"", flag->name, flag->least,
                   flag->most, value);
}

static bool parse_share(const char *text, float *share)
{
    char *rest;
    *share = strtof(text, &rest);
    return *rest == '\0' && *share > 0 && *share <= 1;
}

static void release_json(void *value)
{
    json_decref(value);
}

static bool set_object(struct arena *arena, json_t *object, json_t **member, struct error *error)
{
    *member = object && arena_adopt(arena, object, release_json) ? object : NULL;
    return *member || fail_no_memory(error);
}

/* A value that is not JSON is text. */
static bool set_nested(json_t *object, struct str path, const char *text, struct error *error)
{
    for (int32_t depth = 0; depth < MAX_DOTS; depth++) {
        char key[MAX_NAME_BYTES + 1];
        size_t length = MIN(path.length - 1, strcspn(path.data + 1, "."));
        if (length == 0 || length > MAX_NAME_BYTES || path.data[length] == '+')
            break;
        snprintf(key, sizeof key, "%.*s", (int)length, path.data + 1);
        path = (struct str){path.data + 1 + length, path.length - 1 - length};
        json_t *value = json_object_get(object, key);
        if (path.length == 0 || !json_is_object(value)) {
            errno = 0;
            value = path.length > 0 ? json_object() : json_input_parse(str_from(text), MAX_JSON_VALUES, error);
            if (!value && path.length == 0 && error->kind != ERROR_NO_MEMORY)
                value = json_string(text);
            if (json_object_set_new(object, key, value) != 0)
                return errno == ENOMEM ? fail_no_memory(error) : fail_as(error, ERROR_INVALID, "it must be UTF-8");
        }
        if (path.length == 0)
            return true;
        object = value;
    }
    return fail_as(error, ERROR_INVALID, "write up to %d names between dots, or give one JSON object", MAX_DOTS);
}

static bool set_json(struct arena *arena, struct str path, const char *text, json_t **member, struct error *error)
{
    if (path.length > 0)
        return (*member || set_object(arena, json_object(), member, error)) && set_nested(*member, path, text, error);
    json_t *object = json_input_parse(str_from(text), MAX_JSON_VALUES, error);
    return object && set_object(arena, object, member, error) &&
           (json_is_object(object) || fail_as(error, ERROR_INVALID, "it must be a JSON object"));
}

static bool add_text(const struct flag *flag, const char *value, struct text_list *list, struct error *error)
{
    if (list->count == flag->most)
        return fail_as(error, ERROR_INVALID, "%s may be given at most %d times", flag->name, list->count);
    list->text[list->count++] = value;
    return true;
}

static bool set_own(const struct flag_reader *reader, const struct use *use, char *value, struct error *error)
{
    const struct flag *flag = use->own;
    void *member = (char *)reader->values + flag->offset;
    switch (flag->type) {
    case FLAG_ON:
    case FLAG_OFF:
        *(bool *)member = flag->type == FLAG_ON;
        return true;
    case FLAG_KEY:
        return api_keys_add(member, value, error) || fail_within(error, "%s", flag->name);
    case FLAG_ORIGINS:
        return origins_parse(member, value, error) || fail_within(error, "%s", flag->name);
    case FLAG_HOSTS:
        return hosts_parse(member, value, error) || fail_within(error, "%s", flag->name);
    case FLAG_JSON:
        return set_json(reader->arena, use->path, value, member, error) || fail_within(error, "%s", flag->name);
    case FLAG_INTEGER:
    case FLAG_COUNT:
    case FLAG_SIZE:
        return set_integer(flag, value, member, error);
    case FLAG_SEED:
        return parse_wide(value, 0, INT64_MAX, member) ||
               fail_as(error, ERROR_INVALID, "%s must be a whole number from 0 to 2^63 - 1, not \"%s\"", flag->name,
                       value);
    case FLAG_SHARE:
        return parse_share(value, member) ||
               fail_as(error, ERROR_INVALID, "%s must be above 0 and at most 1, not \"%s\"", flag->name, value);
    case FLAG_TEXTS:
    case FLAG_PAIRS:
    case FLAG_NAMES:
        return add_text(flag, value, member, error);
    case FLAG_CHOICE:
    case FLAG_TEXT:
        *(const char **)member = value;
    }
    return flag->type == FLAG_TEXT || is_one_of(value, flag->value) ||
           fail_as(error, ERROR_INVALID, "%s must be one of %s, not \"%s\"", flag->name, flag->value, value);
}

/* No value is quoted, since it may be a secret. */
static bool judge_vllms(struct flag_notes *notes, const struct use *use, const char *value, struct error *error)
{
    const struct vllm_flags *row = use->vllm;
    while (!row->is_switch && (!is_one_of(use->name, row->names) || (row->only && !is_one_of(value, row->only))))
        row++;
    if (row->verdict == VLLM_IDLE || use->is_negated)
        buffer_printf(&notes->idle, " %s", use->name);
    else if (row->verdict == VLLM_DIFFERS)
        buffer_printf(&notes->warnings, "%s is not followed: %s%c", use->name, row->reason, '\0');
    else
        return fail_as(error, ERROR_INVALID, "%s cannot be honoured: %s", use->name, row->reason);
    return (!notes->idle.failed && !notes->warnings.failed) || fail_no_memory(error);
}

/* `value` is NULL where there is none. */
static bool apply(const struct flag_reader *reader, const struct use *use, char *value, struct error *error)
{
    if (is_switch(use) && value)
        return fail_as(error, ERROR_INVALID, "%s takes no value", use->name);
    if (is_count(use) && !value) {
        *(int32_t *)((char *)reader->values + use->own->offset) = use->own->most;
        return true;
    }
    if (!is_switch(use) && (!value || !*value))
        return use->own ? fail_as(error, ERROR_INVALID, "%s needs a value (%s)", use->name, use->own->value)
                        : fail_as(error, ERROR_INVALID, "%s needs a value", use->name);
    return use->own ? set_own(reader, use, value, error) : judge_vllms(reader->notes, use, value, error);
}

static bool is_further_value(const struct flag_reader *reader, const struct flag *flag, const char *argument)
{
    return flag && argument && *argument != '-' &&
           (flag->type == FLAG_PAIRS ? strpbrk(argument, "={") != NULL
                                     : flag->type == FLAG_NAMES && reader->takes_names);
}

bool flags_read_next(struct flag_reader *reader, char ***arguments, struct error *error)
{
    char *argument = *(*arguments)++;
    struct str spelling = {argument, strcspn(argument, "=")};
    char *value = argument[spelling.length] ? argument + spelling.length + 1 : NULL;
    if (strncmp(argument, "-O", 2) == 0 && spelling.length == 3) { /* -O3 */
        spelling.length = 2;
        value = argument + 2;
    }
    struct use use;
    if (!find_flag(reader, "", spelling, &use, error))
        return false;
    if (use.own)
        reader->is_given[use.own - reader->table] = true;
    if (use.own && use.own->type == FLAG_NAMES)
        ((struct text_list *)((char *)reader->values + use.own->offset))->count = 0;
    const char *next = **arguments;
    if (!is_switch(&use) && !value && next &&
        (is_count(&use) ? isdigit((unsigned char)*next) : strncmp(next, "--", 2) != 0))
        value = *(*arguments)++;
    bool is_set = apply(reader, &use, value, error);
    while (is_set && is_further_value(reader, use.own, **arguments))
        is_set = apply(reader, &use, *(*arguments)++, error);
    return is_set;
}

/* By this flag or by its opposite. */
static bool is_set_on_command_line(const struct flag_reader *reader, const struct flag *flag)
{
    for (size_t i = 0; flag && i < reader->count; i++)
        if (reader->is_given[i] && reader->table[i].offset == flag->offset)
            return true;
    return false;
}

static bool apply_setting(const struct flag_reader *reader, const struct use *use, const json_t *value,
                          struct error *error)
{
    if (is_set_on_command_line(reader, use->own))
        return true;
    if (json_is_boolean(value) && use->path.length == 0)
        return apply(reader, use, NULL, error);
    char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    const char *text = json_is_string(value) ? json_string_value(value) : dumped;
    char *kept = text ? arena_copy(reader->arena, text, strlen(text)) : NULL;
    free(dumped);
    return kept ? apply(reader, use, kept, error) : fail_no_memory(error);
}

/* As in vLLM, `x: false` is --no-x where there is such a flag, and otherwise says nothing. */
static bool apply_false(const struct flag_reader *reader, const struct use *use, struct error *error)
{
    struct use opposite;
    return !look_up(reader, "--no-", str_from(use->name + strlen("--")), &opposite) ||
           apply_setting(reader, &opposite, json_true(), error);
}

static bool takes_list(const struct use *use)
{
    static const unsigned types =
        1U << FLAG_TEXTS | 1U << FLAG_PAIRS | 1U << FLAG_NAMES | 1U << FLAG_KEY | 1U << FLAG_ORIGINS | 1U << FLAG_HOSTS;
    return use->vllm || (types >> use->own->type & 1);
}

static bool read_setting(const struct flag_reader *reader, const char *key, const json_t *value, struct error *error)
{
    struct use use;
    if (!find_flag(reader, "--", str_from(key), &use, error))
        return false;
    if (strcmp(use.name, "--config") == 0)
        return fail_as(error, ERROR_INVALID, "one file cannot name another");
    if (json_is_null(value)) /* a key that failed to arrive must not leave the server open */
        return !use.own || use.own->type != FLAG_KEY || apply(reader, &use, NULL, error);
    if (json_is_false(value) && (is_switch(&use) || is_count(&use)))
        return apply_false(reader, &use, error);
    if (!json_is_array(value) || use.path.length > 0)
        return apply_setting(reader, &use, value, error);
    if (!takes_list(&use))
        return fail_as(error, ERROR_INVALID, "%s takes one value, and no list", use.name);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (!(json_is_null(item) ? apply(reader, &use, NULL, error) : apply_setting(reader, &use, item, error)))
            return false;
    }
    return true;
}

bool flags_read_config(struct flag_reader *reader, struct str text, struct error *error)
{
    json_t *settings = config_file_parse(text, error);
    bool is_read = settings != NULL;
    for (void *at = json_object_iter(settings); at && is_read; at = json_object_iter_next(settings, at))
        is_read = read_setting(reader, json_object_iter_key(at), json_object_iter_value(at), error);
    json_decref(settings);
    return is_read;
}
