#include "text/unicode_form.h"

#include <utf8proc.h>

#include "text/utf8.h"

enum { LONGEST_DECOMPOSITION = 18, SHORT_RUN = 16, HANGUL_TRAIL_BASE = 0x11a7 };

struct character {
    int32_t code_point;
    uint8_t combining_class;
    bool is_marked;
};

/* One character of class 0 and the combining characters after it, not yet written out. */
struct cluster {
    struct unicode_form form;
    struct buffer characters; /* struct character */
    struct buffer *normal, *normal_marks;
};

/* The tokenizers library normalizes by Unicode 9, and models learnt the ids that it gave. These ranges hold each later
 * character, up to Unicode 15, that has a combining class or a decomposition, and no earlier one that does. */
static bool is_newer_than_reference(int32_t code_point)
{
    static const int32_t ranges[][2] = {
        {0x7fd, 0x7fd},     {0x898, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},     {0xd3b, 0xd3c},
        {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},
        {0xa7f2, 0xa7f4},   {0xa82c, 0xa82c},   {0xab69, 0xab69},   {0x10781, 0x107ba}, {0x10d24, 0x10f85},
        {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x11a99}, {0x11d42, 0x11f42},
        {0x16ff0, 0x16ff1}, {0x1e030, 0x1e4ef}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && code_point >= ranges[i][0]; i++)
        if (code_point <= ranges[i][1])
            return true;
    return false;
}

/* A stable sort by combining class. Returns false when memory runs out. */
static bool sort_characters(struct character *characters, size_t count)
{
    if (count <= SHORT_RUN) {
        for (size_t i = 1; i < count; i++) {
            struct character moved = characters[i];
            size_t hole = i;
            for (; hole > 0 && characters[hole - 1].combining_class > moved.combining_class; hole--)
                characters[hole] = characters[hole - 1];
            characters[hole] = moved;
        }
        return true;
    }
    struct buffer copy = {0};
    buffer_append(&copy, characters, count * sizeof *characters);
    if (copy.failed)
        return false;
    const struct character *unsorted = (const struct character *)copy.data;
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[unsorted[i].combining_class + 1]++;
    for (size_t i = 1; i < COUNT_OF(starts); i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        characters[starts[unsorted[i].combining_class]++] = unsorted[i];
    buffer_free(&copy);
    return true;
}

static bool compose_pair(struct character *base, struct character next)
{
    /* utf8proc mistakes the base of the trailing Hangul consonants for one of them, and would swallow it. */
    if (base->combining_class != 0 || next.code_point < 0x300 || next.code_point == HANGUL_TRAIL_BASE ||
        is_newer_than_reference(base->code_point) || is_newer_than_reference(next.code_point))
        return false;
    utf8proc_int32_t pair[] = {base->code_point, next.code_point};
    if (utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return false;
    base->code_point = pair[0];
    base->is_marked |= next.is_marked;
    return true;
}

/* Ends the cluster. Returns true if `next`, which may be NULL, joined what remained of it instead. */
static bool end_cluster(struct cluster *cluster, const struct character *next)
{
    struct character *characters = (struct character *)cluster->characters.data;
    size_t count = cluster->characters.length / sizeof *characters;
    cluster->normal->failed |= !sort_characters(characters, count);
    if (cluster->form.compose && count > 0) {
        size_t n_kept = 1;
        for (size_t i = 1; i < count; i++) {
            bool is_blocked = characters[n_kept - 1].combining_class >= characters[i].combining_class;
            if (is_blocked || !compose_pair(&characters[0], characters[i]))
                characters[n_kept++] = characters[i];
        }
        count = n_kept;
        if (next && count == 1 && compose_pair(&characters[0], *next)) {
            buffer_truncate(&cluster->characters, sizeof *characters);
            return true;
        }
    }
    for (size_t i = 0; i < count; i++) {
        size_t start = cluster->normal->length;
        utf8_append_code_point(cluster->normal, characters[i].code_point);
        for (size_t at = start; cluster->normal_marks && at < cluster->normal->length; at++)
            buffer_append_byte(cluster->normal_marks, characters[i].is_marked);
    }
    buffer_truncate(&cluster->characters, 0);
    return false;
}

static void add_character(struct cluster *cluster, struct character character)
{
    if (character.combining_class != 0 || !end_cluster(cluster, &character))
        buffer_append(&cluster->characters, &character, sizeof character);
}

static void add_decomposed(struct cluster *cluster, int32_t code_point, bool is_marked)
{
    utf8proc_int32_t parts[LONGEST_DECOMPOSITION];
    utf8proc_ssize_t n_parts = 0;
    if (code_point >= 0x80 && !is_newer_than_reference(code_point)) {
        int options = UTF8PROC_DECOMPOSE | (cluster->form.compatible ? UTF8PROC_COMPAT : 0);
        n_parts = utf8proc_decompose_char(code_point, parts, LONGEST_DECOMPOSITION, options, NULL);
    }
    if (n_parts < 1 || n_parts > LONGEST_DECOMPOSITION) {
        add_character(cluster, (struct character){code_point, 0, is_marked});
        return;
    }
    for (utf8proc_ssize_t i = 0; i < n_parts; i++)
        add_character(cluster,
                      (struct character){parts[i], utf8proc_get_property(parts[i])->combining_class, is_marked});
}

void unicode_form_apply(struct unicode_form form, struct str text, const char *marks, struct buffer *normal,
                        struct buffer *normal_marks)
{
    struct cluster cluster = {.form = form, .normal = normal, .normal_marks = marks ? normal_marks : NULL};
    for (size_t at = 0; at < text.length;) {
        /* ASCII is already normal, except that the last of a run may join what follows. */
        size_t end = at;
        while (end < text.length && (uint8_t)text.data[end] < 0x80)
            end++;
        if (end > at + 1) {
            end_cluster(&cluster, NULL);
            buffer_append(normal, text.data + at, end - 1 - at);
            if (marks)
                buffer_append(normal_marks, marks + at, end - 1 - at);
            at = end - 1;
        }
        struct utf8_char next = utf8_read(text, at);
        add_decomposed(&cluster, next.code_point, marks && memchr(marks + at, 1, next.length));
        at += next.length;
    }
    end_cluster(&cluster, NULL);
    normal->failed |= cluster.characters.failed;
    buffer_free(&cluster.characters);
}
